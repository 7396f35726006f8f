// One tile of a GEMM, c = a b, blocked for the caches on top of cpu/gemm/band.h.
//
// For each block of the depth, b is packed into panels, each as wide as the micro-kernel, which
// stay in the second-level cache. A strip of a's rows stays in the first while it meets them all.
// The micro-kernel only broadcasts from a, so it reads a's rows where they lie if it can. Meanwhile
// it prefetches the next part of a, of b and of the epilogue's tensors.
//
// A tile of few rows runs as a GEMV, which packs nothing of b and reads it once.
#pragma once

#include "cpu/epilogue.h"
#include "cpu/gemm/band.h"
#include "cpu/gemm/gemv.h"
#include "cpu/workspace.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// A GEMV takes this much of the depth at once.
constexpr int kGemvDepth = 4096;

// So many rows of a are found or copied at once, and go to the epilogue together. That has a fixed
// cost, so short rows come in greater numbers.
inline int rows_in_band(const GemmJob& job) {
  const int row_elements = int(job.shape.packed(job.tiling.block_depth)) + job.tiling.block_columns;
  return lesser(8 * kMicroRows * clamped(256 / row_elements, 1, 8),
                round_up(job.tiling.block_rows, kMicroRows));
}

template <class T>
struct TileScratch {
  int band_rows;
  Matrix<T> a, a_transposed;  // a band
  RowPieces<T> a_pieces;
  T* staged_a;
  Matrix<T> gemv_a;
  Panels<T> b;
  Matrix<T> b_lines;
  Matrix<u16> codes;  // for a PairedOperand
  Matrix<T> c;
  T* bias;
  Matrix<T> staging;  // a row for each lane, and at least kGemvRows

  TileScratch(Arena& arena, const GemmJob& job) : band_rows(rows_in_band(job)) {
    const GemmTiling& tiling = job.tiling;
    const int gemv_depth = int(lesser<i64>(kGemvDepth, job.shape.depth));
    a = arena.matrix<T>(lesser(band_rows, tiling.block_rows), tiling.block_depth + kLanes<T>);
    a_transposed = arena.matrix<T>(tiling.block_depth, band_rows + kLanes<T>);
    const int pieces = RowPieces<T>::most_for(tiling.block_depth);
    a_pieces = {arena.matrix<const T*>(pieces, band_rows), arena.array<int>(pieces),
                arena.array<T>(tiling.block_depth)};
    staged_a = arena.array<T>(tiling.staged_elements + kLanes<T>);
    gemv_a = arena.matrix<T>(lesser(kGemvRows, tiling.block_rows), gemv_depth + kLanes<T>);

    const bool packs_b = !tiling.shares_b && tiling.block_rows > job.shape.gemv_rows;
    const i64 depth = job.shape.packed(tiling.block_depth);
    b = {arena.array<T>(packs_b ? depth * tiling.block_columns : 0), tiling.panel_columns, depth};
    const int lines =
        tiling.block_rows > job.shape.gemv_rows ? lesser(kStagedLines, tiling.block_depth) : 0;
    b_lines = arena.matrix<T>(lines, tiling.block_columns + kLanes<T>);
    codes = arena.matrix<u16>(job.shape.in_pairs ? 2 * greater(lines, kGemvRows) : 0,
                              greater(tiling.block_columns, band_rows) + kLanes<u16>);
    c = arena.matrix<T>(tiling.block_rows, tiling.block_columns);
    bias = arena.array<T>(tiling.block_columns);
    const int longest = greater(greater(tiling.block_rows, tiling.block_columns),
                                greater(tiling.block_depth, gemv_depth));
    staging = arena.matrix<T>(kGemvRows, longest + kLanes<T>);
  }
};

struct Tile {
  Span rows, columns;
  i64 depth_begin, depth_end;
  Span next_rows, next_columns;  // of the tile that this thread is likely to take next

  Span depth_from(i64 first, int most) const {
    return {first, int(lesser<i64>(most, depth_end - first))};
  }
  bool ends_with(Span depth) const { return depth.first + depth.count == depth_end; }
};

