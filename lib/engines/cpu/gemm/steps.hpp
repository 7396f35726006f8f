// Matmul, convolution and the grouped matmul on the CPU.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::cpu {

std::unique_ptr<Step> plan_matmul(const Work& work);
std::unique_ptr<Step> plan_convolution(const Work& work);  // and its gradients
std::unique_ptr<Step> plan_moe(const Work& work);          // and its backward

}  // namespace hipdnn::cpu
