// How a key pass finds dQ. Both consumers put a step's dS in shared memory, and each multiplies a
// share of dQ^T = K^T dS^T. That happens one step later, so that they need not run in lockstep, and
// one's GEMMs can hide the other's exponentials.
//
// The float32 sums over a line's tiles are ordered as the accumulators are: for each block of
// queries, [column / 16][query / 8][lane] float4. Usually any block has any tile, and adds
// atomically to sums that other kernels clear and convert. With kOwnsLines one block takes a line's
// tiles in order. Each thread then reads back its own sums, from a scratch space that stays in L2,
// and the last tile that a query meets writes its dQ.
#pragma once

#include "hopper/attention/backward_shared.cuh"

namespace hipdnn::hopper {

using DqShare = Accumulator<kDqQueries>;

class DqSums {
 public:
  HIPDNN_INLINE DqSums(const BackwardParams& params, Shared& shared, int consumer, int warp)
      : params(params), shared(shared), consumer(consumer), warp(warp) {}

  HIPDNN_INLINE void begin_head(const Tile& tile, int head) {
    const QueryScratch& scratch = params.scratch;
    const int heads = streamed_heads(params);
    const i64 first_row = kOwnsLines ? i64(blockIdx.x * heads + head - tile.first_head_q) *
                                           round_up<u32>(params.args.seq_len_q, kBlockN)
                                     : scratch.first_row(params.args, tile.sequence.q, head);
    head_sums =
        scratch.dq_sums + first_row * kDqWidth + first_column() * kBlockN + first_query() * 16;
  }

  // A step's buffer is free once both consumers have announced the step before.
  template <int kSteps>
  HIPDNN_INLINE void put(const Fragments<kSteps>& ds, u32 step) const {
    store_transposed(shared.ds[step % 2], consumer * 64, ds);
  }

  // Follows put(), a fence, and finish() for the step before.
  HIPDNN_INLINE void announce(u32 step, int head, int query) {
    if (elected()) shared.ds_ring.filled[step % 2].arrive();
    latest = {head_sums + i64(query) * kDqWidth, head, query};
  }

  // The three calls below are for the step that was announced last.
  template <int kQueries>
  HIPDNN_INLINE void start(Accumulator<kQueries>& dq, const OwnedA& keys, u32 step) const {
    shared.ds_ring.wait(step);
    start_gemm<kType, kBlockM / 16>(dq, keys.columns(kDqWidth == 128 ? consumer : 0),
                                    shared.ds[step % 2].rows(first_query()), false);
  }

  // Calls wait() for that GEMM, and adds its result to the sums. `factor` turns a sum into dQ.
  template <class Wait>
  HIPDNN_INLINE void finish(DqShare& dq, const Tile& tile, float factor, Wait wait) {
    constexpr bool kHasRegisters = kDqWidth == 64;  // to fetch the sums while the GEMMs run
    DqShare earlier;
    if (kOwnsLines && kHasRegisters) fetch(earlier, tile);
    wait();
    if constexpr (!kOwnsLines) return stage(dq);
    if (!kHasRegisters) fetch(earlier, tile);
    dq.each([&](float& value, int element) { value += earlier.at[element]; });
    if (is_last(tile)) return write(dq, tile.sequence.q, factor);
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i) __stcg(own_sums() + 32 * i, dq.piece(i));
  }

  // Follows finish() and a fence.
  HIPDNN_INLINE void send() const {
    if (!kOwnsLines && elected()) start_adding(latest.sums, staged(), sizeof(StagedDq));
  }

 private:
  // Of this warp's share.
  HIPDNN_INLINE int first_column() const {
    return ((kDqWidth == 128 ? consumer * 4 : 0) + warp) * 16;
  }
  HIPDNN_INLINE int first_query() const { return kDqWidth == 128 ? 0 : consumer * kDqQueries; }

  // Each warp stages its own share, so that this needs no barrier.
  HIPDNN_INLINE StagedDq& staged() const { return shared.dq[4 * consumer + warp]; }

  HIPDNN_INLINE void stage(const DqShare& dq) const {
    wait_for_stores_to_read();
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i) staged()[i][lane_index()] = dq.piece(i);
  }

  HIPDNN_INLINE float4* own_sums() const {
    return reinterpret_cast<float4*>(latest.sums) + lane_index();
  }

  HIPDNN_INLINE void fetch(DqShare& earlier, const Tile& tile) const {
    const bool has_sums = uniform(tile.first_row) > 0;
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i)
      earlier.set_piece(i, has_sums ? __ldcg(own_sums() + 32 * i) : float4{});
  }

  // Whether no later tile meets the block of queries.
  HIPDNN_INLINE bool is_last(const Tile& tile) const {
    const int last_query = lesser(latest.query + kBlockN, tile.sequence.q.length) - 1;
    const Range keys = tile.keys_seen_by(latest.query, last_query);
    return uniform(keys.end <= greater(tile.first_row + kBlockM, keys.begin));
  }

  HIPDNN_INLINE void write(const DqShare& dq, const Rows& queries, float factor) const {
    const TensorArg& tensor = params.args.dq;
    const int column = first_column() + lane_index() % 2 * 8;
    const int first = latest.query + first_query() + lane_index() / 4 + lane_index() / 2 % 2 * 8;
    u16* data = static_cast<u16*>(tensor.data) + queries.offset<0>(tensor, latest.head) + column;
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; i += 2) {
      const bool has_second = i + 1 < kDqQueries / 8;
      const uint4 words = transposed_chunk<kType>(dq.piece(i), dq.piece(i + has_second), factor);
      const int query = first + 8 * i;
      if (column < kWidthA && query < queries.length && (has_second || lane_index() % 4 < 2))
        *reinterpret_cast<uint4*>(data + query * tensor.stride[2]) = words;
    }
  }

  const BackwardParams& params;
  Shared& shared;
  const int consumer, warp;
  float* head_sums;  // this warp's share of the head's first block
  struct {
    float* sums;
    int head, query;
  } latest;
};

}  // namespace hipdnn::hopper
