// The two tensors of a convolution as operands, with no copy of either: see gpu/gemm/operand.h.
#pragma once

#include "gpu/gemm/launch.h"
#include "gpu/gemm/operand.h"

namespace hipdnn::gpu {

constexpr int kFirstAxis = kSpatialAxes - Config::axes;

HIPDNN_INLINE Point pixel_of(const ConvolutionLaunch& launch, int index) {
  return launch.pixels.point<Config::axes, false>(index);
}
HIPDNN_INLINE Point term_of(const ConvolutionLaunch& launch, int index) {
  return launch.terms.point<Config::axes, Config::channels_last>(index);
}

// A pixel's and a term's `at` add up to a position in the source.
struct WindowPlace {
  i64 offset;
  u32 at[Config::axes];
};

// The source as a matrix of pixels and terms.
template <bool kDepthIsPixels>
struct Windows {
  const ConvolutionLaunch& launch;
  int group;
  const void* data = launch.source.data;

  HIPDNN_INLINE WindowPlace pixel(int index) const {
    const Point point = pixel_of(launch, index);
    WindowPlace place{group * launch.source.group_stride + launch.source.pixel.offset(point)};
    repeat<Config::axes>([&](int axis) {
      const AxisGeometry& along = launch.geometry[kFirstAxis + axis];
      place.at[axis] = along.origin + point.at[kFirstAxis + axis] * along.stride;
    });
    return place;
  }

  HIPDNN_INLINE WindowPlace term(int index) const {
    const Point point = term_of(launch, index);
    WindowPlace place{launch.source.term.offset(point)};
    repeat<Config::axes>([&](int axis) {
      place.at[axis] = point.at[kFirstAxis + axis] * launch.geometry[kFirstAxis + axis].dilation;
    });
    return place;
  }

  HIPDNN_INLINE WindowPlace outer(int i) const { return kDepthIsPixels ? term(i) : pixel(i); }
  HIPDNN_INLINE WindowPlace depth(int k) const { return kDepthIsPixels ? pixel(k) : term(k); }

  HIPDNN_INLINE bool exists(const WindowPlace& a, const WindowPlace& b) const {
    bool inside = true;
    repeat<Config::axes>([&](int axis) {
      inside &= launch.geometry[kFirstAxis + axis].contains(a.at[axis] + b.at[axis]);
    });
    return inside;
  }
};

// The other tensor as a matrix of filters and terms, or of filters and pixels.
template <bool kDepthIsPixels>
struct Filters {
  const ConvolutionLaunch& launch;
  int group;
  const void* data = launch.other.data;

  HIPDNN_INLINE Place outer(int filter) const {
    return {group * launch.other.group_stride + filter * launch.other.filter_stride};
  }
  HIPDNN_INLINE Place depth(int k) const {
    return {launch.other.depth.offset(kDepthIsPixels ? pixel_of(launch, k) : term_of(launch, k))};
  }
  HIPDNN_INLINE bool exists(Place, Place) const { return true; }
};

}  // namespace hipdnn::gpu
