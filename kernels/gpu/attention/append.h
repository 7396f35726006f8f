// The kernel of common/cache_append.h. A thread takes one task.
#pragma once

#include "common/cache_append.h"
#include "gpu/attention/launch.h"
#include "gpu/numbers.h"

namespace hipdnn::gpu {

using Real = Choose<Config::q_type == DataType::DOUBLE, double, float>;

struct AppendedElements {
  static HIPDNN_INLINE Real load(const void* data, DataType type, i64 index) {
    if (type != DataType::HALF) return load_element<Real>(data, type, index);
    return to_real<Real, DataType::HALF>(static_cast<const u16*>(data)[index]);
  }
  static HIPDNN_INLINE void store(void* data, DataType type, i64 index, Real value) {
    if (type == DataType::HALF) {
      static_cast<u16*>(data)[index] = from_real<DataType::HALF>(value);
    } else if (type == DataType::BFLOAT16) {
      static_cast<u16*>(data)[index] = from_real<DataType::BFLOAT16>(value);
    } else {
      store_element(data, type, index, value);
    }
  }
};

extern "C" HIPDNN_KERNEL(kHelperThreads,
                         1) void attention_append(const HIPDNN_GRID_CONSTANT CacheAppend work) {
  constexpr CacheAppend::Types kTypes{Config::q_type, Config::k_new_type, Config::v_new_type,
                                      Config::k_type, Config::v_type,     Config::rotary_type};
  wait_for_previous_kernel();
  const u32 task = block_index() * kHelperThreads + thread_index();
  const u32 pairs = work.pairs(), groups = work.groups(), token = task / pairs / groups;
  if (token < work.tokens())
    work.run<Real, AppendedElements>(kTypes, token, task / pairs % groups, task % pairs);
}

}  // namespace hipdnn::gpu
