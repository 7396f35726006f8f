// What the producers and the consumers of attention backward share: a tile, and shared memory.
#pragma once

#include "hopper/attention/block_walk.cuh"
#include "hopper/attention/capture_gradients.cuh"
#include "hopper/attention/parts.cuh"
#include "nvidia/tma.cuh"
#include "nvidia/work_queue.cuh"

namespace hipdnn::hopper {

constexpr DataType kType = Config::type;
constexpr bool kOwnsKeys = Config::finds_dk || Config::finds_dv;
constexpr bool kNeedsDs = Config::finds_dk || Config::finds_dq;
constexpr bool kFindsDa = kOwnsKeys ? Config::finds_dk : Config::finds_dq;
constexpr bool kFindsDb = Config::finds_dv, kFindsStats = !kFindsDa && !kFindsDb;
constexpr bool kSumsDq = kOwnsKeys && Config::finds_dq, kOwnsLines = Config::owns_lines;
constexpr bool kAddsAtomically = kSumsDq && !kOwnsLines;

constexpr int kConsumers = Config::consumers, kBlockM = 64 * kConsumers, kBlockN = Config::block_n;
constexpr int kWidthA = Config::head_dim_qk, kWidthB = Config::head_dim_v;

// The consumers share dQ^T by columns of K if it has two panels, else by queries.
constexpr int kDqWidth = Config::dq_width;
constexpr int kDqQueries = kDqWidth == 128 ? kBlockN : kBlockN / 2;
static_assert(!kSumsDq || (kConsumers == 2 && kWidthA <= 128 && kDqQueries % 8 == 0));
static_assert(!kStagesValues || kBlockM == kStagedRows);

struct Tile {
  Sequence sequence;
  int head, first_head_q;
  int first_row;
  int split;      // its place in the KeySplits, or -1 if the tile is whole
  Range columns;  // streamed once for each of streamed_heads()
  int steps;
  Range kept, solid;  // as in KeyMask

  HIPDNN_INLINE const Rows& owned() const { return kOwnsKeys ? sequence.kv : sequence.q; }

  HIPDNN_INLINE Range keys_seen_by(int first, int last) const {
    const Range keys = sequence.keys_seen_by<Config::features>(first, last);
    return uses(kKeyMask) ? overlap(keys, kept) : keys;
  }
};

// In a key pass, the query heads that a tile takes.
HIPDNN_INLINE int streamed_heads(const BackwardParams& params) {
  return kOwnsKeys ? params.tile_heads : 1;
}

HIPDNN_INLINE bool has_coarse_stats(const BackwardParams& params) {
  return uniform(__ldcg(params.scratch.refined.is_used));
}

using OwnedA = OperandTile<kBlockM, kWidthA * 2>;
using OwnedB = OperandTile<kBlockM, kWidthB * 2>;
using StreamedA = OperandTile<kBlockN, kWidthA * 2>;
using StreamedB = OperandTile<kBlockN, kWidthB * 2>;
using StagedDq = float4[kDqQueries / 8][32];  // a warp's share

struct alignas(128) QueryTerms {
  float shift[kBlockN], stats[kBlockN], delta[kBlockN];
};

struct Shared {
  using BiasTile = SharedTile<kOwnsKeys ? kBlockN : kBlockM, (kOwnsKeys ? kBlockM : kBlockN) * 2>;
  using Results = SharedTile<16, 2 * greater(kFindsDb ? kWidthB : 8, kFindsDa ? kWidthA : 8)>;

  OwnedA owned_a[Config::owned_stages];
  Buffers<OwnedB, kNeedsDs> owned_b;
  StreamedA a[2];
  Buffers<StreamedB, kFindsStats ? 0 : Config::stages_b> b;
  Buffers<SharedTile<kBlockN, kBlockM * 2>, kSumsDq ? 2 : 0> ds;  // [query, key]
  Buffers<BiasTile, Config::bias_stages> bias;
  Buffers<Results, 4 * kConsumers * Config::result_stages> results;  // on their way to TMA
  // TMA adds these to memory up to 9% slower if they do not start on 128 bytes.
  alignas(128) Buffers<StagedDq, kAddsAtomically ? 4 * kConsumers : 0> dq;
  Buffers<QueryTerms, kOwnsKeys ? 2 : 0> terms;
  Ring<Config::owned_stages> owned_a_ring;
  Ring<1> owned_b_ring;
  Ring<2> a_ring;  // covers `terms`, `steps` and `staging` too
  Ring<Config::stages_b> b_ring;
  Ring<2> ds_ring;  // only its `filled`: see dq_sums.cuh
  Ring<greater(Config::bias_stages, 1)> bias_ring;
  WorkQueue<Tile> work;
  Buffers<KeptStep, uses(kBlockKinds) ? 2 : 0> steps;
  Buffers<Staging<kOwnsKeys, 2>, kStagesValues> staging;
  Buffers<FoldedRows<kBlockN>, Config::diagonal_terms ? 4 * kConsumers : 0> folded;

  HIPDNN_INLINE void init() {
    owned_a_ring.init(4 * kConsumers);
    owned_b_ring.init(4 * kConsumers);
    a_ring.init(4 * kConsumers, 1 + kStagingWarps);
    b_ring.init(4 * kConsumers);
    ds_ring.init(1, 4 * kConsumers);
    bias_ring.init(4 * kConsumers);
    work.init(4 * kConsumers + 1);
  }
};
static_assert(sizeof(Shared) <= Config::shared_bytes);

}  // namespace hipdnn::hopper
