// Adds up, scales and rounds the sums that backward_keys.h left for a gradient. A block takes
// kBlockM rows.
#pragma once

#include "gpu/attention/tensors.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_finish(
    const HIPDNN_GRID_CONSTANT FinishLaunch launch) {
  wait_for_previous_kernel();
  constexpr int kWarpRows = kBlockM / kRowGroups;
  const AttentionArgs& args = launch.args;
  const auto place = launch.order.place(block_index());
  const int column = place.slice * kWidthQk;
  const auto [sequence, row, is_empty] =
      OwnTile::of(args, launch.of_keys, place.batch, place.tile, kBlockM);
  if (is_empty) return;
  const Rows rows = launch.of_keys ? Rows(sequence.kv) : Rows(sequence.q);

  Tile<float, kWarpRows, kWidthQk> sum;
  for (int split = 0; split < launch.sums.splits; ++split) {
    sums_at(launch.sums, rows, place.head, split, row + row_group() * kWarpRows, column)
        .add_to(sum);
  }
  sum.scale(launch.scale.as<float>());
  const int longest = launch.of_keys ? args.seq_len_kv : args.seq_len_q;
  write_rows(output_matrix<Config::dq_type>(launch.gradient, args.starts_q, rows, longest,
                                            place.head, launch.head_dim),
             row, column, sum);
}

}  // namespace hipdnn::gpu
