#include "planner/reshape.hpp"

#include <algorithm>
#include <numeric>

#include "graph/operations.hpp"
#include "graph/rules.hpp"

namespace hipdnn {
namespace {

// Packs `dims` with the axes in the order of `tensor`'s.
Numbers strides_like(const Tensor& tensor, const Numbers& dims) {
  std::vector<size_t> axes(dims.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](size_t axis) { return tensor.strides[axis]; });
  Numbers strides(dims.size());
  int64_t stride = 1;
  for (const size_t axis : axes) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, dims[axis], &stride))
      invalid(describe(tensor), " would have more elements than the limit of int64");
  }
  return strides;
}

class Reshaper {
 public:
  explicit Reshaper(const Graph& graph) : graph_(graph), is_changed_(graph.tensors.size()) {
    for (const TensorPtr& tensor : graph.tensors)
      copies_.push_back(std::make_shared<Tensor>(*tensor));
    for (const auto& copy : copies_) {
      if (copy->ragged_offsets) copy->ragged_offsets = copy_of(*copy->ragged_offsets);
    }
  }

  void apply(const ShapeOverride& shape) {
    const auto found = graph_.slots.find(shape.uid);
    if (found == graph_.slots.end()) invalid("the graph has no tensor with uid ", shape.uid);
    Tensor& tensor = *copies_[found->second];
    if (shape.dims.size() != tensor.rank())
      invalid(describe(tensor), " has rank ", tensor.rank(), ", not ", shape.dims.size());
    tensor.dims = shape.dims;
    tensor.strides = shape.strides;
    is_changed_[found->second] = true;
  }

  // Carries new dims across a pointwise node, in either direction.
  void spread(const Node& node) {
    if (node.schema->kind != OperationKind::pointwise) return;
    const Tensor& output = *node.get(Pointwise::out_0);
    node.for_each_tensor([&](const FieldSchema&, const TensorPtr& each) { follow(output, *each); });
    node.for_each_tensor([&](const FieldSchema&, const TensorPtr& each) { follow(*each, output); });
  }

  std::shared_ptr<const Graph> finish() const {
    std::vector<NodePtr> nodes;
    for (const NodePtr& node : graph_.nodes)
      nodes.push_back(
          with_tensors(*node, [&](const TensorPtr& tensor) { return copy_of(*tensor); }));
    return std::make_shared<Graph>(graph_.attributes, std::move(nodes));
  }

 private:
  TensorPtr copy_of(const Tensor& tensor) const { return copies_[graph_.slot_of(tensor)]; }

  void follow(const Tensor& follower, const Tensor& leader) {
    if (!follower.is_virtual || follower.dims != leader.dims) return;
    if (is_changed_[graph_.slot_of(follower)] || !is_changed_[graph_.slot_of(leader)]) return;
    const Numbers& dims = copy_of(leader)->dims;
    apply({follower.uid, dims, strides_like(follower, dims)});
  }

  const Graph& graph_;
  std::vector<std::shared_ptr<Tensor>> copies_;
  std::vector<bool> is_changed_;
};

}  // namespace

std::shared_ptr<const Graph> reshaped(const Plan& plan, std::span<const ShapeOverride> overrides) {
  Reshaper reshaper(plan.graph());
  for (const ShapeOverride& shape : overrides) reshaper.apply(shape);
  std::vector<NodePtr> nodes;
  for (const int index : execution_order(plan.graph(), plan.graph().nodes))
    nodes.push_back(plan.graph().nodes[index]);
  // From the outputs first: an input of a pointwise node may now be broadcast, but no output is.
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) reshaper.spread(**node);
  for (const NodePtr& node : nodes) reshaper.spread(*node);
  return reshaper.finish();
}

}  // namespace hipdnn
