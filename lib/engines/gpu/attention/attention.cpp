#include "engines/gpu/attention/attention.hpp"

#include "engines/gpu/attention/passes.hpp"

namespace hipdnn::gpu {

std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Target& target,
                                     const Knobs& knobs) {
  require_supported(target);
  return problem.backward
             ? plan_backward(problem, target, knobs, Queries::many)
             : with_append(problem, plan_forward(problem, target, knobs, Decoding::where_it_pays));
}

std::unique_ptr<Step> plan_fallback_attention(const AttentionProblem& problem, const Target& target,
                                              const Knobs& knobs) {
  // The tile and the splits were chosen for the step that this one stands in for.
  const Knobs its{.deterministic = knobs.deterministic, .split_cap = knobs.split_cap};
  return problem.backward ? plan_backward(problem, target, its, Queries::few)
                          : plan_forward(problem, target, its, Decoding::never);
}

}  // namespace hipdnn::gpu
