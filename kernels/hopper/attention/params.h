// What the host passes to the Hopper attention kernels.
#pragma once

#include "common/attention.h"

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
struct alignas(64) RowsMap {
  u64 tensor_map[16];
  int batch_pitch, row_pitch;  // in steps of `end`
  L2Use l2_use;
};

constexpr int kRowsBeforeEnd = 1 << 30;

constexpr int kTileCounters = 1 << 14, kNoCounter = -1;

// The order in which blocks take work. A line is one (batch entry, head), cut into tiles of rows.
// Lines are taken in sections small enough to stay in L2; within one, the longest tiles go first.
struct Schedule {
  int batch, heads;
  int tiles_per_line;
  // The first whole_tiles are one item each. The columns of the rest are cut into `splits` items.
  int whole_tiles, splits;
  int section_lines, last_section_lines;
  int total;           // of items
  bool descending;     // the last tile of a line is its longest
  bool batch_fastest;  // neighbouring lines differ in batch entry rather than in head
  // The tile counter that blocks draw from. With none, tiles are dealt to the blocks forwards and
  // backwards in turn, which evens out lengths that fall steadily.
  int counter = kNoCounter;
};

struct ForwardParams {
  RowsMap q, k, v, bias;
  Schedule schedule;
  // Heads that share K and V and one tile, whose rows are then (query, head) pairs.
  int packed_heads;
  int packed_heads_reciprocal;   // 2^16 / packed_heads, rounded up: exact for dividing a row by
  int queries_per_consumer;      // at most 64 / packed_heads
  int page_rows_k, page_rows_v;  // rows in one load from a page pool
  // The tiles that are split hold the last split_rows rows of O, counting in the order [batch, head
  // / packed_heads, query, head % packed_heads]. Each split writes its own copy of them.
  i64 first_split_row;
  int split_rows;
  float* partial_o;
  float* partial_stats;
  const u8* value_strips;  // for FP8, as in TransposeParams
  int padded_keys;
  void* carried_o;  // CarriedSums for each consumer of each block, unless shared memory holds them
  AttentionArgs args;
};

// What backward keeps for each query between its kernels. Each batch entry's queries are padded to
// whole blocks of `block` rows.
struct QueryScratch {
  int block;
  i64 rows_per_head;
  float* stats;    // in the units of the kernel's scores; +inf for a query that sees nothing
  float* delta;    // sum of dO o O, less dStats
  float* dq_sums;  // null unless the key pass finds dQ; see attention_backward.cuh for its order

  HIPDNN_INLINE i64 first_row(const AttentionArgs& args, const Rows& queries, int head) const {
    const i64 blocks_before = args.starts_q.present()
                                  ? u32(queries.start) / block + queries.batch
                                  : i64(queries.batch) * ceil_div<u32>(args.seq_len_q, block);
    return head * rows_per_head + blocks_before * block;
  }
};

// The floats in a query's dQ sums.
HIPDNN_INLINE constexpr int dq_sums_width(int head_dim) { return head_dim > 64 ? 128 : 64; }

// FP8 products need V with its keys contiguous. The workspace gets it in strips of 16 keys:
// [batch, head, strip, column, key].
struct TransposeParams {
  u8* strips;
  int padded_keys;  // a multiple of kTransposedKeys
  AttentionArgs args;
};

constexpr int kTransposedKeys = 128;  // by one block

struct BackwardParams {
  RowsMap q, k, v, d_o, bias;
  Schedule schedule;
  QueryScratch scratch;
  AttentionArgs args;
};

// For the kernels before and after the passes.
struct BackwardRowsParams {
  QueryScratch scratch;
  float stats_unit;
  AttentionArgs args;
};

}  // namespace hipdnn::hopper
