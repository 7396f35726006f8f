// One tile of a GEMM, c = a b, blocked for the caches on top of cpu/gemm/microkernel.h.
//
// For each block of the depth, b is packed into panels, each as wide as the micro-kernel and
// contiguous. The micro-kernel only broadcasts from a, so it reads a's rows where they lie if it
// can, and otherwise from a copy in a's own order. A tile of few rows runs as a GEMV, which packs
// nothing of b and reads it once.
#pragma once

#include "cpu/gemm/kernels.h"
#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/operand.h"
#include "cpu/workspace.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// A GEMV takes this much of the depth at once: a page of each of b's columns.
constexpr int kGemvDepth = 1024;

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
  Matrix<T> a, a_transposed;  // the same memory
  RowPieces<T> a_pieces;
  Matrix<T> gemv_a;
  Panels<T> b;
  Matrix<T> c;
  Matrix<T> staging;  // a row for each lane, and at least kGemvRows

  TileScratch(Arena& arena, const GemmJob& job) {
    const GemmTiling& tiling = job.tiling;
    const int gemv_depth = int(lesser<i64>(kGemvDepth, job.shape.depth));
    Arena other = arena;
    a = arena.matrix<T>(tiling.block_rows, tiling.block_depth + kLanes<T>);
    a_transposed = other.matrix<T>(tiling.block_depth, tiling.block_rows + kLanes<T>);
    if (other.used() > arena.used()) arena = other;
    const int pieces = RowPieces<T>::most_for(tiling.block_depth);
    a_pieces = {arena.matrix<const T*>(pieces, tiling.block_rows), arena.array<int>(pieces),
                arena.array<T>(tiling.block_depth)};
    gemv_a = arena.matrix<T>(lesser(kGemvRows, tiling.block_rows), gemv_depth + kLanes<T>);

    const bool packs_b = !tiling.shares_b && tiling.block_rows > kGemvRows;
    b = {arena.array<T>(packs_b ? i64(tiling.block_depth) * tiling.block_columns : 0),
         tiling.panel_columns, tiling.block_depth};
    c = arena.matrix<T>(tiling.block_rows, tiling.block_columns);
    const int longest = greater(greater(tiling.block_rows, tiling.block_columns),
                                greater(tiling.block_depth, gemv_depth));
    staging = arena.matrix<T>(kGemvRows, longest + kLanes<T>);
  }
};

struct Tile {
  Span rows, columns;
  i64 depth_begin, depth_end;

  Span depth_from(i64 first, int most) const {
    return {first, int(lesser<i64>(most, depth_end - first))};
  }
};

template <class T>
void pack_panels(Panels<T> to, const GemmOperand<T>& b, Span depth, Span columns,
                 Matrix<T> staging) {
  if (b.lines_are_rows) {
    for (int k = 0; k < depth.count; k += kGemvRows) {
      const Span lines = depth.part(k, kGemvRows);
      const Matrix<T> from = b.view(staging, lines, columns);
      for (int c = 0; c < columns.count; c += to.width)
        copy_block(to.at(k, c), from.from(0, c), lines.count, columns.part(c, to.width).count);
    }
  } else {
    for (int c = 0; c < columns.count; c += to.width)
      b.read_rows(to.at(0, c), depth, columns.part(c, to.width), staging);
  }
}

// gemm_panel(), for an A that is in pieces.
template <int kRows, int kVectors, class T>
__attribute__((noinline)) void gemm_pieces(int first_row, int rows, int vectors, int pieces,
                                           const RowPieces<T>& a, Matrix<T> b, Matrix<T> c,
                                           Output output) {
  if constexpr (kVectors > 1 && kRows == kMicroRows) {
    if (vectors < kVectors)
      return gemm_pieces<kRows, kVectors - 1>(first_row, rows, vectors, pieces, a, b, c, output);
  }
  for (; first_row + kRows <= rows; first_row += kRows) {
    Vector<T> accumulators[kRows][kVectors] = {};
    const T* b_row = b.data;
    for (int piece = 0; piece < pieces; ++piece) {
      const T* const* const starts = a.starts[piece] + first_row;
      const i64 length = a.lengths[piece];
      for (i64 k = 0; k < length; ++k, b_row += b.stride)
        add_outer_product(accumulators, [=](int r) { return starts[r][k]; }, b_row);
    }
    store_accumulators(c.from(first_row), accumulators, output);
  }
  if constexpr (kRows > 1) {
    if (first_row < rows)
      gemm_pieces<kRows / 2, kVectors>(first_row, rows, vectors, pieces, a, b, c, output);
  }
}

