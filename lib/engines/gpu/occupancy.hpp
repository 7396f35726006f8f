#pragma once

#include <algorithm>

#include "common/platform.h"
#include "runtime/device.hpp"

namespace hipdnn::gpu {

constexpr i64 kMaxBlocks = 1 << 22;  // HIP counts a grid's threads in 32 bits

// The shared memory to reserve, so that no multiprocessor takes more than its share of one wave of
// blocks. Those that start early (gpu/overlap.h) otherwise pile up wherever there is room.
inline int evenly_spread(int shared_bytes, i64 blocks, const Target& target) {
  if (target.platform != Platform::cuda) return shared_bytes;
  const i64 share = ceil_div<i64>(blocks, target.multiprocessors);
  return std::max(shared_bytes, int(target.shared_bytes / (share + 1)));
}

// For a kernel that adds split-K's partial sums. It would run on the first few multiprocessors that
// the GEMM leaves.
inline LaunchShape spread_shape(unsigned blocks, unsigned threads, const Target& target) {
  return {blocks, threads, unsigned(evenly_spread(0, blocks, target))};
}

}  // namespace hipdnn::gpu
