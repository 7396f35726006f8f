// Matmul: one GEMM for each matrix of c. If its operands have block scales, warps 2 and 3 of the
// producer bring those into the stages, as floats.
#pragma once

#include "gpu/gemm/scaled_operand.h"
#include "hopper/gemm/matrices.cuh"

namespace hipdnn::hopper {

// For each offset, the scales of kCount spans of kSpan terms, from term `first` on. The loads wait
// for memory together, and those of one offset are one load if they can be.
template <DataType kType, int kSpan, class Code, int kCount, int kOwn>
HIPDNN_INLINE void load_spans(gpu::Words<Code, kCount> (&loaded)[kOwn],
                              const gpu::BlockScale& scale, const i64 (&offsets)[kOwn], int first,
                              int depth) {
  using Words = gpu::Words<Code, kCount>;
  const Code* const from = static_cast<const Code*>(scale.data) + scale.depth_offset(first);
  bool as_words = !is_sub_byte(kType) && scale.depth_stride == 1 &&
                  scale.depth_block.value == kSpan && first + (kCount - 1) * kSpan < depth;
  HIPDNN_UNROLL
  for (int o = 0; o < kOwn; ++o) as_words &= u64(from + offsets[o]) % Words::kAlignment == 0;
  if (__all_sync(kAllLanes, as_words)) {
    HIPDNN_UNROLL
    for (int o = 0; o < kOwn; ++o) loaded[o] = *reinterpret_cast<const Words*>(from + offsets[o]);
    return;
  }
  HIPDNN_UNROLL
  for (int o = 0; o < kOwn; ++o) {
    gpu::Values<Code, kCount> codes;
    HIPDNN_UNROLL
    for (int span = 0; span < kCount; ++span) {
      const i64 along = scale.depth_offset(lesser(first + span * kSpan, depth - 1));
      codes.at[span] = Code(load_code(scale.data, kType, offsets[o] + along));
    }
    loaded[o] = bits_as<Words>(codes);
  }
}

struct MatmulTiles {
  const MatmulLaunch& launch;
  MatricesOfA a{launch.a};
  MatricesOfB b{launch.b};

  HIPDNN_INLINE MatrixWork work(const Tile& tile) const {
    return {{launch.rows, launch.columns, ceil_div(launch.depth, kStepDepth)}, tile.gemm};
  }
  HIPDNN_INLINE int result_row(const MatrixWork& work, int row) const {
    return work.matrix * launch.rows + row;
  }

  friend HIPDNN_INLINE CompleteOperands complete_operands(const MatmulTiles& tiles) {
    return tiles.launch.complete;
  }

  // A whole warp calls this. Each lane has every 32nd row, or column.
  template <Multicast kWhich, class Stages>
  HIPDNN_INLINE void load_scales(Stages& stages, Ring<Config::stages>& ring) const {
    constexpr bool kIsA = kWhich == Multicast::a;
    constexpr DataType kType = kIsA ? Config::a_scale_type : Config::b_scale_type;
    constexpr int kSpans = kIsA ? Config::a_scales : Config::b_scales;
    constexpr int kOwn = (kIsA ? kBlockM : kBlockN) / 32;
    constexpr int kAtOnce = kWidensA ? 8 : 4, kStepsAtOnce = kAtOnce / kSpans;
    using Code = gpu::Unsigned<bits_of(kType)>;
    const gpu::BlockScale& scale = kIsA ? launch.scales.a : launch.scales.b;

    u32 item = 0;
    for_each_tile(launch, *this, [&](Tile tile, const MatrixWork& work, int first_step, int steps) {
      const MatrixOffsets origins = launch.scales.matrices.offsets(work.matrix);
      i64 offsets[kOwn];
      HIPDNN_UNROLL
      for (int o = 0; o < kOwn; ++o) {
        const int outer = (kIsA ? tile.row : tile.column) + o * 32 + lane_index();
        offsets[o] = (kIsA ? origins.a : origins.b) +
                     scale.outer_offset(lesser(outer, (kIsA ? work.rows : work.columns) - 1));
      }
      HIPDNN_NO_UNROLL
      for (int done = 0; done < steps; done += kStepsAtOnce) {
        const int depth = (first_step + done) * kStepDepth;
        gpu::Words<Code, kAtOnce> loaded[kOwn];
        load_spans<kType, kStepDepth / kSpans>(loaded, scale, offsets, depth, launch.depth);
        HIPDNN_UNROLL
        for (int step = 0; step < kStepsAtOnce; ++step) {
          if (done + step >= steps) break;
          Mbarrier& filled = ring.reserve(item);
          HIPDNN_UNROLL
          for (int i = 0; i < kSpans * kOwn; ++i) {
            const auto codes = bits_as<gpu::Values<Code, kAtOnce>>(loaded[i % kOwn]);
            stages[ring.stage(item) * kSpans + i / kOwn][i % kOwn * 32 + lane_index()] =
                gpu::multiplier_of<kType>(scale, codes.at[step * kSpans + i / kOwn]);
          }
          __syncwarp();  // every lane's scales are there
          if (elected()) filled.arrive();
          ++item;
        }
      }
    });
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_matmul(
    const __grid_constant__ MatmulLaunch launch) {
  // One warp is enough, and spares the others a miss in the cache of constants.
  if (uniform(threadIdx.x / 32) == 4 && launch.complete.both()) let_next_kernel_start();
  multiply_tiles(launch, MatmulTiles{launch});
}

}  // namespace hipdnn::hopper
