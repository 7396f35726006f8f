// Stores the Amax that forward found, in the types that the caller chose.
#pragma once

#include "gpu/attention/tensors.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kHelperThreads,
                         1) void attention_amax(const HIPDNN_GRID_CONSTANT ForwardLaunch launch) {
  wait_for_previous_kernel();
  if (thread_index() != 0) return;
  const TensorArg &s = launch.args.amax_s, &o = launch.args.amax_o;
  if (s.present()) store_element(s.data, s.type, 0, launch.amax->s);
  if (o.present()) store_element(o.data, o.type, 0, launch.amax->o);
}

}  // namespace hipdnn::gpu
