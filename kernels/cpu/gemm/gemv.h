// The GEMM of a few rows, c += a b, whose time goes into reading b. It reads b once, where it lies.
//
// Memory is quickest along a few long runs at once: twice as quick as along many short ones, on a
// Zen 3. So the lines of b that are read together lie far apart, and each is followed by the next.
#pragma once

#include "cpu/gemm/kernels.h"
#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/operand.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Lines of b, in its own type. `read` is one of with_reader()'s.
template <class Element, class Read>
struct Lines {
  const Element* data;
  i64 stride;
  Read read;

  HIPDNN_INLINE auto at(int line, int position) const {
    return read(data + line * stride + position);
  }
};

constexpr int kRowsTogether = 8;  // of b, if its lines are rows
constexpr int kDotRows = kVectorRegisters == 32 ? 4 : 2, kDotColumns = 4;
constexpr int kLongestDot = 1024;  // Longer sums would be less accurate.

// Adds to the rows of c the products of kRowsTogether lines of b, from `first` on and `gap` apart.
// kRows is their number, or 0 if that is not known.
template <int kRows, class T, class B>
HIPDNN_INLINE void add_scaled_rows(GemmShape shape, Matrix<T> a, const B& b, int first, int gap,
                                   Matrix<T> c) {
  T factors[kGemvRows][kRowsTogether];
  for (int r = 0; r < shape.rows; ++r) {
    for (int k = 0; k < kRowsTogether; ++k) factors[r][k] = a[r][first + k * gap];
  }
  for (int column = 0; column < shape.columns; column += kLanes<T>) {
    Vector<T> lines[kRowsTogether];
    HIPDNN_UNROLL
    for (int k = 0; k < kRowsTogether; ++k) lines[k] = b.at(first + k * gap, column);
    for (int r = 0; r < (kRows ? kRows : shape.rows); ++r) {
      Vector<T> sums[2] = {lines[0] * factors[r][0], lines[1] * factors[r][1]};
      HIPDNN_UNROLL
      for (int k = 2; k < kRowsTogether; ++k) sums[k % 2] += lines[k] * factors[r][k];
      store(c[r] + column, load(c[r] + column) + (sums[0] + sums[1]));
    }
  }
}

template <class T, class B>
__attribute__((noinline)) void gemv_by_rows(GemmShape shape, Matrix<T> a, B b, Matrix<T> c) {
  const int gap = shape.depth / kRowsTogether;
  for (int k = 0; k < gap; ++k) {
    shape.rows == 1 ? add_scaled_rows<1>(shape, a, b, k, gap, c)
                    : add_scaled_rows<0>(shape, a, b, k, gap, c);
  }
  for (int k = gap * kRowsTogether; k < shape.depth; ++k) {
    for (int r = 0; r < shape.rows; ++r) {
      for (int column = 0; column < shape.columns; column += kLanes<T>)
        store(c[r] + column, load(c[r] + column) + b.at(k, column) * a[r][k]);
    }
  }
}

// c[r][columns[j]] += the dot product of a[r] and line columns[j] of b, for j below `count`.
template <int kRows, class T, class B>
HIPDNN_INLINE void add_dots(int rows, Span depth, Matrix<T> a, const B& b,
                            const int (&columns)[kDotColumns], int count, Matrix<T> c) {
  for (; rows >= kRows; rows -= kRows, a = a.from(kRows), c = c.from(kRows)) {
    Vector<T> accumulators[kRows][kDotColumns] = {};
    for (int k = int(depth.first); k < depth.first + depth.count; k += kLanes<T>) {
      HIPDNN_UNROLL
      for (int j = 0; j < kDotColumns; ++j) {
        const Vector<T> column = b.at(columns[j], k);
        HIPDNN_UNROLL
        for (int r = 0; r < kRows; ++r) accumulators[r][j] += load(a[r] + k) * column;
      }
    }
    HIPDNN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HIPDNN_UNROLL
      for (int j = 0; j < kDotColumns; ++j) {
        if (j < count) c[r][columns[j]] += reduce_sum(accumulators[r][j]);
      }
    }
  }
  if constexpr (kRows > 1) add_dots<kRows / 2>(rows, depth, a, b, columns, count, c);
}

template <class T, class B>
__attribute__((noinline)) void gemv_by_columns(GemmShape shape, Matrix<T> a, B b, Matrix<T> c) {
  const int gap = ceil_div(shape.columns, kDotColumns);
  for (int first = 0; first < gap; ++first) {
    const int count = ceil_div(shape.columns - first, gap);
    int columns[kDotColumns];
    for (int j = 0; j < kDotColumns; ++j) columns[j] = first + lesser(j, count - 1) * gap;
    for (int k = 0; k < shape.depth; k += kLongestDot)
      add_dots<kDotRows>(shape.rows, Span{0, shape.depth}.part(k, kLongestDot), a, b, columns,
                         count, c);
  }
}

// `a` holds the rows for this part of the depth. Their last vectors are padded with 0.
template <class T>
void gemv(int rows, Matrix<T> a, const GemmOperand<T>& b, Span depth, Span columns, Matrix<T> c,
          Matrix<T> staging) {
  const bool by_rows = b.lines_are_rows;
  const Span lines = by_rows ? depth : columns, part = by_rows ? columns : depth;
  // `from` begins at this line, and at this position along it.
  const auto multiply = [&](auto from, int line, int line_count, int position, int count) {
    by_rows
        ? gemv_by_rows({rows, count, line_count}, a.from(0, line), from, c.from(0, position))
        : gemv_by_columns({rows, line_count, count}, a.from(0, position), from, c.from(0, line));
  };

  int done = 0;
  if (const TensorBlock block = b.in_place(lines, part); block.data) {
    with_reader<T>(block.type, [&]<class Element, class Read>(const Element*, Read read) {
      done = part.count - part.count % kLanes<T>;
      const Element* const data = static_cast<const Element*>(block.data) + block.offset;
      multiply(Lines<Element, Read>{data, block.line_stride, read}, 0, lines.count, 0, done);
    });
  }
  for (int count; done < part.count; done += count) {
    count = lesser(kLongestDot, part.count - done);
    for (int line = 0; line < lines.count; line += kGemvRows) {
      const Span staged = lines.part(line, kGemvRows);
      const Matrix<T> from = b.view(staging, staged, part.part(done, count));
      multiply(Lines<T, ReadNative<T>>{from.data, from.stride}, line, staged.count, done, count);
    }
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
