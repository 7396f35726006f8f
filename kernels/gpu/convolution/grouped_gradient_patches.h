// The filter gradient of a convolution in narrow groups, or of a stem, on patches. At each tap a
// warp sums a set's filters by its channels, and keeps only the groups on the diagonal. A block's
// tiles are one split, and split_k.h adds the splits.
#pragma once

#include "gpu/convolution/fragments.h"

namespace hipdnn::gpu {

struct Shared {
  union {
    GradientStage stages[2];
    float sums[down().runs][across().taps][kPatchChannels]
              [kFragment];  // of a row of taps, at the end
  };
  // All ones in the columns that the last tile of a row has.
  alignas(kChunkBytes) u16 last_columns[kFragment][kFragment];
};

using Sums = Fragment[down().taps][across().taps];

HIPDNN_INLINE void store_partials(const PatchLaunch& launch, Shared& shared, const Sums& sums) {
  const SplitK& split_k = launch.split_k;
  float* const partials = static_cast<float*>(split_k.partials);
  repeat<down().taps>([&](int row) {
    barrier();  // every thread is done with the stages, or with the last row
    repeat<across().taps * kLaneRows * kLaneColumns>([&](int i) {
      const int tap = i / kLaneColumns / kLaneRows, r = i / kLaneColumns % kLaneRows;
      const u32 filter = fragment_row(lane_index(), r);
      const u32 term = fragment_column(peer_index(), i % kLaneColumns);
      shared.sums[own_run()][tap][own_set() + filter][term] =
          sums[row][tap].at[r][i % kLaneColumns];
    });
    barrier();  // all have written
    HIPDNN_NO_UNROLL
    for (u32 i = thread_index(); i < across().taps * kPatchChannels * kFragment; i += kThreads) {
      const u32 term = i % kFragment, tap = i / kFragment % across().taps;
      const u32 own = i / kFragment / across().taps, filter = first_channel(launch) + own;
      const Weight weight = Weight::of(own, tap, term);
      if (!weight.exists || filter >= launch.channels) continue;
      float total = 0;
      repeat<down().runs>([&](int run) { total += shared.sums[run][tap][own][term]; });
      const int column = int(launch.taps.offset({0, {0, u32(row), weight.tap}})) + weight.channel;
      partials[split_k.offset(block_index() / launch.column_tiles, filter, column)] = total;
    }
  });
}

extern "C" HIPDNN_KERNEL(kThreads, Config::resident_blocks) void grouped_gradient_patches(
    const HIPDNN_GRID_CONSTANT PatchLaunch launch) {
  using Bits = Values<u32, sizeof(Operand) / sizeof(u32)>;
  Shared& shared = shared_memory<Shared, Config::shared_bytes>();
  const auto prepare = [&] {
    for (u32 i = thread_index(); i < kFragment * kFragment; i += kThreads) {
      const bool exists = i / kFragment < u32(launch.positions.columns) % kFragment;
      shared.last_columns[i / kFragment][i % kFragment] = exists ? 0xffff : 0;
    }
  };
  Sums sums = {};
  const auto multiply = [&](const GradientStage& stage, const Corner& corner) {
    Operand gradients[down().run];
    repeat<down().run>([&](int row) {
      gradients[row] = load_operand<Side::left, 1, Config::pitch>(
          stage.gradients.at[own_corner().row + row][0] + own_set());
    });
    // A gradient of zero past the image's end would turn an infinity in x into NaN.
    const int rows = launch.positions.rows - corner.row;
    Bits kept = bits_as<Bits>(load_operand<Side::right, 1, kFragment>(shared.last_columns[0]));
    if (corner.column + kFragment <= launch.positions.columns)
      for (u32& word : kept.at) word = ~0u;

    for_each_pixel(stage.source, [&](const u16* pixel, auto meetings) {
      Bits pixels = bits_as<Bits>(load_operand<Side::right, 1, kRunStride>(pixel));
      repeat<sizeof(Bits) / sizeof(u32)>([&](int i) { pixels.at[i] &= kept.at[i]; });
      meetings([&](int row, int, int tap_row, int tap) {
        if (row > 0 && row >= rows) return;
        multiply_add<Config::source_type>(sums[tap_row][tap], gradients[row],
                                          bits_as<Operand>(pixels));
      });
    });
  };
  for_each_tile(launch, shared.stages, own_corner(), prepare, multiply);
  store_partials(launch, shared, sums);
}

}  // namespace hipdnn::gpu
