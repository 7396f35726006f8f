// What gpu/target.h asks for, on MFMA (gfx9, which is CDNA here) and WMMA (gfx11, gfx12). gfx10
// has neither, and uses only the layout of fragments.
//
// These instructions give each lane part of one column of their result. Swapping the operands
// transposes it: a lane then has part of one row, as it does in an operand.
#pragma once

#include "gpu/register_copy.h"

#ifndef HIPDNN_KERNEL
#define HIPDNN_KERNEL(threads, blocks) \
  __attribute__((global, amdgpu_flat_work_group_size(threads, threads)))
#define HIPDNN_GRID_CONSTANT
#define HIPDNN_SHARED_MEMORY(name) extern __attribute__((shared, aligned(16))) unsigned char name[]
#endif

namespace hipdnn::gpu {

#if defined(__GFX9__)
constexpr int kLanes = 64, kLaneColumns = 4, kLaneDepth = 4;
HIPDNN_INLINE constexpr int fragment_column(int peer, int c) { return peer * 4 + c; }
#elif defined(__GFX11__)
constexpr int kLanes = 32, kLaneColumns = 8, kLaneDepth = 16;  // both peers hold the whole depth
HIPDNN_INLINE constexpr int fragment_column(int peer, int c) { return c * 2 + peer; }
#elif defined(__GFX10__) || defined(__GFX12__)
constexpr int kLanes = 32, kLaneColumns = 8, kLaneDepth = 8;
HIPDNN_INLINE constexpr int fragment_column(int peer, int c) { return peer * 8 + c; }
#else
#error "The tile layer has no layout for this target."
#endif

#if defined(__GFX10__)
constexpr bool kHasHalfTensorCores = false, kHasBfloat16TensorCores = false;
#else
constexpr bool kHasHalfTensorCores = true, kHasBfloat16TensorCores = true;
#endif

constexpr int kLaneRows = 1, kPeerStride = 16;
HIPDNN_INLINE constexpr int fragment_row(int lane, int) { return lane % 16; }

HIPDNN_INLINE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
HIPDNN_INLINE u32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }

HIPDNN_INLINE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

HIPDNN_INLINE u32 shuffle_word(u32 value, int lane) {
  return __builtin_amdgcn_ds_bpermute(lane * 4, int(value));
}
HIPDNN_INLINE u32 shuffle_word_xor(u32 value, int mask) {
  return shuffle_word(value, (thread_index() % kLanes) ^ mask);
}

HIPDNN_INLINE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
HIPDNN_INLINE float log2(float x) { return __builtin_amdgcn_logf(x); }
HIPDNN_INLINE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
HIPDNN_INLINE float max(float a, float b) { return __builtin_fmaxf(a, b); }
HIPDNN_INLINE float unpack_half(u16 half) { return float(bits_as<_Float16>(half)); }

template <DataType kType>
HIPDNN_INLINE u16 narrow(float value) {
  return kType == DataType::HALF ? bits_as<u16>(_Float16(value)) : encode_bfloat16(value);
}

template <DataType kType>
HIPDNN_INLINE u32 pack(float low, float high) {
  return narrow<kType>(low) | u32(narrow<kType>(high)) << 16;
}

