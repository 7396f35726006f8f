// Softmax over a row that arrives a block at a time.
//
// Exponentials are taken relative to a reference that need not be the row's maximum, only close
// enough that nothing overflows. So the reference moves only when a score exceeds it by a factor
// of 2^kHeadroom, which after a row's first block is rare, and most blocks neither find their
// maximum nor rescale the output.
#pragma once

#include "hopper/scores.cuh"

namespace hipdnn::hopper {

struct OnlineSoftmax {
  // FP8 has little range to spare, and an amax needs the true maximum.
  static constexpr float kHeadroom = uses(kAmax) ? 0 : is_fp8(Config::type) ? 3 : 8;
  // Exponents come from one FMA, which rounds the reference. Past this base-2 logit that would
  // show, and in the end overflow, so the reference is subtracted first.
  static constexpr float kLargestFolded = 1024;

  float to_log2;  // positive: turns a score into a base-2 logit

  float gain_log2 = 0;  // every weight is 2 to this power too large, to suit FP8
  float reference[2];   // a score; -inf until the row has met a visible key
  float limit[2];       // a score above this needs raise_reference
  float offset[2];      // the FMA's addend
  float sum[2];         // this lane's share of the denominator

  HIPDNN_INLINE void reset() {
    reference[0] = reference[1] = -infinity();
    sum[0] = sum[1] = 0;
  }

  // Whether any score in the warp may be above its row's limit. Floats order like their bits
  // against a positive limit, and the integer maximum takes three operands where the float one
  // takes two.
  template <int kN>
  HIPDNN_INLINE bool may_overflow(const Accumulator<kN>& scores) const {
    bool above = false;
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      int top[2] = {0, 0};
      HIPDNN_UNROLL
      for (int i = 0; i < kN / 8; ++i) {
        const float* pair = &scores.at[i * 4 + row * 2];
        top[i % 2] = max(max(top[i % 2], __float_as_int(pair[0])), __float_as_int(pair[1]));
      }
      above |= max(top[0], top[1]) > __float_as_int(limit[row]);
    }
    return __any_sync(kAllLanes, above);
  }

  // Moves the references that `scores` exceed. Gives the factor for what each row has summed so
  // far.
  template <int kN>
  HIPDNN_INLINE void raise_reference(Accumulator<kN>& scores, float (&correction)[2]) {
    const float headroom = __fdividef(kHeadroom, to_log2);
    float unfolded[2];
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      float top[2] = {scores.at[row * 2], scores.at[row * 2 + 1]};
      HIPDNN_UNROLL
      for (int i = 2; i < kN / 4; ++i)
        top[i % 2] = fmaxf(top[i % 2], scores.at[i / 2 * 4 + row * 2 + i % 2]);
      const float highest = row_max(fmaxf(top[0], top[1]));
      const bool moves = highest > reference[row] + headroom;
      correction[row] = moves ? fast_exp2((reference[row] - highest) * to_log2) : 1;
      reference[row] = moves ? highest : reference[row];
      sum[row] *= correction[row];

      const bool folds = fabsf(reference[row] * to_log2) <= kLargestFolded;
      limit[row] = folds ? reference[row] + headroom : -infinity();
      offset[row] = folds ? gain_log2 - reference[row] * to_log2 : gain_log2;
      unfolded[row] = folds || reference[row] == -infinity() ? 0 : reference[row];
    }
    if (__any_sync(kAllLanes, unfolded[0] != 0 || unfolded[1] != 0)) {
      scores.each([&](float& score, int element) { score -= unfolded[scores.row_of(element)]; });
    }
  }

  template <int kN>
  HIPDNN_INLINE void exponentiate(Accumulator<kN>& scores) {
    scores.each([&](float& score, int element) {
      const int row = scores.row_of(element);
      score = fast_exp2(fmaf(score, to_log2, offset[row]));
      sum[row] += score;
    });
  }

  struct Total {
    float stats;   // the logarithm of the denominator
    float factor;  // normalises the row, but for the gain
  };

  // `sink` is one more logit in the denominator, or -inf.
  HIPDNN_INLINE Total total(int row, float sink) const {
    float logit = reference[row] * (kScoresAreLogits ? 1 : to_log2 * kLn2);
    float denominator = row_sum(sum[row]), numerator = 1;
    if (uses(kScales)) denominator *= exp2f(-gain_log2);
    if (uses(kSink) && sink != -infinity()) {
      const float highest = fmaxf(logit, sink);
      numerator = fast_exp2((logit - highest) * kLog2E);
      denominator = denominator * numerator + fast_exp2((sink - highest) * kLog2E);
      logit = highest;
    }
    return {logit + __logf(denominator), denominator == 0 ? 0 : __fdividef(numerator, denominator)};
  }
};

}  // namespace hipdnn::hopper
