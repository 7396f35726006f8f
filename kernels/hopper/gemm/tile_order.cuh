// The tiles that a block takes. Every role walks them for itself.
#pragma once

#include "hopper/gemm/consumer.cuh"

namespace hipdnn::hopper {

struct Tile {
  int gemm, split;
  int row, column;  // its first
};

// The sizes of one GEMM. A tile that starts past its rows is passed over.
struct Extent {
  int rows, columns;
  int steps;              // with none, the result is zeros
  int result_column = 0;  // the epilogue's column for column 0
};

HIPDNN_INLINE u32 cluster_size(const TileOrder& order) {
  return order.multicast == Multicast::none ? 1 : 2;
}

HIPDNN_INLINE Tile tile_at(const TileOrder& order, u32 index) {
  const u32 outer = order.gemm_tiles.quotient(index), tile = order.gemm_tiles.remainder(index);
  auto [row, column] = order.bands[tile];
  if (order.multicast == Multicast::a) column = 2 * column + blockIdx.x % 2;
  if (order.multicast == Multicast::b) row = 2 * row + blockIdx.x % 2;
  return {int(order.splits.quotient(outer)), int(order.splits.remainder(outer)), int(row * kBlockM),
          int(column * tile_width(order))};
}

// Calls visit(tile, work, first_step, steps) for each of this block's tiles. Both blocks of a
// cluster go through the same number of steps.
template <class Problem, class Visit>
HIPDNN_INLINE void for_each_tile(const GemmLaunch& launch, const Problem& problem, Visit visit) {
  const TileOrder& order = launch.order;
  const u32 shift = cluster_size(order) - 1;
  HIPDNN_NO_UNROLL
  for (u32 index = blockIdx.x >> shift; index < order.total; index += gridDim.x >> shift) {
    Tile tile = tile_at(order, index);
    const auto work = problem.work(tile);
    const int rows_before = order.multicast == Multicast::b ? blockIdx.x % 2 * kBlockM : 0;
    if (tile.row - rows_before >= work.rows) continue;
    const int first_step = tile.split * launch.split_k.depth;
    visit(tile, work, first_step, clamped(work.steps - first_step, 0, launch.split_k.depth));
  }
}

}  // namespace hipdnn::hopper