HIPDNN_INLINE void atomic_add4(float* global, const float* values) {
  HIPDNN_UNROLL
  for (int c = 0; c < 4; ++c) {
    __hip_atomic_fetch_add(global + c, values[c], __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
}
HIPDNN_INLINE void atomic_max(u32* global, u32 value) {
  __hip_atomic_fetch_max(global, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

HIPDNN_INLINE void atomic_xor(u32* global, u32 bits) {
  __hip_atomic_fetch_xor(global, bits, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

struct Fragment {
  float at[kLaneRows][kLaneColumns];
};

// kLaneDepth consecutive elements of one row. gfx12 numbers the depth in another order, which
// changes no sum, since it does so in both operands.
typedef short Operand __attribute__((vector_size(2 * kLaneDepth)));

template <Side, int kOuterStride, int kDepthStride>
HIPDNN_INLINE Operand load_operand(const u16* corner) {
  const int lane = u32(thread_index()) % kLanes;
  const int depth = lane / 16 * kLaneDepth % kFragment;
  const u16* first = corner + (lane % 16 * kOuterStride + depth * kDepthStride);
  if constexpr (kDepthStride == 1) {
    first = static_cast<const u16*>(__builtin_assume_aligned(first, kLaneDepth == 4 ? 8 : 16));
  }
  Operand operand;
  HIPDNN_UNROLL
  for (int k = 0; k < kLaneDepth; ++k) operand[k] = short(first[k * kDepthStride]);
  return operand;
}

template <DataType kType>
HIPDNN_INLINE Operand to_operand(const Fragment& x) {
  Operand operand;
  HIPDNN_UNROLL
  for (int c = 0; c < kLaneColumns; ++c) {
    const u32 own = narrow<kType>(x.at[0][c]);
    if constexpr (kLaneDepth == kLaneColumns) {
      operand[c] = short(own);
    } else {
      const u32 other = shuffle_word_xor(own, kPeerStride);
      const bool odd = thread_index() & kPeerStride;
      operand[2 * c] = short(odd ? other : own);
      operand[2 * c + 1] = short(odd ? own : other);
    }
  }
  return operand;
}

typedef _Float16 Halves __attribute__((vector_size(sizeof(Operand))));
typedef float Floats __attribute__((vector_size(sizeof(Fragment))));

#if defined(__gfx90a__)
// Whether any lane holds a subnormal half. Each addition carries into a half's sign bit: the first
// if the half is not zero, and the second if it is normal.
HIPDNN_INLINE bool has_subnormal(const Operand& halves) {
  struct Words {
    u32 at[2];
  };
  u32 found = 0;
  for (const u32 word : bits_as<Words>(halves).at) {
    const u32 magnitudes = word & 0x7fff7fff;
    found |= (magnitudes + 0x7fff7fff) ^ (magnitudes + 0x7c007c00);
  }
  return __builtin_amdgcn_ballot_w64((found & 0x80008000) != 0) != 0;
}

// gfx90a's float16 MFMA reads subnormal operands as zeros, and small gradients are subnormal. Such
// operands are widened for the float32 MFMA, which is exact and takes four times as long.
HIPDNN_INLINE Floats multiply_add_halves(const Operand& a, const Operand& b, Floats accumulators) {
  if (__builtin_expect(!has_subnormal(a) & !has_subnormal(b), true))
    return __builtin_amdgcn_mfma_f32_16x16x16f16(Halves(a), Halves(b), accumulators, 0, 0, 0);
  HIPDNN_UNROLL
  for (int k = 0; k < kLaneDepth; ++k)
    accumulators = __builtin_amdgcn_mfma_f32_16x16x4f32(unpack_half(a[k]), unpack_half(b[k]),
                                                        accumulators, 0, 0, 0);
  return accumulators;
}
#elif defined(__GFX9__)
HIPDNN_INLINE Floats multiply_add_halves(const Operand& a, const Operand& b, Floats accumulators) {
  return __builtin_amdgcn_mfma_f32_16x16x16f16(Halves(a), Halves(b), accumulators, 0, 0, 0);
}
#endif

#if defined(__gfx908__)
// Its bfloat16 MFMA is half as deep, so each lane gives its four elements two at a time.
HIPDNN_INLINE Floats multiply_add_bfloat16s(const Operand& a, const Operand& b,
                                            Floats accumulators) {
  typedef short Pair __attribute__((vector_size(4)));
  HIPDNN_UNROLL
  for (int k = 0; k < kLaneDepth; k += 2) {
    const Pair left{a[k], a[k + 1]}, right{b[k], b[k + 1]};
    accumulators = __builtin_amdgcn_mfma_f32_16x16x8bf16(left, right, accumulators, 0, 0, 0);
  }
  return accumulators;
}
#elif defined(__GFX9__)
HIPDNN_INLINE Floats multiply_add_bfloat16s(const Operand& a, const Operand& b,
                                            Floats accumulators) {
  return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, accumulators, 0, 0, 0);
}
#endif

template <DataType kType>
HIPDNN_INLINE void multiply_add(Fragment& c, const Operand& a, const Operand& b) {
  Floats accumulators;
  HIPDNN_UNROLL
  for (int n = 0; n < kLaneColumns; ++n) accumulators[n] = c.at[0][n];
  if constexpr (kType == DataType::HALF) {
#if defined(__GFX9__)
    accumulators = multiply_add_halves(b, a, accumulators);
#elif defined(__GFX11__)
    accumulators = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Halves(b), Halves(a), accumulators);
#elif defined(__GFX12__)
    accumulators =
        __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(Halves(b), Halves(a), accumulators);
#endif
  } else {
#if defined(__GFX9__)
    accumulators = multiply_add_bfloat16s(b, a, accumulators);
#elif defined(__GFX11__)
    accumulators = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(b, a, accumulators);
#elif defined(__GFX12__)
    accumulators = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(b, a, accumulators);
#endif
  }
#if defined(__AMDGCN__)
  // LLVM would sink a WMMA to where its result is used, and spill the operands that wait for it.
  if constexpr (kLanes == 32) asm volatile("" : "+v"(accumulators));
#endif
  HIPDNN_UNROLL
  for (int n = 0; n < kLaneColumns; ++n) c.at[0][n] = accumulators[n];
}

}  // namespace hipdnn::gpu
