// The kernel of common/cache_append.h. A thread takes one task.
#pragma once

#include "common/cache_append.h"
#include "gpu/attention/launch.h"
#include "gpu/numbers.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kHelperThreads,
                         1) void attention_append(const HIPDNN_GRID_CONSTANT CacheAppend work) {
  using Real = Choose<Config::q_type == DataType::DOUBLE, double, float>;
  constexpr CacheAppend::Types kTypes{Config::q_type, Config::k_new_type, Config::v_new_type,
                                      Config::k_type, Config::v_type,     Config::rotary_type};
  wait_for_previous_kernel();
  const u32 task = block_index() * kHelperThreads + thread_index();
  const u32 pairs = work.pairs(), groups = work.groups(), token = task / pairs / groups;
  if (token < work.tokens()) work.run<Real>(kTypes, token, task / pairs % groups, task % pairs);
}

}  // namespace hipdnn::gpu
