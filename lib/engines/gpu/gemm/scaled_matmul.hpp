// A matmul node, with the block-scale dequantize nodes that the planner fused before it, if any.
#pragma once

#include "engines/step.hpp"
#include "gpu/gemm/block_scales.h"
#include "problems/matmul.hpp"

namespace hipdnn::gpu {

// Its a and b are the tensors in memory, which for a scaled operand is the quantized one.
struct ScaledMatmul : MatmulProblem {
  struct Scale {
    Operand tensor;                        // not present() for an operand that is read as it is
    int outer_block = 1, depth_block = 1;  // kMaxMatmulSize for a block that spans its axis
    bool is_negative = false;
    bool rounds = false;  // the scaled values, to 16 bits
    DataType value_type;  // holds the operand's values, once scaled, exactly
  };

  // Throws unsupported() for a dequantization that is wider than FLOAT, or whose blocks span
  // matrices.
  ScaledMatmul(const Work& work, std::span<const NodePtr> dequantizations);

  bool is_scaled() const { return a_scale.tensor.present() || b_scale.tensor.present(); }

  void transpose();
  BlockScales scales() const;  // complete but for pointers
  BlockScales bind_scales(const Invocation& invocation) const;

  Scale a_scale, b_scale;

 private:
  MatmulArgs scale_args_{};  // the scales, laid out as if they were the operands
};

// This stands in for Hopper's kernels, and so compiles the same one at every size.
std::unique_ptr<Step> plan_fallback_matmul(const ScaledMatmul& problem, const Work& work);

}  // namespace hipdnn::gpu
