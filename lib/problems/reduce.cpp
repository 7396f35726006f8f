#include "problems/reduce.hpp"

#include <cfloat>

#include "graph/operations.hpp"
#include "graph/rules.hpp"
#include "graph/views.hpp"

namespace hipdnn::reduce {
namespace {

using Port = Field<const Tensor*>;

// For a backward node that has neither statistics nor an epsilon, as in upstream's reference.
constexpr double kDefaultEpsilon = 1e-5;

// The integers up to here are all floats.
constexpr i64 kExactInFloat = 1 << 24;

// DOUBLE if the node asks for it, or if a float would not hold the values of one of these tensors.
DataType real_for(const Work& work, std::initializer_list<Port> ports) {
  DataType asked = work.node.compute_type;
  if (asked == DataType::UNSET) asked = work.graph.attributes.compute_type;
  bool is_wide = asked == DataType::DOUBLE;
  for (const Port port : ports) {
    const DataType type = work.node.get(port) ? work.node.get(port)->type : DataType::UNSET;
    is_wide |= type == DataType::DOUBLE || type == DataType::INT32 || type == DataType::INT64;
  }
  return is_wide ? DataType::DOUBLE : DataType::FLOAT;
}

// These kernels also take an input that is passed by value, such as one scale for a whole tensor.
Operand input(const Work& work, Port port) {
  const Tensor* tensor = work.node.get(port);
  if (!tensor || !tensor->is_by_value()) return work.operand(port);
  Tensor plain = *tensor;
  plain.value.reset();
  plain.is_runtime_pass_by_value = false;
  return {work.graph, &plain};
}

// An output beside the main result. Threads write its elements one by one.
Operand side_output(const Work& work, Port port) {
  const Operand operand = work.operand(port);
  if (operand.present() && is_sub_byte(operand.type)) {
    unsupported(work.node.name_of(port), " has the type ", operand.type,
                ", and must have one of whole bytes");
  }
  return operand;
}

// A pass over x that reduces the axes for which is_reduced(axis) holds.
template <class IsReduced>
Pass grouped(Routine routine, const Operand& x, IsReduced is_reduced) {
  Pass pass{.routine = routine, .dims = Numbers(x.dims, x.dims + x.rank)};
  for (int axis = 0; axis < x.rank; ++axis) pass.is_reduced.push_back(is_reduced(axis));
  pass.add(kX, x);
  return pass;
}

// Reductions

ReduceOp op_for(ReductionMode mode) {
  using enum ReduceOp::Term;
  using enum ReduceOp::Combine;
  using enum ReduceOp::Finish;
  switch (mode) {
    case ReductionMode::MUL:
      return {value, multiply, none};
    case ReductionMode::MUL_NO_ZEROS:
      return {one_for_zero, multiply, none};
    case ReductionMode::MIN_OP:
      return {value, least, none};
    case ReductionMode::MAX_OP:
      return {value, greatest, none};
    case ReductionMode::AMAX:
      return {magnitude, greatest, none};
    case ReductionMode::AVG:
      return {value, add, mean};
    case ReductionMode::NORM1:
      return {magnitude, add, none};
    case ReductionMode::NORM2:
      return {square, add, root};
    default:
      return {value, add, none};
  }
}

Problem reduction(const Work& work) {
  const Operand x = input(work, Reduction::x), y = side_output(work, Reduction::y);
  Pass pass = grouped(Routine::reduce, x, [&](int axis) { return y.dims[axis] == 1; });
  pass.add(kReduced, y);
  pass.args.op = op_for(work.node.get(Reduction::mode));
  const bool in_integers =
      is_integer(x.type) && is_integer(y.type) && pass.args.op.finish == ReduceOp::Finish::none;
  return {in_integers ? DataType::INT64 : real_for(work, {Reduction::x, Reduction::y}), {pass}};
}

Problem softmax(const Work& work) {
  const size_t own = axis_in(*work.node.get(Softmax::x), work.node.get(Softmax::axis).value_or(-1));
  Pass pass =
      grouped(Routine::softmax, input(work, Softmax::x), [&](size_t axis) { return axis == own; });
  pass.has_result = true;
  return {real_for(work, {Softmax::x, Softmax::y}), {pass}};
}

// Batch normalization

template <class Op>
Pass over_channels(const Work& work, Routine routine) {
  Pass pass = grouped(routine, input(work, Op::x), [](int axis) { return axis != 1; });
  pass.add(kScale, input(work, Op::scale));
  pass.has_result = pass.args.is_centered = true;
  return pass;
}

Problem batchnorm(const Work& work) {
  using Op = Batchnorm;
  Pass pass = over_channels<Op>(work, Routine::normalize_channels);
  pass.add(kBias, input(work, Op::bias));
  pass.add(kPrevMean, input(work, Op::prev_running_mean));
  pass.add(kPrevVariance, input(work, Op::prev_running_variance));
  pass.add(kSavedMean, side_output(work, Op::mean));
  pass.add(kSavedInvVariance, side_output(work, Op::inv_variance));
  pass.add(kNextMean, side_output(work, Op::next_running_mean));
  pass.add(kNextVariance, side_output(work, Op::next_running_variance));
  return {
      real_for(work, {Op::x, Op::y}), {pass}, work.scalar(Op::epsilon), work.scalar(Op::momentum)};
}

template <class Op>
Problem batchnorm_inference(const Work& work, Role variance_role, Port variance,
                            Scalar epsilon = {}) {
  Pass pass = over_channels<Op>(work, Routine::normalize_channels);
  pass.add(kBias, input(work, Op::bias));
  pass.add(kMean, input(work, Op::mean));
  pass.add(variance_role, input(work, variance));
  return {real_for(work, {Op::x, Op::y}), {pass}, epsilon};
}

Problem batchnorm_backward(const Work& work) {
  using Op = BatchnormBackward;
  Pass pass = over_channels<Op>(work, Routine::channel_gradients);
  pass.add(kDy, input(work, Op::dy));
  pass.add(kMean, input(work, Op::mean));
  pass.add(kInvVariance, input(work, Op::inv_variance));
  pass.add(kDscale, side_output(work, Op::dscale));
  pass.add(kDbias, side_output(work, Op::dbias));
  return {real_for(work, {Op::x, Op::dy, Op::dx}),
          {pass},
          Scalar(work.graph, nullptr, kDefaultEpsilon)};
}

// Layer and RMS normalization

template <class Op>
Problem row_norm(const Work& work, const Operand& mean, const Operand& inv_variance) {
  const Operand x = input(work, Op::x);
  const int leading = x.rank - normalized_axes(work.node);
  Pass pass = grouped(Routine::normalize_rows, x, [&](int axis) { return axis >= leading; });
  pass.has_result = work.node.get(Op::y);  // a group norm may need only the statistics
  pass.args.is_centered = std::is_same_v<Op, Layernorm>;
  pass.add(kScale, input(work, Op::scale), leading, x.rank);
  pass.add(kBias, input(work, Op::bias), leading, x.rank);
  pass.add(kSavedMean, mean, 0, leading);
  pass.add(kSavedInvVariance, inv_variance, 0, leading);
  return {real_for(work, {Op::x, Op::y}), {pass}, work.scalar(Op::epsilon)};
}

// dx sums along the rows, and dscale and dbias along the columns.
template <class Op>
Problem row_norm_backward(const Work& work, const Operand& mean, const Operand& inv_variance,
                          Scalar epsilon = {}) {
  const Operand x = input(work, Op::x);
  const int leading = x.rank - normalized_axes(work.node);
  const DataType real = real_for(work, {Op::x, Op::dy, Op::dx});
  Pass rows = grouped(Routine::row_gradients, x, [&](int axis) { return axis >= leading; });
  Pass columns = grouped(Routine::parameter_gradients, x, [&](int axis) { return axis < leading; });
  for (Pass* pass : {&rows, &columns}) {
    pass->add(kDy, input(work, Op::dy));
    pass->add(kMean, mean, 0, leading);
    pass->add(kInvVariance, inv_variance, 0, leading);
  }
  rows.has_result = true;
  rows.args.is_centered = columns.args.is_centered = std::is_same_v<Op, LayernormBackward>;
  rows.add(kScale, input(work, Op::scale), leading, x.rank);
  columns.add(kDscale, side_output(work, Op::dscale), leading, x.rank);
  columns.add(kDbias, side_output(work, Op::dbias), leading, x.rank);
  if (!inv_variance.present()) {
    rows.args.stores_totals = true;
    columns.views[kMean] = {real, {}, -1, kTotalMean};
    columns.views[kInvVariance] = {real, {}, -1, kTotalInvVariance};
  }
  return {real, {rows, columns}, epsilon};
}

// Resampling

template <class Op>
Pooling pooling_of(const Node& node) {
  switch (node.get(Op::resample_mode)) {
    case ResampleMode::AVGPOOL_INCLUDE_PADDING:
      return Pooling::mean_of_window;
    case ResampleMode::AVGPOOL_EXCLUDE_PADDING:
      return Pooling::mean_of_elements;
    default:
      return node.get(Op::padding_mode) == PaddingMode::ZERO_PAD ? Pooling::max_with_zeros
                                                                 : Pooling::max;
  }
}

template <class Op>
Problem resample(const Work& work, Port source_port, Port result_port) {
  constexpr bool kForward = std::is_same_v<Op, ResampleFwd>;
  const Node& node = work.node;
  const Numbers& source_dims = node.get(source_port)->dims;
  Pass pass{.routine = kForward ? Routine::pool : Routine::pool_gradient,
            .dims = node.get(result_port)->dims,
            .has_result = true};
  pass.add(kForward ? kX : kDy, input(work, source_port));
  pass.args.pooling = pooling_of<Op>(node);
  pass.add(kIndex, kForward ? work.operand(Op::index) : input(work, Op::index));

  const Numbers& dilation = node.get(Op::dilation);
  i64 plane = 1;
  for (const int64_t size : source_dims) pass.windows.push_back(same_index(size));
  for (size_t axis = source_dims.size() - 1; axis >= 2; --axis) {
    const i64 size = node.get(Op::window)[axis - 2];
    pass.windows[axis] = {.size = size,
                          .stride = node.get(Op::stride)[axis - 2],
                          .padding = node.get(Op::pre_padding)[axis - 2],
                          .dilation = dilation.empty() || size == 1 ? 1 : dilation[axis - 2],
                          .source_size = source_dims[axis],
                          .plane_stride = plane};
    plane *= (kForward ? source_dims : pass.dims)[axis];
  }
  const bool needs_wide_positions = node.get(Op::index) && plane > kExactInFloat;
  return {needs_wide_positions ? DataType::DOUBLE : real_for(work, {source_port, result_port}),
          {pass}};
}

// Whether the windows are large, lie side by side and reach no padding.
bool has_large_windows(const Pass& pool) {
  constexpr i64 kLeastTaps = 256;
  i64 taps = 1, windows = 1;  // of a plane
  for (size_t axis = 2; axis < pool.dims.size(); ++axis) {
    const Window& window = pool.windows[axis];
    const i64 count = pool.dims[axis];
    if (window.padding > 0 || (count - 1) * window.stride + window.extent() > window.source_size ||
        (count > 1 && window.stride < window.extent())) {
      return false;
    }
    taps *= window.size;
    windows *= std::min<i64>(count, 2);
  }
  return windows == 1 || taps >= kLeastTaps;
}

// Such pooling runs as a reduction, so that many threads can share a window. The pass gains one
// reduced axis for each axis of the window.
Pass over_windows(const Pass& pool) {
  Pass pass{.routine = Routine::reduce, .dims = pool.dims, .views = pool.views, .has_result = true};
  pass.is_reduced.assign(pool.dims.size(), false);
  Numbers& strides = pass.views[kX].strides;
  for (size_t axis = 2; axis < pool.dims.size(); ++axis) {
    pass.dims.push_back(pool.windows[axis].size);
    pass.is_reduced.push_back(true);
    strides.push_back(pool.views[kX].strides[axis] * pool.windows[axis].dilation);
    strides[axis] *= pool.dims[axis] > 1 ? pool.windows[axis].stride : 0;
  }
  pass.args.op = op_for(is_max(pool.args.pooling) ? ReductionMode::MAX_OP : ReductionMode::AVG);
  return pass;
}

Problem pooling(const Work& work) {
  Problem problem = resample<ResampleFwd>(work, ResampleFwd::x, ResampleFwd::y);
  Pass& pass = problem.passes[0];
  const bool has_spare_axes = 2 * std::ssize(pass.dims) - 2 <= kMaxAxes;
  if (!work.node.get(ResampleFwd::index) && has_spare_axes && has_large_windows(pass))
    pass = over_windows(pass);
  return problem;
}

// Block scales

// Sets the range of the quantized type.
void set_range(Args& args, DataType type) {
  if (type == DataType::BOOLEAN || type == DataType::FP8_E8M0 ||
      (is_integer(type) && bits_of(type) > 8)) {
    unsupported("y has the type ", type,
                ", and must have a signed floating-point type, INT4, INT8 or UINT8");
  }
  // Each type saturates at an infinity, or at the code after its largest value.
  const double top = value_of<double>(code_of(DBL_MAX, type), type);
  args.largest = top <= DBL_MAX ? top : value_of<double>(code_of(top, type) - 1, type);
  args.is_integral = is_integer(type);
  args.lowest = args.is_integral ? value_of<double>(code_of(-DBL_MAX, type), type) : -args.largest;
}

// A pass over x and the scales of its blocks, whose sizes are those of its last axes.
Pass over_blocks(Routine routine, const Operand& x, const Operand& scale, const Numbers& sizes) {
  Pass pass{.routine = routine, .dims = Numbers(x.dims, x.dims + x.rank), .has_result = true};
  pass.add(kX, x);
  pass.add(kScale, scale);
  for (const int64_t size : pass.dims) pass.windows.push_back(same_index(size));
  for (size_t k = 0; k < sizes.size(); ++k) pass.windows[x.rank - sizes.size() + k].size = sizes[k];
  return pass;
}

Problem quantize(const Work& work) {
  using Op = BlockScaleQuantize;
  const Operand x = input(work, Op::x), scale = work.operand(Op::scale);
  if (!is_float(scale.type) && scale.type != DataType::FP8_E8M0) {
    unsupported("scale has the type ", scale.type,
                ", and must have a floating-point type of whole bytes");
  }
  const int axis = int(work.node.get(Op::axis).value_or(x.rank - 1));
  const int64_t block = work.node.get(Op::block_size);

  // The scales reduce one more axis, which runs within a block.
  Pass scales = grouped(Routine::reduce, x, [](int) { return false; });
  scales.add(kReduced, scale);
  scales.dims[axis] /= block;
  scales.views[kX].strides[axis] = block < x.dims[axis] ? x.strides[axis] * block : 0;
  scales.dims.push_back(block);
  scales.is_reduced.push_back(true);
  scales.views[kX].strides.push_back(x.strides[axis]);
  scales.views[kReduced].strides.push_back(0);
  scales.args.op = {ReduceOp::Term::magnitude, ReduceOp::Combine::greatest,
                    ReduceOp::Finish::block_scale};

  Pass values = over_blocks(Routine::quantize, x, scale, {});
  values.windows[axis].size = block;
  for (Pass* pass : {&scales, &values}) set_range(pass->args, work.node.get(Op::y)->type);
  return {real_for(work, {Op::x, Op::y, Op::scale}), {scales, values}};
}

Problem dequantize(const Work& work) {
  using Op = BlockScaleDequantize;
  Pass pass = over_blocks(Routine::dequantize, input(work, Op::x), input(work, Op::scale),
                          work.node.get(Op::block_size));
  pass.args.is_negative_scale = work.node.get(Op::is_negative_scale);
  return {real_for(work, {Op::x, Op::y, Op::scale}), {pass}};
}

}  // namespace

void Pass::add(Role role, const Operand& operand) {
  if (!operand.present()) return;
  views[role] = {operand.type, Numbers(operand.strides, operand.strides + operand.rank),
                 operand.slot, std::nullopt};
}

void Pass::add(Role role, const Operand& operand, int first, int end) {
  add(role, operand);
  if (!operand.present()) return;
  views[role].strides.assign(dims.size(), 0);
  int own = 0;
  for (int axis = first; axis < end; ++axis) {
    if (dims[axis] == 1) continue;
    while (operand.dims[own] == 1) ++own;
    views[role].strides[axis] = operand.strides[own++];
  }
}

Problem problem_of(const Work& work) {
  switch (work.node.schema->kind) {
    case OperationKind::reduction:
      return reduction(work);
    case OperationKind::softmax:
      return softmax(work);
    case OperationKind::batchnorm:
      return batchnorm(work);
    case OperationKind::batchnorm_inference:
      return batchnorm_inference<BatchnormInference>(work, kInvVariance,
                                                     BatchnormInference::inv_variance);
    case OperationKind::batchnorm_inference_variance_ext: {
      using Op = BatchnormInferenceVarianceExt;
      return batchnorm_inference<Op>(work, kVariance, Op::variance, work.scalar(Op::epsilon));
    }
    case OperationKind::batchnorm_backward:
      return batchnorm_backward(work);
    case OperationKind::layernorm:
      return row_norm<Layernorm>(work, side_output(work, Layernorm::mean),
                                 side_output(work, Layernorm::inv_variance));
    case OperationKind::rmsnorm:
      return row_norm<Rmsnorm>(work, {}, side_output(work, Rmsnorm::inv_rms));
    case OperationKind::layernorm_backward: {
      using Op = LayernormBackward;
      return row_norm_backward<Op>(work, input(work, Op::mean), input(work, Op::inv_variance),
                                   work.scalar(Op::epsilon, kDefaultEpsilon));
    }
    case OperationKind::rmsnorm_backward:
      return row_norm_backward<RmsnormBackward>(work, {}, input(work, RmsnormBackward::inv_rms));
    case OperationKind::resample_fwd:
      return pooling(work);
    case OperationKind::resample_bwd:
      return resample<ResampleBwd>(work, ResampleBwd::dy, ResampleBwd::dx);
    case OperationKind::block_scale_quantize:
      return quantize(work);
    case OperationKind::block_scale_dequantize:
      return dequantize(work);
    default:
      fail(HIPDNN_STATUS_INTERNAL_ERROR, describe(work.node),
           " is no norm, reduction, pooling or block scale");
  }
}

}  // namespace hipdnn::reduce
