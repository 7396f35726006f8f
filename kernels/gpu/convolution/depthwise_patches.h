// Depthwise convolution and its data gradient, on patches. It adds in the order of depthwise.h.
#pragma once

#include "gpu/convolution/pairs.h"
#include "gpu/convolution/patch_results.h"

namespace hipdnn::gpu {

struct Shared {
  SourcePatch stages[2];
  Pair weights[down().taps][across().taps][kPatchPairs + 1];  // the gap spreads taps over the banks
};

// A thread reads one tap of some channels. Neighbours read neighbouring taps, as w usually lies.
HIPDNN_INLINE void hold_weights(Shared& shared, const PatchLaunch& launch) {
  constexpr u32 kTaps = down().taps * across().taps;
  constexpr int kAtOnce = kThreads / kTaps, kEach = ceil_div(kPatchChannels, kAtOnce);
  const u32 tap = thread_index() % kTaps, row = tap / across().taps, column = tap % across().taps;
  const int first = thread_index() / kTaps;
  if (first >= kAtOnce) return;
  const int count = lesser(kPatchChannels, launch.channels - first_channel(launch)) - first;
  i64 offset = launch.taps.offset({u32(first_channel(launch) + first), {0, row, column}});
  float own[kEach] = {};
  repeat<kEach>([&](int i) {
    if (i * kAtOnce < count)
      own[i] = read_as<DataType::FLOAT, Config::other_type>(launch.weights, offset);
    offset += kAtOnce * launch.taps.lead;
  });
  float* const held = reinterpret_cast<float*>(shared.weights[row][column]) + first;
  repeat<kEach>([&](int i) {
    if (i * kAtOnce < count) held[i * kAtOnce] = own[i];
  });
}

extern "C" HIPDNN_KERNEL(kThreads, Config::resident_blocks) void depthwise_patches(
    const HIPDNN_GRID_CONSTANT PatchLaunch launch) {
  Shared& shared = shared_memory<Shared, Config::shared_bytes>();
  const auto multiply = [&](const SourcePatch& patch, const Corner& corner) {
    const int channel = first_channel(launch) + 2 * own_pair();
    if (channel >= launch.channels) return;
    Values<Pair, Config::depth> sums{};
    for_each_line(patch, [&](int row, int tap_row, const auto& line) {
      repeat<across().taps>([&](int tap) {
        const Pair weight = shared.weights[tap_row][tap][own_pair()];
        repeat<across().run>([&](int column) {
          if (const int element = across().element(column, tap); element >= 0)
            sums.at[row * across().run + column].add_product(line[element], weight);
        });
      });
    });
    Corner places[Config::depth];
    repeat<Config::depth>([&](int k) { places[k] = {0, k / across().run, k % across().run}; });
    store_batch(launch, corner, places, channel, sums);
  };
  for_each_tile(
      launch, shared.stages, own_corner(), [&] { hold_weights(shared, launch); }, multiply);
}

}  // namespace hipdnn::gpu
