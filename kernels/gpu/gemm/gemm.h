// The main loop of every matrix product. A block owns a kBlockM x kBlockN tile of
//
//   result[i][j] = sum over k of a[i][k] b[j][k]
//
// split among two rows of warps. Shared memory holds kStages pairs of tiles of the factors, which
// load while an earlier pair is multiplied. Then it holds the sums of one row of warps at a time,
// so that each thread can hand runs of neighbouring columns to the epilogue. With in_parts() a
// block takes only part of the depth, and sum_parts.h finishes.
#pragma once

#include "gpu/gemm/launch.h"
#include "gpu/gemm/operand.h"

namespace hipdnn::gpu {

constexpr DataType kOperand = Config::operand_type;
constexpr DataType kSum = kOperand == DataType::DOUBLE ? DataType::DOUBLE : DataType::FLOAT;
using Sum = Stored<kSum>;

constexpr int kBlockM = Config::block_m, kBlockN = Config::block_n, kBlockK = Config::block_k;
constexpr int kStages = Config::stages, kThreads = Config::warps * kLanes;
constexpr int kWarpRows = 2, kWarpColumns = Config::warps / kWarpRows;
constexpr int kWarpM = kBlockM / kWarpRows, kWarpN = kBlockN / kWarpColumns;
using Sums = Tile<Sum, kWarpM, kWarpN>;

HIPDNN_INLINE int warp_row() { return u32(warp_index()) / kWarpColumns; }
HIPDNN_INLINE int warp_column() { return u32(warp_index()) % kWarpColumns; }

HIPDNN_INLINE bool in_parts(const ProductLaunch& launch) {
  return Config::in_parts || (Config::may_split && launch.parts.count > 1);
}

// Blocks go down a band of this many tiles before they go across, so that those that run together
// share both factors in the L2 cache.
constexpr u32 kBandTiles = 8;

struct BlockTile {
  int product, part, row_tile, column_tile;

  static HIPDNN_INLINE BlockTile of(const ProductLaunch& launch) {
    const u32 tiles = launch.row_tiles * launch.column_tiles,
              band_size = kBandTiles * launch.column_tiles;
    const u32 outer = block_index() / tiles, tile = block_index() % tiles;
    const u32 band_row = tile / band_size * kBandTiles, within = tile % band_size;
    const u32 band_rows = lesser(kBandTiles, launch.row_tiles - band_row);
    const u32 parts = in_parts(launch) ? launch.parts.count : 1;
    return {int(outer / parts), int(outer % parts), int(band_row + within % band_rows),
            int(within / band_rows)};
  }
};

// The sizes of one product.
struct Extent {
  int rows, columns, depth;
};

template <class A, class B>
HIPDNN_INLINE void accumulate(Sums& sums, A& a, B& b, int begin, int end, bool aligned) {
  struct Stage {
    typename A::Shared a;
    typename B::Shared b;
  };
  Stage* const stages = shared_memory<Stage[kStages], Config::shared_bytes>();
  constexpr int kAhead = (kStages - 1) * kBlockK;
  aligned |= !Config::a_in_chunks && !Config::b_in_chunks;

  // The first rounds only load, and the last ones only multiply.
  int filling = 0;
  HIPDNN_NO_UNROLL
  for (int depth = begin; depth < end + kAhead; depth += kBlockK) {
    const int oldest = filling + 1 == kStages ? 0 : filling + 1;
    wait_for_copy_groups<kStages - 2>();
    barrier();  // the oldest stage is full, and every warp is done with the one to fill

    if (depth < end && aligned) {
      a.start(stages[filling].a, depth, end);
      b.start(stages[filling].b, depth, end);
    } else if (depth < end) {
      a.copy_slowly(stages[filling].a, depth, end);
      b.copy_slowly(stages[filling].b, depth, end);
    }
    close_copy_group();

    if (depth >= begin + kAhead) {
      const auto left = A::view(stages[oldest].a).template rows_from<kWarpM>(warp_row() * kWarpM);
      const auto right =
          B::view(stages[oldest].b).template rows_from<kWarpN>(warp_column() * kWarpN);
      multiply_add(sums, left, right.transposed());
    }

    if (depth < end && aligned) {
      a.commit();
      b.commit();
    }
    filling = oldest;
  }
}

// Calls finish(row, column, values) for each run of the block's sums that starts within the first
// `rows` and `columns`.
template <class Finish>
HIPDNN_INLINE void for_each_run(const Sums& sums, int rows, int columns, bool by_columns,
                                Finish finish) {
  constexpr int kRowRuns = kBlockN / kResultRun;
  const auto slab = shared_memory<SharedTile<kSum, kWarpM, kBlockN>, Config::shared_bytes>().view();
  HIPDNN_NO_UNROLL
  for (int first = 0; first < lesser(rows, kBlockM); first += kWarpM) {
    barrier();  // every warp is done with the factors, or with the last slab
    if (warp_row() * kWarpM == first) {
      store(slab.template columns_from<kWarpN>(warp_column() * kWarpN), sums);
    }
    barrier();  // the slab is full
    HIPDNN_NO_UNROLL
    for (u32 run = thread_index(); run < kWarpM * kRowRuns; run += kThreads) {
      const int row = by_columns ? run % kWarpM : run / kRowRuns;
      const int column = (by_columns ? run / kWarpM : run % kRowRuns) * kResultRun;
      if (first + row >= rows || column >= columns) continue;
      const auto values = reinterpret_cast<const Elements<kSum, kResultRun>&>(slab(row, column));
      finish(first + row, column, values);
    }
  }
}

// Computes one tile. Row i of the product is row result_row(i) of the epilogue, whose columns start
// at `result_column`.
template <class FactorA, class FactorB, class ResultRow>
HIPDNN_INLINE void multiply_tile(const ProductLaunch& launch, BlockTile tile, Extent extent,
                                 const FactorA& left, const FactorB& right, ResultRow result_row,
                                 int result_column = 0) {
  const int row = tile.row_tile * kBlockM, column = tile.column_tile * kBlockN;
  const int begin = in_parts(launch) ? tile.part * launch.parts.depth : 0;
  const int end =
      in_parts(launch) ? lesser(begin + launch.parts.depth, extent.depth) : extent.depth;

  Loader<kOperand, Config::a_type, kBlockM, kBlockK, Config::a_along_depth, Config::a_in_chunks,
         kThreads, FactorA>
      a(left, row, extent.rows);
  Loader<kOperand, Config::b_type, kBlockN, kBlockK, Config::b_along_depth, Config::b_in_chunks,
         kThreads, FactorB>
      b(right, column, extent.columns);
  Sums sums;
  accumulate(sums, a, b, begin, end, launch.aligned);

  const int columns = extent.columns - column;
  const auto finish = [&](int r, int c, const Elements<kSum, kResultRun>& values) {
    if (in_parts(launch)) {
      const i64 offset = launch.parts.offset(tile.part, result_row(row + r), column + c);
      reinterpret_cast<Elements<kSum, kResultRun>&>(static_cast<Sum*>(launch.parts.sums)[offset]) =
          values;
    } else if constexpr (!Config::in_parts) {
      Epilogue::store(launch.epilogue, Epilogue::row(launch.epilogue, result_row(row + r)),
                      result_column + column + c, values.at, lesser(kResultRun, columns - c));
    }
  };
  for_each_run(sums, extent.rows - row, columns, !in_parts(launch) && launch.stores_by_columns,
               finish);
}

}  // namespace hipdnn::gpu
