// Convolution in narrow groups, its data gradient, and stems, on patches. At each tap, a set's
// weights are a 16 x 16 matrix with its groups on the diagonal.
#pragma once

#include "gpu/convolution/fragments.h"
#include "gpu/convolution/patch_results.h"

namespace hipdnn::gpu {

constexpr DataType kType = Config::source_type;
constexpr int kWeightPitch = kFragment + 8;

struct Shared {
  SourcePatch stages[2];
  alignas(kChunkBytes) u16 weights[down().taps][across().taps][kPatchChannels][kWeightPitch];
};

// The row of the weights for a channel of the result. It gives each lane neighbouring channels.
HIPDNN_INLINE int weight_row(u32 channel) {
  const u32 own = channel % kFragment;
  return channel - own + fragment_column(own / kLaneColumns, own % kLaneColumns);
}

HIPDNN_INLINE void hold_weights(Shared& shared, const PatchLaunch& launch) {
  constexpr int kTaps = down().taps * across().taps;
  for (u32 index = thread_index(); index < kPatchChannels * kFragment; index += kThreads) {
    const u32 result = index / kFragment, term = index % kFragment;
    const u32 channel = first_channel(launch) + result;
    const u16* const from =
        static_cast<const u16*>(launch.weights) + result % kGroup * launch.result_channel_stride;
    u16 own[kTaps] = {};
    repeat<kTaps>([&](u32 tap) {
      const Weight weight = Weight::of(result, tap % across().taps, term);
      const Point point{channel / kGroup, {0, tap / across().taps, weight.tap}};
      if (weight.exists && channel < launch.channels)
        own[tap] = from[launch.taps.offset(point) + weight.channel * launch.source_channel_stride];
    });
    repeat<kTaps>([&](int tap) {
      shared.weights[tap / across().taps][tap % across().taps][weight_row(result)][term] = own[tap];
    });
  }
}

// One result, from its own terms alone. The position and the channel are the
// tile's.
HIPDNN_INLINE float sum_of_own_terms(const Shared& shared, const SourcePatch& patch, int row,
                                     int column, int channel) {
  float sum = 0;
  HIPDNN_NO_UNROLL
  for (int index = 0; index < down().taps * across().taps * kFragment; ++index) {
    const int tap_row = index / kFragment / across().taps, tap = index / kFragment % across().taps;
    const int i = down().element(row, tap_row), j = across().element(column, tap);
    const int term = index % kFragment;
    if (i < 0 || j < 0 || !Weight::of(channel, tap, term).exists) continue;
    const u16* const terms = patch.at[i][j] + source_set(own_set());
    sum += held_value<kType>(terms[term]) *
           held_value<kType>(shared.weights[tap_row][tap][weight_row(channel)][term]);
  }
  return sum;
}

// A lane's channels of one position.
using Sums = Values<float, kLaneColumns>;

// Another group's or window's infinity times a weight of zero is NaN, so a NaN is summed again.
HIPDNN_INLINE void correct(Sums& sums, const Shared& shared, const SourcePatch& patch, int row,
                           int column, int channel) {
  if constexpr (kGroup == kFragment) return;
  bool is_spoilt = false;
  repeat<kLaneColumns>([&](int c) { is_spoilt |= sums.at[c] != sums.at[c]; });
  HIPDNN_NO_UNROLL
  for (int turn = 0; is_spoilt && turn < kLaneColumns; ++turn) {
    const float sum = sum_of_own_terms(shared, patch, row, column, channel + turn);
    repeat<kLaneColumns>([&](int c) { sums.at[c] = c == turn ? sum : sums.at[c]; });
  }
}

HIPDNN_INLINE void finish(const PatchLaunch& launch, const Shared& shared, const SourcePatch& patch,
                          const Corner& corner,
                          const Fragment (&fragments)[down().run][across().run]) {
  const int channel = own_set() + peer_index() * kLaneColumns;
  if (first_channel(launch) + channel >= launch.channels) return;
  Values<Sums, Config::depth> sums;
  Corner places[Config::depth];
  repeat<Config::depth>([&](int k) {
    const int r = k % kLaneRows, column = k / kLaneRows % across().run;
    const int row = k / kLaneRows / across().run;
    places[k] = {0, row, fragment_row(lane_index(), r) * across().run + column};
    sums.at[k] = bits_as<Values<Sums, kLaneRows>>(fragments[row][column]).at[r];
    correct(sums.at[k], shared, patch, own_corner().row + row, places[k].column, channel);
  });
  store_batch(launch, corner, places, first_channel(launch) + channel, sums);
}

extern "C" HIPDNN_KERNEL(kThreads, Config::resident_blocks) void grouped_patches(
    const HIPDNN_GRID_CONSTANT PatchLaunch launch) {
  Shared& shared = shared_memory<Shared, Config::shared_bytes>();
  const auto multiply = [&](const SourcePatch& patch, const Corner& corner) {
    if (first_channel(launch) + own_set() >= launch.channels) return;
    Operand weights[down().taps][across().taps];
    repeat<down().taps>([&](int row) {
      repeat<across().taps>([&](int tap) {
        weights[row][tap] =
            load_operand<Side::right, kWeightPitch, 1>(shared.weights[row][tap][own_set()]);
      });
    });
    Fragment sums[down().run][across().run] = {};
    for_each_pixel(patch, [&](const u16* pixel, auto meetings) {
      const Operand pixels = load_operand<Side::left, kRunStride, 1>(pixel);
      meetings([&](int row, int column, int tap_row, int tap) {
        multiply_add<kType>(sums[row][column], pixels, weights[tap_row][tap]);
      });
    });
    finish(launch, shared, patch, corner, sums);
  };
  for_each_tile(
      launch, shared.stages, own_corner(), [&] { hold_weights(shared, launch); }, multiply);
}

}  // namespace hipdnn::gpu
