// Adds the parts of a filter gradient in a fixed order, and hands them to the epilogue. It passes
// over the terms that only fill a slab, and those where a filter met another group's channels.
#pragma once

#include "gpu/epilogue.h"
#include "hopper/convolution/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

constexpr int kRun = Config::run;  // neighbouring channels

struct alignas(4 * kRun) RunOfSums {
  float at[kRun];
};

extern "C" __global__ __launch_bounds__(kHelperThreads) void hipdnn_hopper_filter_sum(
    const __grid_constant__ FilterSumLaunch launch) {
  const gpu::Parts& parts = launch.parts;
  const int warp_runs = 32 / launch.team, member = lane_index() / warp_runs;
  const u32 warp = blockIdx.x * (kHelperThreads / 32) + threadIdx.x / 32;
  const u32 index = warp * warp_runs + lane_index() % warp_runs;
  const bool exists = index < launch.total_runs;

  const int filter = launch.filter_runs.quotient(index), run = launch.filter_runs.remainder(index);
  const int group = launch.bundle_groups.remainder(launch.group_filters.quotient(filter));
  const int column = group * launch.group_channels +
                     launch.column.offset(launch.runs.point<kSpatialAxes, true>(run));

  wait_for_previous_kernel();
  let_next_kernel_start();
  float totals[kRun] = {};
#pragma unroll 4
  for (int part = member; part < (exists ? parts.count : 0); part += launch.team) {
    const RunOfSums sums = reinterpret_cast<const RunOfSums&>(
        static_cast<const float*>(parts.sums)[parts.offset(part, filter, column)]);
    HIPDNN_UNROLL
    for (int c = 0; c < kRun; ++c) totals[c] += sums.at[c];
  }
  HIPDNN_UNROLL
  for (float& total : totals) total = gpu::team_sum(total, launch.team, warp_runs);
  if (!exists || member != 0) return;
  gpu::Epilogue::store(launch.epilogue, gpu::Epilogue::row(launch.epilogue, filter), run * kRun,
                       totals);
}

}  // namespace hipdnn::hopper
