// The operations that the CPU has kernels for.
#include "engines/cpu/attention.hpp"
#include "engines/cpu/pointwise.hpp"
#include "engines/family.hpp"
#include "graph/operations.hpp"

namespace hipdnn::cpu {
namespace {

std::unique_ptr<Step> plan_sdpa(const Work& work) {
  return plan_attention(AttentionProblem::from(work.graph, work.node));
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

}  // namespace hipdnn::cpu
