// The arguments of convolution and of its two gradients, and the index rules that every engine
// shares. For batch entry n, group g, its channel c and its filter k, and along each axis for
// output position o and tap r, which meet at input position t = origin + o * stride + r * dilation:
//
//   forward          y[n, g, k, o]  = sum over c, r of  x[n, g, c, t] * w[g, k, c, r]
//   data gradient    x[n, g, c, t] += sum over k     of y[n, g, k, o] * w[g, k, c, r]
//   filter gradient  w[g, k, c, r]  = sum over n, o of  y[n, g, k, o] * x[n, g, c, t]
//
// A gradient has the name of its tensor: x stands for dx too. Positions outside x count as 0.
#pragma once

#include "common/data_type.h"

namespace hipdnn {

enum class ConvolutionPass : int { forward, data_gradient, filter_gradient };

// Depth, height and width. A convolution with fewer axes has leading ones of size 1.
constexpr int kSpatialAxes = 3;

// Sizes, padding included, and the products of the spatial sizes are at most this.
constexpr int kMaxConvolutionSize = 1 << 30;

// How the filter slides along one axis, over a run of the result's positions that all use the same
// taps: the whole forward pass, or one phase of the data gradient.
struct AxisGeometry {
  int positions, first, step;     // position p of the run is first + p * step in the result
  int taps, first_tap, tap_step;  // tap j is first_tap + j * tap_step in the filter; may be none
  int origin, stride, dilation;   // see source()
  int extent;                     // of the source

  // Where position p meets tap j in the source: x going forward, y for the data gradient.
  HIPDNN_INLINE constexpr int source(int p, int j) const {
    return origin + p * stride + j * dilation;
  }
  HIPDNN_INLINE constexpr bool contains(int source) const { return u32(source) < u32(extent); }
};

struct ConvolutionAxis {
  int input, output, filter;  // the sizes of x, y and w
  // The origin is minus the padding before x. A flipped filter starts at its far end instead, and
  // has a negative dilation, so no kernel needs to know the mode.
  int origin, stride, dilation;

  // Whether output position p reads input position p alone.
  HIPDNN_INLINE constexpr bool is_pointwise() const {
    return filter == 1 && stride == 1 && input == output;
  }

  // The whole of y. The filter gradient uses it too.
  HIPDNN_INLINE constexpr AxisGeometry forward() const {
    return {output, 0, 1, filter, 0, 1, origin, stride, dilation, input};
  }

  // The data gradient falls into phases: positions of x that are a stride apart meet the same taps.
  // Each phase is a convolution of y with stride 1, which multiplies no zeros from between them.
  HIPDNN_INLINE constexpr int phases() const { return lesser(stride, input); }

  HIPDNN_INLINE constexpr AxisGeometry backward(int phase) const {
    int divisor = stride;  // the greatest one that the stride and the dilation share
    for (int other = greater(dilation, -dilation); other != 0;) {
      const int remainder = divisor % other;
      divisor = other;
      other = remainder;
    }
    const int tap_step = stride / divisor, positions = ceil_div(input - phase, stride);
    for (int tap = 0; tap < lesser(filter, tap_step); ++tap) {
      const int distance = phase - origin - tap * dilation;
      if (distance % stride != 0) continue;
      const int taps = ceil_div(filter - tap, tap_step), source = distance / stride;
      return {positions,           phase, stride, taps, tap, tap_step, source, 1,
              -dilation / divisor, output};
    }
    return {positions, phase, stride, 0, 0, 1, 0, 1, 1, output};
  }
};

// x is [n, g * channels + c, t...], w is [g * filters + k, c, r...], y is [n, g * filters + k,
// o...].
struct ConvolutionTensor {
  const void* data;
  i64 strides[2 + kSpatialAxes];  // in elements; 0 on an axis of size 1
  DataType type;
};

// Whether neighbouring channels lie closer together than neighbouring positions.
HIPDNN_INLINE constexpr bool has_channels_last(const ConvolutionTensor& tensor) {
  const i64 channel = greater(tensor.strides[1], -tensor.strides[1]);
  for (int axis = 1 + kSpatialAxes; axis > 1 && channel != 0; --axis) {
    const i64 position = greater(tensor.strides[axis], -tensor.strides[axis]);
    if (position != 0) return channel < position;
  }
  return channel != 0;
}

struct ConvolutionArgs {
  int batch, groups;
  int channels, filters;  // of each group
  ConvolutionAxis axis[kSpatialAxes];
  ConvolutionTensor x, w, y;  // the pass's result is left empty: it goes to the epilogue

  HIPDNN_INLINE constexpr int taps() const {
    return axis[0].filter * axis[1].filter * axis[2].filter;
  }
  HIPDNN_INLINE constexpr int input_positions() const {
    return axis[0].input * axis[1].input * axis[2].input;
  }
  HIPDNN_INLINE constexpr int output_positions() const {
    return axis[0].output * axis[1].output * axis[2].output;
  }
  HIPDNN_INLINE constexpr int phases() const {
    return axis[0].phases() * axis[1].phases() * axis[2].phases();
  }
};

}  // namespace hipdnn
