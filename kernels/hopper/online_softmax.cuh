// Softmax over a row that arrives a block at a time.
//
// Exponentials are taken relative to a reference that need not be the row's maximum, only close
// enough that nothing overflows. So the reference moves only when a score exceeds it by a factor
// of 2^kHeadroom, which after a row's first block is rare, and most blocks neither find their
// maximum nor rescale the output.
#pragma once

#include "hopper/scores.cuh"

namespace hipdnn::hopper {

HIPDNN_INLINE float polynomial_exp2(float x) {
  x = fmaxf(x, -127);
  const float shifted = __fadd_rd(x, 12582912.f), fraction = x - (shifted - 12582912.f);
  const float power =
      fmaf(fmaf(fmaf(0.0771191f, fraction, 0.2275644f), fraction, 0.6951461f), fraction, 1.f);
  return __int_as_float(__float_as_int(power) + (__float_as_int(shifted) << 23));
}

struct OnlineSoftmax {
  static constexpr float kHeadroom = 8;
  // A bias can be as large as float32 allows. Folding the reference into an FMA would then overflow
  // or lose the difference, so it is subtracted first.
  static constexpr bool kSubtractFirst = uses(kBias);

  float to_log2;       // positive: turns a score into a base-2 logit
  float reference[2];  // a score; -inf until the row has met a visible key
  float sum[2];        // this lane's share of the denominator

  HIPDNN_INLINE void reset() {
    reference[0] = reference[1] = -infinity();
    sum[0] = sum[1] = 0;
  }

  HIPDNN_INLINE float limit(int row) const {
    return reference[row] + __fdividef(kHeadroom, to_log2);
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
    }
    scores.each([&](float& score, int element) {
      const int row = scores.row_of(element);
      score = kSubtractFirst ? (score - offset[row]) * to_log2 : fmaf(score, to_log2, -offset[row]);
#if X_NOEXP
#elif X_EMU
      score = element / 2 % X_EMU == X_EMU - 1 ? polynomial_exp2(score) : fast_exp2(score);
#else
      score = fast_exp2(score);
#endif
#if X_NOSUM
      if (element < 4)
#endif
        sum[row] += score;
    });
  }

  struct Total {
    float stats;   // the logarithm of the denominator
    float factor;  // normalises the row
  };

  // `sink` is one more logit in the denominator, or -inf.
  HIPDNN_INLINE Total total(int row, float sink) const {
    float logit = reference[row] * (kScoresAreLogits ? 1 : to_log2 * kLn2);
    float denominator = row_sum(sum[row]), numerator = 1;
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
