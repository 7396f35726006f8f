// The filter gradient of a depthwise convolution, on patches. A thread sums all taps of a pair of
// channels. A block's tiles are one split, and split_k.h adds the splits.
#pragma once

#include "gpu/convolution/pairs.h"

namespace hipdnn::gpu {

constexpr int kRuns = down().runs * across().runs;

union Shared {
  GradientStage stages[2];
  Pair sums[kRuns][across().taps][kPatchPairs];  // of one row of taps, at the end
};

using Sums = Pair[down().taps][across().taps];

HIPDNN_INLINE void store_partials(const PatchLaunch& launch, Shared& shared, const Sums& sums) {
  const SplitK& split_k = launch.split_k;
  repeat<down().taps>([&](int row) {
    barrier();  // every thread is done with the stages, or with the last row
    repeat<across().taps>(
        [&](int tap) { shared.sums[own_run()][tap][own_pair()] = sums[row][tap]; });
    barrier();  // all have written
    HIPDNN_NO_UNROLL
    for (u32 index = thread_index(); index < across().taps * kPatchChannels; index += kThreads) {
      const u32 tap = index / kPatchChannels, own = index % kPatchChannels;
      float total = 0;
      repeat<kRuns>([&](int run) { total += shared.sums[run][tap][own / 2].at[own % 2]; });
      const int channel = first_channel(launch) + own;
      if (channel >= launch.channels) continue;
      const int column = int(launch.taps.offset({0, {0, u32(row), tap}}));
      static_cast<float*>(
          split_k.partials)[split_k.offset(block_index() / launch.column_tiles, channel, column)] =
          total;
    }
  });
}

extern "C" HIPDNN_KERNEL(kThreads, Config::resident_blocks) void depthwise_gradient_patches(
    const HIPDNN_GRID_CONSTANT PatchLaunch launch) {
  Shared& shared = shared_memory<Shared, Config::shared_bytes>();
  Sums sums = {};
  const auto multiply = [&](const GradientStage& stage, const Corner& corner) {
    Pair gradients[down().run][across().run];
    repeat<down().run>([&](int row) {
      repeat<across().run>([&](int column) {
        gradients[row][column] =
            pair_at(stage.gradients, own_corner().row + row, own_corner().column + column);
      });
    });
    // A gradient of zero past the image's end would turn an infinity in x into NaN.
    const int rows = launch.positions.rows - corner.row;
    const int columns =
        Config::has_short_runs ? launch.positions.columns - corner.column : kThreads;
    for_each_line(stage.source, [&](int row, int tap_row, const auto& line) {
      if (row > 0 && row >= rows) return;
      repeat<across().run>([&](int column) {
        if (column > 0 && column >= columns) return;
        repeat<across().taps>([&](int tap) {
          sums[tap_row][tap].add_product(line[across().element(column, tap)],
                                         gradients[row][column]);
        });
      });
    });
  };
  for_each_tile(launch, shared.stages, own_corner(), [] {}, multiply);
  store_partials(launch, shared, sums);
}

}  // namespace hipdnn::gpu
