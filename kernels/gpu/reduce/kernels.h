// The kernel of every routine in common/reduce.
//
// An output pack takes one thread. A split takes a team of threads, and a block holds as many teams
// as fit. Neighbouring threads always load neighbouring packs. So they are in one team if packs lie
// within a group, and in different teams if packs lie across groups.
#pragma once

#include "common/reduce/routines.h"
#include "gpu/reduce/gather.h"
#if defined(HIPDNN_HAS_BATCHES)
#include "gpu/reduce/rows.h"
#endif

namespace hipdnn::gpu {

template <reduce::Routine kRoutine, class Split>
HIPDNN_INLINE void reduce_splits(const ReduceLaunch& launch) {
  const reduce::Args& args = launch.args;
  const u32 thread = thread_index(), team = team_of(launch), teams = kReduceThreads / team;
  const u32 split_blocks = u32((args.grouping.tiles + teams - 1) / teams);
  const i64 tile =
      i64(block_index() % split_blocks) * teams + (Config::across ? thread % teams : thread / team);
  ReduceDevice device(launch, tile >= args.grouping.tiles);
  reduce::perform<kRoutine>(
      Split(args, device, lesser(tile, args.grouping.tiles - 1), block_index() / split_blocks));
}

template <reduce::Routine kRoutine>
HIPDNN_INLINE void gather_packs(const ReduceLaunch& launch) {
  const i64 pack = i64(block_index()) * kReduceThreads + thread_index();
  if (pack >= launch.args.windowing.packs) return;
  if constexpr (Config::contiguous != 0) {
    if (launch.is_plain) {
      ContiguousGatherDevice device(launch);
      return reduce::perform<kRoutine>(
          reduce::OutputPack<ContiguousGatherDevice>(launch.args, device, int(pack)));
    }
  }
  GatherDevice device(launch);
  reduce::perform<kRoutine>(reduce::OutputPack<GatherDevice>(launch.args, device, pack));
}

// The host writes the entry point, which is named after the routine.
template <reduce::Routine kRoutine>
HIPDNN_INLINE void run_routine(const ReduceLaunch& launch) {
  wait_for_previous_kernel();
#if defined(HIPDNN_HAS_BATCHES)
  if constexpr (kRoutine == reduce::Routine::reduce) {
    launch.is_plain ? reduce_splits<kRoutine, BatchedSplit>(launch)
                    : reduce_splits<kRoutine, reduce::Split<ReduceDevice>>(launch);
  } else if constexpr (!Config::holds_rows) {
    reduce_splits<kRoutine, BatchedSplit>(launch);
  } else if constexpr (kRoutine != reduce::Routine::row_gradients) {
    normalize_held_rows<kRoutine, BatchedSplit>(launch);
  } else {
    differentiate_held_rows<BatchedSplit>(launch);
  }
#else
  if constexpr (reduces_groups(kRoutine)) {
    reduce_splits<kRoutine, reduce::Split<ReduceDevice>>(launch);
  } else {
    gather_packs<kRoutine>(launch);
  }
#endif
}

}  // namespace hipdnn::gpu
