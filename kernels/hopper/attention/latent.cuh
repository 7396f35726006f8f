// The consumers for MLA, where V is the first columns of K and one buffer serves both GEMMs.
//
// Q and two blocks of keys fill shared memory. So a block's P V follows its own Q K^T, which frees
// the buffer a step sooner than forward.cuh would. Each consumer has half of O's columns. Only the
// first finds the weights, and each of its threads hands them to its twin in the second.
#pragma once

#include "hopper/attention/forward.cuh"

namespace hipdnn::hopper {

template <bool kLeads>
class LatentConsumer : Consumer {
 public:
  HIPDNN_INLINE LatentConsumer(const ForwardParams& params, Shared& shared)
      : Consumer(params, shared, kLeads ? 0 : 1) {}

  HIPDNN_INLINE void run() {
    while (open_tile()) {
      if (!kLeads) shared.q_ring[0].release(tiles - 1);
      softmax.reset();
      if (uses(kHeadScales)) softmax.use_scale(scale);
      o_started = false;
#pragma unroll 1
      do take_block();
      while (key < end);
      if (kLeads) write_stats(tiles - 1);
      hand_over<0>(factor);
      write_output(tiles - 1);
    }
  }

 private:
  HIPDNN_INLINE void take_block() {
    float correction[2] = {1, 1};
    shared.k_ring.wait(blocks);
    if (kLeads) find_weights(correction);
    hand_over<kKeySteps>(correction);
    if (o_started && __any_sync(kAllLanes, correction[0] != 1 || correction[1] != 1))
      scale_output(correction);
    o.pin();
    start_values_gemm(shared.k[shared.k_ring.stage(blocks)], o_started);
    wait_gemms<0>(o, p);
    shared.k_ring.release(blocks++);
    o_started = true;
    key += kBlockN;
  }

  HIPDNN_INLINE void find_weights(float (&correction)[2]) {
    const Tile& tile = shared.work[tiles - 1];
    Scores s;
    start_scores_gemm(s);
    wait_gemms<0>(s);
    if (key + kBlockN >= end) shared.q_ring[0].release(tiles - 1);
    adjust_scores(s, tile);
    if (!o_started || softmax.may_overflow(s)) softmax.raise_reference(s, correction);
    softmax.exponentiate(s);
    to_operand<kValueType>(p, s);
  }

  // The first kSteps of P, and a factor for each row. The turns guard the buffer.
  template <int kSteps>
  HIPDNN_INLINE void hand_over(float (&factors)[2]) {
    turns.take();
    HIPDNN_UNROLL
    for (int step = 0; step != kSteps; ++step)
      pass(reinterpret_cast<uint4&>(p.at[step]), shared.weights[step][threadIdx.x % 128]);
    for (int row = 0; row < 2; ++row) pass(factors[row], shared.factors[lane_row(row)]);
    turns.pass();
    p.pin();
  }

  template <class T>
  static HIPDNN_INLINE void pass(T& own, T& buffer) {
    kLeads ? buffer = own : own = buffer;
  }
};

}  // namespace hipdnn::hopper
