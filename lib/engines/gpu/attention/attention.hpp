// Attention on any supported GPU, forward and backward.
#pragma once

#include <memory>

#include "engines/step.hpp"
#include "problems/attention.hpp"

namespace hipdnn::gpu {

// Throws unsupported(), with the reason, for a problem that these kernels do not run.
std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Target& target,
                                     const Knobs& knobs);

// The same with no kernels for decoding, and so the fewest to compile: for a step that rarely runs.
// Going backward, its tiles suit few queries.
std::unique_ptr<Step> plan_fallback_attention(const AttentionProblem& problem, const Target& target,
                                              const Knobs& knobs);

// `attention`, after the launch that appends to the cache if the problem asks for one.
std::unique_ptr<Step> with_append(const AttentionProblem& problem, std::unique_ptr<Step> attention);

}  // namespace hipdnn::gpu
