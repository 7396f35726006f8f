// The argument of the GPU kernel that runs pointwise nodes on their own.
#pragma once

#include "common/epilogue.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

struct PointwiseLaunch {
  static constexpr int kThreads = 256;

  EpilogueArgs epilogue;
  i64 elements;
  i64 threads;  // of the whole grid

  // Each thread has one whole run. In each tensor that is aligned and contiguous, or in an input it
  // may be one element repeated. Every offset fits an int.
  bool is_plain;
  struct Axis {
    Divisor size;
    int strides[kMaxEpilogueTensors];
  } axes[kMaxAxes];  // the epilogue's, if it is plain
};

}  // namespace hipdnn::gpu
