// One tile of a GEMM, c = a b, blocked for the caches on top of cpu/gemm/microkernel.h.
//
// For each block of the depth, b is packed into panels, each as wide as the micro-kernel, which
// stay in the second-level cache. A strip of a's rows stays in the first while it meets them all.
// The micro-kernel only broadcasts from a, so it reads a's rows where they lie if it can. Meanwhile
// it prefetches the next part of a, of b and of the epilogue's tensors.
//
// A tile of few rows runs as a GEMV, which packs nothing of b and reads it once.
#pragma once

#include "cpu/epilogue.h"
#include "cpu/gemm/bfloat16_pairs.h"
#include "cpu/gemm/gemv.h"
#include "cpu/gemm/prefetches.h"
#include "cpu/workspace.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// A GEMV takes this much of the depth at once.
constexpr int kGemvDepth = 4096;
// So many rows of a are found or copied at once, and go to the epilogue together.
constexpr int kBandRows = 8 * kMicroRows;

// Im2col finds a tap's place once for each read, so that should take the tap's lines of many
// channels.
constexpr int kStagedLines = 128;

// b, packed: panel p holds `width` columns from p * width on.
template <class T>
struct Panels {
  T* data;
  int width;
  i64 depth;

  Matrix<T> at(i64 row, int column) const {
    return {data + (column / width * depth + row) * width + column % width, width};
  }
  Panels from(i64 row, int column) const { return {at(row, column).data, width, depth}; }
};

template <class T>
struct TileScratch {
  Matrix<T> a, a_transposed;  // a band
  RowPieces<T> a_pieces;
  Matrix<T> gemv_a;
  Panels<T> b;
  Matrix<T> b_lines;
  Matrix<T> a_pairs;
  T* b_pairs;
  Matrix<T> c;
  Matrix<T> staging;  // a row for each lane, and at least kGemvRows

  TileScratch(Arena& arena, const GemmJob& job) {
    const GemmTiling& tiling = job.tiling;
    const int gemv_depth = int(lesser<i64>(kGemvDepth, job.shape.depth));
    a = arena.matrix<T>(lesser(kBandRows, tiling.block_rows), tiling.block_depth + kLanes<T>);
    a_transposed = arena.matrix<T>(tiling.block_depth, kBandRows + kLanes<T>);
    const int pieces = RowPieces<T>::most_for(tiling.block_depth);
    a_pieces = {arena.matrix<const T*>(pieces, kBandRows), arena.array<int>(pieces),
                arena.array<T>(tiling.block_depth)};
    gemv_a = arena.matrix<T>(lesser(kGemvRows, tiling.block_rows), gemv_depth + kLanes<T>);

    const bool packs_b = !tiling.shares_b && tiling.block_rows > kGemvRows;
    b = {arena.array<T>(packs_b ? i64(tiling.block_depth) * tiling.block_columns : 0),
         tiling.panel_columns, tiling.block_depth};
    const int lines = tiling.block_rows > kGemvRows ? lesser(kStagedLines, tiling.block_depth) : 0;
    b_lines = arena.matrix<T>(lines, tiling.block_columns + kLanes<T>);
    const int pairs = kMayPair<T> && lines > 0 ? tiling.block_depth / 2 : 0;
    a_pairs = arena.matrix<T>(kBandRows, pairs + kLanes<T>);
    b_pairs = arena.array<T>(i64(pairs) * tiling.block_columns);
    c = arena.matrix<T>(tiling.block_rows, tiling.block_columns);
    const int longest = greater(greater(tiling.block_rows, tiling.block_columns),
                                greater(tiling.block_depth, gemv_depth));
    staging = arena.matrix<T>(kGemvRows, longest + kLanes<T>);
  }
};

struct Tile {
  Span rows, columns;
  i64 depth_begin, depth_end;
  Span next_columns;  // of the tile that this thread is likely to take next

