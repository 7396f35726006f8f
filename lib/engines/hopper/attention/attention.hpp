// Attention on sm_90, with TMA and wgmma.
#pragma once

#include <memory>

#include "engines/step.hpp"
#include "problems/attention.hpp"

namespace hipdnn::hopper {

// Throws unsupported(), with the reason, for a problem that these kernels do not run.
std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Target& target,
                                     const Knobs& knobs);

}  // namespace hipdnn::hopper
