#include "engines/gpu/attention.hpp"

#include "engines/gpu/passes.hpp"

namespace hipdnn::gpu {

std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Target& target,
                                     const Knobs& knobs) {
  require_supported(target);
  return problem.backward ? plan_backward(problem, target, knobs)
                          : plan_forward(problem, target, Decoding::where_it_pays);
}

std::unique_ptr<Step> plan_fallback_attention(const AttentionProblem& problem, const Target& target,
                                              const Knobs& knobs) {
  return problem.backward ? plan_backward(problem, target, knobs)
                          : plan_forward(problem, target, Decoding::never);
}

}  // namespace hipdnn::gpu
