// Moves rectangular blocks from the caller's tensors into scratch matrices, and between those. A
// line of a block may be followed by up to a vector of zeros, so a scratch line needs that much
// room after it, and is filled from left to right.
#pragma once

#include "common/element.h"
#include "cpu/convert.h"
#include "cpu/partial.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Element i of line l is at offset + l * line_stride + i * stride.
struct TensorBlock {
  const void* data;
  DataType type;
  i64 offset, line_stride, stride;
};

template <class V, int... kLane>
HIPDNN_INLINE V even_lanes(V low, V high, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(low, high, (2 * kLane)...);
}

// `read` is one of with_reader()'s.
template <class T, class Element, class Read>
__attribute__((noinline)) void read_lines(Matrix<T> to, const Element* from, i64 line_stride,
                                          i64 stride, int lines, int count, Read read) {
  constexpr int kStep = kLanes<T>;
  const auto for_each_line = [&](const auto& body) {
    for (int line = 0; line < lines; ++line) body(to[line], from + line * line_stride);
  };
  const int whole = (count - 1) / kStep * kStep, rest = count - whole;
  if (stride == 1 || count == 1) {
    for_each_line([&](T* out, const Element* in) {
      for (int c = 0; c < whole; c += kStep) store(out + c, read(in + c));
      store(out + whole, rest == kStep ? read(in + whole) : read_first<T>(in + whole, rest, read));
    });
  } else if (stride == 2) {
    constexpr std::make_integer_sequence<int, kStep> kAll;
    const int low = lesser(2 * rest - 1, kStep), high = 2 * rest - 1 - low;
    for_each_line([&](T* out, const Element* in) {
      for (int c = 0; c < whole; c += kStep, in += 2 * kStep)
        store(out + c, even_lanes(read(in), read(in + kStep), kAll));
      store(out + whole,
            even_lanes(read_first<T>(in, low, read), read_first<T>(in + low, high, read), kAll));
    });
  } else if constexpr (std::is_same_v<T, Element>) {
    for_each_line([&](T* out, const Element* in) {
      for (int c = 0; c < count; ++c) out[c] = in[c * stride];
    });
  } else {
    for_each_line([&](T* out, const Element* in) {
      for (int c = 0; c < count; c += kStep) {
        Element copy[kStep] = {};
        for (int i = 0; i < lesser(kStep, count - c); ++i) copy[i] = in[(c + i) * stride];
        store(out + c, read(copy));
      }
    });
  }
}

template <class T>
void read_block(Matrix<T> to, const TensorBlock& block, int lines, int count) {
  if (lines <= 0 || count <= 0) return;
  const auto read_vectors = [&]<class Element>(const Element*, auto read) {
    const Element* const from = static_cast<const Element*>(block.data) + block.offset;
    read_lines(to, from, block.line_stride, block.stride, lines, count, read);
  };
  if (with_reader<T>(block.type, read_vectors)) return;
  for (int line = 0; line < lines; ++line) {
    const i64 offset = block.offset + line * block.line_stride;
    if (is_fp8(block.type) || block.type == DataType::FLOAT) {
      read_any_row(to[line], {const_cast<void*>(block.data), block.type, offset, block.stride},
                   count);
    } else {
      for (int c = 0; c < count; ++c)
        to[line][c] = load_any<T>(block.data, block.type, offset + c * block.stride);
    }
  }
}

// 16-bit codes, as they are.
inline void read_block(Matrix<u16> to, const TensorBlock& block, int lines, int count) {
  if (lines <= 0 || count <= 0) return;
  const u16* const from = static_cast<const u16*>(block.data) + block.offset;
  constexpr int kHalf = kLanes<u16> / 2;
  if (block.stride != 1 || count > kHalf)
    return read_lines(to, from, block.line_stride, block.stride, lines, count, ReadNative<u16>());
  // Whole vectors would cross more cache lines.
  for (i64 line = 0, stride = block.line_stride; line < lines; ++line)
    store(to[line], load_first<kHalf>(from + line * stride, count));
}

// These three work on whole vectors.

template <class T>
HIPDNN_INLINE void zero_block(Matrix<T> to, int lines, int count) {
  if (count <= 0) return;
  for (int line = 0; line < lines; ++line) fill_row(to[line], count, T(0));
}

template <class T>
HIPDNN_INLINE void copy_block(Matrix<T> to, Matrix<T> from, int lines, int count) {
  for (int line = 0; line < lines; ++line) {
    for (int c = 0; c < count; c += kLanes<T>) store(to[line] + c, load(from[line] + c));
  }
}

// Calls take(c, column c) for each column of at most a vector's worth of lines, in order. The rest
// of the vector is 0.
template <class T, class Take>
HIPDNN_INLINE void transpose_lines(Matrix<T> from, int lines, int count, const Take& take) {
  constexpr int kSide = kLanes<T>;
  for (int c = 0; c < count; c += kSide) {
    Vector<T> square[kSide];
    HIPDNN_UNROLL
    for (int i = 0; i < kSide; ++i) square[i] = i < lines ? load(from[i] + c) : Vector<T>{};
    transpose(square);
    HIPDNN_UNROLL
    for (int i = 0; i < kSide; ++i) {
      if (c + i < count) take(c + i, square[i]);
    }
  }
}

// to[c][line] = from[line][c], and 0 in the rest of each line's last vector.
template <class T>
__attribute__((noinline)) void transpose_block(Matrix<T> to, Matrix<T> from, int lines, int count) {
  for (int line = 0; line < lines; line += kLanes<T>) {
    transpose_lines(from.from(line), lines - line, count,
                    [&](int c, Vector<T> column) { store(to[c] + line, column); });
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
