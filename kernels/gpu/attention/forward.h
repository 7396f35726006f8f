// The kernel of attention forward: forward_block.h, and the writing of its results.
#pragma once

#include "gpu/attention/forward_block.h"

namespace hipdnn::gpu {

// These two are templates so that only the one in use must fit the shared memory.
template <class Tile>
HIPDNN_INLINE void write_result(const ForwardBlock& block, const Softmax& softmax, Tile& o) {
  const AttentionArgs& args = block.args;
  const Rows& queries = block.sequence.q;
  const int head = block.heads.first;
  const bool writes_rows = peer_index() == 0 && column_split() == 0 && block.column == 0;
  OutputRule rule = OutputRule::of(args, queries.batch, head);
  repeat<kOwnRows>([&](int r) {
    const Real normaliser = finish_row(args, queries, head, block.row + block.own_row(r),
                                       softmax.total(r), writes_rows);
    repeat<Output::kOwnColumns>([&](int c) { o.at[r][c] = rule(o.at[r][c], normaliser); });
  });
  rule.record(block.launch.amax);
  write_rows(output_matrix<Config::o_type>(args.o, args.starts_q, queries, args.seq_len_q, head,
                                           args.head_dim_v),
             block.row, block.column, o);
}

template <class Tile>
HIPDNN_INLINE void write_partial(const ForwardBlock& block, const Softmax& softmax, const Tile& o) {
  const AttentionArgs& args = block.args;
  const KeySplit& split = block.launch.split;
  const Rows& queries = block.sequence.q;
  const int rows = split.pack * (kHas<kPacked> ? queries.length : args.tokens_q);
  const i64 heads_before =
      (kHas<kPacked> ? 0 : i64(queries.batch) * args.heads_q) + block.heads.first;
  const i64 partial =
      (heads_before * split.splits + i64(block.split) * split.pack) * args.tokens_q +
      queries.start * split.pack;
  repeat<kOwnRows>([&](int r) {
    const RowTotal total = softmax.total(r);
    const int row = block.row + block.own_row(r);
    if (peer_index() == 0 && block.column == 0 && row < rows)
      static_cast<RowTotal*>(split.totals)[partial + row] = total;
  });
  write_rows(Matrix<kReal>::of(split.outputs, partial * split.columns, {split.columns},
                               split.columns, 1, rows, split.columns),
             block.row, block.column, o);
}

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_forward(
    const HIPDNN_GRID_CONSTANT ForwardLaunch launch) {
  wait_for_previous_kernel();
  const int pack = Config::splits_keys ? launch.split.pack : 1;
  const u32 splits = Config::splits_keys ? launch.split.splits : 1;
  const auto place = launch.order.place(block_index());
  const int tile = launch.order.tiles - 1 - place.tile;  // later causal rows see more keys
  const OwnTile own = OwnTile::of(launch.args, false, place.batch, tile, kBlockM, pack);
  if (own.is_empty) return;
  const ForwardBlock block{launch,
                           launch.args,
                           own.sequence,
                           {place.head * pack, pack},
                           own.row,
                           Config::sliced ? int(place.slice / splits) * kWidthV : 0,
                           int(place.slice % splits)};
  Output o;
  const Softmax softmax = block.attend(o);
  if constexpr (Config::splits_keys) {
    write_partial(block, softmax, o);
  } else {
    write_result(block, softmax, o);
  }
}

}  // namespace hipdnn::gpu
