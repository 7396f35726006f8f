// Pointwise nodes on their own: an epilogue with no main result, whose one row is the whole tensor.
// A thread takes Config::run_length consecutive elements at a time.
#pragma once

#include "gpu/epilogue.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(PointwiseLaunch::kThreads,
                         1) void pointwise(const HIPDNN_GRID_CONSTANT PointwiseLaunch launch) {
  constexpr int kRun = Config::run_length;
  const float no_result[kRun] = {};
  const i64 thread = i64(block_index()) * PointwiseLaunch::kThreads + thread_index();
  HIPDNN_NO_UNROLL
  for (i64 first = thread * kRun; first < launch.elements; first += launch.threads * kRun) {
    const int count = int(lesser<i64>(kRun, launch.elements - first));
    Epilogue::store(launch.epilogue, Epilogue::Row{}, first, no_result, count);
  }
}

}  // namespace hipdnn::gpu
