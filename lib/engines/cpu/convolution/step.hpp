// Convolution and its gradients on the CPU.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::cpu {

std::unique_ptr<Step> plan_convolution(const Work& work);

}  // namespace hipdnn::cpu
