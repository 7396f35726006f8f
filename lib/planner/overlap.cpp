#include "planner/overlap.hpp"

#include <algorithm>
#include <climits>
#include <set>

#include "graph/operations.hpp"
#include "planner/grouping.hpp"
#include "planner/small_vector.hpp"

namespace hipdnn {
namespace {

constexpr int kWorkspace = -1;  // in place of a slot

// Whether equal pointers put their elements at equal addresses.
bool have_same_layout(const Tensor& first, const Tensor& second) {
  const auto long_axes = [](const Tensor& tensor) {
    std::vector<std::pair<int64_t, int64_t>> axes;
    for (size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (tensor.dims[axis] > 1) axes.emplace_back(tensor.dims[axis], tensor.strides[axis]);
    }
    return axes;
  };
  return bits_of(first.type) == bits_of(second.type) && long_axes(first) == long_axes(second);
}

bool updates_running_statistic(const Node& node, const Tensor& next, const Tensor& previous) {
  const auto is_pair = [&](auto next_field, auto previous_field) {
    return node.get(next_field) == &next && node.get(previous_field) == &previous;
  };
  return node.schema->kind == OperationKind::batchnorm &&
         (is_pair(Batchnorm::next_running_mean, Batchnorm::prev_running_mean) ||
          is_pair(Batchnorm::next_running_variance, Batchnorm::prev_running_variance));
}

int count_reads(const Node& node, const Tensor& input) {
  int reads = 0;
  node.for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
    reads += tensor.get() == &input || tensor->ragged_offsets.get() == &input;
  });
  return reads;
}

}  // namespace

OverlapChecker::OverlapChecker(const Graph& graph, size_t workspace_bytes, Schedule schedule)
    : graph_(graph), workspace_bytes_(workspace_bytes), schedule_(std::move(schedule)) {
  for (const TensorPtr& tensor : graph.tensors) {
    Buffer& buffer = buffers_.emplace_back();
    if (tensor->is_virtual || tensor->is_by_value() || std::ranges::min(tensor->dims) < 1) continue;
    buffer.bytes = extent_bytes(*tensor);
    __int128 below = 0;
    for (size_t axis = 0; axis < tensor->rank(); ++axis)
      below -= __int128(std::min<int64_t>(tensor->strides[axis], 0)) * (tensor->dims[axis] - 1);
    buffer.bytes_below = int64_t((below * bits_of(tensor->type) + 7) / 8);
  }
  for (const NodePtr& node : graph.nodes) {
    node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (field.is_output) buffers_[graph.slot_of(*tensor)].writer = node.get();
    });
  }
}

Footprint OverlapChecker::footprint_of(int slot, const Execution& execution) const {
  const Buffer& buffer = buffers_[slot];
  const Tensor* const tensor = graph_.tensors[slot].get();
  const auto first = uintptr_t(execution.pointers[slot]);
  if (!first || buffer.bytes == 0) return {};
  const int64_t size = execution.sizes.empty() ? kUnknownSize : execution.sizes[slot];
  if (tensor->ragged_offsets)
    return size == kUnknownSize ? Footprint{} : Footprint{first, first + size, tensor};
  const int64_t needed = buffer.bytes - buffer.bytes_below;
  if (size < needed)
    invalid(describe(*tensor), " needs ", needed, " bytes, and its buffer holds ", size);
  return {first - buffer.bytes_below, first + needed, tensor};
}

