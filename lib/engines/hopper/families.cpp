// The operations that have kernels of their own for sm_90.
#include "engines/family.hpp"
#include "engines/hopper/attention.hpp"
#include "engines/hopper/products/gemm.hpp"
#include "graph/operations.hpp"

namespace hipdnn::hopper {
namespace {

std::unique_ptr<Step> plan_sdpa(const Work& work) {
  return plan_attention(AttentionProblem::from(work.graph, work.node), work.target, work.knobs);
}

constexpr Family kFamilies[] = {
    {OperationKind::sdpa, plan_sdpa},
    {OperationKind::sdpa_backward, plan_sdpa},
    {OperationKind::matmul, plan_matmul, Matmul::c},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace hipdnn::hopper
