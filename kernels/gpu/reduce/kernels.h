// The kernel of every routine in common/reduce.
//
// A run takes one thread. A piece takes a team, and a block holds as many teams as fit.
// Neighbouring threads always have neighbouring packs: they are of one team if packs lie along the
// groups, and of different teams if they lie across them.
#pragma once

#include "common/reduce/routines.h"
#include "gpu/reduce/runs.h"
#if defined(HIPDNN_HAS_BATCHES)
#include "gpu/reduce/rows.h"
#endif

namespace hipdnn::gpu {

template <sweep::Routine kRoutine, class Piece>
HIPDNN_INLINE void sweep_pieces(const SweepLaunch& launch) {
  const sweep::Args& args = launch.args;
  const u32 thread = thread_index(), team = team_of(launch), teams = kSweepThreads / team;
  const u32 split_blocks = u32((args.grouping.tiles + teams - 1) / teams);
  const i64 tile =
      i64(block_index() % split_blocks) * teams + (Config::across ? thread % teams : thread / team);
  SweepDevice device(launch, tile >= args.grouping.tiles);
  sweep::perform<kRoutine>(
      Piece(args, device, lesser(tile, args.grouping.tiles - 1), block_index() / split_blocks));
}

template <sweep::Routine kRoutine>
HIPDNN_INLINE void sweep_runs(const SweepLaunch& launch) {
  const i64 pack = i64(block_index()) * kSweepThreads + thread_index();
  if (pack >= launch.args.windowing.packs) return;
  if constexpr (Config::contiguous != 0) {
    if (launch.is_plain) {
      PlainRunDevice device(launch);
      return sweep::perform<kRoutine>(sweep::Run<PlainRunDevice>(launch.args, device, int(pack)));
    }
  }
  RunDevice device(launch);
  sweep::perform<kRoutine>(sweep::Run<RunDevice>(launch.args, device, pack));
}

// The host writes the entry point, which is named after the routine.
template <sweep::Routine kRoutine>
HIPDNN_INLINE void run_sweep(const SweepLaunch& launch) {
#if defined(HIPDNN_HAS_BATCHES)
  if constexpr (kRoutine == sweep::Routine::reduce) {
    launch.is_plain ? sweep_pieces<kRoutine, BatchedPiece>(launch)
                    : sweep_pieces<kRoutine, sweep::Piece<SweepDevice>>(launch);
  } else if constexpr (!Config::holds_rows) {
    sweep_pieces<kRoutine, BatchedPiece>(launch);
  } else if constexpr (kRoutine == sweep::Routine::normalize_rows) {
    normalize_held_rows<BatchedPiece>(launch);
  } else {
    differentiate_held_rows<BatchedPiece>(launch);
  }
#else
  if constexpr (folds_groups(kRoutine)) {
    sweep_pieces<kRoutine, sweep::Piece<SweepDevice>>(launch);
  } else {
    sweep_runs<kRoutine>(launch);
  }
#endif
}

}  // namespace hipdnn::gpu
