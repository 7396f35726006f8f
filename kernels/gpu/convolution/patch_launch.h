// What the host passes to the patch kernels: convolution in groups of up to 16 channels, and of
// a stem's few channels, with the filter's size and strides compiled in. A block takes a tile of
// positions, and the patch is the part of the source that the tile's windows cover.
#pragma once

#include "gpu/gemm/launch.h"

namespace hipdnn::gpu {

// A block has so many channels.
constexpr int kPatchChannels = 32, kPatchPairs = kPatchChannels / 2;

// A stem's pixels are padded to so many channels, so that a fragment's depth is four taps of a row.
// The kernels see those as one tap.
constexpr int kStemChannels = 4, kJoinedTaps = 4;

// One axis. In a tile, position p meets tap j in element
//
//   (p * stride + j * dilation + shift) / spread
//
// of the patch, if that is whole. The data gradient has a stride of 1 and a spread of the filter's
// stride, so one launch makes all its phases. Taps are numbered as they meet the source.
struct PatchAxis {
  int taps, stride, spread, dilation, shift;
  int run, runs;  // a tile is `runs` runs of so many positions

  HIPDNN_INLINE constexpr int tile() const { return run * runs; }
  // The elements that the first so many positions meet.
  HIPDNN_INLINE constexpr int reach(int positions) const {
    return ((positions - 1) * stride + (taps - 1) * dilation + shift) / spread + 1;
  }
  HIPDNN_INLINE constexpr int patch() const { return reach(tile()); }
  // Where the elements of position p start. The spread divides p.
  constexpr int start(int p) const { return p / spread * stride; }
  // Each is -1 if there is none.
  HIPDNN_INLINE constexpr int element(int p, int j) const {
    const int at = p * stride + j * dilation + shift;
    return at % spread == 0 ? at / spread : -1;
  }
  HIPDNN_INLINE constexpr int tap(int p, int element) const {
    const int at = element * spread - p * stride - shift;
    return at >= 0 && at % dilation == 0 && at / dilation < taps ? at / dilation : -1;
  }
};

// Their channels are contiguous, but for a stem's.
struct PatchImages {
  const void* data;
  i64 image_stride, channel_stride, row_stride, column_stride;
  int rows, columns;
};

// GemmLaunch::column_tiles counts the blocks across the channels, and row_tiles those that share
// out the tiles. The latter are the filter gradient's splits.
struct PatchLaunch : GemmLaunch {
  PatchImages source;
  PatchImages positions;  // the result's sizes, or in the filter gradient y
  int channels;
  int first_row, first_column;  // of the first tile's patch, in the source
  Numbering tiles;              // the lead is the image

  const void* weights;
  PointStrides taps;  // in w, with the group as lead; in the filter gradient, among its columns
  i64 result_channel_stride, source_channel_stride;  // in w, within a group
};

}  // namespace hipdnn::gpu
