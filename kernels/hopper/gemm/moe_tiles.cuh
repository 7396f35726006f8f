// The host cannot see how the groups share the rows, so one warp lists their tiles for moe.cuh.
// Unless rows are scattered, those before the first group and after the last are two more groups,
// with no expert.
#pragma once

#include "hopper/gemm/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

extern "C" __global__ __launch_bounds__(32) void hipdnn_hopper_moe_tiles(
    const __grid_constant__ MoeTilesLaunch launch) {
  wait_for_previous_kernel();
  const MoeArgs& args = launch.args;
  const int groups = args.groups + (args.routing == MoeRouting::scatter ? 0 : 2);
  int listed = 0;
  for (int first_group = 0; first_group < groups; first_group += 32) {
    const int group = first_group + lane_index();
    GroupRows rows{};
    if (group < args.groups) {
      rows = args.rows_of(group);
    } else if (group < groups) {
      rows = group == args.groups ? GroupRows{0, args.rows_of(0).first}
                                  : GroupRows{args.rows, args.output_rows - args.rows};
    }

    const int count = ceil_div(rows.count, launch.block_m);
    int through = count;  // of this lane's group and those before it
    for (int distance = 1; distance < 32; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, through, distance);
      if (lane_index() >= distance) through += before;
    }
    // Offsets that do not ascend can ask for more tiles than there is room for.
    const int first = listed + through - count;
    for (int tile = 0; tile < lesser(count, launch.capacity - first); ++tile) {
      launch.row_tiles[first + tile] = {rows.first + tile * launch.block_m, rows.first + rows.count,
                                        group < args.groups ? group % args.experts : kNoExpert};
    }
    listed = lesser(listed + __shfl_sync(kAllLanes, through, 31), launch.capacity);
  }
  for (int tile = listed + lane_index(); tile < launch.capacity; tile += 32)
    launch.row_tiles[tile] = {0, 0, kNoExpert};
}

}  // namespace hipdnn::hopper
