#include "planner/bias_gradients.hpp"

#include <algorithm>
#include <optional>

#include "engines/operand_summer.hpp"
#include "graph/operations.hpp"

namespace hipdnn {
namespace {

// A weight gradient and its bias gradient lie at most so many steps apart.
constexpr int kReach = 8;

std::optional<ColumnSums> column_sums_of(const Graph& graph, const Group& group) {
  const Node& node = group.head();
  if (node.schema->kind != OperationKind::reduction || group.nodes.size() > 1 ||
      node.get(Reduction::mode) != ReductionMode::ADD)
    return std::nullopt;
  const Operand x(graph, node.get(Reduction::x)), y(graph, node.get(Reduction::y));
  const DataType compute =
      node.compute_type == DataType::UNSET ? graph.attributes.compute_type : node.compute_type;
  const int kept = int(std::max_element(y.dims, y.dims + y.rank) - y.dims);
  if (compute != DataType::FLOAT || y.type == DataType::DOUBLE || x.strides[kept] != 1 ||
      y.dims[kept] != x.dims[kept] || y.elements() != x.dims[kept])
    return std::nullopt;

  Axes summed = axes_from(0, x.rank);
  summed.erase(summed.begin() + kept);
  i64 rows = 1, pitch = 0;
  for (const int axis : Axes(summed.rbegin(), summed.rend())) {
    if (rows == 1) pitch = x.strides[axis];
    if (x.dims[axis] > 1 && x.strides[axis] != rows * pitch) return std::nullopt;
    rows *= x.dims[axis];
  }
  const Fusion result(graph, *node.get(Reduction::y));
  return ColumnSums{x.type, rows, x.dims[kept], pitch, result.over(summed, {kept})};
}

bool reads(const Rewritten& rewritten, const Group& group, int base) {
  bool found = false;
  for (const NodePtr& node : group.nodes) {
    node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      found |= !field.is_output && rewritten.base_of(*tensor) == base;
    });
  }
  return found;
}

void offer(const Rewritten& rewritten, const ColumnSums& sums, PlannedStep& reduction,
           PlannedStep& matmul) {
  auto* const summer = dynamic_cast<OperandSummer*>(matmul.step.get());
  if (!summer) return;
  const Graph& graph = *rewritten.graph;
  const Alias x = rewritten.alias_of(graph.slot_of(*reduction.group.head().get(Reduction::x)));
  for (const auto field : {Matmul::a, Matmul::b}) {
    const int slot = graph.slot_of(*matmul.group.head().get(field));
    const Alias operand = rewritten.alias_of(slot);
    if (operand.base != x.base || operand.offset_bytes != x.offset_bytes) continue;
    summer->try_to_sum(slot, sums, reduction.step);
    if (reduction.step) continue;
    matmul.group.nodes.insert(matmul.group.nodes.begin(), reduction.group.nodes.front());
    ++matmul.group.prologue_nodes;
    return;
  }
}

}  // namespace

void fuse_bias_gradients(const Rewritten& rewritten, Steps& steps) {
  for (int index = 0; index < std::ssize(steps); ++index) {
    PlannedStep& reduction = steps[index];
    const std::optional<ColumnSums> sums = column_sums_of(*rewritten.graph, reduction.group);
    if (!sums) continue;
    const int result = rewritten.base_of(*reduction.group.head().get(Reduction::y));
    const int end = std::min<int>(index + kReach + 1, steps.size());
    for (int other = std::max(index - kReach, 0); other < end && reduction.step; ++other) {
      if (other > index && reads(rewritten, steps[other].group, result)) break;
      offer(rewritten, *sums, reduction, steps[other]);
    }
  }
  std::erase_if(steps, [](const PlannedStep& each) { return !each.step; });
}

}  // namespace hipdnn
