// What the producers and the consumers of attention forward share: a tile, and shared memory.
#pragma once

#include "gpu/numbers.h"
#include "hopper/attention/block_walk.cuh"
#include "hopper/attention/carried_sums.cuh"
#include "hopper/attention/parts.cuh"
#include "nvidia/tma.cuh"
#include "nvidia/work_queue.cuh"

namespace hipdnn::hopper {

constexpr DataType kType = Config::type, kValueType = Config::value_type;  // of Q K^T, and of P V
constexpr int kElementBytes = bits_of(kType) / 8;
constexpr int kConsumers = Config::consumers, kBlockN = Config::block_n;
constexpr int kColumnSplits = Config::column_splits, kRowGroups = kConsumers / kColumnSplits;
constexpr int kWidthO = Config::width_o;  // one consumer's columns, padded
static_assert(!kStagesValues || 64 * kRowGroups == kStagedRows);
constexpr bool kOneRing = Config::one_ring;
constexpr bool kSharesKv = Config::shares_kv;  // V is the first columns of K, and has no ring
// Most score_mods favour near keys, and most block masks end at the diagonal. From there on back,
// the softmax's references seldom move.
constexpr bool kWalksBack = uses(kScoreMod) && uses(kBlockKinds);

struct Tile {
  Sequence sequence;
  int head;  // the first, if heads are packed
  int first_query;
  int split;    // -1 if the tile is whole
  Range keys;   // blocks start at keys.begin; a tile with no keys gets one block, all hidden
  Range solid;  // as in KeyMask
  int steps;    // with kBlockKinds

  // Only serving.cuh sets these.
  int slot;                     // for the results of a split
  float scale, descale_values;  // with kHeadScales. They arrive with Q
  L2Use l2_use;

  HIPDNN_INLINE int first_query_of(const ForwardParams& params, int row_group) const {
    return first_query + row_group * params.queries_per_consumer;
  }

  HIPDNN_INLINE int queries_written(const AttentionArgs& args) const {
    return uses(kPacked) ? sequence.q.length : args.seq_len_q;
  }

  HIPDNN_INLINE bool keeps(const AttentionArgs& args, int key) const {
    return !uses(kBlockMask) ||
           (key < keys.end && block_kept(Config::features, args.block_mask, sequence.q.batch, head,
                                         first_query, key));
  }

  // The first block from `key` on that the block mask keeps. Kinds go by BlockWalk instead.
  HIPDNN_INLINE int kept_from(const AttentionArgs& args, int key) const {
    if constexpr (uses(kBlockMask) && !uses(kBlockKinds)) {
      while (key < keys.end && !keeps(args, key)) key += kBlockN;
    }
    return key;
  }
};

using QueryTile = OperandTile<64, Config::head_dim_qk * kElementBytes>;
using KeyTile = OperandTile<kBlockN, Config::head_dim_qk * kElementBytes>;
// FP8 values come transposed.
using ValueTile = gpu::Choose<is_fp8(kValueType), StripedTile<kWidthO, kBlockN>,
                              OperandTile<kBlockN, kWidthO * kColumnSplits * 2>>;

struct Shared {
  using BiasTile = SharedTile<64 * kRowGroups, kBlockN * 2>;

  QueryTile q[kRowGroups][Config::query_stages];
  Buffers<KeyTile, Config::stages> k;
  Buffers<ValueTile, kSharesKv ? 0 : Config::stages> v;
  Buffers<SharedTile<16, kWidthO * 2>, Config::stages_output ? 4 * kConsumers : 0> o;
  Buffers<BiasTile, Config::bias_stages> bias;
  Buffers<CarriedSums<kWidthO>, Config::carries_in_shared ? kConsumers : 0> carried;
  Buffers<uint4[128], kSharesKv ? kBlockN / 16 : 0> weights;  // latent.cuh's P
  float factors[64];
  Ring<Config::query_stages> q_ring[kRowGroups];
  Ring<Config::stages> k_ring, v_ring;
  Ring<greater(Config::bias_stages, 1)> bias_ring;
  WorkQueue<Tile> work;
  Buffers<KeptStep, uses(kBlockKinds) ? Config::stages : 0> steps;  // one for each item of K
  // An item of K is released before its staged values are read, so those need one buffer more.
  Buffers<Staging<false, Config::stages + 1>, kStagesValues> staging;

  HIPDNN_INLINE Ring<Config::stages>& ring_of_values() { return kOneRing ? k_ring : v_ring; }

  // The arrivals that fill an item of K and of V, and the warps beside the consumers that read
  // each tile.
  HIPDNN_INLINE void init(int key_arrivals, int value_arrivals, int other_readers) {
    for (auto& ring : q_ring) ring.init(4 * kColumnSplits, 1 + uses(kHeadScales));
    k_ring.init(4 * kConsumers, key_arrivals);
    v_ring.init(4 * kConsumers, value_arrivals);
    bias_ring.init(4 * kConsumers);
    work.init(4 * kConsumers + other_readers);
  }
};
static_assert(sizeof(Shared) <= Config::shared_bytes);

// With one stage, Q is loaded only when it is about to be needed, and should then be in L2.
HIPDNN_INLINE void prefetch_queries(const ForwardParams& params, const Tile& tile, u32 number) {
  if (Config::query_stages == 1 && number > 0 && elected()) {
    for (int group = 0; group < kRowGroups; ++group) {
      prefetch_rows<kElementBytes, QueryTile>(params.maps[kMapQ], tile.sequence.q, tile.head,
                                              tile.first_query_of(params, group));
    }
  }
}

HIPDNN_INLINE void load_queries(const ForwardParams& params, Shared& shared, const Tile& tile,
                                u32 number) {
  for (int group = 0; group < kRowGroups; ++group) {
    auto& ring = shared.q_ring[group];
    Mbarrier& filled = ring.reserve(number);
    if (elected()) {
      filled.arrive_expecting(params.packed_heads * params.queries_per_consumer *
                              QueryTile::kPanels * 128);
      load_rows<kElementBytes>(shared.q[group][ring.stage(number)], params.maps[kMapQ],
                               tile.sequence.q, tile.head, tile.first_query_of(params, group),
                               filled);
    }
  }
}

// No load fills the rows of Q past the last (query, head) pair. Stray values there would keep the
// references of the softmax moving.
HIPDNN_INLINE void clear_spare_rows(const ForwardParams& params, Shared& shared) {
  if (params.packed_heads * params.queries_per_consumer == 64) return;
  uint4* chunks = reinterpret_cast<uint4*>(shared.q);
  for (u32 i = threadIdx.x; i < sizeof shared.q / 16; i += blockDim.x) chunks[i] = {};
}

}  // namespace hipdnn::hopper
