// The operations that the CPU has kernels for.
#include "engines/cpu/attention.hpp"
#include "engines/cpu/pointwise.hpp"
#include "engines/cpu/products.hpp"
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
    {OperationKind::matmul, plan_matmul, Matmul::c},
    {OperationKind::conv_fprop, plan_convolution, ConvFprop::y},
    {OperationKind::conv_dgrad, plan_convolution, ConvDgrad::dx},
    {OperationKind::conv_wgrad, plan_convolution, ConvWgrad::dw},
    {OperationKind::moe_grouped_matmul, plan_moe},
    {OperationKind::moe_grouped_matmul_bwd, plan_moe},

    // Norms, reductions, resampling and block scales

    // Pointwise
    {OperationKind::pointwise, plan_pointwise},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace hipdnn::cpu
