// A convolution node, or one of its gradients, as every engine sees it: with three spatial axes.
#pragma once

#include "common/convolution.h"
#include "engines/family.hpp"

namespace hipdnn {

struct ConvolutionProblem {
  explicit ConvolutionProblem(const Work& work);

  // `args` with the pointers of one execution.
  ConvolutionArgs bind(const Invocation& invocation) const;

  // For Fusion::over(): the node's own spatial axes, between the given ones.
  Axes spatial_axes(const Axes& before = {}, const Axes& after = {}) const;

  ConvolutionPass pass;
  int rank;                // of the node's tensors
  Operand x, w, y;         // the pass's result is not present()
  DataType sum_type;       // see sum_type_of()
  ConvolutionArgs args{};  // complete but for pointers
};

}  // namespace hipdnn
