// Adds the parts of a result in a fixed order, and hands it to the epilogue. With no parts, the
// result is zeros.
#pragma once

#include "gpu/epilogue.h"
#include "gpu/gemm/launch.h"
#include "gpu/matrix.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kDirectThreads,
                         1) void split_k(const HIPDNN_GRID_CONSTANT SumPartsLaunch launch) {
  using Sum = Stored<Config::sum_type>;
  using Run = Elements<Config::sum_type, kResultRun>;
  const Parts& parts = launch.parts;
  const u32 team = launch.team, member = thread_index() % team;
  const u64 run = u64(block_index()) * (kDirectThreads / team) + thread_index() / team;
  const i64 row = run / parts.row_runs();
  const int column = run % parts.row_runs() * kResultRun;

#if defined(__CUDACC__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");  // see LaunchShape::overlaps_previous
#endif
  Sum totals[kResultRun] = {};
  for (int part = member; part < (row < parts.rows ? parts.count : 0); part += team) {
    const Run sums = reinterpret_cast<const Run&>(
        static_cast<const Sum*>(parts.sums)[parts.offset(part, row, column)]);
    repeat<kResultRun>([&](int c) { totals[c] += sums.at[c]; });
  }
  repeat<kResultRun>([&](int c) { totals[c] = team_sum(totals[c], team); });
  if (row >= parts.rows || member != 0) return;
  Epilogue::store(launch.epilogue, Epilogue::row(launch.epilogue, row), column, totals,
                  lesser(kResultRun, parts.columns - column));
}

}  // namespace hipdnn::gpu