  Span depth_from(i64 first, int most) const {
    return {first, int(lesser<i64>(most, depth_end - first))};
  }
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

template <class T>
struct RowStrip {
  const RowPieces<T>& a;
  int pieces, first_row, rows;
  Output output;
  Prefetches& prefetches;
};

// The micro-kernel, for an A that is in pieces. With kPairs, each element holds two terms.
template <bool kPairs, int kRows, int kVectors, class T>
__attribute__((noinline)) void gemm_pieces(const RowStrip<T>& strip, int vectors, Matrix<T> b,
                                           Matrix<T> c) {
  if constexpr (kVectors > 1 && kRows == kMicroRows) {
    if (vectors < kVectors) return gemm_pieces<kPairs, kRows, kVectors - 1>(strip, vectors, b, c);
  }
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return gemm_pieces<kPairs, kRows - 1, kVectors>(strip, vectors, b, c);
  }
  Vector<T> accumulators[kRows][kVectors] = {};
  for (int piece = 0; piece < strip.pieces; ++piece) {
    const T* const* const starts = strip.a.starts[piece] + strip.first_row;
    const i64 length = strip.a.lengths[piece];
    if (strip.a.are_zeros(starts, kRows)) {  // a convolution's padding
      b = b.from(length);
      continue;
    }
    for (i64 k = 0; k < length;) {
      strip.prefetches.step();
      const i64 end = lesser(length, k + Prefetches::kDepth / (1 + kPairs));
      for (; k < end; ++k, b.data += b.stride) {
        const auto a_at = [=](int r) { return starts[r][k]; };
        if constexpr (kPairs) {
          add_outer_pair_products(accumulators, a_at, b.data);
        } else {
          add_outer_product(accumulators, a_at, b.data);
        }
      }
    }
  }
  store_accumulators(c, accumulators, strip.output);
}

// A block of b, and the same in pairs if both operands are bfloat16 and that is faster.
template <class T>
struct PackedBlock {
  Panels<T> panels;
  int columns;
  Panels<T> pairs{};
  PairPacker packer{};

  void pack_pairs(T* to, int depth) {
    pairs = {to, panels.width, ceil_div(depth, 2)};
    for (int c = 0; c < columns; c += panels.width)
      packer.pack_rows(pairs.at(0, c), panels.at(0, c), depth, lesser(panels.width, columns - c));
  }
};

// Multiplies a band of a by a block of b.
template <class T>
void multiply_band(const TileScratch<T>& scratch, const GemmOperand<T>& a, Span rows, Span depth,
                   const PackedBlock<T>& block, Matrix<T> c, Output output,
                   Prefetches& prefetches) {
  const auto multiply = [&]<bool kPairs>(std::bool_constant<kPairs>, int pieces, Panels<T> b) {
    for (int r = 0; r < rows.count; r += kMicroRows) {
      const RowStrip<T> strip{scratch.a_pieces, pieces, r, rows.count - r, output, prefetches};
      Matrix<T> panel = b.at(0, 0);
      for (int column = 0; column < block.columns; column += b.width, panel = panel.from(b.depth)) {
        const int vectors = ceil_div(lesser(b.width, block.columns - column), kLanes<T>);
        gemm_pieces<kPairs, kMicroRows, kMicroVectors>(strip, vectors, panel, c.from(r, column));
      }
    }
  };
  int pieces = a.point_at(scratch.a_pieces, rows, depth, scratch.a);
  if (pieces == 0) {
    if (a.lines_are_rows) {
      a.read(scratch.a, rows, depth);
    } else {
      transpose_block(scratch.a, a.view(scratch.a_transposed, depth, rows), depth.count,
                      rows.count);
    }
    if constexpr (kMayPair<T>) {
      PairPacker packer;
      if (block.pairs.data)
        packer.pack_columns(scratch.a_pairs, scratch.a, rows.count, depth.count);
      if (block.pairs.data && packer.are_products_normal(block.packer)) {
        pieces = scratch.a_pieces.point_at(scratch.a_pairs, rows.count, int(block.pairs.depth));
        return multiply(std::true_type(), pieces, block.pairs);
      }
    }
    pieces = scratch.a_pieces.point_at(scratch.a, rows.count, depth.count);
  }
  multiply(std::false_type(), pieces, block.panels);
}

// Where a tile goes.
template <class T>
class TileSink {
 public:
  // Whether it takes a few rows at a time as quickly as all of them.
  bool takes_bands = false;

  virtual void store(Span rows, Matrix<T> values) const = 0;
  // Lists the memory that store() will touch, and gives the number of regions.
  virtual int regions(Span rows, Region* to) const = 0;

