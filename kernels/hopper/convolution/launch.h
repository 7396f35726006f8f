// What the host passes to the Hopper kernels of convolution. They see channels-last tensors, with
// groups that are too narrow for a slab joined into bundles: see engines/hopper/convolution/.
#pragma once

#include "hopper/gemm/launch.h"

namespace hipdnn::hopper {

// The longest strides along each axis: of TMA's im2col mode, and of a data gradient, which has a
// phase for each position of its stride.
constexpr int kMostStride = 8, kMostPhases = 16;

// The source as a matrix of pixels and terms, which an im2col load gathers. Pixel p starts at
// position lower + p * stride along each axis, and each tap lies some offset beyond that.
struct WindowMap {
  SlabMap map;
  gpu::Numbering pixels;
  int lower[kSpatialAxes], stride[kSpatialAxes], dilation[kSpatialAxes];
  int bundle_channels;
  // Of one load. A narrow bundle fills only the start of each line of a slab.
  u32 box_bytes;
};

// One phase of the data gradient along one axis, or the whole of the forward pass.
struct Phase {
  int positions;
  int first_row;  // what this axis adds to the result's row at position 0
  int taps;
  gpu::Divisor tap_divisor;
  int offset;               // of its first tap in a window
  int first_tap, tap_step;  // what it adds to a tap's index in the weights
};

// Both operands as plain arrays, for a kernel that recomputes an output from its own group's terms.
struct GroupedOperands {
  const void *source, *weights;
  gpu::PointStrides pixel;  // the source's channels are contiguous
  int extent[kSpatialAxes];
  i64 bundle_stride, filter_stride, tap_stride, channel_stride;  // of the weights
  gpu::Divisor group_filters;
  int group_channels;
};

// A GEMM for each bundle and phase, of pixels by filters. A step is a slab of channels at one tap.
// The data gradient has y as its source, and channels and filters in each other's place.
struct ConvolutionLaunch : GemmLaunch {
  WindowMap windows;
  SlabMap weights;  // a matrix of filters and channels for each tap and bundle
  gpu::Divisor channel_slabs;
  int filters, bundle_filters;
  int shift_tap_step;  // what each of Config::shifts adds to a tap's index in the weights

  // Every phase walks over the pixels of the largest, and drops those that it lacks.
  gpu::Divisor phase_counts[kSpatialAxes];
  Phase phases[kSpatialAxes][kMostPhases];
  gpu::PointStrides result_row;
  GroupedOperands grouped;
};

// A GEMM for each bundle, of filters by terms. A step is a slab of pixels.
struct FilterGradientLaunch : GemmLaunch {
  WindowMap windows;
  SlabMap gradients;     // y, as a matrix of filters and pixels
  gpu::Numbering slabs;  // of terms: the lead is a slab of channels
  int filters, bundle_filters;
};

// The maps have the image as their third axis.
struct PlanesLaunch : GemmLaunch {
  SlabMap a, b;
  gpu::Divisor image_steps;
  int rows, columns, steps;
};

constexpr int kHelperThreads = 256;

// Adds the splits of a FilterGradientLaunch, and keeps only the columns that are weights.
struct FilterSplitKLaunch {
  EpilogueArgs epilogue;
  gpu::SplitK split_k;
  gpu::Numbering runs;       // of one filter's weights: the lead is a run of channels
  gpu::Divisor filter_runs;  // their count
  gpu::PointStrides column;  // of a run in the partial sums, for the first group of a bundle
  gpu::Divisor group_filters, bundle_groups;
  int group_channels;
  int total_runs;
  int team;  // lanes that add one run's splits together
};

// Copies images, with any strides, to packed pixels of `pitch` channels. All
// that the source lacks becomes zeros.
struct StagingCopy {
  static constexpr int kThreadPixels = 4;

  const void* from;
  void* to;
  gpu::Numbering pixels;  // of the copy
  gpu::PointStrides strides;
  int first_column, columns;  // column 0 of the copy is first_column of the source
  int channels, pitch;
  i64 channel_stride;

  // Weights are an image for each filter. Each group of a bundle has channels of its own in a
  // pixel.
  gpu::Divisor group_images, bundle_groups;
  int groups;
  i64 group_stride;

  // A thread writes a piece of 8 or 16 bytes at a time. Its neighbours take the next pieces, and
  // then the next pixels, and so do neighbouring blocks.
  int piece;  // in channels
  gpu::Divisor piece_threads, piece_tiles;
  u32 blocks;
};

struct StagingLaunch {
  StagingCopy copies[2];
  bool is_early;  // see Step::copies_early
};

}  // namespace hipdnn::hopper
