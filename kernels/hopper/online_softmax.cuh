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
  // FP8 has no range to spare, and would round a row's largest weight unless that is exactly 1.
  static constexpr float kHeadroom = is_fp8(Config::type) ? 0 : 8;
  // A bias can be as large as float32 allows. Folding the reference into an FMA would then overflow
  // or lose the difference, so it is subtracted first.
  static constexpr bool kSubtractFirst = uses(kBias);
  static_assert(!kSubtractFirst || !uses(kScales));

  float to_log2;        // positive: turns a score into a base-2 logit
  float gain_log2 = 0;  // every weight is 2 to this power too large, to suit FP8
  float reference[2];   // a score; -inf until the row has met a visible key
  float sum[2];         // this lane's share of the denominator

  HIPDNN_INLINE void reset() {
    reference[0] = reference[1] = -infinity();
    sum[0] = sum[1] = 0;
  }

  HIPDNN_INLINE float limit(int row) const {
    return kHeadroom == 0 ? reference[row] : reference[row] + __fdividef(kHeadroom, to_log2);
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
      above |= max(top[0], top[1]) > __float_as_int(limit(row));
    }
    return __any_sync(kAllLanes, above);
  }

  // Moves the references that `scores` exceed. Gives the factor for what each row has summed so
  // far.
  template <int kN>
  HIPDNN_INLINE void raise_reference(const Accumulator<kN>& scores, float (&correction)[2]) {
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      float top[2] = {scores.at[row * 2], scores.at[row * 2 + 1]};
      HIPDNN_UNROLL
      for (int i = 2; i < kN / 4; ++i)
        top[i % 2] = fmaxf(top[i % 2], scores.at[i / 2 * 4 + row * 2 + i % 2]);
      const float highest = row_max(fmaxf(top[0], top[1]));
      const bool moves = highest > limit(row);
      correction[row] = moves ? fast_exp2((reference[row] - highest) * to_log2) : 1;
      reference[row] = moves ? highest : reference[row];
      sum[row] *= correction[row];
    }
  }

  template <int kN>
  HIPDNN_INLINE void exponentiate(Accumulator<kN>& scores) {
    float offset[2];
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      offset[row] =
          reference[row] == -infinity() ? 0 : reference[row] * (kSubtractFirst ? 1 : to_log2);
      if (uses(kScales)) offset[row] -= gain_log2;
    }
    scores.each([&](float& score, int element) {
      const int row = scores.row_of(element);
      score = fast_exp2(kSubtractFirst ? (score - offset[row]) * to_log2
                                       : fmaf(score, to_log2, -offset[row]));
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
