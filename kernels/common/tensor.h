// Tensors and scalars as kernels receive them: plain data, the same on the host and on a GPU.
#pragma once

#include "common/data_type.h"

namespace hipdnn {

constexpr int kMaxAxes = 8;

struct StridedTensor {
  void* data;                             // element [0, 0, ...]
  i64 dims[kMaxAxes], strides[kMaxAxes];  // strides count elements, and may be 0 or negative
  int rank;
  DataType type;  // UNSET when the node has no such tensor

  HIPDNN_INLINE constexpr bool present() const { return type != DataType::UNSET; }

  // The offset of element `index`, counted in row-major order over the axes first..end - 1.
  HIPDNN_INLINE i64 offset_of(i64 index, int first, int end) const {
    i64 offset = 0;
    HIPDNN_NO_UNROLL
    for (int axis = end - 1; axis > first; --axis) {
      offset += index % dims[axis] * strides[axis];
      index /= dims[axis];
    }
    return first < end ? offset + index * strides[first] : 0;
  }
};

// One number, which the host knows or which sits in the memory of the plan's device.
struct ScalarArg {
  const void* data;  // null when the host knows it
  double real;       // the host's value, or the default when the node has no such tensor
  i64 integer;       // the same for seeds and offsets, which need all 64 bits
  DataType type;     // UNSET when the node has no such tensor

  HIPDNN_INLINE constexpr bool present() const { return type != DataType::UNSET; }
  template <class T>
  HIPDNN_INLINE T as() const {
    return data ? load_element<T>(data, type, 0) : T(real);
  }
  HIPDNN_INLINE u64 as_integer() const {
    return u64(data ? load_element<i64>(data, type, 0) : integer);
  }
};

}  // namespace hipdnn
