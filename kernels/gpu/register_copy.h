// The copies of gpu/target.h, for GPUs that must move them through registers. A copy is done once
// it is committed.
#pragma once

#include "common/platform.h"

namespace hipdnn::gpu {

struct Copy {
#if defined(__CUDACC__)
  using Words = uint4;
#else
  typedef u32 Words __attribute__((vector_size(16), may_alias));
#endif
  Words words;
  void* shared;

  HIPDNN_INLINE void commit() const { *static_cast<Words*>(shared) = words; }
};

HIPDNN_INLINE Copy start_copy(void* shared, const void* global, bool valid) {
  Copy copy{{}, shared};
  if (valid) copy.words = *static_cast<const Copy::Words*>(global);
  return copy;
}
HIPDNN_INLINE void wait_for_copies() {}
HIPDNN_INLINE void close_copy_group() {}
template <int kPending>
HIPDNN_INLINE void wait_for_copy_groups() {}

}  // namespace hipdnn::gpu
