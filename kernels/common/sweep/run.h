// A run is one pack of a result whose elements are found one by one (see Windowing). The result's
// columns are the axis that packs lie on, and its rows are the other axes, in their order.
#pragma once

#include "common/sweep/pack.h"

namespace hipdnn::sweep {

template <class Device>
struct Run {
  static constexpr int kFirstAxis = kMaxAxes - Device::kRank;

  const Args& args;
  Device& device;
  i64 row, column;
  int count;
  i64 at[kMaxAxes];  // the indices of lane 0

  HIPDNN_INLINE Run(const Args& args, Device& device, i64 pack) : args(args), device(device) {
    const Windowing& windowing = args.windowing;
    row = i64(u64(pack) / u64(windowing.line_packs));
    column = (pack - row * windowing.line_packs) * Device::kWidth;
    count = int(lesser<i64>(Device::kWidth, args.axes[windowing.pack_axis].size - column));
    u64 rest = row;
    HIPDNN_UNROLL
    for (int axis = kMaxAxes - 1; axis >= kFirstAxis; --axis) {
      const u64 size = lies_on(axis) ? 1 : args.axes[axis].size;
      const u64 outer = size == 1 ? rest : rest < size ? 0 : rest / size;
      at[axis] = lies_on(axis) ? column : i64(rest - outer * size);
      rest = outer;
    }
  }

  HIPDNN_INLINE bool lies_on(int axis) const { return axis == args.windowing.pack_axis; }
  HIPDNN_INLINE const Window& window(int axis) const { return args.windowing.windows[axis]; }
  HIPDNN_INLINE i64 stride(Role role) const {
    return args.axes[args.windowing.pack_axis].strides[role];
  }

  // The run's own elements, in a tensor with the result's dims.
  HIPDNN_INLINE Lanes lanes(Role role) const {
    i64 offset = 0;
    HIPDNN_UNROLL
    for (int axis = kFirstAxis; axis < kMaxAxes; ++axis) {
      offset += at[axis] * args.axes[axis].strides[role];
    }
    return {offset, stride(role), 0, count, 1};
  }

  HIPDNN_INLINE void emit(const typename Device::Value& value) const {
    device.emit(row, column, count, value);
  }
};

// For a >= 0 and b > 0. Most divisors are 1 or 2, and a division is slow.
HIPDNN_INLINE i64 divided(i64 a, i64 b) {
  return b == 1 ? a : b == 2 ? a >> 1 : i64(u64(a) / u64(b));
}

}  // namespace hipdnn::sweep
