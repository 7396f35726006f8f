// Depthwise convolution, and each phase of its data gradient. A thread sums one strip of a run of
// channels. The block's weights are in shared memory, with their channels side by side.
#pragma once

#include "gpu/convolution/strips.h"

namespace hipdnn::gpu {

constexpr int kHeldPieces = kHeldTaps / kPiece;

struct alignas(lesser<int>(16, sizeof(RunValues))) RunWeights : RunValues {};
using HeldWeights = RunWeights[kHeldTaps][kMostChannelThreads];

// Copies weights to shared memory. The threads of one run of channels each load some of its taps.
HIPDNN_INLINE void hold_weights(HeldWeights& held, const DepthwiseLaunch& launch,
                                const ThreadPlace& place, int first_piece, int pieces) {
  const i64* const strides = launch.other.strides;
  HIPDNN_NO_UNROLL
  for (u32 tap = place.strip_thread; tap < pieces * kPiece; tap += launch.strip_threads.value) {
    Point point = piece_of(launch, first_piece + tap / kPiece);
    if (int(tap % kPiece) >= taps_in(launch, point)) continue;
    point.at[kStripAxis] += tap % kPiece;
    i64 offset = (place.channel * launch.pieces.leads.value + point.lead) * strides[0];
    repeat<kSpatialAxes>([&](int axis) {
      const AxisGeometry& along = launch.geometry[axis];
      offset += (along.first_tap + int(point.at[axis]) * along.tap_step) * strides[2 + axis];
    });
    repeat<kRun>([&](int c) {
      held[tap][place.channel_thread].at[c] = read_as<Config::accumulator_type, Config::other_type>(
          launch.other.data, offset + c * strides[0]);
    });
  }
}

template <class Weights>
HIPDNN_INLINE void add_piece(Accumulator (&accumulators)[kStrip][kRun], const Line& line, int taps,
                             Weights weights) {
  repeat<kPiece>([&](int j) {
    if (j >= taps) return;
    const RunWeights weight = weights(j);
    repeat<kStrip>([&](int p) {
      const RunValues met = line.values(p * kStep + j);
      repeat<kRun>([&](int c) { accumulators[p][c] += met.at[c] * weight.at[c]; });
    });
  });
}

// The channels are the epilogue's one axis of columns, and a strip's rows are evenly spaced. So
// this needs none of the divisions that make Epilogue::store too large to unroll.
HIPDNN_INLINE void store_strip(const DepthwiseLaunch& launch, const Point& strip, int channel,
                               const Accumulator (&accumulators)[kStrip][kRun]) {
  constexpr int kTensors = Program::kTensors;
  Run<kRun, kTensors> run{launch.epilogue,
                          Epilogue::row(launch.epilogue, launch.result.offset(strip)), 0, kRun};
  repeat<kTensors>([&](int t) { run.offsets.at[t] += channel * run.stride(t); });
  repeat<kStrip>([&](int p) {
    if (p < positions_in(launch, strip)) Program::apply(run, accumulators[p]);
    repeat<kTensors>([&](int t) { run.offsets.at[t] += launch.strip_strides[t]; });
  });
}

extern "C" HIPDNN_KERNEL(kDirectThreads, Config::resident_blocks) void depthwise(
    const HIPDNN_GRID_CONSTANT DepthwiseLaunch launch) {
  wait_for_previous_kernel();
  HeldWeights& held = shared_memory<HeldWeights, Config::shared_bytes>();
  const ThreadPlace place = ThreadPlace::of(launch, block_index() % launch.column_tiles);
  const int index =
      block_index() / launch.column_tiles * launch.strip_threads.value + place.strip_thread;
  const bool has_strip = place.takes_part(launch) && index < launch.strips.count;
  const Point strip = strip_of(launch, index);

  // With Config::loads_ahead, each line loads while the one before it is multiplied.
  const auto line_of = [&](int number) {
    const Point piece = piece_of(launch, number);
    return load_line(launch, place.channel * launch.pieces.leads.value + piece.lead, strip, piece);
  };
  Line next = {};
  if (Config::loads_ahead && has_strip && launch.pieces.count > 0) next = line_of(0);

  Accumulator accumulators[kStrip][kRun] = {};
  HIPDNN_NO_UNROLL
  for (int first = 0; first < launch.pieces.count; first += kHeldPieces) {
    const int pieces = lesser(kHeldPieces, launch.pieces.count - first);
    if (first > 0) barrier();  // every thread is done with the last weights
    if (place.takes_part(launch)) hold_weights(held, launch, place, first, pieces);
    barrier();  // the weights are all there

    HIPDNN_NO_UNROLL
    for (int number = first; number < first + pieces && has_strip; ++number) {
      const Line line = Config::loads_ahead ? next : line_of(number);
      if (Config::loads_ahead && number + 1 < launch.pieces.count) next = line_of(number + 1);
      const int taps =
          Config::has_short_pieces ? taps_in(launch, piece_of(launch, number)) : kPiece;
      add_piece(accumulators, line, taps,
                [&](int j) { return held[(number - first) * kPiece + j][place.channel_thread]; });
    }
  }
  if (has_strip) store_strip(launch, strip, place.channel, accumulators);
}

}  // namespace hipdnn::gpu
