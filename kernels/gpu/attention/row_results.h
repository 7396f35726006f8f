// The end of a forward row, once all its keys are summed: the sink, the statistics and the scales.
#pragma once

#include "gpu/attention/scores.h"

namespace hipdnn::gpu {

// With FP8 queries, exp(S - max) * scale_s is rounded to their type before it meets V.
constexpr bool kRoundsWeights = sizeof(Stored<Config::q_type>) == 1;

// The largest score of a row, and the sum of exp(score - max).
struct RowTotal {
  Real max, sum;
};

// exp(score - max), where both may be -inf.
HIPDNN_INLINE Real weight_of(Real score, Real max) {
  return score == hidden_score() ? 0 : exp(score - max);
}

HIPDNN_INLINE RowTotal with_sink(const AttentionArgs& args, int head, RowTotal keys) {
  if (!kHas<kSink>) return keys;
  const Real sink = load_element<Real>(args.sink.data, args.sink.type, head * args.sink.stride[1]);
  const Real top = max(keys.max, sink);
  return {top, keys.sum * weight_of(keys.max, top) + weight_of(sink, top)};
}

// What multiplies every row's weighted mean of V, up to scale_o.
HIPDNN_INLINE Real output_scale(const AttentionArgs& args, int b, int head) {
  Real scale = args.dropout_scale.as<Real>();
  if constexpr (kHas<kScales>) {
    scale *= args.descale_s.as<Real>() * args.descale_values<Real>(b, head);
    if constexpr (!kRoundsWeights) scale *= args.scale_s.as<Real>();
  }
  return scale;
}

HIPDNN_INLINE void write_statistic(const AttentionArgs& args, const TensorArg& tensor,
                                   DataType type, const Rows& queries, int head, int i,
                                   Real value) {
  if (i >= rows_written(tensor, args.starts_q, queries, args.seq_len_q)) return;
  store_element(tensor.data, type, queries.offset<kFeatures>(tensor, head) + i * tensor.stride[2],
                value);
}

// Returns the factor that normalises the weights of query i, which is also its largest probability.
// Of the lanes that share the row, the one that `writes` stores its statistics.
HIPDNN_INLINE Real finish_row(const AttentionArgs& args, const Rows& queries, int head, int i,
                              RowTotal keys, bool writes) {
  RowTotal total = with_sink(args, head, keys);
  const Real keys_weight = kHas<kSink> ? weight_of(keys.max, total.max) : 1;
  if (i >= queries.length) total = {hidden_score(), 0};
  const bool empty = total.sum == 0;

  if (kHas<kStats> && writes) {
    write_statistic(args, args.stats, Config::stats_type, queries, head, i,
                    empty ? hidden_score() : total.max + log(total.sum));
  }
  if (kHas<kMaxOrSumExp> && writes && args.max.present()) {
    write_statistic(args, args.max, args.max.type, queries, head, i, total.max);
  }
  if (kHas<kMaxOrSumExp> && writes && args.sum_exp.present()) {
    write_statistic(args, args.sum_exp, args.sum_exp.type, queries, head, i, total.sum);
  }
  return empty ? 0 : keys_weight * reciprocal(total.sum);
}

// Normalises and scales the weighted sums of V.
struct OutputRule {
  Real scale, scale_o;
  Real amax_s = 0, amax_o = 0;  // the largest probability and output that this lane has seen

  static HIPDNN_INLINE OutputRule of(const AttentionArgs& args, int b, int head) {
    return {output_scale(args, b, head), kHas<kScales> ? args.scale_o.as<Real>() : 1};
  }

  HIPDNN_INLINE Real operator()(Real sum, Real normaliser) {
    const Real value = normaliser == 0 ? 0 : sum * (normaliser * scale);
    amax_s = max(amax_s, normaliser);
    amax_o = max(amax_o, abs(value));
    return value * scale_o;
  }

  // The whole warp calls this.
  HIPDNN_INLINE void record(Amax* amax) const {
    if (!kHas<kAmax>) return;
    record_largest(&amax->s, float(amax_s));
    record_largest(&amax->o, float(amax_o));
  }
};

}  // namespace hipdnn::gpu
