// What the host passes to the portable attention kernels, and the layouts of their workspaces.
#pragma once

#include "common/attention.h"

namespace hipdnn::gpu {

// The block size of the kernels that use no tiles.
constexpr int kHelperThreads = 256;

// The order in which blocks take tiles. Heads go in sections whose data fits the L2 cache, and each
// section takes tile 0 of all its heads first, so a kernel can start with its longest tiles.
struct BlockOrder {
  u32 tiles, heads, section_heads;  // heads of all batch entries together
  u32 slices;                       // blocks that share a tile, each writing some of its columns

  struct Place {
    int tile, head, slice;
  };

  HIPDNN_INLINE Place place(u32 block) const {
    const u32 index = block / slices, section = index / (tiles * section_heads);
    const u32 first = section * section_heads, count = lesser(section_heads, heads - first);
    const u32 within = index - first * tiles;
    return {int(within / count), int(first + within % count), int(block % slices)};
  }
};

// Decoding. `pack` query heads that share K and V become one head with pack * Sq rows, and its keys
// are split among `splits` blocks. Each leaves, for every row, its unnormalised output and its
// (max, sum) pair.
struct KeySplit {
  int pack, splits;
  int columns;    // of `outputs`: the head dim, rounded up to four
  int team;       // lanes that merge one run of four columns
  void* outputs;  // [packed head][split][row][columns]
  void* totals;   // [packed head][split][row][2]
};

struct ForwardLaunch {
  AttentionArgs args;
  BlockOrder order;
  KeySplit split;
};

// The tiles of dS as a [batch, head, query tile, key tile] grid. An axis is either kept in dBias or
// summed over, and has extent 1 in the other array. `splits` blocks share each kept tile's sum.
struct BiasGrid {
  int kept[4], summed[4];
  int splits;
  int team;        // lanes that add up one element of dBias
  void* partials;  // [kept tile][split][key][query]; null when blocks write dBias themselves
};

struct BackwardLaunch {
  AttentionArgs args;
  BlockOrder order;
  int group;  // query heads that one block of keys serves

  // Two arrays with a row for each query of each head.
  i64 head_rows;
  void* row_terms;  // (stats, delta) pairs
  float* dq_sums;
  int dq_columns;

  BiasGrid bias;

  // Every batch entry starts on an even row, which aligns its row terms for wide loads.
  HIPDNN_INLINE i64 first_row(const Rows& queries, int head) const {
    const i64 before =
        args.starts_q.present() ? queries.start : i64(queries.batch) * args.seq_len_q;
    return head * head_rows + ((before + queries.batch + 1) & ~1ll);
  }
};

}  // namespace hipdnn::gpu
