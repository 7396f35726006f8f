// How a key pass sums dQ over the tiles of a line. Its float32 sums are ordered as the accumulators
// of dQ^T are: for each block of queries, [column / 16][query / 8][lane] float4.
//
// Usually any block has any tile, and adds atomically to sums that other kernels clear and convert.
// With kOwnsLines one block takes a line's tiles in order. Each thread then reads back its own sums,
// from a scratch space that stays in L2, and the last tile that a query meets writes its dQ.
#pragma once

#include "gpu/numbers.h"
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
    const i64 first_row = kOwnsLines ? i64(blockIdx.x * heads + head - tile.head * heads) *
                                           round_up<u32>(params.args.seq_len_q, kBlockN)
                                     : scratch.first_row(params.args, tile.sequence.q, head);
    sums = scratch.dq_sums + first_row * kDqWidth + first_column() * kBlockN + first_query() * 16;
  }

  // Starts this consumer's share of dQ^T = K^T dS^T. dS has two buffers and one named barrier: a
  // consumer that has passed it knows that the other has done with the older.
  template <int kSteps>
  HIPDNN_INLINE void start(DqShare& dq, const OwnedA& keys, const Fragments<kSteps>& ds,
                           u32 step) const {
    constexpr int kDsBarrier = 3;
    auto& buffer = shared.ds[step % 2];
    store_transposed(buffer, consumer * 64, ds);
    fence_async_shared();
    barrier_sync(kDsBarrier, 128 * kConsumers);
    start_gemm<kType, kBlockM / 16>(dq, keys.columns(kDqWidth == 128 ? consumer : 0),
                                    buffer.rows(first_query()), false);
  }

  // Calls wait() for that GEMM, and adds its result to the sums. `factor` turns a sum into dQ.
  template <class Wait>
  HIPDNN_INLINE void finish(DqShare& dq, const Tile& tile, int head, int query, float factor,
                            Wait wait) {
    constexpr bool kHasRegisters = kDqWidth == 64;  // to fetch the sums while the GEMMs run
    DqShare earlier;
    if (kOwnsLines && kHasRegisters) fetch(earlier, tile, query);
    wait();
    dq.pin();
    if constexpr (!kOwnsLines) return stage(dq, query);
    if (!kHasRegisters) fetch(earlier, tile, query);
    dq.each([&](float& value, int element) { value += earlier.at[element]; });
    if (is_last(tile, query)) return write(dq, tile.sequence.q, head, query + first_query(), factor);
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i) __stcg(own_sums(query) + 32 * i, dq.piece(i));
  }

  // Starts to add the share that finish() staged. The fence is slow, so call it under a GEMM.
  HIPDNN_INLINE void send() {
    if (!kSumsDq || kOwnsLines || !unsent) return;
    fence_async_shared();
    __syncwarp();
    if (elected()) start_adding(unsent, staged(), sizeof staged());
    unsent = nullptr;
  }

 private:
  // Of this warp's share.
  HIPDNN_INLINE int first_column() const {
    return ((kDqWidth == 128 ? consumer * 4 : 0) + warp) * 16;
  }
  HIPDNN_INLINE int first_query() const { return kDqWidth == 128 ? 0 : consumer * kDqQueries; }

  HIPDNN_INLINE float4* own_sums(int query) const {
    return reinterpret_cast<float4*>(sums + query * kDqWidth) + lane_index();
  }

  HIPDNN_INLINE void fetch(DqShare& earlier, const Tile& tile, int query) const {
    const bool has_sums = uniform(tile.first_row) > 0;
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i)
      earlier.set_piece(i, has_sums ? __ldcg(own_sums(query) + 32 * i) : float4{});
  }

  // Each warp stages its own share, so that this needs no barrier.
  HIPDNN_INLINE StagedDq& staged() const { return shared.dq[4 * consumer + warp]; }

  HIPDNN_INLINE void stage(const DqShare& dq, int query) {
    if (Config::x & 64) {
      HIPDNN_UNROLL
      for (int i = 0; i < kDqQueries / 8; ++i) { const float4 v = dq.piece(i);
        gpu::ptx::red_add4(sums + i64(query) * kDqWidth + 128 * i + 4 * lane_index(), v.x, v.y, v.z, v.w); }
      return;
    }
    wait_for_stores_to_read();
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i) staged()[i][lane_index()] = dq.piece(i);
    unsent = sums + i64(query) * kDqWidth;
    if (Config::x & 128) send();
  }

  // Whether no later tile meets the block of queries.
  HIPDNN_INLINE bool is_last(const Tile& tile, int query) const {
    const int last_query = lesser(query + kBlockN, tile.sequence.q.length) - 1;
    const Range keys = tile.keys_seen_by(query, last_query);
    return uniform(keys.end <= greater(tile.first_row + kBlockM, keys.begin));
  }

  HIPDNN_INLINE void write(DqShare& dq, const Rows& queries, int head, int first, float factor) {
    const TensorArg& tensor = params.args.dq;
    const int column = first_column() + lane_index() % 2 * 8;
    first += lane_index() / 4 + lane_index() / 2 % 2 * 8;
    u16* data = static_cast<u16*>(tensor.data) + queries.offset<0>(tensor, head) + column;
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
  float* unsent = nullptr;  // where the staged share belongs
  float* sums;  // this warp's share of the head's first block
};

}  // namespace hipdnn::hopper
