#include "graph/requirements.hpp"

#include <algorithm>

namespace hipdnn {
namespace {

// Users know attn_mask by the name of its setter.
std::string_view label(const Node& node, TensorField field) {
  const std::string_view name = node.name_of(field);
  return name == "attn_mask" ? "the bias (attn_mask)" : name;
}

}  // namespace

void refuse_dims(const Node& node, TensorField field, std::string_view rule) {
  invalid_node(node, label(node, field), " is ", list_text(node.get(field)->dims), ", and must ",
               rule);
}

void require_dims(const Node& node, TensorField field, DimsView dims, std::string_view why) {
  const Tensor* tensor = node.get(field);
  if (tensor && !std::equal(dims.begin(), dims.end(), tensor->dims.begin(), tensor->dims.end()))
    refuse_dims(node, field, concat("be ", list_text(dims), why.empty() ? "" : ", ", why));
}

void require_dims_of(const Node& node, TensorField field, TensorField model) {
  const Tensor* tensor = node.get(field);
  if (tensor && tensor->dims != node.get(model)->dims)
    require_dims(node, field, node.get(model)->dims, concat("as ", label(node, model), " is"));
}

void require_min_rank(const Node& node, TensorField field, size_t rank) {
  const Tensor* tensor = node.get(field);
  if (tensor && tensor->rank() < rank)
    refuse_dims(node, field, concat("have rank ", rank, " or more"));
}

void require_rank_of(const Node& node, TensorField field, TensorField model) {
  const Tensor* tensor = node.get(field);
  if (const size_t rank = node.get(model)->rank(); tensor && tensor->rank() != rank)
    refuse_dims(node, field, concat("have rank ", rank, ", as ", label(node, model), " has"));
}

void require_one_element(const Node& node, TensorField field) {
  const Tensor* tensor = node.get(field);
  if (tensor && !tensor->has_one_element()) refuse_dims(node, field, "have one element");
}

void require_broadcast(const Node& node, TensorField field, DimsView dims, int first_axis) {
  const Tensor* tensor = node.get(field);
  if (!tensor) return;
  const int rank = int(dims.size()), missing_axes = rank - int(tensor->rank());
  bool broadcasts = missing_axes >= 0;
  for (int axis = std::max(first_axis, missing_axes); broadcasts && axis < rank; ++axis) {
    const int64_t size = tensor->dims[axis - missing_axes];
    broadcasts = size == 1 || size == dims[axis];
  }
  if (!broadcasts) {
    invalid_node(node, label(node, field), " is ", list_text(tensor->dims),
                 ", which does not broadcast to ", list_text(dims));
  }
}

void require_type(const Node& node, TensorField field, DataType type) {
  const Tensor* tensor = node.get(field);
  if (tensor && tensor->type != type)
    invalid_node(node, label(node, field), " has type ", tensor->type, ", and must be ", type);
}

size_t checked_axis(const Node& node, int64_t axis, const Tensor& tensor, std::string_view label) {
  const int64_t rank = tensor.rank();
  if (axis < -rank || axis >= rank) {
    invalid_node(node, "axis is ", axis, ", and must be an axis of ", label, ", from ", -rank,
                 " to ", rank - 1);
  }
  return size_t(axis < 0 ? axis + rank : axis);
}

}  // namespace hipdnn
