// How a rule gives its results their shapes. These functions fill in only what is unset, which only
// a draft's tensors leave: see inference.cpp. Each passes a tensor field that is not set.
#pragma once

#include <vector>

#include "graph/requirements.hpp"

namespace hipdnn {

// Axes from the outermost in memory. An order that lacks the tensor's rank means row-major.
using AxisOrder = std::vector<size_t>;

// A tie goes to the earlier axis, unless channels come last.
AxisOrder axis_order(const Numbers& strides);
inline AxisOrder axis_order(const Node& node, TensorField field) {
  return axis_order(node.get(field)->strides);
}

// Strides that leave no gap.
Numbers packed_strides(const Numbers& dims, AxisOrder order = {});

// For a rule that needs a result's dims to find its strides.
void infer_dims(const Tensor& tensor, DimsView dims);

// Gives the dims, and strides that leave no gap. With no `dims`, the caller must have set them.
void infer_shape(const Node& node, TensorField field, DimsView dims, const AxisOrder& order = {});

// Gives the dims and strides of `model`, gaps included, if an output can have those strides.
void infer_copy(const Node& node, TensorField field, TensorField model);

// The same two, and then dims that the caller set must agree.
void require_shape(const Node& node, TensorField field, DimsView dims, const AxisOrder& order = {},
                   std::string_view why = "");
void require_copy(const Node& node, TensorField field, TensorField model);

// For inference itself, and not for rules.

void infer_type(const Tensor* tensor, DataType type);
inline bool has_shape(const Tensor& tensor) {
  return !tensor.dims.empty() && !tensor.strides.empty();
}
// Refuses a tensor that is incomplete, or that breaks a rule of its own.
void check_inferred(const Tensor& tensor);

}  // namespace hipdnn
