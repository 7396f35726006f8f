// The GEMM of a few rows, c += a b, whose time goes into reading b. It reads b once, where it lies.
//
// Memory is quickest along a few long runs at once: twice as quick as along many short ones, on a
// Zen 3. So the lines of b that are read together lie far apart, and each is followed by the next.
// The hardware keeps ahead of one row of a. More rows leave it pauses, so they prefetch.
#pragma once

#include "cpu/gemm/kernels.h"
#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/paired_operand.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Lines of b, in its own type. `read` gives a vector from its first element, and may keep notes.
template <class Element, class Read>
struct Lines {
  const Element* data;
  i64 stride;
  Read read;

  HIPDNN_INLINE const Element* address(int line, i64 position) const {
    return data + line * stride + position;
  }
  HIPDNN_INLINE auto at(int line, int position) { return read(address(line, position)); }
  // The next line at this position. A line of pairs is two in memory, which take turns.
  HIPDNN_INLINE void prefetch_next(int line, int position) const {
    i64 ahead = stride;
    if constexpr (requires { read.stride; }) ahead += position / kLanes<float> % 2 * read.stride;
    prefetch_ahead(address(line, position), 1, ahead);
  }
};

constexpr int kRowsTogether = 8;  // of b, if its lines are rows
constexpr int kDotRows = kVectorRegisters == 32 ? 4 : 2, kDotColumns = 4;
constexpr int kLongestDot = 1024;  // Longer sums would be less accurate.

// Adds to the rows of c the products of kRowsTogether lines of b, from `first` on and `gap` apart.
// kRows is their number, or 0 if that is not known.
template <class Step, int kRows, class T, class B>
HIPDNN_INLINE void add_scaled_rows(GemmShape shape, Matrix<T> a, B& b, int first, int gap,
                                   Matrix<T> c) {
  T factors[kGemvRows][kRowsTogether];
  for (int r = 0; r < shape.rows; ++r) {
    for (int k = 0; k < kRowsTogether; ++k) factors[r][k] = a[r][first + k * gap];
  }
  for (int column = 0; column < shape.columns; column += kLanes<T>) {
    Vector<T> lines[kRowsTogether];
    HIPDNN_UNROLL
    for (int k = 0; k < kRowsTogether; ++k) {
      if (kRows != 1) b.prefetch_next(first + k * gap, column);
      lines[k] = b.at(first + k * gap, column);
    }
    for (int r = 0; r < (kRows ? kRows : shape.rows); ++r) {
      Vector<T> sums[2] = {};
      HIPDNN_UNROLL
      for (int k = 0; k < kRowsTogether; ++k)
        sums[k % 2] = Step()(sums[k % 2], factors[r][k], lines[k]);
      store(c[r] + column, load(c[r] + column) + (sums[0] + sums[1]));
    }
  }
}

// These two give back b's reader.
template <class Step, class T, class B>
__attribute__((noinline)) auto gemv_by_rows(GemmShape shape, Matrix<T> a, B b, Matrix<T> c) {
  const int gap = shape.depth / kRowsTogether;
  for (int k = 0; k < gap; ++k) {
    shape.rows == 1 ? add_scaled_rows<Step, 1>(shape, a, b, k, gap, c)
                    : add_scaled_rows<Step, 0>(shape, a, b, k, gap, c);
  }
  for (int k = gap * kRowsTogether; k < shape.depth; ++k) {
    for (int r = 0; r < shape.rows; ++r) {
      for (int column = 0; column < shape.columns; column += kLanes<T>)
        store(c[r] + column, Step()(load(c[r] + column), a[r][k], b.at(k, column)));
    }
  }
  return b.read;
}

// A few lines of b, over a part of the depth.
struct DotBlock {
  int lines[kDotColumns], count;  // the rest repeat the last
  Span depth;
  // A position that moves through the next block, over all passes through this one.
  i64 ahead;
  int pace;
};

// Adds the dot product of a[r] and each of the block's lines to c[r][line].
template <class Step, int kRows, class T, class B>
HIPDNN_INLINE void add_dots(int rows, Matrix<T> a, B& b, DotBlock& block, Matrix<T> c) {
  constexpr int kDots = round_up(kRows * kDotColumns, kLanes<T>);
  const int end = int(block.depth.first) + block.depth.count;
  for (; rows >= kRows; rows -= kRows, a = a.from(kRows), c = c.from(kRows)) {
    Vector<T> sums[kDots] = {};
    for (int k = int(block.depth.first); k < end; k += kLanes<T>, block.ahead += block.pace) {
      Vector<T> terms[kRows];
      HIPDNN_UNROLL
      for (int r = 0; r < kRows; ++r) terms[r] = load(a[r] + k);
      HIPDNN_UNROLL
      for (int j = 0; j < kDotColumns; ++j) {
        if (kRows > 1) prefetch_ahead(b.address(block.lines[j], 0), 1, block.ahead);
        const Vector<T> column = b.at(block.lines[j], k);
        HIPDNN_UNROLL
        for (int r = 0; r < kRows; ++r)
          sums[r * kDotColumns + j] = Step()(sums[r * kDotColumns + j], terms[r], column);
      }
    }
    T dots[kDots];
    HIPDNN_UNROLL
    for (int i = 0; i < kDots; i += kLanes<T>) store(dots + i, sum_each(sums + i));
    for (int j = 0; j < block.count; ++j) {
      HIPDNN_UNROLL
      for (int r = 0; r < kRows; ++r) c[r][block.lines[j]] += dots[r * kDotColumns + j];
    }
  }
  if constexpr (kRows > 1) add_dots<Step, kRows / 2>(rows, a, b, block, c);
}

