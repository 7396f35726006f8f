// How a persistent block finds its tiles. One warp walks the Schedule, and passes each tile through
// a small ring to the warp that loads it and to the consumers.
#pragma once

#include "nvidia/params.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

struct WorkItem {
  int batch, head, tile;
  int split, splits;
};

HIPDNN_INLINE WorkItem find_work(const Schedule& schedule, u32 index) {
  u32 split = 0, splits = 1;
  if (index >= schedule.whole_tiles) {
    splits = schedule.splits.value;
    split = schedule.splits.remainder(index - schedule.whole_tiles);
    index = schedule.whole_tiles + schedule.splits.quotient(index - schedule.whole_tiles);
  }
  // Counting from the end puts the one short section first.
  const u32 lines = schedule.batch * schedule.heads, tiles = schedule.tiles_per_line.value;
  const u32 from_end = lines * tiles - 1 - index;
  u32 later_lines = 0;
  gpu::Divisor width = schedule.last_section_lines;
  if (const u32 line = schedule.tiles_per_line.quotient(from_end); line >= width.value) {
    later_lines = line - schedule.section_lines.remainder(line - width.value);
    width = schedule.section_lines;
    if (lines - later_lines < width.value) width = schedule.first_section_lines;
  }
  const u32 within = from_end - later_lines * tiles;
  const u32 line = lines - 1 - later_lines - width.remainder(within);
  const u32 shortness = width.quotient(within);
  const int fast = schedule.fast_extent.remainder(line), slow = schedule.fast_extent.quotient(line);
  return {schedule.batch_fastest ? fast : slow, schedule.batch_fastest ? slow : fast,
          int(schedule.descending ? shortness : tiles - 1 - shortness), int(split), int(splits)};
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

constexpr int kAskAhead = 3;  // steps from a tile's end, which cover the time to find the next

// Warps read a tile in place until they release it, which spares their registers.
template <class Tile>
struct WorkQueue {
  static constexpr int kDepth = 4;
  Ring<kDepth> ring;
  Tile tiles[kDepth];
  bool ended[kDepth];
  // A tile's loads have nearly all been started. Drawing the next one any sooner would hand it to a
  // block that is not the first to be free.
  Mbarrier asked[kDepth];

  HIPDNN_INLINE void init(int reading_warps) {
    ring.init(reading_warps);
    for (Mbarrier& barrier : asked) barrier.init(1);
  }

  HIPDNN_INLINE void ask_after(u32 number) {
    if (elected()) asked[ring.stage(number)].arrive();
  }
  HIPDNN_INLINE u32 draw(u32 pushed, int counter, u32 total) {
    if (pushed > 0) asked[ring.stage(pushed - 1)].wait(ring.lap(pushed - 1));
    return draw_item(counter, total);
  }

  // Pushes all of this block's tiles. find_tiles(item, push) gives those of one item.
  template <class FindTiles>
  HIPDNN_INLINE void fill(const Schedule& schedule, FindTiles find_tiles) {
    u32 pushed = 0;
    for (u32 index = blockIdx.x, round = 1; index < schedule.total; ++round) {
      find_tiles(find_work(schedule, index), [&](const Tile& tile) { push(pushed++, tile); });
      if (schedule.counter != kNoCounter) {
        index = draw(pushed, schedule.counter, schedule.total);
      } else {
        index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      }
    }
    close(pushed);
  }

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
