// The shape of a tile, and the argument of its kernel: see pool_tile.h.
#pragma once

#include "common/epilogue.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

struct PoolTileAxis {
  bool is_forward;
  int size, stride, padding, dilation;  // of the windows
  int results;                          // going backward, a multiple of the stride
  int word;                             // the neighbours that load together. It divides step()

  HIPDNN_INLINE constexpr int extent() const { return (size - 1) * dilation + 1; }
  // How far apart neighbouring tiles lie in the source, which is x or dy.
  HIPDNN_INLINE constexpr int step() const {
    return is_forward ? results * stride : results / stride;
  }
  // The words of the source that a tile reads before its own, and in all.
  HIPDNN_INLINE constexpr int lead() const {
    return ceil_div(is_forward ? padding : greater(extent() - 1 - padding, 0) / stride, word);
  }
  HIPDNN_INLINE constexpr int words() const {
    const int end = is_forward ? (results - 1) * stride + extent() - padding
                               : (results - 1 + padding) / stride + 1;
    return lead() + ceil_div(greater(end, 1), word);
  }
};

struct PoolTileLaunch {
  static constexpr int kThreads = 256;

  struct Tensor {
    void* data;
    i64 strides[kMaxAxes];
  };
  struct Axis {
    int size, source_size;
    int plane_stride;  // what a step along x adds to a position
    Divisor tiles;
  };

  Tensor source, index;
  Axis axes[kMaxAxes];
  u32 tiles;
  bool is_aligned;  // the source and the index start at a multiple of a word

  EpilogueArgs epilogue;
  i64 result_strides[kMaxEpilogueTensors][kMaxAxes];  // of its tensors, with no axes joined
};

}  // namespace hipdnn::gpu