template <class Step, class T, class B>
__attribute__((noinline)) auto gemv_by_columns(GemmShape shape, Matrix<T> a, B b, Matrix<T> c) {
  const int gap = ceil_div(shape.columns, kDotColumns);
  const int passes = shape.rows / kDotRows + __builtin_popcount(shape.rows % kDotRows);
  const int length = round_up(ceil_div(shape.depth, ceil_div(shape.depth, kLongestDot)), kLanes<T>);
  DotBlock block{.pace = ceil_div(kLanes<T>, passes)};
  for (int first = 0; first < gap; ++first) {
    block.count = ceil_div(shape.columns - first, gap);
    for (int j = 0; j < kDotColumns; ++j) block.lines[j] = first + lesser(j, block.count - 1) * gap;
    for (int k = 0; k < shape.depth; k += length) {
      block.depth = Span{0, shape.depth}.part(k, length);
      block.ahead = k + length < shape.depth ? k + length : b.stride;
      add_dots<Step, kDotRows>(shape.rows, a, b, block, c);
    }
  }
  return b.read;
}

// Multiplies the whole vectors of b's lines where they lie, and gives their length, or 0.
template <class T>
int gemv_in_place(int rows, Matrix<T> a, const GemmOperand<T>& b, Span lines, Span part,
                  Matrix<T> c) {
  const TensorBlock block = b.in_place(lines, part);
  const int length = part.count - part.count % kLanes<T>;
  const auto multiply = [&]<class Element, class Read>(const Element*, Read read) {
    const Lines<Element, Read> from{static_cast<const Element*>(block.data) + block.offset,
                                    block.line_stride, read};
    b.lines_are_rows ? gemv_by_rows<MultiplyAdd>({rows, length, lines.count}, a, from, c)
                     : gemv_by_columns<MultiplyAdd>({rows, lines.count, length}, a, from, c);
  };
  return block.data && length > 0 && with_reader<T>(block.type, multiply) ? length : 0;
}

template <class T>
int gemv_in_place(int rows, Matrix<T> a, const PairedOperand& b, Span lines, Span part,
                  Matrix<T> c) {
  const int length = b.whole_in_place(lines, part);
  if (length == 0) return 0;
  const Matrix<const u16> codes = b.codes_in_place(lines, {part.first, length});
  if (b.lines_are_rows) {
    const Lines<u16, ReadPairedLines> from{codes.data, 2 * codes.stride, {{}, codes.stride}};
    b.note(gemv_by_rows<MultiplyAddPairs>({rows, length, lines.count}, a, from, c).least);
  } else {
    const Lines<CodePair, ReadPairedNeighbours> from{reinterpret_cast<const CodePair*>(codes.data),
                                                     codes.stride / 2};
    b.note(gemv_by_columns<MultiplyAddPairs>({rows, lines.count, length}, a, from, c).least);
  }
  return length;
}

// `a` holds the rows for this part of the depth. Their last vectors are padded with 0. Operand is
// GemmOperand<T>, or PairedOperand with MultiplyAddPairs.
template <class Step, class T, class Operand>
void gemv(int rows, Matrix<T> a, const Operand& b, Span depth, Span columns, Matrix<T> c,
          Matrix<T> staging) {
  const bool by_rows = b.lines_are_rows;
  const Span lines = by_rows ? depth : columns, part = by_rows ? columns : depth;
  for (int done = gemv_in_place(rows, a, b, lines, part, c), count; done < part.count;
       done += count) {
    count = lesser(kLongestDot, part.count - done);
    for (int line = 0; line < lines.count; line += kGemvRows) {
      const Span staged = lines.part(line, kGemvRows);
      const Matrix<T> view = b.view(staging, staged, part.part(done, count));
      const Lines<T, ReadNative<T>> from{view.data, view.stride};
      by_rows
          ? gemv_by_rows<Step>({rows, count, staged.count}, a.from(0, line), from, c.from(0, done))
          : gemv_by_columns<Step>({rows, staged.count, count}, a.from(0, done), from,
                                  c.from(0, line));
    }
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
