// The scales of a matmul whose operands are dequantized as they are read.
#pragma once

#include "common/element.h"
#include "common/matmul.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

// Element [outer][depth] of an operand has the scale at the sum of the two offsets.
struct BlockScale {
  const void* data;
  i64 outer_stride, depth_stride;
  Divisor outer_block, depth_block;
  bool is_negative;  // a scale s stands for 2^-s

  HIPDNN_INLINE i64 outer_offset(int outer) const {
    return outer_block.quotient(outer) * outer_stride;
  }
  HIPDNN_INLINE i64 depth_offset(int depth) const {
    return depth_block.quotient(depth) * depth_stride;
  }
};

struct BlockScales {
  BlockScale a, b;
  MatmulArgs matrices;  // whose offsets() says where each GEMM's scales start
};

template <class Launch>
struct WithScales : Launch {
  BlockScales scales;
};

}  // namespace hipdnn::gpu
