// Cuts matrix products and depthwise convolutions into tasks for the CPU.
#pragma once

#include <optional>

#include "cpu/gemm/kernels.h"

namespace hipdnn::cpu {

// `expected` is what the products will likely come to, where the shape only bounds them.
ProductTiling choose_product_tiling(const ProductShape& shape, const ProductShape& expected,
                                    const TypedProductKernels& kernels, int threads);

// Nothing if the convolution is better run as matrix products.
std::optional<DepthwiseTiling> choose_depthwise_tiling(const ConvolutionArgs& args,
                                                       ConvolutionPass pass,
                                                       const TypedProductKernels& kernels,
                                                       int threads);

// Nothing unless Winograd's algorithm applies, and has channels enough to pay for its transforms.
std::optional<WinogradJob> choose_winograd_tiling(const ConvolutionJob& direct,
                                                  const TypedProductKernels& kernels);

// Whether it also has pixels enough to pay for the transform of the filter.
bool is_faster(const WinogradJob& job);

}  // namespace hipdnn::cpu
