// Multiplies a band of a's rows, which may be in pieces, by a packed block of b.
#pragma once

#include "cpu/gemm/bfloat16_pairs.h"
#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/operand.h"
#include "cpu/prefetches.h"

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

// Where a band's sums go. All of these begin at its first row and column.
template <class T>
struct BandResult {
  Matrix<T> earlier;  // if not null, the sums of the depth before, which are added first
  const T* bias;      // if not null, it is then added to each row
  Matrix<T> values;
  Matrix<u16> codes;  // bfloat16s, in place of the values, for MultiplyAddPairs alone
  int columns;        // that are stored: whole vectors, unless kStoresParts

  BandResult from(int row) const {
    const auto moved = [=](auto matrix) { return matrix.data ? matrix.from(row) : matrix; };
    return {moved(earlier), bias, moved(values), moved(codes), columns};
  }
};

// Whether the first lanes of a vector are stored as quickly as all of them.
template <class T>
constexpr bool kStoresParts = kVectorBytes == 64 && sizeof(T) == 4;

template <class T>
struct Band {
  RowPieces<T> a;
  int pieces, rows;
  Panels<T> b;
  BandResult<T> result;
  Prefetches prefetches;
};

// The steps of the depth that a band's micro-kernels take in all.
HIPDNN_INLINE int steps_in_band(int rows, int panels, int depth) {
  return (rows / kMicroRows + __builtin_popcount(rows % kMicroRows)) * panels * depth;
}

template <class Step, int kRows, int kVectors, class T>
HIPDNN_INLINE void finish_strip(const BandResult<T>& result, Vector<T> (&sums)[kRows][kVectors],
                                int row, int column) {
  if (result.earlier.data) add_to_accumulators(sums, result.earlier.from(row, column));
  if (result.bias) add_to_accumulators(sums, Matrix<const T>{result.bias + column, 0});
  const int count = lesser(result.columns - column, kVectors * kLanes<T>);
  if constexpr (std::is_same_v<Step, MultiplyAddPairs>) {
    if (result.codes.data) {
      const Matrix<u16> to = result.codes.from(row, column);
      HIPDNN_UNROLL
      for (int r = 0; r < kRows; ++r) {
        HIPDNN_UNROLL
        for (int v = 0; v < kVectors; v += 2) {
          store_normal_bfloat16s(to[r] + v * kLanes<T>, sums[r][v],
                                 sums[r][lesser(v + 1, kVectors - 1)],
                                 v + 2 < kVectors ? 2 * kLanes<T> : count - v * kLanes<T>);
        }
      }
      return;
    }
  }
  const Matrix<T> to = result.values.from(row, column);
  HIPDNN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    constexpr int kWhole = kVectors - kStoresParts<T>;
    HIPDNN_UNROLL
    for (int v = 0; v < kWhole; ++v) store(to[r] + v * kLanes<T>, sums[r][v]);
    if constexpr (kStoresParts<T>)
      store_first(to[r] + kWhole * kLanes<T>, sums[r][kWhole], count - kWhole * kLanes<T>);
  }
}

// The micro-kernel, for the band's rows from `row` on, and the panel that starts at `column` and at
// `b`. Step is a kind of MultiplyAdd.
template <class Step, int kRows, int kVectors, class T>
__attribute__((noinline)) void multiply_strip(Band<T>& band, int row, int column, const T* b) {
  Vector<T> sums[kRows][kVectors] = {};
  Prefetches prefetches = band.prefetches;
  const i64 width = band.b.width;
  for (int piece = 0; piece < band.pieces; ++piece) {
    const i64 length = band.a.lengths[piece];
    if (band.a.are_zeros(band.a.starts[piece] + row, kRows)) {  // a convolution's padding
      b += length * width;
      continue;
    }
    // Counting up to 0 saves a register, of which there are just enough.
    const T* ends[kRows];
    HIPDNN_UNROLL
    for (int r = 0; r < kRows; ++r) ends[r] = band.a.starts[piece][row + r] + length;
    for (i64 k = -length; k != 0; ++k, b += width) {
      prefetches.step();
      add_outer_product<Step>(sums, [&](int r) -> const T& { return ends[r][k]; }, b);
    }
  }
  band.prefetches.position = prefetches.position;
  finish_strip<Step>(band.result, sums, row, column);
}

template <class T>
using MultiplyStrip = void (*)(Band<T>&, int, int, const T*);

template <class Step, int kRows, class T, int... kIndex>
HIPDNN_INLINE MultiplyStrip<T> strip_kernel(int columns, std::integer_sequence<int, kIndex...>) {
  static constexpr MultiplyStrip<T> kKernels[] = {multiply_strip<Step, kRows, kIndex + 1, T>...};
  return kKernels[(columns - 1) / kLanes<T>];
}

// The rows from `row` on. The last few make strips of 4, 2 and 1.
template <class Step, int kRows = kMicroRows, class T>
void multiply_band(Band<T>& band, int row = 0) {
  constexpr std::make_integer_sequence<int, kMicroVectors> kEveryWidth;
  const int columns = band.result.columns, width = band.b.width;
  for (; row + kRows <= band.rows; row += kRows) {
    for (int column = 0; column < columns; column += width) {
      strip_kernel<Step, kRows, T>(lesser(width, columns - column), kEveryWidth)(
          band, row, column, band.b.data + column * band.b.depth);
    }
  }
  if constexpr (kRows > 1) multiply_band<Step, greater(kRows - 2, 1)>(band, row);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
