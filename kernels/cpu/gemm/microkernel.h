// The GEMM of matrices that fit in cache, C = A B or C += A B, blocked for the registers.
//
// A micro-kernel keeps 6 rows of C, each a few vectors wide, in registers. At each step it loads a
// row of B and broadcasts a column of A. So A may have any strides, while B and C need contiguous
// rows that are padded to whole vectors. Blocking for the caches is the caller's job.
#pragma once

#include "cpu/matrix.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

constexpr int kMicroRows = 6;
constexpr int kMicroVectors = kVectorRegisters / 8;  // leaves registers for B's row and for A

// The left operand.
template <class T>
struct Strided {
  const T* data;
  i64 row_stride, column_stride;
};

template <class T>
HIPDNN_INLINE Strided<T> plain(Matrix<T> matrix) {
  return {matrix.data, matrix.stride, 1};
}

template <class T>
HIPDNN_INLINE Strided<T> transposed(Matrix<T> matrix) {
  return {matrix.data, 1, matrix.stride};
}

// A is rows x depth, and B is depth x columns.
struct GemmShape {
  int rows, columns, depth;
};

enum class Output { kOverwrite, kAccumulate };

// `a` is a vector, or one number for every lane.
struct MultiplyAdd {
  template <class V>
  HIPDNN_INLINE V operator()(V sums, auto a, V b) const {
    return sums + a * b;
  }
};

// Adds a column of A, which a_at(row) gives, times a row of B.
template <class Step = MultiplyAdd, int kRows, int kVectors, class T, class AAt>
HIPDNN_INLINE void add_outer_product(Vector<T> (&accumulators)[kRows][kVectors], const AAt& a_at,
                                     const T* b) {
  Vector<T> b_row[kVectors];
  HIPDNN_UNROLL
  for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes<T>);
  HIPDNN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const T& a_element = a_at(r);
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Vector<T>& sums = accumulators[r][v];
      // A wide row shares one broadcast. A narrow one may leave it to the instruction.
      sums = kVectors > 2 ? Step()(sums, broadcast(a_element), b_row[v])
                          : Step()(sums, a_element, b_row[v]);
    }
  }
}

template <int kRows, int kVectors, class V, class T>
HIPDNN_INLINE void add_to_accumulators(V (&accumulators)[kRows][kVectors], Matrix<T> c) {
  HIPDNN_UNROLL
  for (int r = 0; r < kRows; ++r, c.data += c.stride) {
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) accumulators[r][v] += load(c.data + v * kLanes<T>);
  }
}

// Adding C last, rather than starting from it, keeps long sums accurate.
template <int kRows, int kVectors, class T>
HIPDNN_INLINE void store_accumulators(Matrix<T> c, const Vector<T> (&accumulators)[kRows][kVectors],
                                      Output output) {
  HIPDNN_UNROLL
  for (int r = 0; r < kRows; ++r, c.data += c.stride) {
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      T* const to = c.data + v * kLanes<T>;
      store(to, output == Output::kAccumulate ? load(to) + accumulators[r][v] : accumulators[r][v]);
    }
  }
}

template <int kRows, int kVectors, class T>
HIPDNN_INLINE void micro_kernel(int depth, Strided<T> a, Matrix<T> b, Matrix<T> c, Output output) {
  Vector<T> accumulators[kRows][kVectors] = {};
  for (int k = 0; k < depth; ++k, a.data += a.column_stride, b.data += b.stride)
    add_outer_product(accumulators, [a](int r) { return a.data[r * a.row_stride]; }, b.data);
  store_accumulators(c, accumulators, output);
}

// Every row of A against a panel of B that is `vectors` wide, which stays in the first-level cache.
template <int kRows, int kVectors, class T>
__attribute__((noinline)) void gemm_panel(int rows, int vectors, int depth, Strided<T> a,
                                          Matrix<T> b, Matrix<T> c, Output output) {
  if constexpr (kVectors > 1 && kRows == kMicroRows) {
    if (vectors < kVectors) {
      return gemm_panel<kRows, kVectors - 1>(rows, vectors, depth, a, b, c, output);
    }
  }
  for (; rows >= kRows; rows -= kRows, a.data += kRows * a.row_stride, c = c.from(kRows)) {
    micro_kernel<kRows, kVectors>(depth, a, b, c, output);
  }
  if constexpr (kRows > 1) {
    if (rows > 0) gemm_panel<kRows - 1, kVectors>(rows, vectors, depth, a, b, c, output);
  }
}

template <class T>
void gemm(GemmShape shape, Strided<T> a, Matrix<T> b, Matrix<T> c, Output output) {
  for (int column = 0; column < shape.columns;) {
    // A panel of one vector is slow, so the last two share what is left.
    const int left = ceil_div(shape.columns - column, kLanes<T>);
    const int vectors = left == kMicroVectors + 1 ? ceil_div(left, 2) : lesser(left, kMicroVectors);
    gemm_panel<kMicroRows, kMicroVectors>(shape.rows, vectors, shape.depth, a, b.from(0, column),
                                          c.from(0, column), output);
    column += vectors * kLanes<T>;
  }
}

// C = A B as the sum of two halves of the depth, which takes about a quarter off the rounding
// error. For scores, whose error the exponential magnifies.
template <class T>
void gemm_in_halves(GemmShape shape, Strided<T> a, Matrix<T> b, Matrix<T> c) {
  const int half = shape.depth < 64 ? shape.depth : shape.depth / 2;
  gemm({shape.rows, shape.columns, half}, a, b, c, Output::kOverwrite);
  if (half == shape.depth) return;
  a.data += half * a.column_stride;
  gemm({shape.rows, shape.columns, shape.depth - half}, a, b.from(half), c, Output::kAccumulate);
}

// The GEMM of gemm, slowly, except that a 0 in A cancels an infinity or a NaN in B.
template <class T>
void gemm_skipping_zeros(GemmShape shape, Strided<T> a, Matrix<T> b, Matrix<T> c, Output output) {
  for (int r = 0; r < shape.rows; ++r) {
    if (output == Output::kOverwrite) fill_row(c[r], shape.columns, T(0));
    for (int k = 0; k < shape.depth; ++k) {
      const T a_element = a.data[r * a.row_stride + k * a.column_stride];
      if (a_element != 0) add_row(c[r], b[k], shape.columns, a_element);
    }
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