template <class T>
void pack_panels(Panels<T> to, const GemmOperand<T>& b, Span depth, Span columns,
                 const TileScratch<T>& scratch) {
  if (b.lines_are_rows) {
    const int together = b.in_place(depth, columns).data ? kGemvRows : kStagedLines;
    for (int k = 0; k < depth.count; k += together) {
      const Span lines = depth.part(k, together);
      const Matrix<T> from = b.view(scratch.b_lines, lines, columns);
      for (int c = 0; c < columns.count; c += to.width)
        copy_block(to.at(k, c), from.from(0, c), lines.count, columns.part(c, to.width).count);
    }
  } else {
    for (int c = 0; c < columns.count; c += to.width)
      b.read_rows(to.at(0, c), depth, columns.part(c, to.width), scratch.staging);
  }
}

// Points the scratch's pieces at a band of a, and gives their number.
template <class T>
int find_band(const TileScratch<T>& scratch, const GemmOperand<T>& a, Span rows, Span depth) {
  if (const int pieces = a.point_at(scratch.a_pieces, rows, depth, scratch.a)) return pieces;
  if (a.lines_are_rows) {
    a.read(scratch.a, rows, depth);
  } else {
    transpose_block(scratch.a, a.view(scratch.a_transposed, depth, rows), depth.count, rows.count);
  }
  return scratch.a_pieces.point_at(scratch.a, rows.count, depth.count);
}

// Where a tile goes.
template <class T>
class TileSink {
 public:
  // Whether it takes a few rows at a time as quickly as all of them.
  bool takes_bands = false;

  virtual void store(Span rows, Matrix<T> values) const = 0;
  // See PlainResult.
  virtual PlainResult plain(Span /*rows*/) const { return {}; }
  // What store() will touch.
  virtual void list_memory(PrefetchList& /*list*/, Span /*rows*/) const {}

 protected:
  ~TileSink() = default;
};

// The result of a tile as the micro-kernel may write it, with no epilogue. Neither its values nor
// its codes have any data if that cannot be.
template <class T>
BandResult<T> direct_result(const TileScratch<T>& scratch, const Tile& tile,
                            const TileSink<T>& sink) {
  const int columns = tile.columns.count;
  if (!kStoresParts<T> && columns % kLanes<T> != 0) return {};
  const PlainResult plain = sink.plain(tile.rows);
  BandResult<T> result{.values = plain.as<T>(kTypeOf<T>), .columns = columns};
  if (plain.bias.data) {
    read_row(scratch.bias, plain.bias, columns);
    result.bias = scratch.bias;
  }
  if constexpr (kMayPair<T>) {
    if (!result.bias || are_addends_normal(result.bias, columns))
      result.codes = plain.as<u16>(DataType::BFLOAT16);
  }
  return result;
}

// What to prefetch during the band from row r on: what the next band touches, and a share of the
// next block of b, unless `b` is null.
template <class T>
void list_prefetches(PrefetchList& list, const GemmOperand<T>& a, const GemmOperand<T>* b,
                     const Tile& tile, const TileSink<T>& sink, int r, int band_rows, Span depth,
                     int block_depth) {
  const bool is_last = tile.ends_with(depth), wraps = r + band_rows >= tile.rows.count;
  const Span next_block =
      tile.depth_from(is_last ? tile.depth_begin : depth.first + depth.count, block_depth);
  const Span next_depth = wraps ? next_block : depth;
  const Span next_band =
      (wraps && is_last ? tile.next_rows : tile.rows).part(wraps ? 0 : r + band_rows, band_rows);
  if (next_band.count > 0) {
    a.list_band(list, next_band, next_depth);
    if (sink.takes_bands && tile.ends_with(next_depth)) sink.list_memory(list, next_band);
  }
  if (!b) return;
  const Region next_b = b->region(next_block, is_last ? tile.next_columns : tile.columns);
  const auto share_before = [&](int row) { return next_b.rows * row / tile.rows.count; };
  list.add(next_b.part(share_before(r), share_before(r + band_rows) - share_before(r)));
}

