// Attention on the CPU, forward and backward.
#pragma once

#include <memory>

#include "engines/step.hpp"
#include "problems/attention.hpp"

namespace hipdnn::cpu {

// Throws unsupported(), with the reason, for a problem that these kernels do not run.
std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Knobs& knobs);

}  // namespace hipdnn::cpu
