// Matmul: one GEMM for each matrix of c.
#pragma once

#include "gpu/gemm/gemm.h"
#include "gpu/gemm/scaled_operand.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads, 1) void matmul(
    const HIPDNN_GRID_CONSTANT WithScales<MatmulLaunch> launch) {
  wait_for_previous_kernel();
  const MatmulArgs& args = launch.args;
  const BlockScales& scales = launch.scales;
  const BlockTile tile = BlockTile::of(launch);
  const MatrixOffsets offsets = args.offsets(tile.gemm);
  const StridedOperand a{args.a.data, offsets.a, args.a.row_stride, args.a.column_stride};
  const StridedOperand b{args.b.data, offsets.b, args.b.column_stride, args.b.row_stride};
  const MatrixOffsets origins = scales.matrices.offsets(tile.gemm);
  multiply_tile(launch, tile, {args.rows, args.columns, args.depth},
                with_scale<Config::a_scale_type>(a, scales.a, origins.a),
                with_scale<Config::b_scale_type>(b, scales.b, origins.b),
                [&](int row) { return i64(tile.gemm) * args.rows + row; });
}

}  // namespace hipdnn::gpu
