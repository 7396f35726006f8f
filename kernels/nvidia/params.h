// What the host passes for TMA (tma.cuh) and for the tile scheduler (work_queue.cuh).
#pragma once

#include "common/attention.h"
#include "gpu/divisor.h"

namespace hipdnn::hopper {

// How L2 treats the lines that a load brings in.
enum class L2Use : int { normal, evict_first, evict_unchanged };

// A tensor of rows for TMA, which can be cut off after any row at each load, so that what lies
// past a sequence's end reads as zeros. TMA itself clips only at the extents fixed in the map, so
// the map has the axes (column, head, row, end, back):
//
//   row    has kRowsBeforeEnd entries, and a load slides its rows up against the last of them
//   end    steps by 16 bytes, to the address just past the sequence's last row
//   back   is always kRowsBeforeEnd, and its stride is 2^34 less a row's, so that modulo 2^64 it
//          steps back by as many rows as the row axis has
//
// Moving the base back in its place would fault: TMA needs the base to be readable.
struct alignas(64) RowsTensorMap {
  u64 words[16];
};

struct RowsPitches {
  int batch, row;  // in steps of `end`
  L2Use l2_use;
};

struct RowsMap {
  const RowsTensorMap& tensor_map;
  const RowsPitches& pitches;
};

// As a kernel's argument holds them. Side by side, each pair would be padded to 192 bytes.
template <int kCount>
struct RowsMaps {
  RowsTensorMap tensor_maps[kCount];
  RowsPitches pitches[kCount];

  HIPDNN_INLINE RowsMap operator[](int index) const { return {tensor_maps[index], pitches[index]}; }
};

constexpr int kRowsBeforeEnd = 1 << 30;

constexpr int kTileCounters = 1 << 14, kNoCounter = -1;

// The order in which blocks take work. A line is one (batch entry, head), cut into tiles of rows.
// Lines are taken in sections small enough to stay in L2; within one, the longest tiles go first.
struct Schedule {
  int batch, heads;
  gpu::Divisor tiles_per_line;
  // The first whole_tiles are one item each. The columns of the rest are cut into `splits` items.
  int whole_tiles;
  gpu::Divisor splits;
  gpu::Divisor first_section_lines, section_lines, last_section_lines;
  gpu::Divisor fast_extent;  // the batch or the heads
  int total;                 // of items
  bool descending;           // the last tile of a line is its longest
  bool batch_fastest;        // neighbouring lines differ in batch entry rather than in head
  // The tile counter that blocks draw from. With none, tiles are dealt to the blocks forwards and
  // backwards in turn, which evens out lengths that fall steadily.
  int counter = kNoCounter;
};

}  // namespace hipdnn::hopper
