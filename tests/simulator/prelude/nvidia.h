// Takes the place of kernels/gpu/ptx.h, the one portable file with inline PTX.
#pragma once
#define HIPDNN_FILE_GPU_PTX_H

#include "lanes.h"

namespace hipdnn::gpu::ptx {

using simulator::barrier;
using simulator::block_index;

inline int thread_index() { return simulator::thread_index(); }

inline unsigned shuffle(unsigned value, int lane) { return simulator::read_lane(value, lane); }
inline unsigned shuffle_xor(unsigned value, int mask) {
  return simulator::read_lane(value, thread_index() ^ mask);
}

inline void ldmatrix(unsigned (&r)[4], const void* shared) {
  simulator::load_matrices(r, shared, false);
}
inline void ldmatrix_transposed(unsigned (&r)[4], const void* shared) {
  simulator::load_matrices(r, shared, true);
}

inline void mma_f16(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const unsigned b[] = {b0, b1};
  simulator::multiply(simulator::Matrix::nvidia_mma, simulator::Format::f16, a, b, c);
}
inline void mma_f16_k8(float* c, unsigned a0, unsigned a1, unsigned b) {
  const unsigned a[] = {a0, a1};
  simulator::multiply(simulator::Matrix::nvidia_mma_k8, simulator::Format::f16, a, &b, c);
}
inline void mma_bf16(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const unsigned b[] = {b0, b1};
  simulator::multiply(simulator::Matrix::nvidia_mma, simulator::Format::bf16, a, b, c);
}
inline void mma_tf32(float* c, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const int lane = thread_index() % 32;
  const auto read = [](unsigned own, int from) {
    return __builtin_bit_cast(float, shuffle(own, from) & ~0x1fffu);
  };
  for (int k = 0; k < 8; ++k) {
    float rows[2], columns[2];
    for (int i = 0; i < 2; ++i) {
      rows[i] = read(a[k / 4 * 2 + i], lane / 4 * 4 + k % 4);
      columns[i] = read(k < 4 ? b0 : b1, (lane % 4 * 2 + i) * 4 + k % 4);
    }
    for (int i = 0; i < 4; ++i) c[i] += rows[i / 2] * columns[i % 2];
  }
}
inline unsigned round_to_tf32(float x) {
  return x != x ? 0x7fffe000 : (__builtin_bit_cast(unsigned, x) + 0x1000) & ~0x1fffu;
}
inline float multiply_towards_zero(float a, float b) {
  const double exact = double(a) * b;
  const float nearest = float(exact);
  if (exact != exact) return __builtin_nanf("");
  const bool is_further = __builtin_fabs(nearest) > __builtin_fabs(exact);
  return __builtin_bit_cast(float, __builtin_bit_cast(unsigned, nearest) - is_further);
}

inline void cp_async(void* shared, const void* global, bool valid) {
  simulator::start_copy(shared, valid ? global : nullptr);
}
inline void cp_async_wait_all() { simulator::finish_copies(); }
inline void cp_async_commit_group() { simulator::close_copy_group(); }
template <int kPending>
inline void cp_async_wait_group() {
  simulator::finish_copy_groups(kPending);
}

inline unsigned f16_bits(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
inline unsigned bf16_bits(float x) {  // to nearest, ties to even
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
inline unsigned pack_f16(float low, float high) { return f16_bits(low) | f16_bits(high) << 16; }
inline unsigned pack_bf16(float low, float high) { return bf16_bits(low) | bf16_bits(high) << 16; }
inline float unpack_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

inline float e4m3_value(unsigned code) {
  const unsigned exponent = code >> 3 & 15, fraction = code & 7;
  if (exponent == 15 && fraction == 7) return __builtin_nanf("");
  const float size = exponent ? float((8 + fraction) << exponent) / 1024 : float(fraction) / 512;
  return code & 128 ? -size : size;
}
inline unsigned e4m3_to_f16(unsigned short codes) {
  return pack_f16(e4m3_value(codes & 255), e4m3_value(codes >> 8));
}

inline float exp2(float x) { return simulator::fast_exp2(x); }
inline float log2(float x) { return simulator::fast_log2(x); }
inline float reciprocal(float x) { return simulator::fast_reciprocal(x); }
inline float max(float a, float b) { return __builtin_fmaxf(a, b); }

inline void red_add4(float* global, float x, float y, float z, float w) {
  if (reinterpret_cast<unsigned long>(global) % 16 != 0) __builtin_trap();
  global[0] += x;
  global[1] += y;
  global[2] += z;
  global[3] += w;
}
inline void red_xor(unsigned* global, unsigned bits) { *global ^= bits; }
inline void red_max(unsigned* global, unsigned value) { simulator::atomic_max(global, value); }

}  // namespace hipdnn::gpu::ptx
