// How a persistent block finds its tiles. The producer warp walks the Schedule, and passes each
// tile to the consumers through a small ring.
#pragma once

#include "nvidia/params.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

struct WorkItem {
  int batch, head, tile;
  int split, splits;
};

HIPDNN_INLINE WorkItem find_work(const Schedule& schedule, u32 index) {
  const u32 whole = lesser<u32>(index, schedule.whole_tiles);
  const u32 splits = index < schedule.whole_tiles ? 1 : schedule.splits;
  const u32 split = (index - whole) % splits;
  index = whole + (index - whole) / splits;
  // Counting from the end puts the one short section first.
  const u32 lines = schedule.batch * schedule.heads;
  const u32 from_end = lines * schedule.tiles_per_line - 1 - index;
  u32 later_lines = 0, width = schedule.last_section_lines;
  if (const u32 line_from_end = from_end / schedule.tiles_per_line; line_from_end >= width) {
    later_lines = line_from_end - (line_from_end - width) % schedule.section_lines;
    width = lesser<u32>(schedule.section_lines, lines - later_lines);
  }
  const u32 within = from_end - later_lines * schedule.tiles_per_line;
  const u32 line = lines - 1 - later_lines - within % width, shortness = within / width;
  const u32 fast_extent = schedule.batch_fastest ? schedule.batch : schedule.heads;
  const int fast = line % fast_extent, slow = line / fast_extent;
  return {schedule.batch_fastest ? fast : slow, schedule.batch_fastest ? slow : fast,
          int(schedule.descending ? shortness : schedule.tiles_per_line - 1 - shortness),
          int(split), int(splits)};
}

// Each is zero between launches. Nothing has to clear it: a launch draws once for each of its
// items, and the last draw wraps around.
__device__ u32 tile_counters[kTileCounters];

// A block's next item of `total`. For one whole warp.
HIPDNN_INLINE u32 draw_item(int counter, u32 total) {
  u32 drawn = 0;
  if (lane_index() == 0) drawn = atomicInc(&tile_counters[counter], total - 1);
  return uniform(drawn) + gridDim.x;
}

// Calls visit(item) for each of this block's items. For one whole warp.
template <class Visit>
HIPDNN_INLINE void for_each_work_item(const Schedule& schedule, Visit visit) {
  u32 index = blockIdx.x;
  for (u32 round = 1; index < schedule.total; ++round) {
    visit(find_work(schedule, index));
    if (schedule.counter != kNoCounter) {
      index = draw_item(schedule.counter, schedule.total);
    } else {
      index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    }
  }
}

// Consumers read a tile in place until they release it, which spares their registers.
template <class Tile>
struct WorkQueue {
  static constexpr int kDepth = 4;
  Ring<kDepth> ring;
  Tile tiles[kDepth];
  bool ended[kDepth];

  HIPDNN_INLINE void push(u32 number, const Tile& tile, bool end = false) {
    Mbarrier& filled = ring.reserve(number);
    if (elected()) {
      tiles[ring.stage(number)] = tile;
      ended[ring.stage(number)] = end;
      filled.arrive();
    }
  }
  HIPDNN_INLINE void close(u32 number) { push(number, {}, true); }

  // False when there is no such tile.
  HIPDNN_INLINE bool wait(u32 number) {
    ring.wait(number);
    return !__any_sync(kAllLanes, ended[ring.stage(number)]);
  }
  HIPDNN_INLINE const Tile& operator[](u32 number) const { return tiles[ring.stage(number)]; }
  HIPDNN_INLINE void release(u32 number) {
    __syncwarp();
    ring.release(number);
  }
};

}  // namespace hipdnn::hopper
