#include "planner/workspace.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace hipdnn {
namespace {

// Hands out the smallest gap that fits, and grows only when none does.
class Arena {
 public:
  size_t size() const { return size_; }

  size_t take(size_t bytes) {
    if (bytes == 0) return 0;
    require_room(0, bytes);
    bytes = aligned_up(bytes);
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [gap, offset] = *fit;
      remove_gap(gaps_.find(offset));
      if (gap > bytes) add_gap(offset + bytes, gap - bytes);
      return offset;
    }
    size_t offset = size_;
    if (!gaps_.empty() && end_of(std::prev(gaps_.end())) == size_)
      offset -= remove_gap(std::prev(gaps_.end()));
    require_room(offset, bytes);
    size_ = offset + bytes;
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (bytes == 0) return;
    size_t end = offset + aligned_up(bytes);
    if (const auto after = gaps_.find(end); after != gaps_.end()) end += remove_gap(after);
    if (const auto next = gaps_.lower_bound(offset);
        next != gaps_.begin() && end_of(std::prev(next)) == offset)
      offset -= remove_gap(std::prev(next));
    add_gap(offset, end - offset);
  }

 private:
  using Gaps = std::map<size_t, size_t>;  // offset to bytes

  static size_t end_of(Gaps::iterator gap) { return gap->first + gap->second; }

  static void require_room(size_t offset, size_t bytes) {
    if (bytes > size_t(INT64_MAX) - kWorkspaceAlignment - offset)
      invalid("the workspace would need more bytes than the limit of int64");
  }

  void add_gap(size_t offset, size_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  size_t remove_gap(Gaps::iterator gap) {
    const auto [offset, bytes] = *gap;
    by_size_.erase({bytes, offset});
    gaps_.erase(gap);
    return bytes;
  }

  Gaps gaps_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t size_ = 0;
};

// The slots of the virtual tensors that a step has in memory, each once.
std::vector<int> virtual_slots(const Rewritten& rewritten, const Group& group) {
  std::vector<int> slots;
  for (const NodePtr& node : group.nodes) {
    node->for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
      if (!tensor->is_virtual) return;
      const int slot = rewritten.graph->slot_of(*tensor), base = rewritten.alias_of(slot).base;
      if (std::ranges::count(group.unstored, slot) + std::ranges::count(slots, base) == 0)
        slots.push_back(base);
    });
  }
  return slots;
}

bool can_copy_early(const Rewritten& rewritten, const Step& step, const Group& before) {
  if (step.copied_slot() < 0) return false;
  const int base = rewritten.alias_of(step.copied_slot()).base;
  bool is_used = false;
  for (const NodePtr& node : before.nodes) {
    node->for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
      is_used |= rewritten.base_of(*tensor) == base;
    });
  }
  return !is_used;
}

}  // namespace

WorkspaceLayout lay_out_workspace(const Rewritten& rewritten, const Steps& steps) {
  const Graph& graph = *rewritten.graph;
  std::vector<std::vector<int>> used;
  std::vector<size_t> last_step(graph.tensors.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const int slot : used.emplace_back(virtual_slots(rewritten, steps[step].group)))
      last_step[slot] = step;
  }

  WorkspaceLayout layout{.tensors = std::vector<size_t>(graph.tensors.size())};
  std::vector<size_t> held_bytes(graph.tensors.size());
  Arena arena;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const int slot : used[step]) {
      if (held_bytes[slot] > 0) continue;
      held_bytes[slot] = extent_bytes(*graph.tensors[slot]);
      layout.tensors[slot] = arena.take(held_bytes[slot]);
    }
    const size_t scratch = steps[step].step->workspace_size();
    if (!steps[step].step->copies_early) layout.scratch.push_back(arena.take(scratch));
    if (step + 1 < steps.size()) {
      Step& next = *steps[step + 1].step;
      next.copies_early = can_copy_early(rewritten, next, steps[step].group);
      if (next.copies_early) layout.scratch.push_back(arena.take(next.workspace_size()));
    }
    arena.give_back(layout.scratch[step], scratch);
    for (const int slot : used[step]) {
      if (last_step[slot] == step) arena.give_back(layout.tensors[slot], held_bytes[slot]);
    }
  }
  layout.bytes = arena.size();
  return layout;
}

}  // namespace hipdnn
