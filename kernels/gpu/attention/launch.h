// What the host passes to the portable attention kernels, and the layouts of their workspaces.
#pragma once

#include "common/row_stats.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

// The block size of the kernels that use no tiles.
constexpr int kHelperThreads = 256;

// The order in which blocks take tiles. The heads of all batch entries go in sections whose data
// fits the L2 cache, and each section takes tile 0 of all its heads first, so that a kernel can
// start with its longest tiles.
struct BlockOrder {
  int tiles;
  u32 whole_sections;  // the last section follows them, and has a size of its own
  Divisor slices;      // blocks that share a tile
  Divisor section_tiles, section_heads, last_section_heads, batch_heads;

  struct Place {
    int batch, head, tile, slice;
  };

  HIPDNN_INLINE Place place(u32 block) const {
    const u32 index = slices.quotient(block);
    const u32 section = lesser(section_tiles.quotient(index), whole_sections);
    const u32 within = index - section * section_tiles.value;
    const u32 tile = section < whole_sections ? section_heads.quotient(within)
                                              : last_section_heads.quotient(within);
    const u32 heads = section < whole_sections ? section_heads.value : last_section_heads.value;
    const u32 head = section * section_heads.value + within - tile * heads;
    return {int(batch_heads.quotient(head)), int(batch_heads.remainder(head)), int(tile),
            int(slices.remainder(block))};
  }
};

// What every kernel gets.
struct Launch {
  AttentionArgs args;
  BlockOrder order;
  Divisor key_group, value_group;  // query heads for each head of K, and of V

  HIPDNN_INLINE int key_head(int head) const { return key_group.quotient(head); }
  HIPDNN_INLINE int value_head(int head) const { return value_group.quotient(head); }
};

// Decoding. `pack` query heads that share K and V become one head with pack * Sq rows, and its keys
// are split among `splits` blocks. Each leaves, for every row, its unnormalised output and its
// (max, sum) pair.
struct KeySplit {
  int pack, splits;
  int columns;    // of `outputs`: the head dim, rounded up to four
  int team;       // lanes that merge one run of four columns
  void* outputs;  // [packed head][split][row][columns], with rows for all stored queries
  void* totals;   // [packed head][split][row][2]
};

// The largest probability and output. They start as zeros, and every block raises them.
struct Amax {
  float s, o;
};

struct ForwardLaunch : Launch {
  KeySplit split;
  Amax* amax;
};

// The tiles of dS as a [batch, head, query tile, key tile] grid. An axis is either kept in dBias or
// summed over, and has extent 1 in the other array. `splits` blocks share each kept tile's sum.
struct BiasGrid {
  int kept[4], summed[4];
  int splits;
  int team;        // lanes that add up one element of dBias
  void* partials;  // [kept tile][split][key][query]; null when blocks write dBias themselves
};

// A workspace array with a row for each query, or each key, of each head.
struct RowSpace {
  i64 head_rows;
  int entry_rows;  // 0 when batch entries are packed

  static HIPDNN_INLINE RowSpace of(const AttentionArgs& args, int tokens) {
    const i64 rows = i64(args.stored_batch()) * tokens;
    return {(rows + args.batch + 1) & ~1ll, args.starts_q.present() ? 0 : tokens};
  }

  // Every batch entry starts on an even row, which aligns its row terms for wide loads.
  HIPDNN_INLINE i64 first_row(const Rows& rows, int head) const {
    return head * head_rows + ((i64(rows.batch) * (entry_rows + 1) + rows.start + 1) & ~1ll);
  }
};

// A gradient that several blocks contribute to, as LaneOrderSums. Each head has `splits` arrays.
struct GradientSums {
  float* data;  // null when there is no such sum
  RowSpace space;
  int columns, splits;
};

// What backward_stats.h finds. Only the entries of coarse rows are written.
struct RefinedStats {
  RowSpace space;
  void* data;
  int* is_used;  // that kernel clears it, for whoever reads an entry to set

  template <class T>
  HIPDNN_INLINE RowStats<T>& at(const Rows& queries, int head, int i) const {
    return static_cast<RowStats<T>*>(data)[space.first_row(queries, head) + i];
  }
};

constexpr int kScannedTiles = 8;

struct StatsLaunch : ForwardLaunch {
  RefinedStats refined;
};

struct BackwardLaunch : Launch {
  RefinedStats refined;  // its space is that of the row terms too
  void* row_terms;
  GradientSums dq_sums, dk_sums, dv_sums;
  BiasGrid bias;
  int block_heads;  // the query heads that one block of keys serves
};

// Turns sums into a gradient.
struct FinishLaunch : Launch {
  GradientSums sums;
  TensorArg gradient;
  int head_dim;
  bool of_keys;  // its rows are keys, not queries
  ScalarArg scale;
};

}  // namespace hipdnn::gpu
