// Memory that is worth prefetching.
#pragma once

#include "cpu/vector.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Evenly spaced rows of bytes. It is only a hint, so it may be empty, or reach past a tensor.
struct Region {
  u64 address;
  i64 row_stride;
  int rows, row_bytes;

  // In elements of `bytes` bytes.
  static Region of(const void* data, i64 bytes, i64 offset, i64 row_stride, int rows, int count) {
    return {u64(data) + u64(offset * bytes), row_stride * bytes, rows, int(count * bytes)};
  }
  Region part(int first, int most) const {
    return {address + u64(first * row_stride), row_stride, lesser(most, rows - first), row_bytes};
  }
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