 protected:
  ~TileSink() = default;
};

// `packed` is the whole of b, or null.
template <class T>
void multiply_packed(const TileScratch<T>& scratch, const GemmOperand<T>& a,
                     const GemmOperand<T>& b, Panels<T> packed, const Tile& tile, int block_depth,
                     const TileSink<T>& sink) {
  fill_row(scratch.a_pieces.zeros, block_depth, T(0));
  Prefetches prefetches;
  [[maybe_unused]] const bool takes_pairs = a.type == DataType::BFLOAT16 && b.type == a.type &&
                                            tile.rows.count > kGemvRows && are_pairs_faster();
  const int bands = ceil_div(tile.rows.count, kBandRows);
  for (i64 k = tile.depth_begin; k < tile.depth_end; k += block_depth) {
    const Span depth = tile.depth_from(k, block_depth);
    const bool is_first = k == tile.depth_begin, is_last = k + block_depth >= tile.depth_end;
    const bool stores_bands = is_last && sink.takes_bands;
    const Panels<T> panels = packed.data ? packed.from(k, int(tile.columns.first)) : scratch.b;
    if (!packed.data) pack_panels(panels, b, depth, tile.columns, scratch);
    PackedBlock<T> block{panels, tile.columns.count};
    if constexpr (kMayPair<T>) {
      if (takes_pairs) block.pack_pairs(scratch.b_pairs, depth.count);
    }

    const Span next_depth =
        tile.depth_from(is_last ? tile.depth_begin : k + block_depth, block_depth);
    const Region next_b =
        packed.data ? Region{} : b.region(next_depth, is_last ? tile.next_columns : tile.columns);
    const int share = ceil_div(next_b.rows, bands);

    for (int r = 0; r < tile.rows.count; r += kBandRows) {
      const Span band = tile.rows.part(r, kBandRows);
      prefetches.clear();
      Region regions[kMaxEpilogueTensors];
      for (int i = 0, count = stores_bands ? sink.regions(band, regions) : 0; i < count; ++i)
        prefetches.add(regions[i]);
      if (tile.columns.first == 0) {  // Later tiles find a in the cache.
        const bool wraps = r + kBandRows >= tile.rows.count;
        prefetches.add(a.region(tile.rows.part(wraps ? 0 : r + kBandRows, kBandRows),
                                wraps ? next_depth : depth));
      }
      prefetches.add(next_b.part(r / kBandRows * share, share));

      const Matrix<T> c = scratch.c.from(is_first && stores_bands ? 0 : r);
      multiply_band(scratch, a, band, depth, block, c,
                    is_first ? Output::kOverwrite : Output::kAccumulate, prefetches);
      if (stores_bands) sink.store(band, c);
    }
  }
  if (!sink.takes_bands) sink.store(tile.rows, scratch.c);
}

template <class T>
void multiply_gemv(const TileScratch<T>& scratch, const GemmOperand<T>& a, const GemmOperand<T>& b,
                   const Tile& tile) {
  const int rows = tile.rows.count;
  zero_block(scratch.c, rows, tile.columns.count);
  for (i64 first = tile.depth_begin; first < tile.depth_end; first += kGemvDepth) {
    const Span depth = tile.depth_from(first, kGemvDepth);
    zero_block(scratch.gemv_a.from(0, depth.count), rows, 1);
    a.read_rows(scratch.gemv_a, tile.rows, depth, scratch.staging);
    gemv(rows, scratch.gemv_a, b, depth, tile.columns, scratch.c, scratch.staging);
  }
}

template <class T>
void multiply(const TileScratch<T>& scratch, const GemmOperand<T>& a, const GemmOperand<T>& b,
              Panels<T> packed, const Tile& tile, int block_depth, const TileSink<T>& sink) {
  if (tile.depth_begin >= tile.depth_end) {
    zero_block(scratch.c, tile.rows.count, tile.columns.count);
  } else if (tile.rows.count <= kGemvRows && !packed.data) {
    multiply_gemv(scratch, a, b, tile);
  } else {
    return multiply_packed(scratch, a, b, packed, tile, block_depth, sink);
  }
  sink.store(tile.rows, scratch.c);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
