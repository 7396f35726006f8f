#include "problems/convolution.hpp"

#include "graph/operations.hpp"
#include "problems/gemm_operands.hpp"

namespace hipdnn {
namespace {

using TensorField = Field<const Tensor*>;

int limited(const char* what, i64 size) { return limited_size(what, size, kMaxConvolutionSize); }

// Fills in the sizes. `Op` is ConvFprop, ConvDgrad or ConvWgrad.
template <class Op>
ConvolutionArgs read_sizes(const Node& node, TensorField x_field, TensorField w_field,
                           TensorField y_field) {
  const Numbers &x = node.get(x_field)->dims, &w = node.get(w_field)->dims;
  const Numbers& y = node.get(y_field)->dims;
  const int axes = limited_size("the number of spatial axes", i64(x.size()) - 2, kSpatialAxes);

  ConvolutionArgs args{};
  args.batch = limited("the batch", x[0]);
  args.groups = int(limited("the number of channels", x[1]) / w[1]);
  args.channels = int(w[1]);
  args.filters = limited("the number of filters", w[0]) / args.groups;
  for (ConvolutionAxis& axis : args.axis) axis = {1, 1, 1, 0, 1, 1};

  i64 inputs = 1, outputs = 1, weights = greater(args.channels, args.filters);
  for (int index = 0; index < axes; ++index) {
    ConvolutionAxis& axis = args.axis[kSpatialAxes - axes + index];
    const int before = limited("pre_padding", node.get(Op::pre_padding)[index]);
    const int after = limited("post_padding", node.get(Op::post_padding)[index]);
    axis.input = limited("a spatial dim", x[2 + index]);
    const int padded = limited("a padded spatial dim", i64(axis.input) + before + after);
    // The filter and the result fit in the padded input, and a longer step is never taken.
    axis.output = int(y[2 + index]);
    axis.filter = int(w[2 + index]);
    axis.stride = int(lesser<i64>(node.get(Op::stride)[index], padded));
    axis.dilation = axis.filter == 1 ? 1 : int(node.get(Op::dilation)[index]);
    axis.origin = -before;
    if (node.get(Op::conv_mode) == ConvMode::CONVOLUTION && axis.filter > 1) {
      axis.origin += (axis.filter - 1) * axis.dilation;
      axis.dilation = -axis.dilation;
    }
    inputs = limited("the product of the input's spatial dims", inputs * axis.input);
    outputs = limited("the product of the output's spatial dims", outputs * axis.output);
    weights = limited("a group's channels or filters times the taps", weights * axis.filter);
  }
  return args;
}

ConvolutionTensor tensor_of(const Operand& operand) {
  ConvolutionTensor tensor{.type = operand.type};
  for (int axis = 0; axis < operand.rank; ++axis)
    tensor.strides[axis < 2 ? axis : axis + 2 + kSpatialAxes - operand.rank] =
        operand.strides[axis];
  return tensor;
}

}  // namespace

ConvolutionProblem::ConvolutionProblem(const Work& work) {
  const Node& node = work.node;
  if (node.schema->kind == OperationKind::conv_fprop) {
    pass = ConvolutionPass::forward;
    args = read_sizes<ConvFprop>(node, ConvFprop::x, ConvFprop::w, ConvFprop::y);
    x = work.operand(ConvFprop::x);
    w = work.operand(ConvFprop::w);
  } else if (node.schema->kind == OperationKind::conv_dgrad) {
    pass = ConvolutionPass::data_gradient;
    args = read_sizes<ConvDgrad>(node, ConvDgrad::dx, ConvDgrad::w, ConvDgrad::dy);
    y = work.operand(ConvDgrad::dy);
    w = work.operand(ConvDgrad::w);
  } else {
    pass = ConvolutionPass::filter_gradient;
    args = read_sizes<ConvWgrad>(node, ConvWgrad::x, ConvWgrad::dw, ConvWgrad::dy);
    x = work.operand(ConvWgrad::x);
    y = work.operand(ConvWgrad::dy);
  }
  rank = greater(x.rank, y.rank);
  accumulator_type = accumulator_type_of(work, x.present() ? x : y, w.present() ? w : y);
  args.x = tensor_of(x);
  args.w = tensor_of(w);
  args.y = tensor_of(y);
}

ConvolutionArgs ConvolutionProblem::bind(const Invocation& invocation) const {
  ConvolutionArgs bound = args;
  bound.x.data = x.pointer(invocation);
  bound.w.data = w.pointer(invocation);
  bound.y.data = y.pointer(invocation);
  return bound;
}

AxisGeometry ConvolutionProblem::geometry(int axis, int phase) const {
  AxisGeometry along =
      is_data_gradient() ? args.axis[axis].backward(phase) : args.axis[axis].forward();
  if (along.dilation > 0) return along;
  along.origin += (along.taps - 1) * along.dilation;
  along.first_tap += (along.taps - 1) * along.tap_step;
  along.dilation = -along.dilation;
  along.tap_step = -along.tap_step;
  return along;
}

size_t ConvolutionProblem::workspace_budget() const {
  const double images = double(args.channels) * args.input_positions() +
                        double(args.filters) * args.output_positions();
  const double weights = double(args.filters) * args.channels * args.taps();
  const double bytes =
      args.groups * (args.batch * images + weights) * bits_of(source(args).type) / 8;
  return size_t(lesser(2 * bytes, 0x1p62));
}

Axes ConvolutionProblem::spatial_axes(const Axes& before, const Axes& after) const {
  Axes axes = before;
  for (int axis = 2; axis < rank; ++axis) axes.push_back(axis);
  axes.insert(axes.end(), after.begin(), after.end());
  return axes;
}

}  // namespace hipdnn
