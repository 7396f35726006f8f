// Adds a filter gradient's split-K partial sums in a fixed order, and hands them to the epilogue.
// It skips the columns that only pad a slab, and those that pair a filter with another group's
// channels.
#pragma once

#include "gpu/epilogue.h"
#include "hopper/convolution/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

constexpr int kRun = Config::run;  // neighbouring channels

struct alignas(4 * kRun) PartialRun {
  float at[kRun];
};

extern "C" __global__ __launch_bounds__(kHelperThreads) void hipdnn_hopper_filter_split_k(
    const __grid_constant__ FilterSplitKLaunch launch) {
  const gpu::SplitK& split_k = launch.split_k;
  const int warp_runs = 32 / launch.team, member = lane_index() / warp_runs;
  const u32 warp = blockIdx.x * (kHelperThreads / 32) + threadIdx.x / 32;
  const u32 index = warp * warp_runs + lane_index() % warp_runs;
  const bool exists = index < launch.total_runs;

  const int filter = launch.filter_runs.quotient(index), run = launch.filter_runs.remainder(index);
  const int group = launch.bundle_groups.remainder(launch.group_filters.quotient(filter));
  const int column = group * launch.group_channels +
                     launch.column.offset(launch.runs.point<kSpatialAxes, true>(run));

  wait_for_previous_kernel();
  float totals[kRun] = {};
#pragma unroll 4
  for (int split = member; split < (exists ? split_k.count : 0); split += launch.team) {
    const PartialRun partials = reinterpret_cast<const PartialRun&>(
        static_cast<const float*>(split_k.partials)[split_k.offset(split, filter, column)]);
    HIPDNN_UNROLL
    for (int c = 0; c < kRun; ++c) totals[c] += partials.at[c];
  }
  HIPDNN_UNROLL
  for (float& total : totals) total = gpu::team_sum(total, launch.team, warp_runs);
  if (!exists || member != 0) return;
  gpu::Epilogue::store(launch.epilogue, gpu::Epilogue::row(launch.epilogue, filter), run * kRun,
                       totals);
}

}  // namespace hipdnn::hopper