std::vector<int> OverlapChecker::check(const Execution& execution) const {
  struct Written : Footprint {
    int slot;
    uintptr_t reach = 0;  // the highest end of this one and those that begin before it
  };
  SmallVector<Written, 32> written;
  const int slots = int(buffers_.size());
  if (const auto first = uintptr_t(execution.workspace); first && workspace_bytes_ > 0)
    written->push_back({{first, first + workspace_bytes_, nullptr}, kWorkspace});
  for (int slot = 0; slot < slots; ++slot) {
    if (!buffers_[slot].writer) continue;
    if (const Footprint output = footprint_of(slot, execution); output.begin < output.end)
      written->push_back({output, slot});
  }
  std::ranges::sort(*written, {}, &Written::begin);
  uintptr_t reach = 0;
  for (Written& each : *written) each.reach = reach = std::max(reach, each.end);

  std::vector<int> overwritten;
  for (int slot = 0; slot < slots; ++slot) {
    const Footprint own = footprint_of(slot, execution);
    if (own.begin == own.end) continue;
    auto other = std::ranges::lower_bound(*written, own.end, {}, &Written::begin);
    while (other != written->begin() && (--other)->reach > own.begin) {
      if (other->slot == slot) continue;
      const bool is_exact = other->tensor && other->begin == own.begin;
      const InPlace verdict = is_exact ? judge(other->slot, slot) : InPlace::refused;
      if (verdict == InPlace::needs_copy) overwritten.push_back(slot);
      if (verdict != InPlace::refused || !share_memory(own, *other)) continue;
      invalid(describe(*own.tensor), " and ",
              other->tensor ? "the output " + describe(*other->tensor) : "the workspace",
              " share memory. Only a pointwise node's output, or a running statistic, may be in "
              "place: at its input's address, with the same layout");
    }
  }
  return overwritten;
}

OverlapChecker::InPlace OverlapChecker::judge(int output_slot, int input_slot) const {
  const std::lock_guard lock(mutex_);
  const std::pair key(output_slot, input_slot);
  if (const auto known = judged_.find(key); known != judged_.end()) return known->second;
  const Tensor &output = *graph_.tensors[output_slot], &input = *graph_.tensors[input_slot];
  const Node& writer = *buffers_[output_slot].writer;
  if (buffers_[input_slot].writer || !have_same_layout(output, input) ||
      !(updates_running_statistic(writer, output, input) || is_pointwise_of(output, input)))
    return InPlace::refused;
  return judged_[key] = is_read_too_late(input, output) ? InPlace::needs_copy : InPlace::direct;
}

// Whether only pointwise nodes lie on some path from `input` to `output`.
bool OverlapChecker::is_pointwise_of(const Tensor& output, const Tensor& input) const {
  std::set<const Tensor*> seen;
  for (std::vector<const Tensor*> open{&output}; !open.empty();) {
    const Node* const writer = buffers_[graph_.slot_of(*open.back())].writer;
    open.pop_back();
    if (!writer || !is_pointwise(*writer)) continue;
    writer->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (!field.is_output && seen.insert(tensor.get()).second) open.push_back(tensor.get());
    });
  }
  return seen.contains(&input);
}

// A prologue or an epilogue reads each element before it writes that element, and so does the
// update of a running statistic. Any other read must be in an earlier step.
bool OverlapChecker::is_read_too_late(const Tensor& input, const Tensor& output) const {
  if (!schedule_.rewritten) {  // in any order, only a sole reader is sure to come before the write
    const auto reads = [&](const NodePtr& node) { return count_reads(*node, input) > 0; };
    return std::ranges::count_if(graph_.nodes, reads) > 1;
  }
  const Rewritten& rewritten = *schedule_.rewritten;
  const int input_slot = graph_.slot_of(input), output_slot = graph_.slot_of(output);
  const Tensor* written = nullptr;  // the output, in the dims in which it is written
  for (const Group* group : schedule_.groups) {
    const size_t count = group->nodes.size();
    size_t at = count;
    for (size_t i = 0; !written && i < count; ++i) {
      group->nodes[i]->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
        if (field.is_output && rewritten.base_of(*tensor) == output_slot)
          written = tensor.get(), at = i;
      });
    }
    for (size_t i = 0; written && i < count; ++i) {
      const Node& node = *group->nodes[i];
      const bool is_same_program = at < count && is_pointwise(node) &&
                                   is_pointwise(*group->nodes[at]) &&
                                   (i < group->prologue_nodes) == (at < group->prologue_nodes);
      int safe_reads = is_same_program ? INT_MAX : i == at;
      bool is_late = false;
      node.for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
        is_late |= tensor->ragged_offsets.get() == &input;
        const Alias alias = rewritten.alias_of(rewritten.graph->slot_of(*tensor));
        if (alias.base != input_slot) return;
        is_late |= safe_reads-- == 0 || alias.offset_bytes != 0 ||
                   !have_same_layout(*tensor, *written) ||
                   (tensor.get() != &input && tensor->dims != written->dims);
      });
      if (is_late) return true;
    }
  }
  return bits_of(output.type) < 8;  // its elements share bytes
}

}  // namespace hipdnn
