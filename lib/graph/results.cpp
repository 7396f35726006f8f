#include "graph/results.hpp"

#include <algorithm>
#include <numeric>

namespace hipdnn {
namespace {

using Wide = __int128;

// Only for a tensor with something unset. That is a draft's, which nothing shares yet.
Tensor& unfinished(const Tensor& tensor) { return const_cast<Tensor&>(tensor); }

// A draft's uids may be ones that its writer made up, so a name stands alone.
std::string label(const Tensor& tensor) {
  return tensor.name.empty() ? describe(tensor) : "tensor " + quoted_name(tensor.name);
}

AxisOrder row_major(size_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

bool is_writable(const Tensor& tensor) {
  return std::ranges::min(tensor.strides) > 0 && has_distinct_elements(tensor, 0);
}

}  // namespace

// A stride past int64 is held at the limit, and check_tensor() then refuses the extent.
Numbers packed_strides(const Numbers& dims, AxisOrder order) {
  if (order.size() != dims.size()) order = row_major(dims.size());
  Numbers strides(dims.size());
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = int64_t(std::min<Wide>(Wide(stride) * std::max<int64_t>(dims[*axis], 1), INT64_MAX));
  }
  return strides;
}

AxisOrder axis_order(const Numbers& strides) {
  AxisOrder order = row_major(strides.size());
  // A broadcast says nothing about where its axis belongs.
  if (std::ranges::count(strides, 0) > 0) return order;
  const auto step = [&](size_t axis) {
    return std::max(Wide(strides[axis]), -Wide(strides[axis]));
  };
  std::ranges::sort(order, {}, [&](size_t axis) { return std::pair(-step(axis), axis); });
  constexpr size_t kChannels = 1;
  if (order.size() > 2 && order[0] == 0 && step(kChannels) == step(order.back()) &&
      step(kChannels) < step(order[1])) {
    std::erase(order, kChannels);
    order.push_back(kChannels);
  }
  return order;
}

void infer_dims(const Tensor& tensor, DimsView dims) {
  if (tensor.dims.empty()) unfinished(tensor).dims.assign(dims.begin(), dims.end());
}

void infer_shape(const Node& node, TensorField field, DimsView dims, const AxisOrder& order) {
  if (!node.get(field) || has_shape(*node.get(field))) return;
  Tensor& tensor = unfinished(*node.get(field));
  infer_dims(tensor, dims);
  if (tensor.strides.empty()) tensor.strides = packed_strides(tensor.dims, order);
  check_inferred(tensor);
}

void infer_copy(const Node& node, TensorField field, TensorField model) {
  const Tensor *tensor = node.get(field), &source = *node.get(model);
  if (!tensor || has_shape(*tensor)) return;
  const bool has_its_dims = tensor->dims.empty() || tensor->dims == source.dims;
  if (!has_its_dims || !tensor->strides.empty() || !is_writable(source))
    return infer_shape(node, field, source.dims, axis_order(node, model));
  unfinished(*tensor).dims = source.dims;
  unfinished(*tensor).strides = source.strides;
}

void require_shape(const Node& node, TensorField field, DimsView dims, const AxisOrder& order,
                   std::string_view why) {
  infer_shape(node, field, dims, order);
  require_dims(node, field, dims, why);
}

void require_copy(const Node& node, TensorField field, TensorField model) {
  infer_copy(node, field, model);
  require_dims_of(node, field, model);
}

void infer_type(const Tensor* tensor, DataType type) {
  if (tensor && tensor->type == DataType::UNSET) unfinished(*tensor).type = type;
}

void check_inferred(const Tensor& tensor) {
  constexpr hipdnnStatus_t kUnset = HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
  if (tensor.type == DataType::UNSET) {
    fail(kUnset, label(tensor), " has no data type: set its own, or the graph's ",
         tensor.is_virtual ? "intermediate" : "io", "_data_type");
  }
  if (tensor.dims.empty()) fail(kUnset, label(tensor), " has no dims");
  if (tensor.strides.size() != tensor.rank()) {
    invalid(label(tensor), ": strides ", list_text(tensor.strides), " must be as many as the dims ",
            list_text(tensor.dims));
  }
  check_tensor(tensor);
}

}  // namespace hipdnn
