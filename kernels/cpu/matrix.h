// Views of row-major matrices, and arithmetic on their rows.
#pragma once

#include "cpu/vector.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
struct Matrix {
  T* data;
  i64 stride;

  T* operator[](i64 row) const { return data + row * stride; }
  // The part that starts at this row and column.
  Matrix from(i64 row, i64 column = 0) const { return {data + row * stride + column, stride}; }
};

// Like everything that works on scratch rows, these run on to the end of the last vector.

template <class T>
HIPDNN_INLINE void fill_row(T* row, int count, T value) {
  for (int c = 0; c < count; c += kLanes<T>) store(row + c, broadcast(value));
}

template <class T>
HIPDNN_INLINE void scale_row(T* row, int count, T factor) {
  for (int c = 0; c < count; c += kLanes<T>) store(row + c, load(row + c) * factor);
}

// row += factor * other
template <class T>
HIPDNN_INLINE void add_row(T* row, const T* other, int count, T factor = 1) {
  for (int c = 0; c < count; c += kLanes<T>) {
    store(row + c, load(row + c) + load(other + c) * factor);
  }
}

// row *= factors, except that a 0 stays 0 even if its factor is NaN.
template <class T>
HIPDNN_INLINE void multiply_nonzero(T* row, const T* factors, int count) {
  for (int c = 0; c < count; c += kLanes<T>) {
    const Vector<T> value = load(row + c);
    store(row + c, value == 0 ? value : value * load(factors + c));
  }
}

template <class T>
HIPDNN_INLINE T sum_row(const T* row, int count) {
  Vector<T> sum{};
  for (int c = 0; c < count; c += kLanes<T>) sum += load(row + c);
  return reduce_sum(sum);
}

template <class T>
HIPDNN_INLINE T dot(const T* a, const T* b, int count) {
  Vector<T> sum{};
  for (int c = 0; c < count; c += kLanes<T>) sum += load(a + c) * load(b + c);
  return reduce_sum(sum);
}

template <class T>
bool all_finite(Matrix<T> matrix, int rows, int columns) {
  Vector<BitsOf<T>> seen{};  // x - x has no bit set unless x is infinite or NaN
  for (int r = 0; r < rows; ++r) {
    for (int c = 0; c < columns; c += kLanes<T>) {
      seen |= Vector<BitsOf<T>>(load(matrix[r] + c) - load(matrix[r] + c));
    }
  }
  return reduce(seen, [](auto a, auto b) { return a | b; }) == 0;
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
