// Gather, rotary and adaptive pooling.
#pragma once

#include <memory>

#include "engines/step.hpp"

namespace hipdnn::gpu {

std::unique_ptr<Step> plan_indexing(const Work& work);

}  // namespace hipdnn::gpu
