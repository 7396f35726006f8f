// Matmul and the grouped matmul on Hopper.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::hopper {

std::unique_ptr<Step> plan_matmul(const Work& work);
std::unique_ptr<Step> plan_moe(const Work& work);  // and its backward

// With the block-scale dequantize nodes that make its operands.
std::unique_ptr<Step> plan_scaled_matmul(const Work& work,
                                         std::span<const NodePtr> dequantizations);

// Where a matmul is the only reader of such nodes and plan_scaled_matmul takes them, their steps
// become one, which is planned. The others are left as they are.
void fuse_dequantizations(const Request& request, Steps& steps);

}  // namespace hipdnn::hopper
