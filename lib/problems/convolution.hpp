// A convolution node, or one of its gradients, as every engine sees it: with three spatial axes.
#pragma once

#include "common/convolution.h"
#include "problems/work.hpp"

namespace hipdnn {

struct ConvolutionProblem {
  explicit ConvolutionProblem(const Work& work);

  // `args` with the pointers of one execution.
  ConvolutionArgs bind(const Invocation& invocation) const;

  // For Fusion::over(): the node's own spatial axes, between the given ones.
  Axes spatial_axes(const Axes& before = {}, const Axes& after = {}) const;

  // Every pass slides a filter over a source, which is y for the data gradient and otherwise x. The
  // other operand is w, or y for the filter gradient.
  bool is_data_gradient() const { return pass == ConvolutionPass::data_gradient; }
  bool is_filter_gradient() const { return pass == ConvolutionPass::filter_gradient; }
  const ConvolutionTensor& source(const ConvolutionArgs& of) const {
    return is_data_gradient() ? of.y : of.x;
  }
  const ConvolutionTensor& other(const ConvolutionArgs& of) const {
    return is_filter_gradient() ? of.y : of.w;
  }
  // The channels of each group, in the source and in the result. The filter gradient has the
  // forward pass's.
  int source_channels() const { return is_data_gradient() ? args.filters : args.channels; }
  int result_channels() const { return is_data_gradient() ? args.channels : args.filters; }

  // Along one of the three axes. Only the data gradient has more than one phase.
  int phases(int axis) const { return is_data_gradient() ? args.axis[axis].phases() : 1; }
  int result_positions(int axis) const {
    return is_data_gradient() ? args.axis[axis].input : args.axis[axis].output;
  }
  // Its taps are in the order that they meet the source, so its dilation is positive.
  AxisGeometry geometry(int axis, int phase = 0) const;

  // The most scratch space that a GPU step chooses to use: twice the size of x, w and y.
  size_t workspace_budget() const;

  ConvolutionPass pass;
  int rank;                   // of the node's tensors
  Operand x, w, y;            // the pass's result is not present()
  DataType accumulator_type;  // see accumulator_type_of()
  ConvolutionArgs args{};     // complete but for pointers
};

}  // namespace hipdnn
