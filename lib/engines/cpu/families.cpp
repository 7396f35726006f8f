// The operations that the CPU has kernels for.
#include "engines/cpu/attention.hpp"
#include "engines/cpu/pointwise.hpp"
#include "engines/cpu/products.hpp"
#include "engines/cpu/sweep.hpp"
#include "engines/family.hpp"
#include "graph/operations.hpp"

namespace hipdnn::cpu {
namespace {

std::unique_ptr<Step> plan_sdpa(const Work& work) {
  return plan_attention(AttentionProblem::from(work.graph, work.node), work.knobs);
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
    {OperationKind::reduction, plan_sweeps},
    {OperationKind::batchnorm, plan_sweeps, Batchnorm::y},
    {OperationKind::batchnorm_inference, plan_sweeps, BatchnormInference::y},
    {OperationKind::batchnorm_inference_variance_ext, plan_sweeps,
     BatchnormInferenceVarianceExt::y},
    {OperationKind::batchnorm_backward, plan_sweeps, BatchnormBackward::dx},
    {OperationKind::layernorm, plan_sweeps, Layernorm::y},
    {OperationKind::layernorm_backward, plan_sweeps, LayernormBackward::dx},
    {OperationKind::rmsnorm, plan_sweeps, Rmsnorm::y},
    {OperationKind::rmsnorm_backward, plan_sweeps, RmsnormBackward::dx},
    {OperationKind::resample_fwd, plan_sweeps, ResampleFwd::y},
    {OperationKind::resample_bwd, plan_sweeps, ResampleBwd::dx},
    {OperationKind::block_scale_quantize, plan_sweeps, BlockScaleQuantize::y},
    {OperationKind::block_scale_dequantize, plan_sweeps, BlockScaleDequantize::y},

    // Pointwise
    {OperationKind::pointwise, plan_pointwise},
};

}  // namespace

std::span<const Family> families() { return kFamilies; }

}  // namespace hipdnn::cpu
