// The grouped matmul of a mixture of experts. The host cannot see how the groups share the rows, so
// it launches the most tiles that they could need, and each block counts its way to its own.
#pragma once

#include "gpu/gemm/gemm.h"

namespace hipdnn::gpu {

struct RoutedTokens {
  const void* data;
  const MoeArgs& args;
  int first_row;

  HIPDNN_INLINE Place outer(int i) const {
    return {args.source(first_row + i) * args.token.row_stride};
  }
  HIPDNN_INLINE Place depth(int k) const { return {k * args.token.column_stride}; }
  HIPDNN_INLINE bool exists(Place, Place) const { return true; }
};

extern "C" HIPDNN_KERNEL(kThreads, 1) void moe(const HIPDNN_GRID_CONSTANT MoeLaunch launch) {
  wait_for_previous_kernel();
  const MoeArgs& args = launch.args;
  BlockTile tile = BlockTile::of(launch);
  int group = 0;
  GroupRows rows = args.rows_of(0);
  while (tile.row_tile * kBlockM >= rows.count) {
    if (++group == args.groups) return;
    tile.row_tile -= ceil_div(rows.count, kBlockM);
    rows = args.rows_of(group);
  }
  const MatrixArg& weight = args.weight;
  multiply_tile(launch, tile, {rows.count, args.columns, args.depth},
                RoutedTokens{args.token.data, args, rows.first},
                StridedOperand{weight.data, group % args.experts * args.expert_stride,
                               weight.column_stride, weight.row_stride},
                [&](int row) { return args.destination(rows.first + row); });
}

}  // namespace hipdnn::gpu
