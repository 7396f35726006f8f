// Softmax over a row that arrives a block at a time.
//
// Exponentials are taken relative to a reference that need not be the row's maximum, only close
// enough that nothing overflows. So references move only when some score is far above its own,
// which after a row's first block is rare, and most blocks neither find their maximum nor rescale
// the output.
#pragma once

#include "hopper/attention/parts.cuh"

namespace hipdnn::hopper {

struct OnlineSoftmax {
  // The largest weight: what FP8 holds, and little enough in 16 bits to keep the sums accurate.
  static constexpr float kLargest = Config::value_type == DataType::FP8_E5M2   ? 57344
                                    : Config::value_type == DataType::FP8_E4M3 ? 448
                                                                               : 256;
  // Exponents come from one FMA, which rounds the reference. Past this base-2 logit that would
  // show, and in the end overflow, so the reference is subtracted first.
  static constexpr float kLargestFused = 1024;

  // Rounding to a subnormal half gives an exponent in fixed point, in 64ths. The bias is a
  // half's, less the mean error.
  static constexpr float kFixedPointUnit = 0x1p-18f, kFixedPointBias = 15 - 0.0575f;

  float to_log2;  // positive: turns a score into a base-2 logit

  float gain_log2 = 0;  // every weight is 2 to this power too large, to suit FP8
  float reference[2];   // a score; -inf until the row has met a visible key
  float limit[2];       // a score above this needs raise_reference
  float offset[2];      // the FMA's addend
  float sum[2];         // this lane's share of the denominator
  float guess[2];       // the addend for the functions that guess

  // Halving a gain leaves every rounding as it was, and lets weights exceed their reference by 8
  // times. An amax needs the true maximum, and so no such room. Approximate weights follow no
  // rounding of the caller's, and need all the range that they can get.
  static HIPDNN_INLINE float gain_for(float scale_s) {
    if (!is_fp8(Config::value_type)) return 1;
    if (Config::approximates_exp) return 32;
    float gain = scale_s == 0 ? 1 : fabsf(scale_s);
    for (int i = 0; i < 3 && !uses(kAmax) && gain * 8 > kLargest; ++i) gain /= 2;
    return gain;
  }

  HIPDNN_INLINE void use_scale(float scale) {
    to_log2 = kScoresAreLogits || scale == 0 ? kLog2E : fabsf(scale) * kLog2E;
  }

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
    const float headroom =
        uses(kAmax) ? 0 : __fdividef(fmaxf(log2f(kLargest) - gain_log2, 0), to_log2);
    float subtracted[2];
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      float top[2] = {scores.at[row * 2], scores.at[row * 2 + 1]};
      HIPDNN_UNROLL
      for (int i = 2; i < kN / 4; ++i)
        top[i % 2] = fmaxf(top[i % 2], scores.at[i / 2 * 4 + row * 2 + i % 2]);
      const float highest = row_max(fmaxf(top[0], top[1]));
      const bool moves = highest > reference[row];
      correction[row] = moves ? fast_exp2((reference[row] - highest) * to_log2) : 1;
      reference[row] = moves ? highest : reference[row];
      sum[row] *= correction[row];

