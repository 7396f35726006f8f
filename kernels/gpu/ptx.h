// Every NVIDIA instruction that the portable kernels name, one plain function each.
#pragma once

#include "common/platform.h"

namespace hipdnn::gpu::ptx {

HIPDNN_INLINE int thread_index() { return threadIdx.x; }
HIPDNN_INLINE u32 block_index() { return blockIdx.x; }
HIPDNN_INLINE void barrier() { __syncthreads(); }
HIPDNN_INLINE u32 shuffle(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }
HIPDNN_INLINE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

HIPDNN_INLINE u32 shared_address(const void* shared) {
  return u32(__cvta_generic_to_shared(shared));
}

HIPDNN_INLINE void ldmatrix(u32 (&r)[4], const void* shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(shared)));
}

HIPDNN_INLINE void ldmatrix_transposed(u32 (&r)[4], const void* shared) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(shared)));
}

HIPDNN_INLINE void mma_f16(float* c, const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// sm_75's, which is half as deep.
HIPDNN_INLINE void mma_f16_k8(float* c, u32 a0, u32 a1, u32 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}

HIPDNN_INLINE void mma_bf16(float* c, const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

HIPDNN_INLINE void mma_tf32(float* c, const u32 (&a)[4], u32 b0, u32 b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// To nearest, ties away from zero.
HIPDNN_INLINE u32 round_to_tf32(float x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

HIPDNN_INLINE float multiply_towards_zero(float a, float b) { return __fmul_rz(a, b); }

// Copies 16 bytes, or writes zeros and reads nothing.
HIPDNN_INLINE void cp_async(void* shared, const void* global, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(shared)), "l"(global), "r"(valid ? 16 : 0));
}

HIPDNN_INLINE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }
HIPDNN_INLINE void cp_async_commit_group() { asm volatile("cp.async.commit_group;"); }
template <int kPending>
HIPDNN_INLINE void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

HIPDNN_INLINE u32 pack_f16(float low, float high) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("{.reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2;"
      " mov.b32 %0, {low, high};}"
      : "=r"(pair)
      : "f"(low), "f"(high));
#endif
  return pair;
}

HIPDNN_INLINE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

HIPDNN_INLINE float unpack_f16(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

// Two elements at once. It needs sm_89.
HIPDNN_INLINE u32 e4m3_to_f16(u16 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}

HIPDNN_INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPDNN_INLINE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPDNN_INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPDNN_INLINE float max(float a, float b) { return fmaxf(a, b); }

HIPDNN_INLINE void red_add4(float* global, float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 900 && !(__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0)
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(global), "f"(a), "f"(b), "f"(c), "f"(d));
#else
  atomicAdd(global, a);
  atomicAdd(global + 1, b);
  atomicAdd(global + 2, c);
  atomicAdd(global + 3, d);
#endif
}

HIPDNN_INLINE void red_xor(u32* global, u32 bits) { atomicXor(global, bits); }
HIPDNN_INLINE void red_max(u32* global, u32 value) { atomicMax(global, value); }

}  // namespace hipdnn::gpu::ptx
