// Runs a job's GEMMs on the threads, a tile for each task. An operation describes each of its GEMMs
// with a class that has:
//
//   Job                                  derived from GemmJob
//   Gemm(job, index)
//   rows, depth                          at most those of the job's shape; either may be 0
//   a, b                                 TensorOperands
//   StagedA(a, rows, room, job)          optional: `a` for one tile, if the tiling stages elements
//   store(rows, columns, values, staging)    hands a finished tile to the epilogue
//   place(columns)                       a ResultPlace
#pragma once

#include "cpu/epilogue.h"
#include "cpu/gemm/tile.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
struct GemmShared {
  T* packed_b;             // if it is shared
  i64 packed_elements;     // of each GEMM
  int* least_exponents;    // that each worker has packed in pairs
  Matrix<T> partial_sums;  // [GEMM, split, row] x column, if the depth is split

  GemmShared(Arena& arena, const GemmJob& job) {
    const i64 gemms = job.shape.gemms, rows = job.shape.rows,
              depth = job.shape.packed(job.shape.depth);
    const int columns = job.shape.columns;
    const GemmTiling& tiling = job.tiling;
    packed_elements = tiling.shares_b ? depth * round_up(columns, tiling.panel_columns) : 0;
    packed_b = arena.array<T>(gemms * packed_elements);
    least_exponents = arena.array<int>(tiling.workers);
    partial_sums = arena.matrix<T>(tiling.splits > 1 ? gemms * tiling.splits * rows : 0, columns);
  }

  Panels<T> panels(const GemmJob& job, i64 gemm) const {
    return {job.tiling.shares_b ? packed_b + gemm * packed_elements : nullptr,
            job.tiling.panel_columns, job.shape.packed(job.shape.depth)};
  }
};

template <class T>
using GemmWorkspace = Workspace<GemmShared<T>, TileScratch<T>, GemmJob, KeepSubnormals>;

// Takes the last digit, in base `count`, off a task's number.
HIPDNN_INLINE i64 take(i64& task, i64 count) {
  const i64 digit = task % count;
  task /= count;
  return digit;
}

// Where some columns of a GEMM begin in the result, if its rows and columns run as the result's do.
// Those that would pass the end of a row of the result lie elsewhere.
struct ResultPlace {
  bool is_plain;
  i64 row, column;
};

template <class T, class Gemm>
class ResultSink final : public TileSink<T> {
 public:
  ResultSink(const Gemm& gemm, Span columns, Matrix<T> staging)
      : gemm_(gemm), place_(gemm.place(columns)), columns_(columns), staging_(staging) {
    this->takes_bands = place_.is_plain;
  }

  void store(Span rows, Matrix<T> values) const override {
    gemm_.store(rows, columns_, values, staging_);
  }
  PlainResult plain(Span rows) const override {
    return place_.is_plain ? plain_result(gemm_.job.result, tile_of(rows)) : PlainResult{};
  }
  void list_memory(PrefetchList& list, Span rows) const override {
    list.add_result(gemm_.job.result, tile_of(rows));
  }

 private:
  ResultTile tile_of(Span rows) const {
    return {place_.row + rows.first, place_.column, rows.count, columns_.count};
  }

  const Gemm& gemm_;
  const ResultPlace place_;
  const Span columns_;
  const Matrix<T> staging_;
};

template <class T>
class PartialSumSink final : public TileSink<T> {
 public:
  PartialSumSink(Matrix<T> sums, int columns) : sums_(sums), columns_(columns) {}

  void store(Span rows, Matrix<T> values) const override {
    copy_block(sums_, values, rows.count, columns_);
  }

 private:
  const Matrix<T> sums_;
  const int columns_;
};

