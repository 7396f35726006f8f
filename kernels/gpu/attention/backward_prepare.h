// The start of backward: each query's RowTerms, and zeros in its sums for dQ. A block takes kBlockM
// queries, eight lanes to each.
#pragma once

#include "gpu/attention/row_terms.h"

namespace hipdnn::gpu {

constexpr int kRowLanes = 8, kRun = 8;

HIPDNN_INLINE RowTerms find_terms(const BackwardLaunch& launch, const Rows& queries, int head,
                                  int i, Real delta) {
  const AttentionArgs& args = launch.args;
  RowStats<Real> stats{stats_of(args, queries, head, i), 0};
  if (stats.shift == hidden_score()) return {infinity()};
  if (is_coarse(stats.shift, Config::q_type)) stats = launch.refined.at<Real>(queries, head, i);
  if (const TensorArg& d_stats = args.d_stats; kHas<kDstats>) {
    delta -= load_element<Real>(d_stats.data, d_stats.type,
                                queries.offset<kFeatures>(d_stats, head) + i * d_stats.stride[2]);
  }
  return {stats.shift, stats.rest * Real(kLog2E), delta};
}

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_prepare(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  wait_for_previous_kernel();
  static_assert(kBlockM % (kThreads / kRowLanes) == 0);
  const AttentionArgs& args = launch.args;
  const auto place = launch.order.place(block_index());
  const int head = place.head, member = thread_index() % kRowLanes;
  const OwnTile own = OwnTile::of(args, false, place.batch, place.tile, kBlockM);
  const Rows queries = own.sequence.q;
  const auto o = head_matrix<Config::o_type>(args.o, queries, head, args.head_dim_v);
  const auto d_o = head_matrix<Config::d_o_type>(args.d_o, queries, head, args.head_dim_v);
  // O carries the dropout scale, and the caller may take it out by something other than its
  // inverse.
  const Real scale = args.dropout_scale_inv.present()
                         ? args.dropout_scale.as<Real>() * args.dropout_scale_inv.as<Real>()
                         : 1;

  for (int row = thread_index() / kRowLanes; row < kBlockM; row += kThreads / kRowLanes) {
    const int i = own.row + row;
    Real dot = 0;
    for (int column = member * kRun; column < args.head_dim_v; column += kRowLanes * kRun) {
      const auto a = o.read<kRun>(i, column);
      const auto b = d_o.read<kRun>(i, column);
      repeat<kRun>([&](int c) {
        dot += to_real<Real, Config::o_type>(a.at[c]) * to_real<Real, Config::d_o_type>(b.at[c]);
      });
    }
    dot = team_sum(dot, kRowLanes);
    if (launch.dq_sums.data && i < queries.length) {
      auto* sums = reinterpret_cast<LaneOrderSums::Four*>(
          sums_at(launch.dq_sums, queries, head, 0, i, 0).corner);
      for (int run = member; run < launch.dq_sums.columns / 4; run += kRowLanes) sums[run] = {};
    }
    if (member != 0 || i >= queries.length) continue;
    row_terms(launch, queries, head)[i] = find_terms(launch, queries, head, i, scale * dot);
  }
}

}  // namespace hipdnn::gpu
