// The rules of batch, group, layer and RMS normalization.
#include <algorithm>

#include "graph/results.hpp"

namespace hipdnn {
namespace {

DimsView without_leading_ones(DimsView dims) {
  while (!dims.empty() && dims.front() == 1) dims = dims.subspan(1);
  return dims;
}

DimsView without_trailing_ones(DimsView dims) {
  while (!dims.empty() && dims.back() == 1) dims = dims.first(dims.size() - 1);
  return dims;
}

// Batch normalization

template <class Op>
void check_channels(const Node& node, TensorFields like_x, TensorFields per_channel) {
  require_min_rank(node, Op::x, 2);
  Numbers channels(node.get(Op::x)->rank(), 1);
  channels[1] = node.get(Op::x)->dims[1];
  const AxisOrder order = axis_order(node, Op::x);
  for (const TensorField field : per_channel)
    require_shape(node, field, channels, order, "an entry for each channel of x");
  for (const TensorField field : like_x) require_copy(node, field, Op::x);
}

template <class Op>
void check_batch_statistics(const Node& node, Strictness strictness) {
  const Numbers& x = node.get(Op::x)->dims;
  if (x[0] == 1 && without_trailing_ones(x).size() <= 2)
    refuse_dims(node, Op::x, "have more than one value in each channel, to give a variance");
  if (strictness == Strictness::runnable && !node.get(Op::peer_stats).empty())
    unsupported(describe(node), ": peer_stats is set, and statistics are not shared among devices");
}

// Layer and RMS normalization

template <class Op>
int64_t layernorm_axes(const Node& node) {
  if (const int64_t given = node.get(Op::normalized_dim_count); given > 0) return given;
  const Tensor& scale = *node.get(Op::scale);
  if (scale.rank() < node.get(Op::x)->rank()) return scale.rank();
  return std::max<int64_t>(without_leading_ones(scale.dims).size(), 1);
}

// The longest run of last axes on which the scale has x's sizes, short of the first axis.
template <class Op>
int64_t rmsnorm_axes(const Node& node) {
  const Numbers &x = node.get(Op::x)->dims, &scale = node.get(Op::scale)->dims;
  return std::mismatch(x.rbegin(), x.rend() - 1, scale.rbegin()).first - x.rbegin();
}

template <class Op>
void check_statistics(const Node& node, TensorFields statistics, bool only_infers = false) {
  Numbers rows = node.get(Op::x)->dims;
  std::fill(rows.end() - normalized_axes(node), rows.end(), 1);
  for (const TensorField field : statistics) {
    infer_shape(node, field, rows, axis_order(node, Op::x));
    const Tensor* tensor = node.get(field);
    if (!tensor || only_infers) continue;
    if (!std::ranges::equal(without_trailing_ones(tensor->dims), without_trailing_ones(rows)))
      require_dims(node, field, rows, "x's dims with 1 on the normalized axes");
  }
}

template <class Op>
void check_layernorm_scale(const Node& node) {
  const Numbers &x = node.get(Op::x)->dims, &scale = node.get(Op::scale)->dims;
  if (scale.size() > x.size())
    refuse_dims(node, Op::scale, concat("have at most x's rank of ", x.size()));
  const int64_t axes = layernorm_axes<Op>(node);
  if (axes > std::ssize(x))
    invalid_node(node, "normalized_dim_count is ", axes, ", and must be at most x's rank of ",
                 x.size());
  const DimsView normalized = DimsView(x).last(axes);
  if (!std::ranges::equal(without_leading_ones(scale), without_leading_ones(normalized)))
    require_dims(node, Op::scale, normalized,
                 "x's normalized axes, with or without 1s before them");
}

template <class Op>
void check_rmsnorm_scale(const Node& node) {
  require_min_rank(node, Op::x, 2);
  require_rank_of(node, Op::scale, Op::x);
  const int64_t axes = rmsnorm_axes<Op>(node);
  if (axes == 0 || std::ssize(without_leading_ones(node.get(Op::scale)->dims)) > axes) {
    refuse_dims(node, Op::scale,
                concat("be 1 on one or more leading axes, and then as x is: ",
                       list_text(node.get(Op::x)->dims)));
  }
}

}  // namespace

int normalized_axes(const Node& node) {
  switch (node.schema->kind) {
    case OperationKind::layernorm:
      return int(layernorm_axes<Layernorm>(node));
    case OperationKind::layernorm_backward:
      return int(layernorm_axes<LayernormBackward>(node));
    case OperationKind::rmsnorm:
      return int(rmsnorm_axes<Rmsnorm>(node));
    default:
      return int(rmsnorm_axes<RmsnormBackward>(node));
  }
}

void check_batchnorm(const Node& node, Strictness strictness) {
  using Op = Batchnorm;
  check_channels<Op>(node, {Op::y},
                     {Op::scale, Op::bias, Op::mean, Op::inv_variance, Op::prev_running_mean,
                      Op::prev_running_variance, Op::next_running_mean, Op::next_running_variance});
  require_one_element(node, Op::epsilon);
  require_one_element(node, Op::momentum);
  check_batch_statistics<Op>(node, strictness);
}

void check_batchnorm_inference(const Node& node, Strictness) {
  using Op = BatchnormInference;
  check_channels<Op>(node, {Op::y}, {Op::mean, Op::inv_variance, Op::scale, Op::bias});
}

void check_batchnorm_inference_variance_ext(const Node& node, Strictness) {
  using Op = BatchnormInferenceVarianceExt;
  check_channels<Op>(node, {Op::y}, {Op::mean, Op::variance, Op::scale, Op::bias});
  require_one_element(node, Op::epsilon);
}

void check_batchnorm_backward(const Node& node, Strictness strictness) {
  using Op = BatchnormBackward;
  check_channels<Op>(node, {Op::dy, Op::dx},
                     {Op::scale, Op::mean, Op::inv_variance, Op::dscale, Op::dbias});
  check_batch_statistics<Op>(node, strictness);
}

void check_groupnorm(const Node& node, Strictness) {
  using Op = Groupnorm;
  require_min_rank(node, Op::x, 2);
  require_copy(node, Op::y, Op::x);
  const Numbers& x = node.get(Op::x)->dims;
  const int64_t groups = node.get(Op::groups);
  if (groups < 1 || x[1] % groups != 0)
    invalid_node(node, "groups is ", groups, ", and must divide x's ", x[1], " channels");
  for (const TensorField field : {Op::mean, Op::inv_variance})
    require_shape(node, field, Numbers{x[0], groups}, {}, "an entry for each group");
  Numbers channels(x.size(), 1);
  channels[1] = x[1];
  for (const TensorField field : {Op::scale, Op::bias}) {
    if (node.get(field) && node.get(field)->dims != Numbers{x[1]})
      require_dims(node, field, channels, concat("or [", x[1], "]: an entry for each channel"));
  }
  require_one_element(node, Op::epsilon);
}

void check_layernorm(const Node& node, Strictness strictness) {
  using Op = Layernorm;
  check_layernorm_scale<Op>(node);
  require_dims_of(node, Op::bias, Op::scale);
  require_copy(node, Op::y, Op::x);
  require_one_element(node, Op::epsilon);
  // For a scale of lower rank than x, upstream infers statistics that may be too small.
  check_statistics<Op>(node, {Op::mean, Op::inv_variance},
                       /*only_infers=*/strictness == Strictness::valid);
}

void check_layernorm_backward(const Node& node, Strictness) {
  using Op = LayernormBackward;
  check_layernorm_scale<Op>(node);
  for (const TensorField field : {Op::dy, Op::dx}) require_copy(node, field, Op::x);
  for (const TensorField field : {Op::dscale, Op::dbias}) require_copy(node, field, Op::scale);
  require_one_element(node, Op::epsilon);
  check_statistics<Op>(node, {Op::mean, Op::inv_variance});
}

void check_rmsnorm(const Node& node, Strictness) {
  using Op = Rmsnorm;
  check_rmsnorm_scale<Op>(node);
  require_dims_of(node, Op::bias, Op::scale);
  require_copy(node, Op::y, Op::x);
  require_one_element(node, Op::epsilon);
  check_statistics<Op>(node, {Op::inv_rms});
}

void check_rmsnorm_backward(const Node& node, Strictness) {
  using Op = RmsnormBackward;
  check_rmsnorm_scale<Op>(node);
  infer_copy(node, Op::dx, Op::dy);
  for (const TensorField field : {Op::dy, Op::dx}) require_dims_of(node, field, Op::x);
  for (const TensorField field : {Op::dscale, Op::dbias}) {
    require_shape(node, field, node.get(Op::scale)->dims, axis_order(node, Op::scale),
                  "as scale is");
  }
  check_statistics<Op>(node, {Op::inv_rms});
}

}  // namespace hipdnn
