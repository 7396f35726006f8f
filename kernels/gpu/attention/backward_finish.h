// Scales and rounds the sums that backward_keys.h left for dQ. A block takes kBlockM queries.
#pragma once

#include "gpu/attention/row_terms.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_finish(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  constexpr int kWarpRows = kBlockM / Config::warps;
  const AttentionArgs& args = launch.args;
  const auto place = launch.order.place(block_index());
  const int head = place.head;
  const int query = place.tile * kBlockM, column = place.slice * kWidthQk;
  const Rows queries = Sequence::of<kFeatures>(args, place.batch).q;

  Tile<float, kWarpRows, kWidthQk> dq;
  dq_sums(launch, queries, head, query + warp_index() * kWarpRows, column).read(dq);
  dq.scale(score_scale(args));
  write_rows(output_matrix<Config::dq_type>(args.dq, args.starts_q, queries, args.seq_len_q, head,
                                            args.head_dim_qk),
             query, column, dq);
}

}  // namespace hipdnn::gpu
