// The gradient of the experts' weights: one GEMM for each expert, whose depth is its rows.
#pragma once

#include "gpu/gemm/gemm.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads,
                         1) void moe_backward(const HIPDNN_GRID_CONSTANT MoeLaunch launch) {
  wait_for_previous_kernel();
  const MoeArgs& args = launch.args;
  const BlockTile tile = BlockTile::of(launch);
  const GroupRows rows = args.rows_of(tile.gemm);
  const auto transposed = [&](const MatrixArg& matrix) {
    return StridedOperand{matrix.data, rows.first * matrix.row_stride, matrix.column_stride,
                          matrix.row_stride};
  };
  // The gradient is laid out with the tokens' axis innermost, so that axis is the columns.
  multiply_tile(launch, tile, {args.columns, args.depth, rows.count}, transposed(args.output),
                transposed(args.token),
                [&](int row) { return i64(tile.gemm) * args.columns + row; });
}

}  // namespace hipdnn::gpu
