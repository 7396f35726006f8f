// Cuts convolutions into tasks for the CPU.
#pragma once

#include <optional>

#include "cpu/convolution/jobs.h"

namespace hipdnn::cpu {

// Nothing if the convolution is better run as GEMMs.
std::optional<DepthwiseTiling> choose_depthwise_tiling(const ConvolutionArgs& args,
                                                       ConvolutionPass pass,
                                                       ConvolutionLayout layout,
                                                       const TypedGemmKernels& kernels,
                                                       int threads);

// For GemmTiling::staged_elements: 0 unless cpu/convolution/staged_im2col.h applies, and pays.
int choose_staged_elements(const ConvolutionJob& job, const TypedGemmKernels& kernels);

// Nothing unless Winograd's algorithm applies, and has channels enough to pay for its transforms.
std::optional<WinogradJob> choose_winograd_tiling(const ConvolutionJob& direct,
                                                  const TypedGemmKernels& kernels);

// Whether it also has pixels enough to pay for the transform of the filter.
bool is_faster(const WinogradJob& job);

// `job` has no tiling yet. Gives none unless its groups are thin.
std::optional<ThinTiling> choose_thin_tiling(const ThinJob& job, const TypedGemmKernels& kernels,
                                             int threads);

}  // namespace hipdnn::cpu