template <class T, class Gemm>
void run_gemms(const typename Gemm::Job& job, std::byte* memory) {
  const GemmWorkspace<T> workspace(job, memory);
  const GemmShared<T>& shared = workspace.shared;
  const GemmBatch& shape = job.shape;
  const GemmTiling& tiling = job.tiling;
  const i64 row_blocks = ceil_div<i64>(shape.rows, tiling.block_rows);
  const i64 column_blocks = ceil_div(shape.columns, tiling.block_columns);
  const i64 depth_blocks = ceil_div<i64>(shape.depth, tiling.block_depth);
  const i64 tiles = shape.gemms * row_blocks * column_blocks;

  // The blocks differ by one panel at most, so that a few of them make even shares.
  const auto columns_of = [&](i64 block) {
    const i64 panels = ceil_div(shape.columns, tiling.panel_columns);
    const i64 least = panels / column_blocks, wider = panels % column_blocks;
    return Span{0, shape.columns}.part(
        int(block * least + lesser(block, wider)) * tiling.panel_columns,
        int(least + (block < wider)) * tiling.panel_columns);
  };

  const auto pack_b = [&](i64 task, int worker, const TileScratch<T>& scratch) {
    const Span columns = columns_of(take(task, column_blocks));
    const i64 depth_block = take(task, depth_blocks);
    const Gemm gemm(job, task);
    const Span depth = block_of(depth_block, tiling.block_depth, gemm.depth);
    if (depth.count == 0) return;
    const Span packed{shape.packed(depth.first), int(shape.packed(depth.count))};
    const Panels<T> to = shared.panels(job, task).from(packed.first, int(columns.first));
    if constexpr (kMayPair<T>) {
      if (shape.in_pairs) {
        const PairedOperand pairs(gemm.b, Side::kRight, gemm.depth, scratch.codes);
        pack_panels(to, pairs, packed, columns, scratch);
        shared.least_exponents[worker] =
            lesser(shared.least_exponents[worker], pairs.least_exponent());
        return;
      }
    }
    pack_panels(to, gemm.b, packed, columns, scratch);
  };

  // Calls body(GEMM, its index, tile), unless the GEMM has too few rows for that tile.
  const auto with_tile = [&](i64 task, const auto& body) {
    const i64 row_block = take(task, row_blocks);
    const Span columns = columns_of(take(task, column_blocks));
    const Gemm gemm(job, task);
    const Span rows = block_of(row_block, tiling.block_rows, gemm.rows);
    if (rows.count > 0) body(gemm, task, Tile{rows, columns});
  };
  const auto partial_sums = [&](i64 index, i64 split, const Tile& tile) {
    return shared.partial_sums.from((index * tiling.splits + split) * shape.rows + tile.rows.first,
                                    tile.columns.first);
  };

  const auto compute = [&](i64 task, int, const TileScratch<T>& scratch) {
    const i64 split = task / tiles;
    with_tile(task % tiles, [&](const Gemm& gemm, i64 index, Tile tile) {
      const i64 share = round_up(ceil_div<i64>(gemm.depth, tiling.splits), kLanes<T>);
      tile.depth_begin = split * share;
      tile.depth_end = lesser<i64>(gemm.depth, tile.depth_begin + share);
      i64 next = task % tiles + tiling.workers;
      tile.next_rows = block_of(take(next, row_blocks), tiling.block_rows, gemm.rows);
      tile.next_columns = columns_of(take(next, column_blocks));
      Panels<T> b = shared.panels(job, index);
      for (int worker = 0; worker < tiling.workers; ++worker)
        b.least_exponent = lesser(b.least_exponent, shared.least_exponents[worker]);
      const auto multiply_into = [&](const TileSink<T>& sink) {
        if constexpr (requires { typename Gemm::StagedA; }) {
          if (tiling.staged_elements > 0) {
            const typename Gemm::StagedA a(gemm.a, tile.rows, scratch.staged_a, job);
            return multiply(scratch, a, gemm.b, b, tile, job, sink);
          }
        }
        multiply(scratch, gemm.a, gemm.b, b, tile, job, sink);
      };
      if (tiling.splits == 1) {
        multiply_into(ResultSink<T, Gemm>(gemm, tile.columns, scratch.staging));
      } else {
        multiply_into(PartialSumSink<T>(partial_sums(index, split, tile), tile.columns.count));
      }
    });
  };

  const auto add_splits = [&](i64 task, int, const TileScratch<T>& scratch) {
    with_tile(task, [&](const Gemm& gemm, i64 index, const Tile& tile) {
      const Matrix<T> total = partial_sums(index, 0, tile);
      for (int split = 1; split < tiling.splits; ++split) {
        const Matrix<T> partial = partial_sums(index, split, tile);
        for (int r = 0; r < tile.rows.count; ++r) add_row(total[r], partial[r], tile.columns.count);
      }
      gemm.store(tile.rows, tile.columns, total, scratch.staging);
    });
  };

  for (int worker = 0; worker < tiling.workers; ++worker)
    shared.least_exponents[worker] = kNoExponent;
  if (tiling.shares_b) workspace.run(shape.gemms * depth_blocks * column_blocks, pack_b);
  workspace.run(tiles * tiling.splits, compute);
  if (tiling.splits > 1) workspace.run(tiles, add_splits);
}

// These two are for a result in which the rows of the GEMMs follow one another.
inline ResultPlace stacked_place(const GemmJob& job, i64 gemm, Span columns) {
  return {true, gemm * job.shape.rows, columns.first};
}

template <class T>
void store_stacked(const GemmJob& job, i64 gemm, Span rows, Span columns, Matrix<T> values) {
  store_result(job.result,
               {gemm * job.shape.rows + rows.first, columns.first, rows.count, columns.count},
               values.data, values.stride);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
