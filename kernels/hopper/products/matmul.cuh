// Matmul: one product for each matrix of c. If its factors have block scales, warps 2 and 3 of the
// producer bring those into the stages, as floats.
#pragma once

#include "gpu/products/scaled_factor.h"
#include "hopper/products/matrices.cuh"

namespace hipdnn::hopper {

struct MatmulTiles {
  const MatmulLaunch& launch;
  MatricesOfA a{launch.a};
  MatricesOfB b{launch.b};

  HIPDNN_INLINE MatrixWork work(const Tile& tile) const {
    return {{launch.rows, launch.columns, ceil_div(launch.depth, kStepDepth)}, tile.product};
  }
  HIPDNN_INLINE int result_row(const MatrixWork& work, int row) const {
    return work.matrix * launch.rows + row;
  }

  // A whole warp calls this. Each lane has every 32nd row, or column.
  template <Sharing kWhich, class Stages>
  HIPDNN_INLINE void load_scales(Stages& stages, Ring<Config::stages>& ring) const {
    constexpr bool kIsA = kWhich == Sharing::a;
    constexpr DataType kType = kIsA ? Config::a_scale_type : Config::b_scale_type;
    constexpr int kSpans = kIsA ? Config::a_scales : Config::b_scales;
    constexpr int kOwn = (kIsA ? kBlockM : kBlockN) / 32;
    constexpr int kStepsAtOnce =
        (kWidensA ? 8 : 4) / kSpans;  // whose loads wait for memory together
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
        u32 codes[kStepsAtOnce * kSpans][kOwn];
        HIPDNN_UNROLL
        for (int span = 0; span < kStepsAtOnce * kSpans; ++span) {
          const int depth = (first_step + done) * kStepDepth + span * (kStepDepth / kSpans);
          const i64 along = scale.depth_offset(lesser(depth, launch.depth - 1));
          HIPDNN_UNROLL
          for (int o = 0; o < kOwn; ++o)
            codes[span][o] = u32(load_code(scale.data, kType, offsets[o] + along));
        }
        HIPDNN_UNROLL
        for (int step = 0; step < kStepsAtOnce; ++step) {
          if (done + step >= steps) break;
          Mbarrier& filled = ring.reserve(item);
          HIPDNN_UNROLL
          for (int i = 0; i < kSpans * kOwn; ++i) {
            stages[ring.stage(item) * kSpans + i / kOwn][i % kOwn * 32 + lane_index()] =
                gpu::multiplier_of<kType>(scale, codes[step * kSpans + i / kOwn][i % kOwn]);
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
  multiply_tiles(launch, MatmulTiles{launch});
}

}  // namespace hipdnn::hopper
