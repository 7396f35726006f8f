// The table that the CPU and the portable GPU engine share: which function plans each operation,
// and which output takes the epilogue.
#pragma once

#include <vector>

#include "engines/family.hpp"
#include "graph/operations.hpp"

namespace hipdnn {

// An engine leaves out those for which it has no kernels.
struct Planners {
  decltype(Family::plan) attention, matmul, convolution, moe, sweeps, pointwise;
};

inline std::vector<Family> every_family(const Planners& plan) {
  std::vector<Family> families{
      {OperationKind::sdpa, plan.attention},
      {OperationKind::sdpa_backward, plan.attention},

      // GEMMs
      {OperationKind::matmul, plan.matmul, Matmul::c},
      {OperationKind::conv_fprop, plan.convolution, ConvFprop::y},
      {OperationKind::conv_dgrad, plan.convolution, ConvDgrad::dx},
      {OperationKind::conv_wgrad, plan.convolution, ConvWgrad::dw},
      {OperationKind::moe_grouped_matmul, plan.moe},
      {OperationKind::moe_grouped_matmul_bwd, plan.moe},

      // Norms, reductions, resampling and block scales
      {OperationKind::reduction, plan.sweeps},
      {OperationKind::batchnorm, plan.sweeps, Batchnorm::y},
      {OperationKind::batchnorm_inference, plan.sweeps, BatchnormInference::y},
      {OperationKind::batchnorm_inference_variance_ext, plan.sweeps,
       BatchnormInferenceVarianceExt::y},
      {OperationKind::batchnorm_backward, plan.sweeps, BatchnormBackward::dx},
      {OperationKind::layernorm, plan.sweeps, Layernorm::y},
      {OperationKind::layernorm_backward, plan.sweeps, LayernormBackward::dx},
      {OperationKind::rmsnorm, plan.sweeps, Rmsnorm::y},
      {OperationKind::rmsnorm_backward, plan.sweeps, RmsnormBackward::dx},
      {OperationKind::resample_fwd, plan.sweeps, ResampleFwd::y},
      {OperationKind::resample_bwd, plan.sweeps, ResampleBwd::dx},
      {OperationKind::block_scale_quantize, plan.sweeps, BlockScaleQuantize::y},
      {OperationKind::block_scale_dequantize, plan.sweeps, BlockScaleDequantize::y},

      // Pointwise
      {OperationKind::pointwise, plan.pointwise},
  };
  std::erase_if(families, [](const Family& family) { return !family.plan; });
  return families;
}

}  // namespace hipdnn
