#include "graph/rules.hpp"

#include <functional>
#include <queue>

#include "graph/attention_rules.hpp"
#include "graph/codec.hpp"
#include "graph/operations.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

void check_tensor(const Tensor& tensor) {
  const auto refuse = [&](const auto&... parts) { invalid(describe(tensor), ": ", parts...); };
  for (const int64_t dim : tensor.dims) {
    if (dim < 1) refuse("its dims are ", list_text(tensor.dims), ", and each must be positive");
  }
  if (tensor.alignment < 1) refuse("its alignment is ", tensor.alignment, ", and must be positive");
  if (tensor.is_by_value() && tensor.is_virtual) refuse("it cannot be both virtual and by value");
  if (tensor.is_by_value() && !tensor.has_one_element())
    refuse("it is passed by value, so it must have one element, not ", list_text(tensor.dims));
  extent_bytes(tensor);
}

void check_convolution(const Node& node) {
  const Tensor &x = *node.get(ConvFprop::x), &w = *node.get(ConvFprop::w);
  if (x.rank() < 3 || w.rank() != x.rank()) {
    invalid_node(node, "x is ", list_text(x.dims), " and w is ", list_text(w.dims),
                 ", but they need the same rank, of at least 3");
  }
  if (x.dims[1] % w.dims[1] != 0)
    invalid_node(node, "w has ", w.dims[1], " channels, which must divide x's ", x.dims[1]);
  if (const int64_t groups = x.dims[1] / w.dims[1]; w.dims[0] % groups != 0)
    invalid_node(node, "there are ", groups, " groups, which must divide w's ", w.dims[0],
                 " filters");

  const size_t axes = x.rank() - 2;
  const auto per_axis = [&](Field<Numbers> field, int64_t least) -> const Numbers& {
    const Numbers& list = node.get(field);
    if (list.size() != axes || *std::min_element(list.begin(), list.end()) < least) {
      invalid_node(node, node.name_of(field), " is ", list_text(list), ", and must have ", axes,
                   " entries, each at least ", least);
    }
    return list;
  };
  const Numbers &pre = per_axis(ConvFprop::pre_padding, 0),
                &post = per_axis(ConvFprop::post_padding, 0),
                &stride = per_axis(ConvFprop::stride, 1),
                &dilation = per_axis(ConvFprop::dilation, 1);

  Numbers expected{x.dims[0], w.dims[0]};
  for (size_t axis = 0; axis < axes; ++axis) {
    const __int128 padded = __int128(x.dims[axis + 2]) + pre[axis] + post[axis];
    const __int128 filter = __int128(dilation[axis]) * (w.dims[axis + 2] - 1) + 1;
    if (padded > INT64_MAX) invalid_node(node, "the padded x is longer than the limit of int64");
    if (filter > padded)
      invalid_node(node, "on spatial axis ", axis, " the dilated w is longer than the padded x");
    expected.push_back(int64_t((padded - filter) / stride[axis] + 1));
  }
  if (const Numbers& y = node.get(ConvFprop::y)->dims; y != expected)
    invalid_node(node, "y is ", list_text(y), ", and must be ", list_text(expected));
}

void check_node(const Node& node) {
  switch (node.schema->kind) {
    case OperationKind::conv_fprop:
      return check_convolution(node);
    case OperationKind::sdpa:
      return check_sdpa(node);
    case OperationKind::sdpa_backward:
      return check_sdpa_backward(node);
    default:
      return;
  }
}

constexpr int kNoNode = -1;

// The node that writes each tensor of the graph.
std::vector<int> find_producers(const Graph& graph, const std::vector<NodePtr>& nodes) {
  std::vector<int> producers(graph.tensors.size(), kNoNode);
  for (int index = 0; index < std::ssize(nodes); ++index) {
    nodes[index]->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (!field.is_output) return;
      int& producer = producers[graph.slot_of(*tensor)];
      if (producer != kNoNode) {
        invalid_node(*nodes[index], field.name, " is ", describe(*tensor), ", which ",
                     describe(*nodes[producer]), " already writes; a tensor has one producer");
      }
      producer = index;
    });
  }
  return producers;
}

// Of the nodes that are ready, the earliest goes first, so a sorted graph keeps its order.
std::vector<NodePtr> sorted(const Graph& graph, const std::vector<NodePtr>& nodes) {
  const std::vector<int> producers = find_producers(graph, nodes);
  std::vector<std::vector<int>> readers(nodes.size());
  std::vector<int> awaited(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const auto read = [&](const Tensor& tensor) {
      const int producer = producers[graph.slot_of(tensor)];
      if (producer == kNoNode) return;
      readers[producer].push_back(index);
      ++awaited[index];
    };
    nodes[index]->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (!field.is_output) read(*tensor);
      if (tensor->ragged_offsets) read(*tensor->ragged_offsets);
    });
    if (awaited[index] == 0) ready.push(index);
  }

  std::vector<NodePtr> order;
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    order.push_back(nodes[index]);
    for (const int reader : readers[index]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (awaited[index] > 0) invalid_node(*nodes[index], "its inputs depend on a cycle of nodes");
  }
  return order;
}

}  // namespace

std::vector<NodePtr> validate(const Graph& graph) {
  for (const TensorPtr& tensor : graph.tensors) check_tensor(*tensor);
  std::vector<NodePtr> nodes;
  for (const NodePtr& node : graph.nodes) nodes.push_back(expand_extension(node));
  nodes = sorted(graph, nodes);
  for (const NodePtr& node : nodes) check_node(*node);
  return nodes;
}

}  // namespace hipdnn
