#include "graph/rules.hpp"

#include <algorithm>
#include <functional>
#include <queue>

#include "graph/codec.hpp"
#include "graph/rule_table.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

// With strides of 0 the dims can outgrow the memory, and kernels count elements in int64.
void check_volume(const Tensor& tensor) {
  int64_t volume = 1;
  for (const int64_t dim : tensor.dims) {
    if (__builtin_mul_overflow(volume, dim, &volume)) {
      invalid(describe(tensor), ": its dims are ", list_text(tensor.dims),
              ", which hold more elements than the limit of int64");
    }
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
        invalid_node(*nodes[index], field.name, " is ", describe(*tensor),
                     ", which is written twice, here and by ", describe(*nodes[producer]),
                     "; a tensor has one producer");
      }
      producer = index;
    });
  }
  return producers;
}

void check_has_output(const std::vector<NodePtr>& nodes) {
  bool has_output = false;
  for (const NodePtr& node : nodes) {
    node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      has_output |= field.is_output && !tensor->is_virtual;
    });
  }
  if (!has_output && !nodes.empty()) {
    invalid(
        "the graph has no output, since every result is virtual: call set_output(True) on "
        "one, or in C leave its HIPDNN_ATTR_TENSOR_IS_VIRTUAL false");
  }
}

}  // namespace

void check_tensor(const Tensor& tensor) {
  const auto refuse = [&](const auto&... parts) { invalid(describe(tensor), ": ", parts...); };
  for (const int64_t dim : tensor.dims) {
    if (dim < 1) refuse("its dims are ", list_text(tensor.dims), ", and each must be positive");
  }
  if (tensor.alignment < 1) refuse("its alignment is ", tensor.alignment, ", and must be positive");
  if (tensor.ragged_multiplier < 1)
    refuse("its ragged_offset_multiplier is ", tensor.ragged_multiplier, ", and must be positive");
  if (tensor.is_by_value() && tensor.is_virtual) refuse("it cannot be both virtual and by value");
  if (tensor.is_by_value() && !tensor.has_one_element())
    refuse("it is passed by value, so it must have one element, not ", list_text(tensor.dims));
  extent_bytes(tensor);
}

bool has_distinct_elements(const Tensor& tensor, size_t first_axis) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = first_axis; axis < tensor.rank(); ++axis) {
    if (tensor.dims[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.dims[axis]);
  }
  std::sort(axes.begin(), axes.end());
  __int128 span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < span) return false;
    span += __int128(stride) * (size - 1);
  }
  return true;
}

void check_custom_op(const Node&, Strictness) {}  // only its engine knows its rules

void apply_rule(const Node& node, Strictness strictness) {
  kRules[int(node.schema->kind)](node, strictness);
}

// Of the nodes that are ready, the earliest goes first.
std::vector<int> execution_order(const Graph& graph, const std::vector<NodePtr>& nodes) {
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

  std::vector<int> order;
  while (!ready.empty()) {
    const int index = ready.top();
    ready.pop();
    order.push_back(index);
    for (const int reader : readers[index]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (awaited[index] > 0) invalid_node(*nodes[index], "its inputs depend on a cycle of nodes");
  }
  return order;
}

std::vector<NodePtr> validate(const Graph& graph, Strictness strictness) {
  for (const TensorPtr& tensor : graph.tensors) {
    check_tensor(*tensor);
    if (strictness == Strictness::runnable) check_volume(*tensor);
  }
  std::vector<NodePtr> expanded, nodes;
  for (const NodePtr& node : graph.nodes) expanded.push_back(expand_extension(node));
  for (const int index : execution_order(graph, expanded)) nodes.push_back(expanded[index]);
  for (const NodePtr& node : nodes) apply_rule(*node, strictness);
  if (strictness == Strictness::runnable) check_has_output(nodes);
  return nodes;
}

}  // namespace hipdnn
