// Matmul: one product for each matrix of c.
#pragma once

#include "gpu/products/gemm.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads, 1) void matmul(const HIPDNN_GRID_CONSTANT MatmulLaunch launch) {
  const MatmulArgs& args = launch.args;
  const BlockTile tile = BlockTile::of(launch);
  const MatrixOffsets offsets = args.offsets(tile.product);
  multiply_tile(launch, tile, {args.rows, args.columns, args.depth},
                StridedFactor{args.a.data, offsets.a, args.a.row_stride, args.a.column_stride},
                StridedFactor{args.b.data, offsets.b, args.b.column_stride, args.b.row_stride},
                [&](int row) { return i64(tile.product) * args.rows + row; });
}

}  // namespace hipdnn::gpu
