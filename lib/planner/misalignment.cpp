#include "planner/misalignment.hpp"

#include <algorithm>

#include "graph/operations.hpp"

namespace hipdnn {

// Matmul has the large weights. Its kernels use only loads that take any address.
std::vector<Misaligned> misalignment_rules(const Rewritten& rewritten, const Steps& steps) {
  const auto& tensors = rewritten.graph->tensors;
  std::vector<Misaligned> rules(tensors.size(), Misaligned::read_in_place);
  const auto limit = [&](const Tensor& tensor, Misaligned most) {
    Misaligned& rule = rules[rewritten.base_of(tensor)];
    rule = std::min(rule, most);
  };
  for (const PlannedStep& planned : steps) {
    for (const NodePtr& node : planned.group.nodes) {
      node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
        if (field.is_output) limit(*tensor, Misaligned::refused);
        if (node->schema->kind != OperationKind::matmul) limit(*tensor, Misaligned::copied);
      });
    }
  }
  for (size_t slot = 0; slot < tensors.size(); ++slot) {
    const Tensor& tensor = *tensors[slot];
    if (tensor.ragged_offsets) limit(*tensor.ragged_offsets, Misaligned::copied);
    const bool runs_backward = std::ranges::any_of(tensor.strides, [](i64 x) { return x < 0; });
    if (tensor.is_by_value() || tensor.alignment > kDefaultAlignment || tensor.ragged_offsets ||
        runs_backward)
      rules[slot] = Misaligned::refused;
  }
  return rules;
}

}  // namespace hipdnn
