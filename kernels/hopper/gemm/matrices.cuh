// An operand that is one matrix of a batch.
#pragma once

#include "hopper/gemm/gemm.cuh"

namespace hipdnn::hopper {

struct MatrixWork : Extent {
  int matrix;
};

template <bool kAlongDepth, int kBits>
struct MatrixOperand {
  const MatricesMap& matrices;

  struct Outer {
    const SlabMap* map;
    int first, at[MatricesMap::kBatchAxes];
  };

  HIPDNN_INLINE void prefetch() const { prefetch_map(matrices.map); }

  HIPDNN_INLINE Outer outer(const MatrixWork& work, int first) const {
    Outer outer{is_short(first) ? &matrices.short_map : &matrices.map, first};
    u32 matrix = work.matrix;
    if (matrix == 0) return outer;
    HIPDNN_UNROLL
    for (int axis = 0; axis < MatricesMap::kBatchAxes; ++axis) {
      outer.at[axis] = matrices.repeats[axis].quotient(matrices.sizes[axis].remainder(matrix));
      matrix = matrices.sizes[axis].quotient(matrix);
    }
    return outer;
  }

  HIPDNN_INLINE int depth(const MatrixWork&, int step) const { return step * kStepDepth; }

  HIPDNN_INLINE bool is_short(int first) const {
    return kAlongDepth && first >= matrices.short_from;
  }

  friend HIPDNN_INLINE u32 bytes_of_box(const MatrixOperand& operand, int first, u32 whole) {
    return operand.is_short(first) ? operand.matrices.short_bytes : whole;
  }

  // The map of a 4-bit type counts bytes.
  HIPDNN_INLINE void load(const Destination& to, const Outer& outer, int depth) const {
    const u32 along = kAlongDepth ? depth : outer.first, line = kAlongDepth ? outer.first : depth;
    load_box(to, kAlongDepth ? *outer.map : matrices.map, kBits == 4 ? along / 2 : along, line,
             outer.at[0], outer.at[1], outer.at[2]);
  }
};

using MatricesOfA = MatrixOperand<Config::a_along_depth, bits_of(Config::a_type)>;
using MatricesOfB = MatrixOperand<Config::b_along_depth, bits_of(kOperandType)>;

}  // namespace hipdnn::hopper
