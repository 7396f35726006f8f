#include "engines/cpu/gemm/tiling.hpp"

#include <algorithm>
#include <cmath>

namespace hipdnn::cpu {
namespace {

// A second thread pays for its waking after about this many multiply-adds.
constexpr double kWorkPerWorker = 1 << 19;

// Sizes that keep a task within a second-level cache of 1 MiB. On two Zen cores with AVX-512, 384
// rows ran ResNet's first layer 1.2 times as fast as 96, and a wide channels-first result twice.
struct BlockLimits {
  int rows, column_bytes, depth_bytes;
};
constexpr BlockLimits kWithOwnB{512, 1024, 1024};  // each task packs b, so it needs many rows
constexpr BlockLimits kWithSharedB{384, 1024, 1024};
constexpr BlockLimits kForGemv{kGemvRows, 8192, 1024};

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
  const auto [gemms, rows, depth, columns] = expected;
  const bool is_gemv = shape.rows <= kGemvRows;
  GemmTiling tiling{.splits = 1};
  // However few the rows, reading b takes as long as several would.
  tiling.workers = workers_for(double(gemms) * double(std::max<i64>(rows, 8)) * double(depth) *
                                   std::max(columns, kernels.lanes),
                               threads);
  tiling.panel_columns = even_blocks(columns, kernels.micro_vectors * kernels.lanes, kernels.lanes);

  const double packed_bytes = double(shape.gemms) * double(shape.depth) * kernels.element_bytes *
                              block_size(columns, 1, tiling.panel_columns);
  tiling.shares_b = rows > kWithOwnB.rows && packed_bytes <= kMostSharedBytes;
  const BlockLimits& most = is_gemv ? kForGemv : tiling.shares_b ? kWithSharedB : kWithOwnB;
  tiling.block_rows = even_blocks(shape.rows, most.rows, is_gemv ? 1 : kernels.micro_rows);
  tiling.block_columns =
      even_blocks(columns, most.column_bytes / kernels.element_bytes, tiling.panel_columns);
  tiling.block_depth =
      even_blocks(shape.depth, most.depth_bytes / kernels.element_bytes, kernels.lanes);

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
    if (may_split && depth / tiling.splits > 4 * std::max({tile_rows, tiling.block_columns, 64})) {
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
