// The grouped matmul of a mixture of experts, over the tiles of rows that moe_tiles.cuh lists.
// Tokens that are gathered have been copied into the groups' order.
#pragma once

#include "hopper/gemm/matrices.cuh"

namespace hipdnn::hopper {

struct MoeTiles {
  const MoeLaunch& launch;
  MatricesOfA a{launch.tokens};
  MatricesOfB b{launch.weights};

  HIPDNN_INLINE MatrixWork work(Tile& tile) const {
    const RowTile rows = launch.row_tiles[u32(tile.row) / kBlockM];
    tile.row = rows.first;
    const int steps = rows.expert == kNoExpert ? 0 : ceil_div(launch.args.depth, kStepDepth);
    return {{rows.end, launch.args.columns, steps}, rows.expert};
  }
  HIPDNN_INLINE int result_row(const MatrixWork&, int row) const {
    return launch.args.destination(row);
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_moe(
    const __grid_constant__ MoeLaunch launch) {
  multiply_tiles(launch, MoeTiles{launch});
}

}  // namespace hipdnn::hopper