// `packed` is the whole of b, or null. Operand is GemmOperand<T> or PairedOperand.
template <class T, class Operand>
void multiply_packed(const TileScratch<T>& scratch, const Operand& a, const Operand& b,
                     Panels<T> packed, const Tile& tile, int block_depth, const TileSink<T>& sink) {
  constexpr bool kInPairs = std::is_same_v<Operand, PairedOperand>;
  fill_row(scratch.a_pieces.zeros, block_depth, T(0));
  const BandResult<T> direct = direct_result(scratch, tile, sink);
  for (i64 k = tile.depth_begin; k < tile.depth_end; k += block_depth) {
    const Span depth = tile.depth_from(k, block_depth);
    const bool is_first = k == tile.depth_begin;
    const bool stores_bands = tile.ends_with(depth) && sink.takes_bands;
    const Panels<T> panels = packed.data ? packed.from(k, int(tile.columns.first)) : scratch.b;
    if (!packed.data) pack_panels(panels, b, depth, tile.columns, scratch);

    for (int r = 0; r < tile.rows.count; r += scratch.band_rows) {
      const Span rows = tile.rows.part(r, scratch.band_rows);
      PrefetchList list;
      list_prefetches<T>(list, a, packed.data ? nullptr : &b, tile, sink, r, scratch.band_rows,
                         depth, block_depth);
      const int steps =
          steps_in_band(rows.count, ceil_div(tile.columns.count, panels.width), depth.count);
      const Matrix<T> c = scratch.c.from(is_first && stores_bands ? 0 : r);
      Band<T> band{scratch.a_pieces,
                   find_band(scratch, a, rows, depth),
                   rows.count,
                   panels,
                   {.values = c, .columns = round_up(tile.columns.count, kLanes<T>)},
                   list.spread_over(steps)};

      bool narrows = false;
      if constexpr (kInPairs) {
        narrows = are_products_normal(a.least_exponent(),
                                      lesser(b.least_exponent(), packed.least_exponent));
      }
      const bool is_direct = stores_bands && (direct.values.data || (narrows && direct.codes.data));
      if (is_direct) band.result = direct.from(r);
      if (!is_first) band.result.earlier = c;

      if constexpr (kInPairs) {
        narrows ? multiply_band<MultiplyAddPairs>(band) : multiply_band<MultiplyAddTinyPairs>(band);
      } else {
        multiply_band<MultiplyAdd>(band);
      }
      if (stores_bands && !is_direct) sink.store(rows, c);
    }
  }
  if (!sink.takes_bands) sink.store(tile.rows, scratch.c);
}

template <class Step, class T, class Operand>
void multiply_gemv(const TileScratch<T>& scratch, const Operand& a, const Operand& b,
                   const Tile& tile) {
  const int rows = tile.rows.count;
  zero_block(scratch.c, rows, tile.columns.count);
  for (i64 first = tile.depth_begin; first < tile.depth_end; first += kGemvDepth) {
    const Span depth = tile.depth_from(first, kGemvDepth);
    zero_block(scratch.gemv_a.from(0, depth.count), rows, 1);
    a.read_rows(scratch.gemv_a, tile.rows, depth, scratch.staging);
    gemv<Step>(rows, scratch.gemv_a, b, depth, tile.columns, scratch.c, scratch.staging);
  }
}

template <class T>
void multiply(const TileScratch<T>& scratch, const TensorOperand<T>& a, const TensorOperand<T>& b,
              Panels<T> packed, const Tile& tile, const GemmJob& job, const TileSink<T>& sink) {
  const bool is_gemv = tile.depth_begin >= tile.depth_end ||
                       (tile.rows.count <= job.shape.gemv_rows && !packed.data);
  if constexpr (kMayPair<T>) {
    // One row gains too little to pay for reading twice as many of b's rows at once.
    const bool is_slower = is_gemv && tile.rows.count == 1 && b.lines_are_rows;
    if (job.shape.in_pairs && tile.depth_begin < tile.depth_end && !is_slower) {
      Tile pairs = tile;
      pairs.depth_begin /= 2, pairs.depth_end = ceil_div<i64>(tile.depth_end, 2);
      const PairedOperand left(a, Side::kLeft, tile.depth_end, scratch.codes),
          right(b, Side::kRight, tile.depth_end, scratch.codes);
      if (!is_gemv)
        return multiply_packed(scratch, left, right, packed, pairs, job.tiling.block_depth / 2,
                               sink);
      // A GEMV learns only afterwards whether pairs were right for it.
      multiply_gemv<MultiplyAddPairs>(scratch, left, right, pairs);
      if (are_products_normal(left.least_exponent(), right.least_exponent()))
        return sink.store(tile.rows, scratch.c);
    }
  }
  const GemmOperand<T>&left = a, &right = b;
  if (!is_gemv)
    return multiply_packed(scratch, left, right, packed, tile, job.tiling.block_depth, sink);
  multiply_gemv<MultiplyAdd>(scratch, left, right, tile);
  sink.store(tile.rows, scratch.c);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
