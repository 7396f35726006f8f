// Coarse stats are found again from the very scores that backward differentiates: see
// common/row_stats.h. The portable kernel that does so cannot round as products of parts do, so
// with kInParts a query pass does it again.
#pragma once

#include "hopper/attention/scores.cuh"

namespace hipdnn::hopper {

// Over a lane's part of its two rows.
class StatsSearch {
 public:
  template <int kN>
  HIPDNN_INLINE void add(Accumulator<kN>& logits) {
    float top[2] = {highest[0], highest[1]};
    logits.each([&](float logit, int element) {
      top[logits.row_of(element)] = fmaxf(top[logits.row_of(element)], logit);
    });
    for (int row = 0; row < 2; ++row) raise(row, top[row]);
    logits.each([&](float logit, int element) {
      sum[logits.row_of(element)] += weight(logits.row_of(element), logit);
    });
  }

  // Corrects the terms of the row's query, if its stats are coarse.
  HIPDNN_INLINE void write(const BackwardParams& params, int row, const Rows& queries, int head,
                           int query) {
    const AttentionArgs& args = params.args;
    float sink = -infinity();
    if (uses(kSink))
      sink = load_element<float>(args.sink.data, args.sink.type, head * args.sink.stride[1]);
    raise(row, fmaxf(row_max(highest[row]), sink));
    const float total = row_sum(sum[row]) + weight(row, sink);
    if (query >= queries.length || lane_index() % 4 != 0) return;
    const float stats = static_cast<const float*>(
        args.stats.data)[queries.offset<kPacked>(args.stats, head) + query * args.stats.stride[2]];
    if (!is_coarse(stats, DataType::FLOAT)) return;
    params.scratch.set_stats(params.scratch.first_row(args, queries, head) + query,
                             refined(stats, DataType::FLOAT, {highest[row], logf(total)}));
  }

 private:
  HIPDNN_INLINE float weight(int row, float logit) const {
    return logit == -infinity() ? 0 : fast_exp2((logit - highest[row]) * kLog2E);
  }

  HIPDNN_INLINE void raise(int row, float top) {
    const float old = highest[row];
    highest[row] = top;
    sum[row] *= weight(row, old);
  }

  float highest[2] = {-infinity(), -infinity()}, sum[2] = {};
};

}  // namespace hipdnn::hopper
