// dBias: dS, summed over the axes along which the bias broadcasts. A block owns one kept tile of
// the BiasGrid and adds up its share of the tiles that add to it, in a fixed order. What is left
// to add, across blocks or within the tile, backward_bias_sum.h adds.
#pragma once

#include "gpu/attention/gradient.h"

namespace hipdnn::gpu {

// Adds the coordinates of element `index` of a row-major grid to `at`.
HIPDNN_INLINE void add_coordinates(int (&at)[4], const int (&extents)[4], u64 index) {
  repeat<4>([&](int step) {
    at[3 - step] += int(index % extents[3 - step]);
    index /= extents[3 - step];
  });
}

extern "C" HIPDNN_KERNEL(kThreads, 1) void attention_backward_bias(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  wait_for_previous_kernel();
  const AttentionArgs& args = launch.args;
  const BiasGrid& grid = launch.bias;
  int kept[4] = {};
  add_coordinates(kept, grid.kept, block_index() / grid.splits);
  const u64 terms = u64(grid.summed[0]) * grid.summed[1] * grid.summed[2] * grid.summed[3];

  QueryTiles& tiles = backward_shared().stages[0];
  const Rule rule = score_rule(args);
  const Real dropout_scale = args.dropout_scale.as<Real>();
  Scores sum;
  for (u64 term = block_index() % grid.splits; term < terms; term += grid.splits) {
    int tile[4] = {kept[0], kept[1], kept[2], kept[3]};
    add_coordinates(tile, grid.summed, term);
    const Sequence sequence = Sequence::of<kFeatures>(args, tile[0]);
    const Meeting at{launch, sequence, tile[1], tile[2] * kBlockM, tile[3] * kBlockN, 0};
    const Range seen = sequence.keys_seen_by<kFeatures>(at.query, at.query + kBlockM - 1);
    if (at.query >= sequence.q.length || at.key >= seen.end || at.key + kBlockN <= seen.begin ||
        at.is_skipped()) {
      continue;
    }
    barrier();  // every warp is done with the last term
    at.load_keys();
    at.load_queries(tiles);
    at.load_extras(tiles);
    finish_loads();
    Scores p, ds;
    at.differentiate(tiles, rule, dropout_scale, p, ds);
    sum.for_each([&](int r, int c) { sum.at[r][c] += ds.at[r][c]; });
  }

  if (column_split() != 0) return;
  const int first_key = row_group() * kWarpKeys;
  if (grid.partials) {
    Real* partial = static_cast<Real*>(grid.partials) + i64(block_index()) * kBlockN * kBlockM;
    sum.for_each([&](int r, int c) {
      partial[(first_key + tile_row(r)) * kBlockM + tile_column(c)] = sum.at[r][c];
    });
    return;
  }
  const i64* stride = args.d_bias.stride;
  auto* d_bias = static_cast<Stored<Config::d_bias_type>*>(args.d_bias.data) + kept[0] * stride[0] +
                 kept[1] * stride[1];
  sum.for_each([&](int r, int c) {
    const int i = kept[2] * kBlockM + tile_column(c);
    const int j = kept[3] * kBlockN + first_key + tile_row(r);
    if (i < args.seq_len_q && j < args.seq_len_kv) {
      d_bias[i * stride[2] + j * stride[3]] = from_real<Config::d_bias_type>(sum.at[r][c]);
    }
  });
}

}  // namespace hipdnn::gpu
