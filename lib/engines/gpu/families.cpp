// The operations that have portable GPU kernels.
#include "engines/family.hpp"
#include "engines/gpu/attention.hpp"
#include "engines/gpu/pointwise.hpp"
#include "graph/operations.hpp"

namespace hipdnn::gpu {
namespace {

std::unique_ptr<Step> plan_sdpa(const Work& work) {
  return plan_attention(AttentionProblem::from(work.graph, work.node), work.target, work.knobs);
}

constexpr Family kFamilies[] = {
    {OperationKind::sdpa, plan_sdpa},
    {OperationKind::sdpa_backward, plan_sdpa},

    // Matrix products

    // Norms, reductions, resampling and block scales

    // Pointwise
    {OperationKind::pointwise, plan_pointwise},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace hipdnn::gpu
