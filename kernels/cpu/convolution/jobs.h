// What the CPU engine passes to the kernels of convolution.
#pragma once

#include "common/convolution.h"
#include "cpu/gemm/kernels.h"

namespace hipdnn::cpu {

constexpr int kChannelBlock = 32;

// How a convolution's tensors lie, which decides what the kernels walk along.
struct ConvolutionLayout {
  // Of x, or of y for the data gradient. A filter's terms are then ordered (tap, channel), and
  // otherwise (channel, tap). The filter gradient's result has them as its columns.
  bool source_channels_last;
  // The result is (batch, position) x channel, and otherwise (batch, channel) x position.
  bool result_channels_last;
  // A 2-D filter has channels first and its source has them last. Blocks of kChannelBlock channels
  // then stand as the depth axis, so that the terms of one block lie together in the filter.
  bool has_channel_blocks;
};

struct ConvolutionJob : GemmJob {
  ConvolutionArgs args;
  ConvolutionPass pass;
  ConvolutionLayout layout;
};

// Of the tiling, only the workers and the columns count.
struct WinogradJob : ConvolutionJob {
  int tile_lines, line_tiles;  // that a task takes, of tiles of 2 x 2 pixels
};

// Whether sliding_line.h takes this last axis of a depthwise convolution, with a source of this
// type.
HIPDNN_INLINE bool can_slide(const ConvolutionAxis& width, ConvolutionPass pass, DataType type) {
  if (type != DataType::FLOAT && type != DataType::HALF && type != DataType::BFLOAT16) return false;
  if (width.dilation != 1 && width.dilation != -1) return false;
  if (width.stride == 2) return width.filter == 3 && pass != ConvolutionPass::data_gradient;
  const bool may_be_wide = pass != ConvolutionPass::filter_gradient;
  return width.stride == 1 &&
         (width.filter == 3 || (may_be_wide && (width.filter == 5 || width.filter == 7)));
}

struct DepthwiseTiling {
  int workers;
  int block_groups;   // whole vectors
  int height, width;  // of the tile of positions that is computed at once
  int window_pixels;  // the most that a tile reads
  int splits;         // filter gradient: tasks that share the tiles of the same groups
  bool in_place;      // the source is read where it lies, a line at a time, and has no window
};

// The filter gradient's result is (channel, tap) x filter.
struct DepthwiseJob {
  ConvolutionArgs args;
  ConvolutionPass pass;
  ConvolutionLayout layout;
  DepthwiseTiling tiling;
  EpilogueArgs result;
};

// The inputs and the outputs of a thin convolution's groups are multiples of this.
constexpr int kThinChannels = 8;

// How the positions of every phase meet the source along an axis. The taps of position p lie from
// origin + p * stride to `reach` after that.
struct ThinAxis {
  int positions, origin, stride, reach, extent;
};

struct ThinTiling {
  int workers;
  ThinAxis height, width;
  int lines, block_groups;  // of a tile
  int splits;               // filter gradient: tasks that share the tiles of the same groups
};

// The filter gradient's result is filter x (tap, channel).
struct ThinJob {
  ConvolutionArgs args;
  ConvolutionPass pass;
  ConvolutionLayout layout;
  bool in_pairs;  // of bfloat16s: neighbouring channels, or for the filter gradient two images
  ThinTiling tiling;
  EpilogueArgs result;

  HIPDNN_INLINE int images_together() const {
    return in_pairs && pass == ConvolutionPass::filter_gradient ? 2 : 1;
  }
  // The elements that hold so many channels.
  HIPDNN_INLINE int packed(int channels) const {
    return in_pairs && pass != ConvolutionPass::filter_gradient ? channels / 2 : channels;
  }
  HIPDNN_INLINE i64 blocks() const { return ceil_div(args.groups, tiling.block_groups); }
  // Of each block of groups.
  HIPDNN_INLINE i64 tiles() const {
    return i64(ceil_div(args.batch, images_together())) *
           ceil_div(tiling.height.positions, tiling.lines);
  }
};

}  // namespace hipdnn::cpu