// `packed` is the whole of b, or null.
template <class T>
void multiply_packed(const TileScratch<T>& scratch, const GemmOperand<T>& a,
                     const GemmOperand<T>& b, Panels<T> packed, const Tile& tile, int block_depth) {
  fill_row(scratch.a_pieces.zeros, block_depth, T(0));
  for (i64 k = tile.depth_begin; k < tile.depth_end; k += block_depth) {
    const Span depth = tile.depth_from(k, block_depth);
    const int pieces = a.point_at(scratch.a_pieces, tile.rows, depth, scratch.a);
    if (pieces == 0 && a.lines_are_rows) a.read(scratch.a, tile.rows, depth);
    if (!a.lines_are_rows) a.read(scratch.a_transposed, depth, tile.rows);
    const Panels<T> panels = packed.data ? packed.from(k, int(tile.columns.first)) : scratch.b;
    if (!packed.data) pack_panels(panels, b, depth, tile.columns, scratch.staging);

    const Output output = k == tile.depth_begin ? Output::kOverwrite : Output::kAccumulate;
    for (int c = 0; c < tile.columns.count; c += panels.width) {
      const int columns = tile.columns.part(c, panels.width).count;
      if (pieces > 0) {
        gemm_pieces<kMicroRows, kMicroVectors>(0, tile.rows.count, ceil_div(columns, kLanes<T>),
                                               pieces, scratch.a_pieces, panels.at(0, c),
                                               scratch.c.from(0, c), output);
      } else {
        gemm({tile.rows.count, columns, depth.count},
             a.lines_are_rows ? plain(scratch.a) : transposed(scratch.a_transposed),
             panels.at(0, c), scratch.c.from(0, c), output);
      }
    }
  }
}

constexpr int kDotRows = kVectorRegisters == 32 ? 4 : 2, kDotColumns = 4;

// c[r][j] += the dot product of a[r] and b[j], for j below kDotColumns.
template <int kRows, class T>
__attribute__((noinline)) void add_dots(int rows, int depth, Matrix<T> a, const T* const* b,
                                        Matrix<T> c) {
  for (; rows >= kRows; rows -= kRows, a = a.from(kRows), c = c.from(kRows)) {
    Vector<T> accumulators[kRows][kDotColumns] = {};
    for (int k = 0; k < depth; k += kLanes<T>) {
      HIPDNN_UNROLL
      for (int j = 0; j < kDotColumns; ++j) {
        const Vector<T> column = load(b[j] + k);
        HIPDNN_UNROLL
        for (int r = 0; r < kRows; ++r) accumulators[r][j] += load(a[r] + k) * column;
      }
    }
    HIPDNN_UNROLL
    for (int r = 0; r < kRows; ++r) {
      HIPDNN_UNROLL
      for (int j = 0; j < kDotColumns; ++j) c[r][j] += reduce_sum(accumulators[r][j]);
    }
  }
  if constexpr (kRows > 1) {
    if (rows > 0) add_dots<kRows / 2>(rows, depth, a, b, c);
  }
}

template <class T>
void multiply_gemv(const TileScratch<T>& scratch, const GemmOperand<T>& a, const GemmOperand<T>& b,
                   const Tile& tile) {
  const int rows = tile.rows.count;
  zero_block(scratch.c, rows, round_up(tile.columns.count, kDotColumns));
  for (i64 first = tile.depth_begin; first < tile.depth_end; first += kGemvDepth) {
    const Span depth = tile.depth_from(first, kGemvDepth);
    zero_block(scratch.gemv_a.from(0, depth.count), rows, 1);
    a.read_rows(scratch.gemv_a, tile.rows, depth, scratch.staging);
    if (b.lines_are_rows) {
      for (int k = 0; k < depth.count; k += kGemvRows) {
        const Span lines = depth.part(k, kGemvRows);
        gemm({rows, tile.columns.count, lines.count}, plain(scratch.gemv_a.from(0, k)),
             b.view(scratch.staging, lines, tile.columns), scratch.c, Output::kAccumulate);
      }
    } else {
      for (int c = 0; c < tile.columns.count; c += kDotColumns) {
        const Span lines = tile.columns.part(c, kDotColumns);
        const Matrix<T> from = b.view(scratch.staging, lines, depth);
        const T* columns[kDotColumns];
        for (int j = 0; j < kDotColumns; ++j) columns[j] = from[lesser(j, lines.count - 1)];
        add_dots<kDotRows>(rows, depth.count, scratch.gemv_a, columns, scratch.c.from(0, c));
      }
    }
  }
}

// Leaves the tile in scratch.c.
template <class T>
void multiply(const TileScratch<T>& scratch, const GemmOperand<T>& a, const GemmOperand<T>& b,
              Panels<T> packed, const Tile& tile, int block_depth) {
  if (tile.depth_begin >= tile.depth_end) {
    zero_block(scratch.c, tile.rows.count, tile.columns.count);
  } else if (tile.rows.count <= kGemvRows && !packed.data) {
    multiply_gemv(scratch, a, b, tile);
  } else {
    multiply_packed(scratch, a, b, packed, tile, block_depth);
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
