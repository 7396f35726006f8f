// One pack of a result whose elements each gather their own inputs (see Windowing). The result's
// columns are the axis that packs lie on, and its rows are the other axes, in their order.
//
// A device states what it knows at compile time, which saves loops and checks:
//
//   Index                    a type that holds every index and offset
//   kRank                    the number of axes
//   pack_axis, pooling       those of Args
//   kHasWholePacks           the pack axis is a whole number of packs
//   kIsContiguous            every tensor has stride 1 on it
//   kMayDilate               false if every dilation is 1
//   is_known_unpooled(axis)  each index of the axis maps to itself
#pragma once

#include "common/reduce/pack.h"

namespace hipdnn::reduce {

// For a >= 0 and b > 0. Most divisors are 1 or 2, and a division is slow.
HIPDNN_INLINE i64 divided(i64 a, i64 b) {
  return b == 1 ? a : b == 2 ? a >> 1 : i64(u64(a) / u64(b));
}
HIPDNN_INLINE int divided(int a, int b) { return int(u32(a) / u32(b)); }

template <class Device>
struct OutputPack {
  using Index = typename Device::Index;
  static constexpr int kFirstAxis = kMaxAxes - Device::kRank;

  const Args& args;
  Device& device;
  Index row, column;
  int count;
  Index at[kMaxAxes];  // the indices of lane 0

  HIPDNN_INLINE OutputPack(const Args& args, Device& device, Index pack)
      : args(args), device(device) {
    const Index line_packs = Index(args.windowing.line_packs);
    row = divided(pack, line_packs);
    column = (pack - row * line_packs) * Device::kWidth;
    count = Device::kHasWholePacks ? Device::kWidth
                                   : int(lesser<Index>(Device::kWidth, size(pack_axis()) - column));
    Index rest = row;
    HIPDNN_UNROLL
    for (int axis = kMaxAxes - 1; axis >= kFirstAxis; --axis) {
      const Index outer = lies_on(axis) ? rest : axis == kFirstAxis ? 0 : divided(rest, size(axis));
      at[axis] = lies_on(axis) ? column : rest - outer * size(axis);
      rest = outer;
    }
  }

  HIPDNN_INLINE int pack_axis() const { return device.pack_axis(); }
  HIPDNN_INLINE bool lies_on(int axis) const { return axis == pack_axis(); }
  HIPDNN_INLINE Index size(int axis) const { return Index(args.axes[axis].size); }
  HIPDNN_INLINE Index stride(Role role, int axis) const {
    return Device::kIsContiguous && lies_on(axis) ? 1 : Index(args.axes[axis].strides[role]);
  }
  HIPDNN_INLINE Index stride(Role role) const { return stride(role, pack_axis()); }

  HIPDNN_INLINE WindowOf<Index> window(int axis) const {
    const Window& own = args.windowing.windows[axis];
    if (Device::is_known_unpooled(axis)) {
      const Index plane_stride = axis < kFirstAxis + 2 ? 0 : Index(own.plane_stride);
      return {1, 1, 0, 1, Index(own.source_size), plane_stride};
    }
    const Index dilation = Device::kMayDilate ? Index(own.dilation) : 1;
    return {Index(own.size), Index(own.stride),      Index(own.padding),
            dilation,        Index(own.source_size), Index(own.plane_stride)};
  }

  // The pack's own elements, in a tensor with the result's dims.
  HIPDNN_INLINE Lanes lanes(Role role) const {
    Index offset = 0;
    HIPDNN_UNROLL
    for (int axis = kFirstAxis; axis < kMaxAxes; ++axis) offset += at[axis] * stride(role, axis);
    return {offset, stride(role), 0, count, 1};
  }

  HIPDNN_INLINE void emit(const typename Device::Value& value) const {
    device.emit(row, column, count, value);
  }
};

}  // namespace hipdnn::reduce
