// The main loop of every GEMM. A block owns a kBlockM x kBlockN tile of
//
//   result[i][j] = sum over k of a[i][k] b[j][k]
//
// split among two rows of warps. Shared memory holds kStages pairs of tiles of the operands, which
// load while an earlier pair is multiplied. Then it holds the accumulators of one row of warps at a
// time, so that each thread can hand runs of neighbouring columns to the epilogue. Under split-K a
// block takes one split of the depth, and split_k.h adds the splits.
#pragma once

#include "gpu/gemm/launch.h"
#include "gpu/gemm/operand.h"
#include "gpu/gemm/tf32.h"

namespace hipdnn::gpu {

constexpr DataType kOperandType = Config::operand_type;
constexpr DataType kAccumulatorType =
    kOperandType == DataType::DOUBLE ? DataType::DOUBLE : DataType::FLOAT;
using Accumulator = Stored<kAccumulatorType>;

constexpr int kBlockM = Config::block_m, kBlockN = Config::block_n, kBlockK = Config::block_k;
constexpr int kStages = Config::stages, kThreads = Config::warps * kLanes;
constexpr int kWarpRows = 2, kWarpColumns = Config::warps / kWarpRows;
constexpr int kWarpM = kBlockM / kWarpRows, kWarpN = kBlockN / kWarpColumns;
using Accumulators = Tile<Accumulator, kWarpM, kWarpN>;

HIPDNN_INLINE int warp_row() { return u32(warp_index()) / kWarpColumns; }
HIPDNN_INLINE int warp_column() { return u32(warp_index()) % kWarpColumns; }

HIPDNN_INLINE bool is_split(const GemmLaunch& launch) {
  return Config::always_splits || (Config::may_split && launch.split_k.count > 1);
}

// Blocks go down a band of this many tiles before they go across, so that those that run together
// share both operands in the L2 cache.
constexpr u32 kBandTiles = 8;

struct BlockTile {
  int gemm, split, row_tile, column_tile;

  static HIPDNN_INLINE BlockTile of(const GemmLaunch& launch) {
    const u32 tiles = launch.row_tiles * launch.column_tiles,
              band_size = kBandTiles * launch.column_tiles;
    const u32 outer = block_index() / tiles, tile = block_index() % tiles;
    const u32 band_row = tile / band_size * kBandTiles, within = tile % band_size;
    const u32 band_rows = lesser(kBandTiles, launch.row_tiles - band_row);
    const u32 splits = is_split(launch) ? launch.split_k.count : 1;
    return {int(outer / splits), int(outer % splits), int(band_row + within % band_rows),
            int(within / band_rows)};
  }
};

// The sizes of one GEMM.
struct Extent {
  int rows, columns, depth;
};

template <class A, class B>
HIPDNN_INLINE void accumulate(Accumulators& accumulators, A& a, B& b, int begin, int end,
                              bool aligned) {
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
      if constexpr (Config::tf32) {
        multiply_add_tf32(accumulators, left, right.transposed());
      } else {
        multiply_add(accumulators, left, right.transposed());
      }
    }

    if (depth < end && aligned) {
      a.commit();
      b.commit();
    }
    filling = oldest;
  }
}

// Calls finish(row, column, values) for each run of the block's accumulators that starts within the
// first `rows` and `columns`.
template <class Finish>
HIPDNN_INLINE void for_each_run(const Accumulators& accumulators, int rows, int columns,
                                bool by_columns, Finish finish) {
  constexpr int kRowRuns = kBlockN / kResultRun;
  const auto slab =
      shared_memory<SharedTile<kAccumulatorType, kWarpM, kBlockN>, Config::shared_bytes>().view();
  HIPDNN_NO_UNROLL
  for (int first = 0; first < lesser(rows, kBlockM); first += kWarpM) {
    barrier();  // every warp is done with the operands, or with the last slab
    if (warp_row() * kWarpM == first) {
      store(slab.template columns_from<kWarpN>(warp_column() * kWarpN), accumulators);
    }
    barrier();  // the slab is full
    HIPDNN_NO_UNROLL
    for (u32 run = thread_index(); run < kWarpM * kRowRuns; run += kThreads) {
      const int row = by_columns ? run % kWarpM : run / kRowRuns;
      const int column = (by_columns ? run / kWarpM : run % kRowRuns) * kResultRun;
      if (first + row >= rows || column >= columns) continue;
      const auto values =
          reinterpret_cast<const Elements<kAccumulatorType, kResultRun>&>(slab(row, column));
      finish(first + row, column, values);
    }
  }
}

// Computes one tile. Row i of the GEMM is row result_row(i) of the epilogue, whose columns start at
// `result_column`.
template <class OperandA, class OperandB, class ResultRow>
HIPDNN_INLINE void multiply_tile(const GemmLaunch& launch, BlockTile tile, Extent extent,
                                 const OperandA& left, const OperandB& right, ResultRow result_row,
                                 int result_column = 0) {
  const int row = tile.row_tile * kBlockM, column = tile.column_tile * kBlockN;
  const int begin = is_split(launch) ? tile.split * launch.split_k.depth : 0;
  const int end =
      is_split(launch) ? lesser(begin + launch.split_k.depth, extent.depth) : extent.depth;

  Loader<kOperandType, Config::a_type, kBlockM, kBlockK, Config::a_along_depth, Config::a_in_chunks,
         kThreads, OperandA>
      a(left, row, extent.rows);
  Loader<kOperandType, Config::b_type, kBlockN, kBlockK, Config::b_along_depth, Config::b_in_chunks,
         kThreads, OperandB>
      b(right, column, extent.columns);
  Accumulators accumulators;
  accumulate(accumulators, a, b, begin, end, launch.aligned);

  const int columns = extent.columns - column;
  const auto finish = [&](int r, int c, const Elements<kAccumulatorType, kResultRun>& values) {
    if (is_split(launch)) {
      const i64 offset = launch.split_k.offset(tile.split, result_row(row + r), column + c);
      reinterpret_cast<Elements<kAccumulatorType, kResultRun>&>(
          static_cast<Accumulator*>(launch.split_k.partials)[offset]) = values;
    } else if constexpr (!Config::always_splits) {
      Epilogue::store(launch.epilogue, Epilogue::row(launch.epilogue, result_row(row + r)),
                      result_column + column + c, values.at, lesser(kResultRun, columns - c));
    }
  };
  for_each_run(accumulators, extent.rows - row, columns,
               !is_split(launch) && launch.stores_by_columns, finish);
}

}  // namespace hipdnn::gpu
