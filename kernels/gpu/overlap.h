// Programmatic dependent launch. From sm_90 on, every kernel is launched so that it may start while
// the one before it on the stream still runs, which hides the launch and the kernel's own set-up.
#pragma once

#include "common/platform.h"

namespace hipdnn {

// Waits until all earlier work on the stream has ended, and then lets the next kernel start. Every
// thread of every kernel calls it before it reads or writes global memory, and before it returns.
//
// So at most two kernels are in flight. The second starts only when each block of the first has
// come here, and therefore never takes the place of a block that others are waiting for.
HIPDNN_INLINE void wait_for_previous_kernel() {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace hipdnn
