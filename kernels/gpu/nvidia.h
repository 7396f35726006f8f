// What gpu/target.h asks for, on sm_75 and later. A fragment is two m16n8k16 tiles side by side.
#pragma once

#include "gpu/ptx.h"
#if __CUDA_ARCH__ < 800
#include "gpu/register_copy.h"
#endif

#ifndef HIPDNN_KERNEL
#define HIPDNN_KERNEL(threads, blocks) __global__ __launch_bounds__(threads, blocks)
#define HIPDNN_GRID_CONSTANT __grid_constant__
#define HIPDNN_SHARED_MEMORY(name) extern __shared__ __align__(128) unsigned char name[]
#endif

namespace hipdnn::gpu {

constexpr int kLanes = 32, kLaneRows = 2, kLaneColumns = 4, kPeerStride = 1;
constexpr bool kHasHalfTensorCores = true, kHasBfloat16TensorCores = __CUDA_ARCH__ >= 800;

HIPDNN_INLINE constexpr int fragment_row(int lane, int r) { return lane / 4 + r * 8; }
HIPDNN_INLINE constexpr int fragment_column(int peer, int c) {
  return peer * 2 + c % 2 + c / 2 * 8;
}

using ptx::barrier;
using ptx::block_index;
using ptx::thread_index;
HIPDNN_INLINE u32 shuffle_word(u32 value, int lane) { return ptx::shuffle(value, lane); }
HIPDNN_INLINE u32 shuffle_word_xor(u32 value, int mask) { return ptx::shuffle_xor(value, mask); }

using ptx::exp2;
using ptx::log2;
using ptx::max;
using ptx::reciprocal;
HIPDNN_INLINE float unpack_half(u16 half) { return ptx::unpack_f16(half); }

template <DataType kType>
HIPDNN_INLINE u32 pack(float low, float high) {
  if constexpr (kType == DataType::HALF) {
    return ptx::pack_f16(low, high);
  } else if constexpr (kHasBfloat16TensorCores) {
    return ptx::pack_bf16(low, high);
  } else {
    return encode_bfloat16(low) | u32(encode_bfloat16(high)) << 16;
  }
}

#if __CUDA_ARCH__ >= 890
#define HIPDNN_CONVERTS_E4M3
using ptx::e4m3_to_f16;
#endif

#if __CUDA_ARCH__ >= 800
// The hardware copies on its own, so there is nothing to commit.
struct Copy {
  HIPDNN_INLINE void commit() const {}
};

HIPDNN_INLINE Copy start_copy(void* shared, const void* global, bool valid) {
  ptx::cp_async(shared, global, valid);
  return {};
}
HIPDNN_INLINE void wait_for_copies() { ptx::cp_async_wait_all(); }
HIPDNN_INLINE void close_copy_group() { ptx::cp_async_commit_group(); }
template <int kPending>
HIPDNN_INLINE void wait_for_copy_groups() {
  ptx::cp_async_wait_group<kPending>();
}
#endif

HIPDNN_INLINE void atomic_add4(float* global, const float* values) {
  ptx::red_add4(global, values[0], values[1], values[2], values[3]);
}
HIPDNN_INLINE void atomic_xor(u32* global, u32 bits) { ptx::red_xor(global, bits); }
HIPDNN_INLINE void atomic_max(u32* global, u32 value) { ptx::red_max(global, value); }

struct Fragment {
  float at[kLaneRows][kLaneColumns];
};

// Four 8 x 8 quarters, in the order that mma reads them: outer index first on the left, and depth
// first on the right.
struct Operand {
  u32 quarter[4];
};

// One of the two strides is 1.
template <Side kSide, int kOuterStride, int kDepthStride>
HIPDNN_INLINE Operand load_operand(const u16* corner) {
  const int lane = u32(thread_index()) % kLanes, quarter = lane / 8;
  const int outer = (kSide == Side::left ? quarter % 2 : quarter / 2) * 8;
  const int depth = (kSide == Side::left ? quarter / 2 : quarter % 2) * 8;
  Operand operand;
  if constexpr (kDepthStride == 1) {
    ptx::ldmatrix(operand.quarter, corner + ((outer + lane % 8) * kOuterStride + depth));
  } else {
    ptx::ldmatrix_transposed(operand.quarter, corner + ((depth + lane % 8) * kDepthStride + outer));
  }
  return operand;
}

// A left operand.
template <DataType kType>
HIPDNN_INLINE Operand to_operand(const Fragment& x) {
  return {{pack<kType>(x.at[0][0], x.at[0][1]), pack<kType>(x.at[1][0], x.at[1][1]),
           pack<kType>(x.at[0][2], x.at[0][3]), pack<kType>(x.at[1][2], x.at[1][3])}};
}

template <DataType kType>
HIPDNN_INLINE void multiply_add(Fragment& c, const Operand& a, const Operand& b) {
  HIPDNN_UNROLL
  for (int n = 0; n < 4; n += 2) {
    float accumulators[4] = {c.at[0][n], c.at[0][n + 1], c.at[1][n], c.at[1][n + 1]};
    if constexpr (__CUDA_ARCH__ < 800) {
      ptx::mma_f16_k8(accumulators, a.quarter[0], a.quarter[1], b.quarter[n]);
      ptx::mma_f16_k8(accumulators, a.quarter[2], a.quarter[3], b.quarter[n + 1]);
    } else if constexpr (kType == DataType::HALF) {
      ptx::mma_f16(accumulators, a.quarter, b.quarter[n], b.quarter[n + 1]);
    } else {
      ptx::mma_bf16(accumulators, a.quarter, b.quarter[n], b.quarter[n + 1]);
    }
    c.at[0][n] = accumulators[0];
    c.at[0][n + 1] = accumulators[1];
    c.at[1][n] = accumulators[2];
    c.at[1][n + 1] = accumulators[3];
  }
}

}  // namespace hipdnn::gpu
