// What a matmul does while the kernel before it on the stream still runs. See gpu/overlap.h.
#pragma once

#include "hopper/gemm/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

// A thread may read a complete operand at once, and calls wait_for_previous_kernel() before
// anything else. With both, the next kernel need not wait for that: the planner knows which are
// then running.
HIPDNN_INLINE void start_early(CompleteOperands complete) {
  if (complete.both()) asm volatile("griddepcontrol.launch_dependents;");
}

}  // namespace hipdnn::hopper
