// What the host passes to the depthwise kernels. With one channel in each group, there is no GEMM
// for the tensor cores. Along one spatial axis the positions are cut into strips and the taps into
// pieces, and a thread multiplies a strip by a piece with each element of the source read once.
#pragma once

#include "gpu/gemm/launch.h"

namespace hipdnn::gpu {

constexpr int kStrip = 8;  // positions
// The most runs of channels in a block, and the taps whose weights it holds at once.
constexpr int kMostChannelThreads = 16, kHeldTaps = 64;

struct DepthwiseLaunch : GemmLaunch {
  // The data gradient is a launch for each phase, with y as the source. The other operand is w, or
  // y in the filter gradient.
  ConvolutionTensor source, other;
  AxisGeometry geometry[kSpatialAxes];  // with positive dilations
  // A strip's lead is its batch entry. A piece's is one of its group's filters in the data
  // gradient, and otherwise 0.
  Numbering strips, pieces;
  PointStrides result;  // a position's row, or in the filter gradient a tap's column
  i64 strip_strides[kMaxEpilogueTensors];  // between a strip's positions, in each such tensor

  int channels;                // of the result
  Divisor channel_multiplier;  // result channels for each channel of the source
  // A block's threads, from neighbours outwards. Only the filter gradient shares out the pieces.
  Divisor channel_threads, strip_threads;
  int piece_threads = 1;
};

}  // namespace hipdnn::gpu
