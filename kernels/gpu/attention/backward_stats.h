// Finds the stats again for the rare rows in which they are coarse: see common/row_stats.h. A block
// scans kScannedTiles tiles of queries, and runs the forward pass without V on any that need it.
#pragma once

#include "gpu/attention/forward_block.h"
#include "gpu/attention/row_terms.h"

namespace hipdnn::gpu {

// The same in every warp.
template <int kRows>
HIPDNN_INLINE bool any_coarse(const AttentionArgs& args, const Rows& queries, int head, int first) {
  float found = 0;
  repeat<ceil_div(kRows, kLanes)>([&](int step) {
    const int i = lesser(first + step * kLanes + lane_index(), queries.length - 1);
    if (is_coarse(stats_of(args, queries, head, i), Config::q_type)) found = 1;
  });
  return team_max(found, kLanes) != 0;
}

HIPDNN_INLINE void refine_tile(const StatsLaunch& launch, const ForwardBlock& block) {
  const AttentionArgs& args = launch.args;
  const Rows& queries = block.sequence.q;
  const int head = block.heads.first;
  Output unused;
  const Softmax softmax = block.attend(unused);
  repeat<kOwnRows>([&](int r) {
    const RowTotal total = with_sink(args, head, softmax.total(r));
    const int i = block.row + block.own_row(r);
    if (peer_index() != 0 || column_split() != 0 || i >= queries.length) return;
    launch.refined.at<Real>(queries, head, i) =
        refined(stats_of(args, queries, head, i), Config::stats_type, {total.max, log(total.sum)});
  });
}

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_stats(
    const HIPDNN_GRID_CONSTANT StatsLaunch launch) {
  wait_for_previous_kernel();
  if (block_index() == 0 && thread_index() == 0) *launch.refined.is_used = 0;
  constexpr int kScannedRows = kScannedTiles * kBlockM;
  const AttentionArgs& args = launch.args;
  const auto place = launch.order.place(block_index());
  const auto [sequence, first, is_empty] =
      OwnTile::of(args, false, place.batch, place.tile, kScannedRows);
  const int end = lesser(first + kScannedRows, sequence.q.length);
  if (first >= end || !any_coarse<kScannedRows>(args, sequence.q, place.head, first)) return;
  for (int row = first; row < end; row += kBlockM) {
    if (!any_coarse<kBlockM>(args, sequence.q, place.head, row)) continue;
    refine_tile(launch, {launch, args, sequence, {place.head, 1}, row});
    barrier();  // every warp is done with these queries
  }
}

}  // namespace hipdnn::gpu
