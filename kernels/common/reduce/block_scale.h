// Divides or multiplies each element by the scale of its block. reduction.h finds the scales.
#pragma once

#include "common/reduce/output_pack.h"
#include "common/reduce/rescale.h"

namespace hipdnn::reduce {

template <class Device, class Value = typename Device::Value>
HIPDNN_INLINE Value scales_of(const OutputPack<Device>& out) {
  const i64 size = out.window(out.pack_axis()).size, stride = out.stride(kScale);
  i64 offset = 0;
  HIPDNN_UNROLL
  for (int axis = out.kFirstAxis; axis < kMaxAxes; ++axis) {
    offset += divided(out.at[axis], out.window(axis).size) * out.args.axes[axis].strides[kScale];
  }
  if (size == 1) return read<kScale>(out.device, {offset, stride, 0, out.count, 1});

  Value scales = out.device.template read_one<kScale>(offset);
  const i64 second_block = (divided(out.column, size) + 1) * size - out.column;
  for (i64 lane = second_block; lane < out.count; lane += size) {
    offset += stride;
    scales = Device::between(0, int(lane), scales, out.device.template read_one<kScale>(offset));
  }
  return scales;
}

// The store rounds to a floating-point type, but would cut off an integer's fraction.
template <class Device, class Value = typename Device::Value>
HIPDNN_INLINE void quantize(const OutputPack<Device>& out) {
  using Real = typename Device::Real;
  const Args& args = out.args;
  Value y = each([](auto x, auto scale) { return scale == 0 ? scale : x / scale; },
                 read<kX>(out.device, out.lanes(kX)), scales_of(out));
  y = each(Least{}, y, Device::broadcast(Real(args.largest)));
  y = each(Greatest{}, y, Device::broadcast(Real(args.lowest)));
  if (args.is_integral) {
    // The last place of this number is 1, so adding it rounds to nearest even.
    const Value anchor = Device::broadcast(3ll << (sizeof(Real) == 4 ? 22 : 51));
    y = (y + anchor) - anchor;
  }
  out.emit(y);
}

template <class Device, class Value = typename Device::Value>
HIPDNN_INLINE void dequantize(const OutputPack<Device>& out) {
  const Value x = read<kX>(out.device, out.lanes(kX)), scales = scales_of(out);
  out.emit(out.args.is_negative_scale ? times_exp2(out.device, x, Value{} - scales) : x * scales);
}

}  // namespace hipdnn::reduce
