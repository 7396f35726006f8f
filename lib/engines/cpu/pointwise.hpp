// Pointwise nodes that follow no other kernel, on the CPU.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::cpu {

std::unique_ptr<Step> plan_pointwise(const Work& work);

}  // namespace hipdnn::cpu
