// Sums one operand over the depth while it passes through shared memory: a weight gradient's GEMM
// so gives the bias gradient too. The operand has 16 bits, and a line for each index of the depth.
//
// The first few tiles that read the same slabs take the K steps in turns, and their warps the
// lines. Each warp leaves partial sums, which split_k.h adds.
#pragma once

#include "hopper/gemm/consumer.cuh"

namespace hipdnn::hopper {

struct OperandSums {
  static constexpr bool kOfA = Config::sums_a, kIsUsed = kOfA || Config::sums_b;
  static constexpr int kSlabs = (kOfA ? kBlockM : kBlockN) / kSlab, kWarps = 4 * kTileConsumers;

  const GemmLaunch& launch;
  const u32 turn, warp = (threadIdx.x / 32 - 4) % kWarps;
  float2 sums[kSlabs] = {};

  // Of the tile with this corner.
  HIPDNN_INLINE OperandSums(const GemmLaunch& launch, int row, int column)
      : launch(launch), turn(kOfA ? column / tile_width(launch.order) : row / kBlockM) {}

  // `step` counts from the tile's first.
  HIPDNN_INLINE void add(GemmShared& shared, u32 stage, u32 step) {
    if constexpr (!kIsUsed) return;
    if ((step & (launch.summing_tiles - 1)) != turn) return;
    const u8* const slabs = kOfA ? shared.a[stage].bytes(0) : shared.b[stage].bytes(0);
#pragma unroll 2
    for (u32 line = warp; line < kStepDepth; line += kWarps) {
      HIPDNN_UNROLL
      for (int s = 0; s < kSlabs; ++s) {
        const u8* const pair = slabs + s * kSlabBytes + word_offset(line, lane_index());
        const u32 word = *reinterpret_cast<const u32*>(pair);
        sums[s].x += unpack<kOperandType>(word, 0);
        sums[s].y += unpack<kOperandType>(word, 1);
      }
    }
  }

  HIPDNN_INLINE void store(int split, int row, int column) const {
    if (!kIsUsed || turn >= launch.summing_tiles) return;
    const gpu::SplitK& to = launch.operand_sums;
    const int partial = (split * launch.summing_tiles + turn) * kWarps + warp;
    HIPDNN_UNROLL
    for (int s = 0; s < kSlabs; ++s) {
      const int within = s * kSlab + 2 * lane_index(), first = (kOfA ? row : column) + within;
      float* const pair = static_cast<float*>(to.partials) + to.offset(partial, 0, first);
      if (first < to.columns && (kOfA || within < tile_width(launch.order)))
        *reinterpret_cast<float2*>(pair) = sums[s];
    }
  }
};

}  // namespace hipdnn::hopper
