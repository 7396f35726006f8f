// The end of decoding: merges the results (m_s, Z_s, O_s) of the blocks that shared a row's keys.
//
//   m = max m_s     Z = sum Z_s exp(m_s - m)     O = sum O_s exp(m_s - m) / Z
//
// A team of lanes takes four columns of one row, and shares the splits.
#pragma once

#include "gpu/attention/row_results.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kHelperThreads,
                         1) void attention_merge(const HIPDNN_GRID_CONSTANT ForwardLaunch launch) {
  wait_for_previous_kernel();
  const AttentionArgs& args = launch.args;
  const KeySplit& split = launch.split;
  const u32 runs = split.columns / 4, rows = split.pack * args.tokens_q;
  const u32 teams = args.stored_batch() * args.heads_q * args.tokens_q * runs;

  // Spare teams repeat the last one's work, since shuffles need every lane.
  const u32 wanted = block_index() * (kHelperThreads / split.team) + thread_index() / split.team;
  const u32 team = lesser(wanted, teams - 1), member = thread_index() % split.team;
  const u32 run = team % runs, row = team / runs % rows, packed_head = team / runs / rows;
  const i64 first = i64(packed_head) * split.splits * rows + row;
  const RowTotal* totals = static_cast<const RowTotal*>(split.totals) + first;
  const auto* outputs = static_cast<const Elements<kReal, 4>*>(split.outputs) + first * runs + run;

  RowTotal total{hidden_score(), 0};
  for (i64 s = member; s < split.splits; s += split.team) {
    total.max = max(total.max, totals[s * rows].max);
  }
  total.max = team_max(total.max, split.team);

  Real sums[4] = {};
  for (i64 s = member; s < split.splits; s += split.team) {
    const RowTotal partial = totals[s * rows];
    const Elements<kReal, 4> output = outputs[s * rows * runs];
    const Real weight = weight_of(partial.max, total.max);
    total.sum += weight * partial.sum;
    repeat<4>([&](int c) { sums[c] += weight * output.at[c]; });
  }
  total.sum = team_sum(total.sum, split.team);
  repeat<4>([&](int c) { sums[c] = team_sum(sums[c], split.team); });

  const u32 flat_head = packed_head * split.pack + row % split.pack;
  const int head = flat_head % args.heads_q;
  const StoredQuery query =
      StoredQuery::at<kFeatures>(args, flat_head / args.heads_q, row / split.pack);
  const Rows& queries = query.queries;
  const int i = query.index;
  const bool writes = wanted < teams && member == 0;
  const Real normaliser = finish_row(args, queries, head, i, total, writes && run == 0);
  const auto o = output_matrix<Config::o_type>(args.o, args.starts_q, queries, args.seq_len_q, head,
                                               args.head_dim_v);
  OutputRule rule = OutputRule::of(args, queries.batch, head);
  repeat<4>([&](int c) {
    const int column = run * 4 + c;
    const Real value = rule(sums[c], normaliser);
    if (writes && o.has_row(i) && column < o.columns) {
      o.data[o.row_offset(i) + column * o.column_stride] = from_real<Config::o_type>(value);
    }
  });
  rule.record(launch.amax);
}

}  // namespace hipdnn::gpu
