// Programmatic dependent launch. From sm_90 on, every kernel is launched so that it may start while
// the one before it on the stream still runs, which hides the launch and the kernel's own set-up.
#pragma once

#include "common/platform.h"

namespace hipdnn {

// Waits until all earlier work on the stream has ended, and then lets the next kernel start. Every
// thread of every kernel calls it before it reads or writes global memory, and before it returns.
//
// The next kernel starts only when each block has come here. So all work before this kernel has
// ended by then, and it never takes the place of a block that others are waiting for.
HIPDNN_INLINE void wait_for_previous_kernel() {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// For a kernel that is known to share no memory with the one before it, and waits only at its end.
HIPDNN_INLINE void let_next_kernel_start() {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace hipdnn
