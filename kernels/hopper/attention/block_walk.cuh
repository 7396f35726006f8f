// How a producer follows a block mask's kinds along one tile, and what it tells the consumers.
#pragma once

#include "common/attention.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

// One step that is not empty. It travels with its block of K or Q, under the same barrier.
struct alignas(16) KeptStep {
  int column;
  int full_end;  // the steps that follow it are full up to this column
  int head;
  int is_partial;
};

// Tells the compiler that a step's column is a multiple of kStep. Then a mask's j / 64 or j % 64
// costs next to nothing.
template <int kStep>
HIPDNN_INLINE int aligned(int column) {
  return column & -kStep;
}

// For one whole warp. Steps have kStep columns, which are queries if kTransposed and else keys.
template <bool kTransposed, int kStep>
struct BlockWalk {
  const TensorArg& kinds;
  int batch, head, row;
  Range columns;  // begins at a multiple of kStep, which divides a block

  struct Survey {
    int steps;
    Range kept;  // from the first step to the last
  };

  HIPDNN_INLINE Survey survey() const {
    Survey found{};
    for (int first = columns.begin; first < columns.end; first += 32 * kStep) {
      const u32 kept = __ballot_sync(kAllLanes, kind_of_lane(first) != BlockKind::empty);
      if (!kept) continue;
      if (found.steps == 0) found.kept.begin = first + (__ffs(kept) - 1) * kStep;
      found.kept.end = lesser(first + (32 - __clz(kept)) * kStep, columns.end);
      found.steps += __popc(kept);
    }
    return found;
  }

  template <class Visit>
  HIPDNN_INLINE void for_each(Visit visit) const {
    for (int first = columns.begin; first < columns.end; first += 32 * kStep) {
      const BlockKind kind = kind_of_lane(first);
      const u32 full = __ballot_sync(kAllLanes, kind == BlockKind::full);
      for (u32 kept = __ballot_sync(kAllLanes, kind != BlockKind::empty); kept; kept &= kept - 1) {
        const int lane = __ffs(kept) - 1, column = first + lane * kStep;
        visit(KeptStep{column, column + __ffs(~(full >> lane >> 1)) * kStep, head,
                       !(full >> lane & 1)});
      }
    }
  }

  // These steps tell of no full ones that follow.
  template <class Visit>
  HIPDNN_INLINE void for_each_from_last(Visit visit) const {
    for (int first = columns.begin + (columns.end - 1 - columns.begin & -32 * kStep);
         first >= columns.begin; first -= 32 * kStep) {
      const BlockKind kind = kind_of_lane(first);
      const u32 full = __ballot_sync(kAllLanes, kind == BlockKind::full);
      for (u32 kept = __ballot_sync(kAllLanes, kind != BlockKind::empty); kept;) {
        const int lane = 31 - __clz(kept);
        visit(KeptStep{first + lane * kStep, 0, head, !(full >> lane & 1)});
        kept ^= 1u << lane;
      }
    }
  }

 private:
  HIPDNN_INLINE BlockKind kind_of_lane(int first) const {
    const int column = first + lane_index() * kStep;
    if (column >= columns.end) return BlockKind::empty;
    return block_kind(kinds, batch, head, kTransposed ? column : row, kTransposed ? row : column);
  }
};

}  // namespace hipdnn::hopper
