// Depthwise convolution, and each phase of its data gradient. A thread uses each weight that it
// reads for kDepthwiseSums pixels.
#pragma once

#include "gpu/products/channel_runs.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kDirectThreads,
                         1) void depthwise(const HIPDNN_GRID_CONSTANT ConvolutionLaunch launch) {
  const ChannelRun run = ChannelRun::of(launch, block_index() % launch.column_tiles);
  const Windows<false> source{launch, run.group};
  const Filters<false> filters{launch, run.group};
  const int tile = block_index() / launch.column_tiles, pixels = launch.pixels.count;
  const auto own_pixel = [&](int p) {
    return (tile * kDepthwiseSums + p) * run.pixel_threads + run.pixel_thread;
  };

  WindowPlace places[kDepthwiseSums];
  repeat<kDepthwiseSums>(
      [&](int p) { places[p] = source.pixel(lesser(own_pixel(p), pixels - 1)); });
  const i64 filter_offset = filters.outer(run.filter).offset;

  Sum sums[kDepthwiseSums][kRun] = {};
  HIPDNN_NO_UNROLL
  for (int k = 0; k < launch.terms.count; ++k) {
    const WindowPlace term = source.term(k);
    const auto weights = read_filtered(launch, filter_offset + filters.depth(k).offset);
    repeat<kDepthwiseSums>([&](int p) {
      if (!source.exists(places[p], term)) return;
      const auto values = read_source(launch, places[p].offset + term.offset);
      repeat<kRun>([&](int c) { sums[p][c] += values.at[c] * weights.at[c]; });
    });
  }

  // The sums move up one place each time, so that one copy of the epilogue serves them all.
  HIPDNN_NO_UNROLL
  for (int p = 0; p < kDepthwiseSums && run.exists && own_pixel(p) < pixels; ++p) {
    const i64 row = launch.result_row.offset(pixel_of(launch, own_pixel(p)));
    Epilogue::store(launch.epilogue, Epilogue::row(launch.epilogue, row), run.channel, sums[0]);
    repeat<kDepthwiseSums - 1>(
        [&](int q) { repeat<kRun>([&](int c) { sums[q][c] = sums[q + 1][c]; }); });
  }
}

}  // namespace hipdnn::gpu
