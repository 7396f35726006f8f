// Norms, reductions, resampling and block scales: see engines/reduce/step.hpp.
#pragma once

#include "engines/family.hpp"

namespace hipdnn::cpu {

std::unique_ptr<Step> plan_reduce(const Work& work);

}  // namespace hipdnn::cpu
