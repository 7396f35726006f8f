// The score rule turns an element of Q K^T into the logit that softmax sees:
//
//   x = scale * q . k      score = c tanh(x / c) + bias - slope[b, h] * |j - i - diagonal|
//
// Every engine calls it in both directions, and plans from its traits. A new term needs a feature
// bit and its arguments in common/attention.h, lib/problems/attention.cpp to read them, and this
// file. A score_mod (common/score_program.h) takes x, and goes with none of the other terms.
#pragma once

#include "common/attention.h"
#include "common/elementary.h"

namespace hipdnn {

constexpr u32 kScoreRuleFeatures =
    kSoftcap | kBias | kKeepMask | kAlibi | kScoreMod | kScoreDerivative;

// What the rule asks of a kernel, with dropout counted in where it has the same effect.
struct ScoreTraits {
  bool only_scales;      // a kernel may fold the scale into its exponential, and skip the rule
  bool has_derivative;   // backward keeps a second tile, of derivatives
  bool needs_registers;  // beyond the scores, which the largest tiles leave no room for
  bool is_expensive;     // computing a score twice costs more than saving a GEMM gains

  static HIPDNN_INLINE constexpr ScoreTraits of(u32 features) {
    return {!(features & kScoreRuleFeatures), (features & (kSoftcap | kScoreDerivative)) != 0,
            (features & (kScoreRuleFeatures | kMaskMod | kDropout)) != 0,
            (features & (kSoftcap | kBias | kScoreMod | kDropout)) != 0};
  }
};

// V is T, or on the CPU a vector of T, and Bits is as in Elementary. A GPU kernel passes constant
// features, and the terms that it lacks compile to nothing.
template <class T, class V, class Bits>
struct ScoreRule {
  using Math = Elementary<T, V, Bits>;

  struct Score {
    V value;
    V derivative;  // by x
  };

  u32 features;
  T scale, softcap, softcap_inverse;

  static HIPDNN_INLINE ScoreRule of(const AttentionArgs& args, u32 features, T scale) {
    return {features, scale, T(args.softcap), T(args.softcap_inverse)};
  }

  // The part of the rule that depends only on the head.
  HIPDNN_INLINE V slope(const AttentionArgs& args, int b, int head) const {
    if (!(features & kAlibi)) return V{};
    if (const TensorArg& given = args.alibi_slopes; given.present()) {
      const i64 offset = b * given.stride[0] + head * given.stride[1];
      return Math::all(load_element<T>(given.data, given.type, offset));
    }
    // The standard slopes fall from 1 to 2^-8 in `power` steps. Later heads lie between those.
    int power = 1;
    while (power <= args.heads_q / 2) power *= 2;
    const int half_steps = head < power ? 2 * (head + 1) : 2 * (head - power) + 1;
    return Math::exp2(Math::all(T(-4 * i64(half_steps)) / T(power)));
  }

  // `distance` is that of the key from the diagonal. Each rounding is spelled out, so that all
  // kernels of a device give a score the same bits: see common/row_stats.h.
  HIPDNN_INLINE Score operator()(V qk, V bias, V slope, V distance) const {
    const bool is_capped = features & kSoftcap;
    Score score =
        after_cap(is_capped ? Math::scaled_tanh(qk * scale, softcap, softcap_inverse) : qk, bias,
                  slope, distance);
    // A key that the bias hides stays hidden even if q . k is NaN.
    if (features & kBias) score.value = hides(bias) ? -Math::infinity() : score.value;
    return score;
  }

  HIPDNN_INLINE auto hides(V bias) const {
    return bias == (features & kKeepMask ? V{} : -Math::infinity());
  }

  // The same in two instructions less, for a kernel that looks for NaN itself. With kSoftcap, `qk`
  // has been scaled and capped.
  HIPDNN_INLINE Score after_cap(V qk, V bias, V slope, V distance) const {
    const V addend = features & kBias && !(features & kKeepMask) ? bias : V{};
    Score score{Math::multiply_add(qk, Math::all(scale), addend), Math::all(1)};
    if (features & kSoftcap) {
      const V tanh = qk * softcap_inverse;
      score = {features & kBias ? qk + addend : qk, 1 - tanh * tanh};
      // It is never NaN under a bias, where it may meet the weight 0 of a hidden key.
      if (features & kBias) score.derivative = score.derivative > 0 ? score.derivative : V{};
    }
    if (features & kAlibi)
      score.value = Math::multiply_add(-slope, Math::abs(distance), score.value);
    if (features & kKeepMask) score.value = hides(bias) ? -Math::infinity() : score.value;
    return score;
  }
};

}  // namespace hipdnn
