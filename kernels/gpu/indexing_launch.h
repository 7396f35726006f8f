// The argument of the kernel in indexing.h.
#pragma once

#include "common/indexing.h"

namespace hipdnn::gpu {

struct IndexingLaunch {
  static constexpr int kThreads = 256;

  indexing::Args args;
  i64 row_threads;
  i64 threads;  // of the whole grid
};

}  // namespace hipdnn::gpu
