// Clang's AMD builtins for a simulated lane. Each target has only its own matrix instructions.
#pragma once

#include "lanes.h"

namespace simulator {

using f16x4 = _Float16 __attribute__((vector_size(8)));
using f16x8 = _Float16 __attribute__((vector_size(16)));
using f16x16 = _Float16 __attribute__((vector_size(32)));
using i16x2 = short __attribute__((vector_size(4)));
using i16x4 = short __attribute__((vector_size(8)));
using i16x8 = short __attribute__((vector_size(16)));
using i16x16 = short __attribute__((vector_size(32)));
using f32x4 = float __attribute__((vector_size(16)));
using f32x8 = float __attribute__((vector_size(32)));

template <Matrix instruction, Format format, class Operand, class Accumulator>
Accumulator wmma(Operand a, Operand b, Accumulator c) {
  multiply(instruction, format, &a, &b, reinterpret_cast<float*>(&c));
  return c;
}

template <Matrix instruction, Format format, class Operand>
f32x4 mfma(Operand a, Operand b, f32x4 c, int cbsz, int abid, int blgp) {
  if (cbsz || abid || blgp) __builtin_trap();  // the broadcast modifiers are not modelled
  return wmma<instruction, format>(a, b, c);
}

}  // namespace simulator

#define __builtin_amdgcn_workitem_id_x simulator::thread_index
#define __builtin_amdgcn_workgroup_id_x simulator::block_index
#define __builtin_amdgcn_s_barrier simulator::barrier
#define __builtin_amdgcn_fence(...) ((void)0)
#define __builtin_amdgcn_sched_barrier(mask) ((void)0)
#define __builtin_amdgcn_ds_bpermute(address, value) int(simulator::read_lane(value, (address) / 4))
#define __builtin_amdgcn_readfirstlane(value) int(simulator::read_lane(value, 0))
#define __builtin_amdgcn_ballot_w64 simulator::ballot
#define __builtin_amdgcn_exp2f simulator::fast_exp2
#define __builtin_amdgcn_logf simulator::fast_log2
#define __builtin_amdgcn_rcpf simulator::fast_reciprocal
#define __hip_atomic_fetch_add(address, value, order, scope) simulator::atomic_add(address, value)
#define __hip_atomic_fetch_xor(address, bits, order, scope) (*(address) ^= (bits))
#define __hip_atomic_fetch_max(address, value, order, scope) simulator::atomic_max(address, value)

#define SIMULATED_MFMA(instruction, format, operand) \
  simulator::mfma<simulator::Matrix::instruction, simulator::Format::format, operand>
#define SIMULATED_WMMA(instruction, format, operand)                                             \
  simulator::wmma<simulator::Matrix::instruction, simulator::Format::format, simulator::operand, \
                  simulator::f32x8>

#if defined(__gfx908__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 SIMULATED_MFMA(cdna_mfma, f16, simulator::f16x4)
#define __builtin_amdgcn_mfma_f32_16x16x8bf16 SIMULATED_MFMA(cdna_mfma_k8, bf16, simulator::i16x2)
#elif defined(__gfx90a__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 SIMULATED_MFMA(cdna2_mfma, f16, simulator::f16x4)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k SIMULATED_MFMA(cdna2_mfma, bf16, simulator::i16x4)
#define __builtin_amdgcn_mfma_f32_16x16x4f32 SIMULATED_MFMA(cdna2_mfma, f32, float)
#elif defined(__GFX9__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 SIMULATED_MFMA(cdna_mfma, f16, simulator::f16x4)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k SIMULATED_MFMA(cdna_mfma, bf16, simulator::i16x4)
#elif defined(__GFX11__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 SIMULATED_WMMA(rdna3_wmma, f16, f16x16)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 SIMULATED_WMMA(rdna3_wmma, bf16, i16x16)
#elif defined(__GFX12__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 SIMULATED_WMMA(rdna4_wmma, f16, f16x8)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 SIMULATED_WMMA(rdna4_wmma, bf16, i16x8)
#endif
