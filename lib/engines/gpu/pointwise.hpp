// Pointwise nodes that follow no other kernel, on any supported GPU.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::gpu {

std::unique_ptr<Step> plan_pointwise(const Work& work);

}  // namespace hipdnn::gpu
