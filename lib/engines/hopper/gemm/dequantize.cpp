// Moves block-scale dequantize nodes into the matmuls that read them.
#include "engines/hopper/gemm/plan.hpp"

#include "graph/operations.hpp"

namespace hipdnn::hopper {

void fuse_dequantizations(const Request& request, Steps& steps) {
  const Graph& graph = request.graph;
  std::vector<int> readings(graph.tensors.size());
  std::vector<Group*> producers(graph.tensors.size());  // that only dequantize
  for (auto& [group, step] : steps) {
    for (const NodePtr& node : group.nodes) {
      node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
        readings[graph.slot_of(*tensor)] += !field.is_output;
      });
    }
    if (group.nodes.size() == 1 &&
        group.nodes.front()->schema->kind == OperationKind::block_scale_dequantize)
      producers[graph.slot_of(*group.shape)] = &group;
  }

  for (auto& [group, step] : steps) {
    const Node& node = *group.nodes.front();
    if (node.schema->kind != OperationKind::matmul) continue;
    std::vector<int> slots;
    std::vector<NodePtr> dequantizations;
    for (const Tensor* operand : {node.get(Matmul::a), node.get(Matmul::b)}) {
      const int slot = graph.slot_of(*operand);
      if (!producers[slot] || readings[slot] > 1 || !operand->is_virtual) continue;
      slots.push_back(slot);
      dequantizations.push_back(producers[slot]->nodes.front());
    }
    if (slots.empty()) continue;
    try {
      const Fusion fusion(graph, group);
      step = plan_scaled_matmul({graph, node, request.target, request.knobs, &fusion},
                                dequantizations);
    } catch (const Error&) {
      continue;  // planning the nodes one by one reports whatever is wrong with them
    }
    group.nodes.insert(group.nodes.begin(), dequantizations.begin(), dequantizations.end());
    group.prologue_nodes = dequantizations.size();
    for (const int slot : slots) {
      group.unstored.push_back(slot);
      producers[slot]->nodes.clear();
    }
  }
  std::erase_if(steps, [](const auto& each) { return each.group.nodes.empty(); });
}

}  // namespace hipdnn::hopper
