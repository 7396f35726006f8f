// The filter gradient of a depthwise convolution. A block takes kDepthwiseSums taps and a share of
// the pixels. Each of its warps leaves one part for sum_parts.h.
#pragma once

#include "gpu/products/channel_runs.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kDirectThreads, 1) void depthwise_filter_gradient(
    const HIPDNN_GRID_CONSTANT ConvolutionLaunch launch) {
  const Parts& parts = launch.parts;
  const int first_tap = block_index() % launch.column_tiles * kDepthwiseSums;
  const u32 outer = block_index() / launch.column_tiles, share = outer / launch.row_tiles;
  const ChannelRun run = ChannelRun::of(launch, outer % launch.row_tiles);
  const Windows<true> source{launch, run.group};
  const Filters<true> filters{launch, run.group};

  WindowPlace taps[kDepthwiseSums];
  repeat<kDepthwiseSums>(
      [&](int t) { taps[t] = source.term(lesser(first_tap + t, parts.columns - 1)); });
  const i64 filter_offset = filters.outer(run.filter).offset;

  Sum sums[kDepthwiseSums][kRun] = {};
  const int begin = share * parts.depth, end = lesser(begin + parts.depth, launch.pixels.count);
  HIPDNN_NO_UNROLL
  for (int k = begin + run.pixel_thread; k < end; k += run.pixel_threads) {
    const WindowPlace pixel = source.pixel(k);
    const auto gradients = read_filtered(launch, filter_offset + filters.depth(k).offset);
    repeat<kDepthwiseSums>([&](int t) {
      if (!source.exists(pixel, taps[t])) return;
      const auto values = read_source(launch, pixel.offset + taps[t].offset);
      repeat<kRun>([&](int c) { sums[t][c] += values.at[c] * gradients.at[c]; });
    });
  }

  const int part = share * (kDirectThreads / kLanes) + warp_index();
  const bool stores = run.exists && lane_index() < launch.channel_threads;
  repeat<kDepthwiseSums>([&](int t) {
    repeat<kRun>([&](int c) {
      const Sum total =
          team_sum(sums[t][c], kLanes / launch.channel_threads, launch.channel_threads);
      if (stores && first_tap + t < parts.columns) {
        static_cast<Sum*>(parts.sums)[parts.offset(part, run.channel + c, first_tap + t)] = total;
      }
    });
  });
}

}  // namespace hipdnn::gpu
