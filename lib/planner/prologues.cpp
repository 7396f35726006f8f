#include "planner/prologues.hpp"

#include <algorithm>

#include "graph/operations.hpp"

namespace hipdnn {
namespace {

// Null for a node that is no row norm or softmax.
const Tensor* normalized_input(const Node& node) {
  if (node.schema->kind == OperationKind::layernorm) return node.get(Layernorm::x);
  if (node.schema->kind == OperationKind::softmax) return node.get(Softmax::x);
  return node.schema->kind == OperationKind::rmsnorm ? node.get(Rmsnorm::x) : nullptr;
}

// Which steps write and read each tensor.
struct Traffic {
  static constexpr int kNone = -1;

  std::vector<int> writers;               // for each slot
  std::vector<int> read_counts;           // for each slot: by steps other than its writer
  std::vector<std::vector<int>> readers;  // for each step: the step of each such read

  Traffic(const Graph& graph, const Steps& steps)
      : writers(graph.tensors.size(), kNone),
        read_counts(graph.tensors.size()),
        readers(steps.size()) {
    for (int step = 0; step < std::ssize(steps); ++step) {
      for (const NodePtr& node : steps[step].group.nodes) {
        node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
          if (tensor->ragged_offsets) read(graph.slot_of(*tensor->ragged_offsets), step);
          field.is_output ? void(writers[graph.slot_of(*tensor)] = step)
                          : read(graph.slot_of(*tensor), step);
        });
      }
    }
  }

  void read(int slot, int step) {
    if (writers[slot] == kNone || writers[slot] == step) return;
    ++read_counts[slot];
    readers[writers[slot]].push_back(step);
  }
};

}  // namespace

void fuse_prologues(const Graph& graph, Steps& steps,
                    const std::function<std::unique_ptr<Step>(const Group&)>& plan) {
  const Traffic traffic(graph, steps);
  for (int step = 0; step < std::ssize(steps); ++step) {
    const Tensor* const x = normalized_input(steps[step].group.head());
    if (!steps[step].group.shape) continue;
    const int slot = x ? graph.slot_of(*x) : 0, source = x ? traffic.writers[slot] : Traffic::kNone;
    if (source == Traffic::kNone) continue;
    // The source step can move into the norm's kernel if the norm's x is its first use.
    const std::vector<int>& readers = traffic.readers[source];
    const Group& before = steps[source].group;
    if (readers[0] != step || (readers.size() > 1 && readers[1] == step) ||
        before.head().schema->kind != OperationKind::pointwise) {
      continue;
    }

    Group joined = steps[step].group;
    joined.nodes.insert(joined.nodes.begin(), before.nodes.begin(), before.nodes.end());
    joined.unstored.insert(joined.unstored.end(), before.unstored.begin(), before.unstored.end());
    if (x->is_virtual && traffic.read_counts[slot] == 1) joined.unstored.push_back(slot);
    joined.prologue_nodes = before.nodes.size();
    joined.prologue_result = x;
    try {
      steps[step].step = plan(joined);
    } catch (const Error& error) {
      if (error.status() != HIPDNN_STATUS_NOT_SUPPORTED) throw;
      continue;
    }
    steps[step].group = std::move(joined);
    steps[source].group.nodes.clear();
  }
  std::erase_if(steps, [](const PlannedStep& step) { return step.group.nodes.empty(); });
}

}  // namespace hipdnn
