// Norms, reductions, resampling and block scales: see engines/sweep/sweep.hpp.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::gpu {

std::unique_ptr<Step> plan_sweeps(const Work& work);

}  // namespace hipdnn::gpu
