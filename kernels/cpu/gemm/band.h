// Multiplies a band of a's rows, which may be in pieces, by a packed block of b.
#pragma once

#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/operand.h"
#include "cpu/gemm/prefetches.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

constexpr int kNoExponent = 255;  // as PairedOperand::least_exponent() of no numbers

// b, packed: panel p holds `width` columns from p * width on.
template <class T>
struct Panels {
  T* data;
  int width;
  i64 depth;
  int least_exponent = kNoExponent;  // if it is shared and in pairs

  Matrix<T> at(i64 row, int column) const {
    return {data + (column / width * depth + row) * width + column % width, width};
  }
  Panels from(i64 row, int column) const {
    return {at(row, column).data, width, depth, least_exponent};
  }
};

template <class T>
struct Band {
  const RowPieces<T>& a;
  int pieces, rows;
  Output output;
  Prefetches& prefetches;
};

// The micro-kernel, for the band's rows from `row` on. Step is a kind of MultiplyAdd.
template <class Step, int kRows, int kVectors, class T>
HIPDNN_INLINE void multiply_strip(const Band<T>& band, int row, Matrix<T> b, Matrix<T> c) {
  Vector<T> accumulators[kRows][kVectors] = {};
  for (int piece = 0; piece < band.pieces; ++piece) {
    const T* const* const starts = band.a.starts[piece] + row;
    const i64 length = band.a.lengths[piece];
    if (band.a.are_zeros(starts, kRows)) {  // a convolution's padding
      b = b.from(length);
      continue;
    }
    for (i64 k = 0; k < length;) {
      band.prefetches.step();
      const i64 end = lesser(length, k + Prefetches::kDepth);
      for (; k < end; ++k, b.data += b.stride)
        add_outer_product<Step>(
            accumulators, [=](int r) -> const T& { return starts[r][k]; }, b.data);
    }
  }
  store_accumulators(c, accumulators, band.output);
}

// The rows from `row` on, by some panels of b that each fill `vectors`.
template <class Step, int kRows, int kVectors, class T>
__attribute__((noinline)) void multiply_panels(const Band<T>& band, int row, const Panels<T>& b,
                                               int panels, int vectors, Matrix<T> c) {
  if constexpr (kVectors > 1 && kRows == kMicroRows) {
    if (vectors < kVectors)
      return multiply_panels<Step, kRows, kVectors - 1>(band, row, b, panels, vectors, c);
  }
  for (; row + kRows <= band.rows; row += kRows) {
    for (int p = 0; p < panels; ++p) {
      multiply_strip<Step, kRows, kVectors>(band, row, {b.data + p * b.depth * b.width, b.width},
                                            c.from(row, p * b.width));
    }
  }
  if constexpr (kRows > 1) {
    if (row < band.rows)
      multiply_panels<Step, kRows - 1, kVectors>(band, row, b, panels, vectors, c);
  }
}

template <class Step, class T>
void multiply_band(const Band<T>& band, const Panels<T>& b, int columns, Matrix<T> c) {
  constexpr auto multiply = multiply_panels<Step, kMicroRows, kMicroVectors, T>;
  const int padded = round_up(columns, kLanes<T>), rest = padded % b.width, whole = padded - rest;
  if (whole > 0) multiply(band, 0, b, whole / b.width, b.width / kLanes<T>, c);
  if (rest > 0) multiply(band, 0, b.from(0, whole), 1, rest / kLanes<T>, c.from(0, whole));
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
