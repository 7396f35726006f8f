// The filter gradient of a depthwise convolution. Each block takes one split of the strips, and
// split_k.h adds the splits. A thread accumulates one piece of the filter, for a run of channels.
#pragma once

#include "gpu/convolution/strips.h"

namespace hipdnn::gpu {

using Gradients = Runs<Config::other_type, kStrip>;

HIPDNN_INLINE Gradients load_strip(const DepthwiseLaunch& launch, int channel, const Point& strip) {
  const i64* const strides = launch.other.strides;
  i64 offset = strip.lead * strides[0] + channel * strides[1];
  repeat<kSpatialAxes>([&](int axis) { offset += strip.at[axis] * strides[2 + axis]; });
  Gradients gradients;
  gradients.load<Config::other_in_words>(launch.other, offset, strides[2 + kStripAxis],
                                         launch.aligned,
                                         [&](int p) { return p < positions_in(launch, strip); });
  return gradients;
}

extern "C" HIPDNN_KERNEL(kDirectThreads, Config::resident_blocks) void depthwise_filter_gradient(
    const HIPDNN_GRID_CONSTANT DepthwiseLaunch launch) {
  wait_for_previous_kernel();
  const SplitK& split_k = launch.split_k;
  const u32 outer = block_index() / launch.row_tiles, split = outer / launch.column_tiles;
  const ThreadPlace place = ThreadPlace::of(launch, outer % launch.column_tiles);
  const int number = block_index() % launch.row_tiles * launch.piece_threads + place.piece_thread;
  const bool has_piece = place.takes_part(launch) && number < launch.pieces.count;
  const Point piece = piece_of(launch, number);

  RunValues accumulators[kPiece] = {};
  const int begin = split * split_k.depth, end = lesser(begin + split_k.depth, launch.strips.count);
  HIPDNN_NO_UNROLL
  for (int k = begin + place.strip_thread; k < end && has_piece; k += launch.strip_threads.value) {
    const Point strip = strip_of(launch, k);
    const Gradients gradients = load_strip(launch, place.channel, strip);
    const Line line = load_line(launch, place.channel, strip, piece);
    repeat<kStrip>([&](int p) {
      // A gradient of zero past the end of the row would turn an infinity in x into NaN.
      if (p >= positions_in(launch, strip)) return;
      const RunValues gradient = gradients.values(p);
      repeat<kPiece>([&](int j) {
        const RunValues met = line.values(p * kStep + j);
        repeat<kRun>([&](int c) { accumulators[j].at[c] += met.at[c] * gradient.at[c]; });
      });
    });
  }

  // Adds up the threads that have the same piece. Each of them then finishes some of its taps.
  auto& shared = shared_memory<RunValues[kPiece][kDirectThreads], Config::shared_bytes>();
  repeat<kPiece>([&](int j) { shared[j][thread_index()] = accumulators[j]; });
  barrier();
  const int threads = launch.strip_threads.value, apart = launch.channel_threads.value;
  const int first_thread = thread_index() - place.strip_thread * apart;
  for (int j = place.strip_thread; has_piece && j < taps_in(launch, piece); j += threads) {
    RunValues total = {};
    for (int thread = 0; thread < threads; ++thread)
      repeat<kRun>([&](int c) { total.at[c] += shared[j][first_thread + thread * apart].at[c]; });
    const int column = launch.result.offset(piece) + j * launch.result.at[kStripAxis];
    repeat<kRun>([&](int c) {
      static_cast<Accumulator*>(
          split_k.partials)[split_k.offset(split, place.channel + c, column)] = total.at[c];
    });
  }
}

}  // namespace hipdnn::gpu
