// Cuts matrix products and depthwise convolutions into tasks for the CPU.
#pragma once

#include <optional>

#include "cpu/products/kernels.h"

namespace hipdnn::cpu {

// `expected` is what the products will likely come to, where the shape only bounds them.
ProductTiling choose_product_tiling(const ProductShape& shape, const ProductShape& expected,
                                    const TypedProductKernels& kernels, int threads);

// Nothing if the convolution is better run as matrix products.
std::optional<DepthwiseTiling> choose_depthwise_tiling(const ConvolutionArgs& args,
                                                       ConvolutionPass pass,
                                                       const TypedProductKernels& kernels,
                                                       int threads);

}  // namespace hipdnn::cpu
