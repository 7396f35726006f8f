// What the steps of convolution share.
#pragma once

#include "engines/gpu/gemm/step.hpp"
#include "problems/convolution.hpp"

namespace hipdnn::gpu {

inline bool is_depthwise(const ConvolutionArgs& args) {
  return args.channels == 1 && args.groups > 1;
}

// How many splits of this size the workspace's budget holds: at least one.
int most_splits(const ConvolutionProblem& problem, i64 rows, int columns);

std::unique_ptr<Step> plan_convolution(const Work& work);  // and both of its gradients
std::unique_ptr<Step> plan_depthwise(const ConvolutionProblem& problem, const Work& work);
// Null unless the problem is depthwise, has narrow groups or is a stem, and suits the patch
// kernels.
std::unique_ptr<Step> try_patches(const ConvolutionProblem& problem, const Work& work);
// Null unless the filter is one tap over few channels.
std::unique_ptr<Step> try_shallow(const ConvolutionProblem& problem, const Work& work);

}  // namespace hipdnn::gpu
