#include "engines/cpu/gemm/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace hipdnn::cpu {
namespace {

// A second thread pays for its waking after about this many multiply-adds.
constexpr double kWorkPerWorker = 1 << 19;

// A task that packs b itself needs many rows to pay for that.
constexpr int kMostRows = 512, kMostRowsWithSharedB = 384;
// The micro-kernel sums this much of the depth in order. More would be less accurate.
constexpr int kDepthBytes = 1024;
// A packed block of b stays in a second-level cache of 512 KiB, beside the tile of c. Copying a
// less often gains more than that.
constexpr int kBlockBytes = 128 << 10;
constexpr int kMostColumnBytes = 2048, kMostGemvColumnBytes = 32768;

constexpr double kMostSharedBytes = 8 << 20;

}  // namespace

int workers_for(double multiply_adds, int threads) {
  return int(std::clamp(multiply_adds / kWorkPerWorker, 1.0, double(threads)));
}

int block_size(i64 size, i64 count, int step) { return int(round_up(ceil_div(size, count), step)); }

int even_blocks(i64 size, i64 largest, int step) {
  return block_size(size, ceil_div(size, largest), step);
}

bool is_balanced(double tasks, int workers) {
  return tasks >= 0.9 * std::ceil(tasks / workers) * workers;
}

GemmTiling choose_gemm_tiling(const GemmBatch& shape, const GemmBatch& expected,
                              const TypedGemmKernels& kernels, int threads) {
  const auto [gemms, rows, depth, columns, b_along_depth, copies_a, in_pairs, gemv_rows] = expected;
  const bool is_gemv = shape.rows <= gemv_rows;
  GemmTiling tiling{.splits = 1};
  // However few the rows, reading b takes as long as several would.
  tiling.workers = workers_for(double(gemms) * double(std::max<i64>(rows, 8)) * double(depth) *
                                   std::max(columns, kernels.lanes),
                               threads);
  tiling.panel_columns = even_blocks(columns, kernels.micro_vectors * kernels.lanes, kernels.lanes);

  const double packed_bytes = double(shape.gemms) * double(shape.packed(shape.depth)) *
                              kernels.element_bytes * block_size(columns, 1, tiling.panel_columns);
  tiling.shares_b = rows > kMostRows && packed_bytes <= kMostSharedBytes;
  tiling.block_rows = even_blocks(shape.rows, tiling.shares_b ? kMostRowsWithSharedB : kMostRows,
                                  is_gemv ? 1 : kernels.micro_rows);
  tiling.block_depth = even_blocks(shape.depth, kDepthBytes / kernels.element_bytes, kernels.lanes);
  const int block_bytes = copies_a ? 2 * kBlockBytes : kBlockBytes;
  const int column_bytes =
      is_gemv ? kMostGemvColumnBytes
              : std::min(block_bytes / int(shape.packed(tiling.block_depth)), kMostColumnBytes);
  tiling.block_columns =
      even_blocks(columns, column_bytes / kernels.element_bytes, tiling.panel_columns);

  // Cuts the longest side again until the workers have equal shares. Cutting the depth repeats no
  // packing, but costs a pass over the partial sums.
  const bool may_split = shape.rows == rows;
  for (;;) {
    const i64 row_blocks = ceil_div<i64>(rows, tiling.block_rows);
    const int column_blocks = ceil_div(columns, tiling.block_columns);
    if (is_balanced(double(gemms) * double(row_blocks) * column_blocks * tiling.splits,
                    tiling.workers))
      break;
    const int tile_rows = int(std::min<i64>(rows, tiling.block_rows));
    const bool may_cut_rows = tile_rows > 2 * kGemvRows;
    const bool may_cut_columns = tiling.block_columns > tiling.panel_columns;
    // A GEMV reads whole rows of b twice as quickly as parts of them.
    const int side =
        std::max({tile_rows, is_gemv && !b_along_depth ? 0 : tiling.block_columns, 64});
    if (may_split && depth / tiling.splits > 4 * side) {
      ++tiling.splits;
    } else if (may_cut_columns && (tiling.block_columns > tile_rows || !may_cut_rows)) {
      tiling.block_columns =
          even_blocks(columns, tiling.block_columns - tiling.panel_columns, tiling.panel_columns);
    } else if (may_cut_rows) {
      tiling.block_rows =
          even_blocks(rows, tiling.block_rows - kernels.micro_rows, kernels.micro_rows);
    } else {
      break;
    }
  }
  return tiling;
}

}  // namespace hipdnn::cpu
