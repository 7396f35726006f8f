// Divides or multiplies each element by the scale of its block. reduction.h finds the scales.
#pragma once

#include "common/reduce/run.h"

namespace hipdnn::sweep {

template <class Device, class Value = typename Device::Value>
HIPDNN_INLINE Value scales_of(const Run<Device>& run) {
  const i64 size = run.window(run.pack_axis()).size, stride = run.stride(kScale);
  i64 offset = 0;
  HIPDNN_UNROLL
  for (int axis = run.kFirstAxis; axis < kMaxAxes; ++axis) {
    offset += divided(run.at[axis], run.window(axis).size) * run.args.axes[axis].strides[kScale];
  }
  if (size == 1) return read<kScale>(run.device, {offset, stride, 0, run.count, 1});

  Value scales = run.device.template read_one<kScale>(offset);
  const i64 second_block = (divided(run.column, size) + 1) * size - run.column;
  for (i64 lane = second_block; lane < run.count; lane += size) {
    offset += stride;
    scales = Device::between(0, int(lane), scales, run.device.template read_one<kScale>(offset));
  }
  return scales;
}

// The store rounds to a floating-point type, but would cut off an integer's fraction.
template <class Device, class Value = typename Device::Value>
HIPDNN_INLINE void quantize(const Run<Device>& run) {
  using Real = typename Device::Real;
  const Args& args = run.args;
  Value y = each([](auto x, auto scale) { return scale == 0 ? scale : x / scale; },
                 read<kX>(run.device, run.lanes(kX)), scales_of(run));
  y = each(Least{}, y, Device::broadcast(Real(args.largest)));
  y = each(Greatest{}, y, Device::broadcast(Real(args.lowest)));
  if (args.is_integral) {
    // The last place of this number is 1, so adding it rounds to nearest even.
    const Value anchor = Device::broadcast(3ll << (sizeof(Real) == 4 ? 22 : 51));
    y = (y + anchor) - anchor;
  }
  run.emit(y);
}

template <class Device, class Value = typename Device::Value>
HIPDNN_INLINE void dequantize(const Run<Device>& run) {
  Value y = read<kX>(run.device, run.lanes(kX)), scales = scales_of(run);
  if (run.args.is_negative_scale) {
    // 2^-scale may be out of range where y is not, so it is applied in up to three factors.
    const Value limit = Device::broadcast(sizeof(typename Device::Real) == 4 ? 126 : 1021);
    Value exponent = Value{} - scales;
    scales = Device::broadcast(1);
    HIPDNN_NO_UNROLL
    for (int factor = 0; factor < 3 && run.any(exponent); ++factor) {
      const Value step = each(Greatest{}, each(Least{}, exponent, limit), Value{} - limit);
      y = y * run.device.exp2(step);
      exponent = exponent - step;
    }
  }
  run.emit(y * scales);
}

}  // namespace hipdnn::sweep
