#pragma once

#include <algorithm>

#include "common/platform.h"
#include "runtime/target.hpp"

namespace hipdnn::gpu {

constexpr i64 kMaxBlocks = 1 << 22;  // HIP counts a grid's threads in 32 bits

// The shared memory to reserve, so that no multiprocessor takes more than its share of one wave of
// long blocks. Blocks that start early (gpu/overlap.h) otherwise pile up wherever there is room.
inline int evenly_spread(int shared_bytes, i64 blocks, const Target& target) {
  if (target.platform != Platform::cuda) return shared_bytes;
  const i64 share = ceil_div<i64>(blocks, target.multiprocessors);
  return std::max(shared_bytes, int(target.shared_bytes / (share + 1)));
}

}  // namespace hipdnn::gpu
