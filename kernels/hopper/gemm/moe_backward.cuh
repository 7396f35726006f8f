// The gradient of the experts' weights: one GEMM for each expert, whose depth is its rows. A
// RowsMap cuts the loads off after the last of them.
#pragma once

#include "hopper/gemm/gemm.cuh"

namespace hipdnn::hopper {

struct ExpertWork : Extent {
  int expert;
  Rows tokens;
};

struct GroupOperand {
  using Outer = int;
  const RowsMap map;

  HIPDNN_INLINE void prefetch() const { prefetch_map(map); }
  HIPDNN_INLINE int outer(const ExpertWork&, int first) const { return first; }
  HIPDNN_INLINE RowsBox depth(const ExpertWork& work, int step) const {
    return {map, work.tokens, step * kStepDepth};
  }
  HIPDNN_INLINE void load(const Destination& to, int first, RowsBox box) const {
    load_box(to, map.tensor_map, first, 0, box.row, box.end, kRowsBeforeEnd);
  }
};

struct ExpertTiles {
  const MoeBackwardLaunch& launch;
  GroupOperand a{launch.maps[0]}, b{launch.maps[1]};

  HIPDNN_INLINE ExpertWork work(const Tile& tile) const {
    const GroupRows tokens = launch.args.rows_of(tile.gemm);
    return {{launch.rows, launch.columns, ceil_div(tokens.count, kStepDepth)},
            tile.gemm,
            {0, tokens.first, tokens.count}};
  }
  HIPDNN_INLINE int result_row(const ExpertWork& work, int row) const {
    return work.expert * launch.rows + row;
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_moe_backward(
    const __grid_constant__ MoeBackwardLaunch launch) {
  multiply_tiles(launch, ExpertTiles{launch});
}

}  // namespace hipdnn::hopper
