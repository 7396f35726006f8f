// What a matmul does while the kernel before it on the stream still runs. See gpu/overlap.h.
#pragma once

#include "hopper/gemm/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

// Brings weights into L2. That is safe even if the previous kernel writes them, since L2 is
// coherent. One warp of each block calls it, and the blocks share the lines out in order.
HIPDNN_INLINE void prefetch_share(const Lines& lines) {
  const u32 share = ceil_div<u32>(lines.count, gridDim.x), first = blockIdx.x * share;
  HIPDNN_NO_UNROLL
  for (u32 line = first + lane_index(); line < lesser(first + share, lines.count); line += 32) {
    const u8* const from = static_cast<const u8*>(lines.data) + line * lines.pitch_bytes;
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(lines.bytes));
  }
}

// A kernel that starts early knows that its operands are complete. It calls
// wait_for_previous_kernel() itself, before its epilogue.
HIPDNN_INLINE void wait_for_operands(bool starts_early) {
  if (starts_early) {
    asm volatile("griddepcontrol.launch_dependents;");
  } else {
    wait_for_previous_kernel();
  }
}

}  // namespace hipdnn::hopper
