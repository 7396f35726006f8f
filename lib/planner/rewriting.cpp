#include "planner/rewriting.hpp"

#include <algorithm>

#include "graph/results.hpp"

namespace hipdnn {

Rewriter::Rewriter(const Graph& original) : graph(original.attributes, {}) {
  graph.tensors = original.tensors;
  graph.slots = original.slots;
}

TensorPtr Rewriter::add(Tensor tensor) {
  while (!graph.slots.try_emplace(next_uid_, int(graph.tensors.size())).second) --next_uid_;
  tensor.uid = next_uid_--;
  return graph.tensors.emplace_back(std::make_shared<Tensor>(std::move(tensor)));
}

TensorPtr Rewriter::temporary(const Tensor& like, Numbers dims, Numbers strides) {
  if (strides.empty()) strides = packed_strides(dims);
  return add({.name = like.name,
              .type = like.type,
              .dims = std::move(dims),
              .strides = std::move(strides),
              .is_virtual = true});
}

void Rewriter::emit(const Node& origin, OperationKind kind,
                    std::initializer_list<Setting> settings) {
  const auto node = std::make_shared<Node>(all_operations()[size_t(kind)]);
  node->name = origin.name;
  node->compute_type = origin.compute_type;
  for (const Setting& setting : settings) node->values[setting.index] = setting.value;
  nodes.push_back(node);
}

void Rewriter::copy(const Node& origin, const TensorPtr& x, const TensorPtr& y) {
  emit(origin, OperationKind::pointwise,
       {{Pointwise::mode, int64_t(PointwiseMode::IDENTITY)},
        {Pointwise::in_0, x},
        {Pointwise::out_0, y}});
}

TensorPtr Rewriter::reshape(const Node& origin, const TensorPtr& x, Numbers dims) {
  const TensorPtr y = temporary(*x, std::move(dims));
  emit(origin, OperationKind::reshape, {{View::x, x}, {View::y, y}});
  return y;
}

TensorPtr Rewriter::permute(const Node& origin, const TensorPtr& x, Numbers axes) {
  Numbers dims;
  for (const int64_t axis : axes) dims.push_back(x->dims[axis]);
  const TensorPtr y = temporary(*x, std::move(dims));
  emit(origin, OperationKind::permute,
       {{View::x, x}, {View::y, y}, {Permute::axes, std::move(axes)}});
  return y;
}

Rewritten rewrite(std::shared_ptr<const Graph> graph, std::vector<NodePtr> nodes,
                  const Target& target, bool fuse) {
  if (std::ranges::none_of(nodes, [](const NodePtr& node) { return node->schema->is_own; }))
    return {std::move(graph), std::move(nodes), {}};
  Rewriter rewriter(*graph);
  rewriter.nodes = std::move(nodes);
  expand_operations(rewriter, target);
  if (fuse) hoist_pointwise(rewriter);
  std::vector<Alias> aliases = resolve_views(rewriter);
  rewriter.graph.nodes = rewriter.nodes;
  return {std::make_shared<Graph>(std::move(rewriter.graph)), std::move(rewriter.nodes),
          std::move(aliases)};
}

}  // namespace hipdnn
