// The arguments of matmul, c[i] = a[i] b[i], and its rule for broadcasting: along each batch axis,
// each matrix of the smaller operand serves a run of consecutive matrices of c. The result goes to
// the epilogue, where row r of matrix i is row i * rows + r.
#pragma once

#include "common/tensor.h"

namespace hipdnn {

// The rows, columns and depth of a GEMM, and the number of them in a batch, are at most this.
constexpr int kMaxMatmulSize = 1 << 30;

struct MatrixArg {
  const void* data;
  i64 row_stride, column_stride;  // in elements; 0 on an axis of size 1
  DataType type;
};

struct BatchAxis {
  int size;                // in c
  int a_repeat, b_repeat;  // the matrices of c that each of a's, and each of b's, serves
  i64 a_stride, b_stride;
};

// Where the operands of one GEMM start, in elements.
struct MatrixOffsets {
  i64 a, b;
};

struct MatmulArgs {
  int rows, columns, depth;  // a is rows x depth, and b is depth x columns
  int batch;                 // the matrices of c, numbered in row-major order
  int batch_axes;
  BatchAxis batch_axis[kMaxAxes - 2];
  MatrixArg a, b;

  HIPDNN_INLINE MatrixOffsets offsets(int matrix) const {
    MatrixOffsets result{};
    for (int axis = batch_axes - 1; axis >= 0; --axis) {
      const BatchAxis& along = batch_axis[axis];
      const int index = matrix % along.size;
      matrix /= along.size;
      result.a += index / along.a_repeat * along.a_stride;
      result.b += index / along.b_repeat * along.b_stride;
    }
    return result;
  }
};

}  // namespace hipdnn
