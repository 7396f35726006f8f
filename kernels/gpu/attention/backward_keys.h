// The main backward kernel. A block owns kBlockN keys, and walks over the tiles of queries that see
// them, in every head of their group:
//
//   dV += (M o P)^T dO     dK += dS^T Q     dQ += dS K
//
// dK and dV stay in registers. dQ is added atomically to float sums that backward_finish.h rounds.
// The Config says which of the three a launch computes. With too few tiles of keys to fill the GPU,
// several blocks share a group's heads, and leave partial dK and dV for that kernel too.
//
// With two stages, the next queries load during a whole step; with one, during its dQ GEMM.
#pragma once

#include "gpu/attention/gradient.h"

namespace hipdnn::gpu {

// Starts to load the queries of `at`, unless the walk is over.
HIPDNN_INLINE void prefetch(const Meeting& at, int end_head, int stage) {
  if (at.head == end_head) return;
  at.load_queries(backward_shared().stages[stage]);
  at.load_extras(backward_shared().stages[stage]);
}

// Adds this block's share of dQ.
HIPDNN_INLINE void add_dq(const Meeting& at) {
  QueryGradient dq;
  dq.add_shared();
  if (!dq.has_tile()) return;
  const int query = at.query + dq.row(), column = at.slice * kWidthQk + dq.column();
  sums_at(at.launch.dq_sums, at.sequence.q, at.head, 0, query, column).add_atomically(dq.sum);
}

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_keys(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  wait_for_previous_kernel();
  const AttentionArgs& args = launch.args;
  const auto place = launch.order.place(block_index());
  const OwnTile own = OwnTile::of(args, true, place.batch, place.tile, kBlockN);
  if (own.is_empty) return;
  const Sequence& sequence = own.sequence;
  const int group = Config::with_dk ? launch.key_group.value : launch.value_group.value;
  const int splits = Config::with_dk ? launch.dk_sums.splits : launch.dv_sums.splits;
  const int slice = Config::streams ? place.slice / splits : 0,
            split = place.slice - slice * splits;
  const int first_head = place.head * group + split * launch.block_heads, key = own.row;

  const int last_key = lesser(key + kBlockN, sequence.kv.length) - 1;
  const Range queries = sequence.queries_seeing<kFeatures>(key, last_key);
  const int first_query = queries.begin / kBlockM * kBlockM;
  const bool seen = key <= last_key && queries.begin < queries.end;
  const int end_head =
      seen ? lesser(first_head + launch.block_heads, (place.head + 1) * group) : first_head;

  Meeting next{launch, sequence, first_head, first_query, key, slice};
  const auto advance = [&] {
    next.query += kBlockM;
    if (next.query >= queries.end) next.query = first_query, ++next.head;
  };
  while (next.head < end_head && next.is_skipped()) advance();
  if (kHas<kBlockMask> ? next.head < end_head : seen) next.load_keys();
  prefetch(next, end_head, 0);

  const Rule rule = score_rule(args);
  const Real dropout_scale = args.dropout_scale.as<Real>();
  Tile<Real, kWarpKeys, kWidthQk / kColumnSplits> dk;
  Tile<Real, kWarpKeys, kWidthV / kColumnSplits> dv;

  for (int stage = 0; next.head < end_head; stage = (stage + 1) % Config::stages) {
    const Meeting at = next;
    do advance();
    while (next.head < end_head && next.is_skipped());

    finish_loads();  // these queries are here, and every warp is done with the last step
    if constexpr (Config::stages == 2) prefetch(next, end_head, 1 - stage);

    QueryTiles& tiles = backward_shared().stages[stage];
    Scores p, ds;
    at.differentiate(tiles, rule, dropout_scale, p, ds);
    if constexpr (Config::with_dq) QueryGradient::share(ds);
    if constexpr (Config::with_dv) add_product(dv, p, own_columns(tiles.d_o.view()));
    if constexpr (Config::with_dk) add_product(dk, ds, own_columns(tiles.q.view()));

    // dS is whole, and every warp is done with these queries.
    if constexpr (Config::with_dq || Config::stages == 1) barrier();
    if constexpr (Config::stages == 1) prefetch(next, end_head, 0);
    if constexpr (Config::with_dq) add_dq(at);

    // Heads that share K need not share V, nor the reverse. Then dK and dV have a launch each.
    if (!(Config::with_dk && Config::with_dv) && next.head < end_head &&
        (launch.key_head(next.head) != launch.key_head(at.head) ||
         launch.value_head(next.head) != launch.value_head(at.head))) {
      barrier();  // every warp is done with the last K and V
      next.load_keys();
    }
  }

  if (splits > 1) {
    const auto sums = [&](const GradientSums& of, int width) {
      return sums_at(of, sequence.kv, place.head, split, key + row_group() * kWarpKeys,
                     slice * width + column_split() * (width / kColumnSplits));
    };
    if constexpr (Config::with_dk) sums(launch.dk_sums, kWidthQk).write(dk);
    if constexpr (Config::with_dv) sums(launch.dv_sums, kWidthV).write(dv);
    return;
  }
  if constexpr (Config::with_dk) {
    dk.scale(rule.scale);
    write_rows(output_matrix<Config::dk_type>(args.dk, args.starts_kv, sequence.kv, args.seq_len_kv,
                                              place.head, args.head_dim_qk),
               key, slice * kWidthQk, dk);
  }
  if constexpr (Config::with_dv) {
    dv.scale(dropout_scale);
    write_rows(output_matrix<Config::dv_type>(args.dv, args.starts_kv, sequence.kv, args.seq_len_kv,
                                              place.head, args.head_dim_v),
               key, slice * kWidthV, dv);
  }
}

}  // namespace hipdnn::gpu
