// The argument of the kernel in shallow.h.
#pragma once

#include "gpu/gemm/launch.h"

namespace hipdnn::gpu {

// GemmLaunch::column_tiles counts the blocks across the columns, and row_tiles those that share out
// the tiles of pixels.
struct ShallowLaunch : GemmLaunch {
  static constexpr int kThreads = 256, kTilePixels = 128;
  static constexpr int kSide = 32;  // of the square that a warp multiplies at a time

  const u16 *source, *weights;
  i64 pixel_stride, filter_stride;  // the channels of both are contiguous
  int pixels, depth, columns;
  int block_columns;  // a multiple of kSide
  bool has_aligned_results;
};

}  // namespace hipdnn::gpu
