// The one place where kernels differ by GPU. Each vendor's header defines the same few names:
//
//   Threads    kLanes, thread_index, block_index, barrier, shuffle_word, shuffle_word_xor
//   Fragments  A warp holds a 16 x 16 Fragment, each lane kLaneRows x kLaneColumns of it. The lanes
//              that share a row are its peers, kPeerStride apart. fragment_row and fragment_column
//              say which elements a lane has.
//   MMA        A 16 x 16 Operand is indexed [outer][depth]. load_operand and to_operand make one,
//              and multiply_add(c, a, b) adds a b^T to c. They serve only the types for which
//              kHasHalfTensorCores or kHasBfloat16TensorCores holds.
//   Copies     start_copy moves 16 bytes, or zeros, to shared memory. They are there after the
//              copy's commit() and then wait_for_copies(). A pipeline calls close_copy_group(), and
//              wait_for_copy_groups<n>() waits for all but the last n groups.
//   Atomics    atomic_add4, atomic_max, atomic_xor
//   Numbers    pack, unpack_half, exp2, log2, reciprocal, max; e4m3_to_f16 if HIPDNN_CONVERTS_E4M3
#pragma once

#include "common/data_type.h"
#include "gpu/overlap.h"

namespace hipdnn::gpu {

constexpr int kFragment = 16;

// Which operand of a GEMM an operand is.
enum class Side { left, right };

}  // namespace hipdnn::gpu

#if defined(__CUDA_ARCH__)
#include "gpu/nvidia.h"
#else
#include "gpu/amd.h"
#endif

namespace hipdnn::gpu {

constexpr int kPeers = kFragment / kLaneColumns;

HIPDNN_INLINE int lane_index() { return u32(thread_index()) % kLanes; }
HIPDNN_INLINE int warp_index() { return u32(thread_index()) / kLanes; }
HIPDNN_INLINE int peer_index() { return u32(lane_index()) / kPeerStride % kPeers; }

// The block's dynamic shared memory, laid out as `Layout`.
template <class Layout, int kBytes>
HIPDNN_INLINE Layout& shared_memory() {
  static_assert(sizeof(Layout) <= kBytes, "the launch reserves too little shared memory");
  HIPDNN_SHARED_MEMORY(shared_bytes);
  return *reinterpret_cast<Layout*>(shared_bytes);
}

}  // namespace hipdnn::gpu
