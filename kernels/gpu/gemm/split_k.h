// Adds split-K's partial sums in a fixed order, and hands the result to the epilogue. With no
// splits, the result is zeros.
#pragma once

#include "gpu/epilogue.h"
#include "gpu/gemm/launch.h"
#include "gpu/matrix.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kDirectThreads,
                         1) void split_k(const HIPDNN_GRID_CONSTANT SplitKLaunch launch) {
  using Accumulator = Stored<Config::accumulator_type>;
  using Run = Elements<Config::accumulator_type, kResultRun>;
  const SplitK& split_k = launch.split_k;
  const u32 team = launch.team, member = thread_index() % team;
  const u64 run = u64(block_index()) * (kDirectThreads / team) + thread_index() / team;
  const i64 row = run / split_k.row_runs();
  const int column = run % split_k.row_runs() * kResultRun;

  wait_for_previous_kernel();
  Accumulator totals[kResultRun] = {};
  const int count = row < split_k.rows ? split_k.count : 0;
  constexpr int kAtOnce = 4;  // loads in flight
  for (int first = member; first < count; first += kAtOnce * team) {
    Run partials[kAtOnce] = {};
    repeat<kAtOnce>([&](int i) {
      const int split = first + i * team;
      const auto* const all = static_cast<const Accumulator*>(split_k.partials);
      if (split < count)
        partials[i] = reinterpret_cast<const Run&>(all[split_k.offset(split, row, column)]);
    });
    repeat<kAtOnce * kResultRun>(
        [&](int i) { totals[i % kResultRun] += partials[i / kResultRun].at[i % kResultRun]; });
  }
  repeat<kResultRun>([&](int c) { totals[c] = team_sum(totals[c], team); });
  if (row >= split_k.rows || member != 0) return;
  Epilogue::store(launch.epilogue, Epilogue::row(launch.epilogue, row), column, totals,
                  lesser(kResultRun, split_k.columns - column));
}

}  // namespace hipdnn::gpu