      const bool fuses = fabsf(reference[row] * to_log2) <= kLargestFused;
      limit[row] = fuses ? reference[row] + headroom : -infinity();
      offset[row] = fuses ? gain_log2 - reference[row] * to_log2 : gain_log2;
      subtracted[row] = fuses || reference[row] == -infinity() ? 0 : reference[row];
    }
    if (__any_sync(kAllLanes, subtracted[0] != 0 || subtracted[1] != 0)) {
      scores.each([&](float& score, int element) { score -= subtracted[scores.row_of(element)]; });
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

  // Must follow raise_reference, before either guess below. A row whose exponents do not come from
  // one FMA makes every guess fail.
  HIPDNN_INLINE void prepare_guesses() {
    for (int row = 0; row < 2; ++row) {
      guess[row] = Config::approximates_exp ? (offset[row] + kFixedPointBias) * kFixedPointUnit
                                            : offset[row];
      if (limit[row] == -infinity()) guess[row] = infinity();
      asm volatile("" : "+f"(guess[row]));  // or each step finds it anew
    }
  }

  // Finds the weights on the guess that no reference has to move, which spares the search of
  // may_overflow: a small sum shows that its terms are small. If the guess was wrong for the warp,
  // it says so and has changed only `out`.
  template <int kN, int kSteps>
  HIPDNN_INLINE bool try_weights(const Accumulator<kN>& scores, Fragments<kSteps>& out) {
    // FP8 has room for only eight weights as large as the reference's in one sum.
    constexpr int kPartials = is_fp8(Config::value_type) ? kN / 32 : 1,
                  kPartialTerms = kN / 2 / kPartials;
    float partials[kPartials][2] = {};
    Accumulator<kN> weights = scores;
    weights.each([&](float& weight, int element) {
      const int row = scores.row_of(element);
      weight = fast_exp2(fmaf(weight, to_log2, guess[row]));
      float& partial = partials[element / kPartialTerms][row];
      partial = element % kPartialTerms == 2 * row ? weight : partial + weight;
    });
    to_operand<Config::value_type>(out, weights);

    int top = 0;
    for (const auto& partial : partials)
      top = max(top, max(__float_as_int(partial[0]), __float_as_int(partial[1])));
    if (__any_sync(kAllLanes,
                   top > __float_as_int(is_fp8(Config::value_type) ? kLargest : 4 * kLargest)))
      return false;
    for (const auto& partial : partials) {
      sum[0] += partial[0];
      sum[1] += partial[1];
    }
    return true;
  }

  // The same for E4M3 without the exponential unit, which would take as long as the GEMMs. A
  // number in fixed point, read as the bits of a half, is 2 to its power within 3%: half of what
  // rounding to E4M3 then adds.
  template <int kN>
  HIPDNN_INLINE bool try_fixed_point_exponents(const Accumulator<kN>& scores,
                                               u32 (&fixed)[kN / 4]) const {
    constexpr u32 kLargestFixed = 0x5f00 / 16 * 0x10001;  // 448 in each half
    const float slope = to_log2 * kFixedPointUnit;
    u32 top = kLargestFixed;
    HIPDNN_UNROLL
    for (int i = 0; i < kN / 4; ++i) {
      const float* pair = &scores.at[2 * i];
      asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;"
          : "=r"(fixed[i])
          : "f"(fmaf(pair[0], slope, guess[i % 2])), "f"(fmaf(pair[1], slope, guess[i % 2])));
      top = max_of_halves(top, fixed[i]);
    }
    return __all_sync(kAllLanes, top == kLargestFixed);
  }

  // The tensor cores could sum the weights for less, but would miss the many that round to zero.
  template <int kSteps>
  HIPDNN_INLINE void approximate_weights(const u32* fixed, Fragments<kSteps>& out) {
    u32 partials[2] = {};
    // From the last word, the compiler needs no moves to free the registers of `out`.
    HIPDNN_UNROLL
    for (int i = kSteps * 4 - 1; i >= 0; --i) {
      u16 weights[2];
      HIPDNN_UNROLL
      for (int half = 0; half < 2; ++half) {
        const u32 halves = fixed[i / 2 * 4 + i % 2 + half * 2] * 16;
        partials[i % 2] =
            i >= kSteps * 4 - 2 && half == 0 ? halves : sum_of_halves(partials[i % 2], halves);
        asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(weights[half]) : "r"(halves));
      }
      out.at[i / 4][i % 4] = weights[0] | u32(weights[1]) << 16;
    }
    out.pin();
    for (int row = 0; row < 2; ++row) sum[row] += total_of_halves(partials[row]);
  }

  struct Total {
    RowSum denominator;
    float factor;  // normalises the row, but for the gain
  };

  // `sink` is one more logit in the denominator, or -inf.
  HIPDNN_INLINE Total total(int row, float sink) const {
    float logit = reference[row] * (kScoresAreLogits ? 1 : to_log2 * kLn2);
    float denominator = row_sum(sum[row]), numerator = 1;
    if (is_fp8(Config::value_type)) denominator *= exp2f(-gain_log2);
    if (uses(kSink) && sink != -infinity()) {
      const float highest = fmaxf(logit, sink);
      numerator = fast_exp2((logit - highest) * kLog2E);
      denominator = denominator * numerator + fast_exp2((sink - highest) * kLog2E);
      logit = highest;
    }
    return {{logit, denominator}, denominator == 0 ? 0 : __fdividef(numerator, denominator)};
  }
};

}  // namespace hipdnn::hopper
