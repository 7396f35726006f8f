// The table that the CPU and the portable GPU engine share: which function plans each operation,
// and which output takes the epilogue.
#pragma once

#include <vector>

#include "engines/family.hpp"
#include "graph/operations.hpp"

namespace hipdnn {

// An engine leaves out those for which it has no kernels.
struct Planners {
  decltype(Family::plan) attention, matmul, convolution, moe, reduce, indexing, pointwise;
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
      {OperationKind::reduction, plan.reduce},
      {OperationKind::softmax, plan.reduce, Softmax::y},
      {OperationKind::batchnorm, plan.reduce, Batchnorm::y},
      {OperationKind::batchnorm_inference, plan.reduce, BatchnormInference::y},
      {OperationKind::batchnorm_inference_variance_ext, plan.reduce,
       BatchnormInferenceVarianceExt::y},
      {OperationKind::batchnorm_backward, plan.reduce, BatchnormBackward::dx},
      {OperationKind::layernorm, plan.reduce, Layernorm::y},
      {OperationKind::layernorm_backward, plan.reduce, LayernormBackward::dx},
      {OperationKind::rmsnorm, plan.reduce, Rmsnorm::y},
      {OperationKind::rmsnorm_backward, plan.reduce, RmsnormBackward::dx},
      {OperationKind::resample_fwd, plan.reduce, ResampleFwd::y},
      {OperationKind::resample_bwd, plan.reduce, ResampleBwd::dx},
      {OperationKind::block_scale_quantize, plan.reduce, BlockScaleQuantize::y},
      {OperationKind::block_scale_dequantize, plan.reduce, BlockScaleDequantize::y},

      // Indexing
      {OperationKind::gather, plan.indexing, Gather::y},
      {OperationKind::rotary, plan.indexing, Rotary::y},
      {OperationKind::adaptive_pool, plan.indexing, AdaptivePool::y},

      // Pointwise
      {OperationKind::pointwise, plan.pointwise},
  };
  std::erase_if(families, [](const Family& family) { return !family.plan; });
  return families;
}

}  // namespace hipdnn
