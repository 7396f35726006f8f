// Layer and RMS normalization of rows that fit in a team's registers, so that each element is read
// once. The backward pass sums dscale and dbias on the way. The two kernels are templates so
// that only the one in use is compiled.
#pragma once

#include "common/reduce/norms.h"
#include "gpu/reduce/batched_piece.h"

namespace hipdnn::gpu {

constexpr u32 kBlockRows = kSweepThreads / Config::row_team;

HIPDNN_INLINE u32 row_in_block() { return u32(thread_index()) / Config::row_team; }

template <class Piece>
HIPDNN_INLINE void normalize_held_rows(const SweepLaunch& launch) {
  const i64 rows = launch.args.grouping.tiles;
  const i64 row = i64(block_index()) * kBlockRows + row_in_block();
  SweepDevice device(launch, row >= rows);
  Piece piece(launch.args, device, lesser(row, rows - 1), 0);
  const Batch batch = piece.fetch();
  piece.hold(batch);
  sweep::normalize<false>(piece);
}

// A thread's sums for dbias and dscale, over the rows that it has seen.
using ColumnSums = sweep::Pack<SweepDevice::Value, 2>;

// Leaves the sums of the block's teams as one split of the sweep over the columns.
template <class Sums>
HIPDNN_INLINE void leave_parts(const SweepLaunch& launch, const BatchPlaces& places,
                               Sums (&sums)[Config::depth]) {
  HIPDNN_UNROLL
  for (int k = 0; k < Config::depth; ++k) {
    if constexpr (kBlockRows > 1) {
      auto& shared = shared_memory<Values<Sums, kSweepThreads>, Config::shared_bytes>();
      shared.at[thread_index()] = sums[k];
      barrier();  // all have written
      for (u32 row = 1; row < kBlockRows && row_in_block() == 0; ++row) {
        sums[k] = sums[k] + shared.at[row * Config::row_team + thread_index()];
      }
      barrier();  // the first team has read
    }
    if (row_in_block() > 0 || !places.is_inside[k]) continue;
    HIPDNN_UNROLL
    for (int part = sweep::kPartDy; part <= sweep::kPartDyXhat; ++part) {
      using Pack = Words<float, Config::width>;
      float* const plane = static_cast<float*>(launch.args.workspace) +
                           sweep::part_plane(part, block_index()) * launch.args.grouping.group_size;
      *reinterpret_cast<Pack*>(plane + places.position[k]) = bits_as<Pack>(sums[k].at[part]);
    }
  }
}

// The blocks take turns at the rows. Each fetches its next rows before it works on those it has.
template <class Piece>
HIPDNN_INLINE void differentiate_held_rows(const SweepLaunch& launch) {
  const sweep::Args& args = launch.args;
  const i64 rows = args.grouping.tiles, round_rows = i64(launch.blocks) * kBlockRows;
  const auto fetch = [&](i64 first) {
    SweepDevice device(launch, true);
    return Piece(args, device, lesser(first + row_in_block(), rows - 1), 0).fetch();
  };

  ColumnSums sums[Config::depth] = {};
  Batch batch = fetch(i64(block_index()) * kBlockRows);
  HIPDNN_NO_UNROLL
  for (i64 first = i64(block_index()) * kBlockRows; first < rows; first += round_rows) {
    Batch next = fetch(first + round_rows);
    next.scale = batch.scale;

    const i64 row = first + row_in_block();
    SweepDevice device(launch, row >= rows);
    Piece piece(args, device, lesser(row, rows - 1), 0);
    piece.hold(batch);
    const auto statistics = sweep::find_statistics(piece);
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) {
      if (device.is_spare) continue;
      sums[k] =
          sums[k] + sweep::parameter_terms(piece, typename Piece::Place{batch, k}, statistics);
    }
    sweep::input_gradient<false>(piece, statistics);
    batch = next;
  }
  leave_parts(launch, batch.places, sums);
}

}  // namespace hipdnn::gpu
