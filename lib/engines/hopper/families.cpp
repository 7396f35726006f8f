// The operations that have kernels of their own for sm_90.
#include "engines/family.hpp"
#include "engines/hopper/attention/attention.hpp"
#include "engines/hopper/convolution/step.hpp"
#include "engines/hopper/gemm/plan.hpp"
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
    {OperationKind::conv_fprop, plan_convolution, ConvFprop::y},
    {OperationKind::conv_dgrad, plan_convolution, ConvDgrad::dx},
    {OperationKind::conv_wgrad, plan_convolution, ConvWgrad::dw},
    {OperationKind::moe_grouped_matmul, plan_moe},
    {OperationKind::moe_grouped_matmul_bwd, plan_moe},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace hipdnn::hopper
