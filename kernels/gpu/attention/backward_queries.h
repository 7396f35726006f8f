// dQ without atomics, so the same bits on every run. A block owns kBlockM queries, and adds up
// dS K over the tiles of keys that they see, at the price of computing dS a second time.
#pragma once

#include "gpu/attention/gradient.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_queries(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  wait_for_previous_kernel();
  const AttentionArgs& args = launch.args;
  const auto place = launch.order.place(block_index());
  const int tile = launch.order.tiles - 1 - place.tile;  // later causal rows see more keys
  const OwnTile own = OwnTile::of(args, false, place.batch, tile, kBlockM);
  if (own.is_empty) return;
  const Sequence& sequence = own.sequence;
  const int head = place.head, query = own.row, slice = Config::streams ? place.slice : 0;
  const int last_query = lesser(query + kBlockM, sequence.q.length) - 1;
  Range keys = sequence.keys_seen_by<kFeatures>(query, last_query);
  if (last_query < query || keys.end <= keys.begin) keys = {0, 0};

  QueryTiles& tiles = backward_shared().stages[0];
  Meeting at{launch, sequence, head, query, keys.begin / kBlockN * kBlockN, slice};
  if (at.key < keys.end) at.load_queries(tiles);

  const Rule rule = score_rule(args);
  const Real dropout_scale = args.dropout_scale.as<Real>();
  QueryGradient dq;
  for (; at.key < keys.end; at.key += kBlockN) {
    if (at.is_skipped()) continue;
    at.load_keys();
    at.load_extras(tiles);
    finish_loads();
    Scores p, ds;
    at.differentiate(tiles, rule, dropout_scale, p, ds);
    dq.share(ds);
    barrier();  // dS is whole
    dq.add_shared();
    barrier();  // every warp is done with these keys
  }

  if (kHas<kBlockMask>) finish_loads();  // of the queries, if every step was skipped
  dq.sum.scale(rule.scale);
  write_warp_tiles<kBlockM, kWidthQk>(
      output_matrix<Config::dq_type>(args.dq, args.starts_q, sequence.q, args.seq_len_q, head,
                                     args.head_dim_qk),
      query, slice * kWidthQk, dq.sum, {dq.row(), dq.column(), dq.has_tile()});
}

}  // namespace hipdnn::gpu
