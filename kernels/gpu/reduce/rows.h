// Softmax, and layer and RMS normalization, of rows that fit in a team's registers, so that each
// element is read once. The backward pass sums dscale and dbias on the way. The two kernels are
// templates so that only the one in use is compiled.
#pragma once

#include "common/reduce/routines.h"
#include "gpu/reduce/batched_split.h"

namespace hipdnn::gpu {

constexpr u32 kBlockRows = kReduceThreads / Config::row_team;

HIPDNN_INLINE u32 row_in_block() { return u32(thread_index()) / Config::row_team; }

template <reduce::Routine kRoutine, class Split>
HIPDNN_INLINE void normalize_held_rows(const ReduceLaunch& launch) {
  const i64 rows = launch.args.grouping.tiles;
  const i64 row = i64(block_index()) * kBlockRows + row_in_block();
  ReduceDevice device(launch, row >= rows);
  Split split(launch.args, device, lesser(row, rows - 1), 0);
  const Batch batch = split.fetch();
  split.hold(batch);
  reduce::perform<kRoutine>(split);
}

// A thread's sums for dbias and dscale, over the rows that it has seen.
using ColumnSums = reduce::Pack<ReduceDevice::Value, 2>;

// Stores the block's partial sums of dbias and dscale. The next pass merges them.
template <class Sums>
HIPDNN_INLINE void store_column_partials(const ReduceLaunch& launch, const BatchPlaces& places,
                                         Sums (&sums)[Config::depth]) {
  HIPDNN_UNROLL
  for (int k = 0; k < Config::depth; ++k) {
    if constexpr (kBlockRows > 1) {
      auto& shared = shared_memory<Values<Sums, kReduceThreads>, Config::shared_bytes>();
      shared.at[thread_index()] = sums[k];
      barrier();  // all have written
      for (u32 row = 1; row < kBlockRows && row_in_block() == 0; ++row) {
        sums[k] = sums[k] + shared.at[row * Config::row_team + thread_index()];
      }
      barrier();  // the first team has read
    }
    if (row_in_block() > 0 || !places.is_inside[k]) continue;
    HIPDNN_UNROLL
    for (int which = reduce::kPartialDy; which <= reduce::kPartialDyXhat; ++which) {
      using Pack = Words<float, Config::width>;
      float* const plane =
          static_cast<float*>(launch.args.workspace) +
          reduce::partial_plane(which, block_index()) * launch.args.grouping.group_size;
      *reinterpret_cast<Pack*>(plane + places.position[k]) = bits_as<Pack>(sums[k].at[which]);
    }
  }
}

// A grid-stride loop over the rows. Each block prefetches its next rows before it works on the
// current ones.
template <class Split>
HIPDNN_INLINE void differentiate_held_rows(const ReduceLaunch& launch) {
  const reduce::Args& args = launch.args;
  const i64 rows = args.grouping.tiles, round_rows = i64(launch.blocks) * kBlockRows;
  const auto fetch = [&](i64 first) {
    ReduceDevice device(launch, true);
    return Split(args, device, lesser(first + row_in_block(), rows - 1), 0).fetch();
  };

  ColumnSums sums[Config::depth] = {};
  Batch batch = fetch(i64(block_index()) * kBlockRows);
  HIPDNN_NO_UNROLL
  for (i64 first = i64(block_index()) * kBlockRows; first < rows; first += round_rows) {
    Batch next = fetch(first + round_rows);
    next.scale = batch.scale;

    const i64 row = first + row_in_block();
    ReduceDevice device(launch, row >= rows);
    Split split(args, device, lesser(row, rows - 1), 0);
    split.hold(batch);
    const auto statistics = reduce::find_statistics(split);
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) {
      if (device.is_spare) continue;
      sums[k] =
          sums[k] + reduce::parameter_terms(split, typename Split::Place{batch, k}, statistics);
    }
    reduce::input_gradient<false>(split, statistics);
    batch = next;
  }
  store_column_partials(launch, batch.places, sums);
}

}  // namespace hipdnn::gpu
