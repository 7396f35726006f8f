// The few words that let one header serve the host compiler, NVRTC and hipRTC. Nothing under
// kernels/common includes a standard or toolkit header.
#pragma once

#if defined(__CUDACC__)
#define HIPDNN_INLINE __device__ __forceinline__
#elif defined(__HIP__)
#define HIPDNN_INLINE __attribute__((device, always_inline)) inline
#elif defined(HIPDNN_CPU_ISA)  // leaves the linker no AVX copy to pick for baseline callers
#define HIPDNN_INLINE __attribute__((always_inline)) inline
#else
#define HIPDNN_INLINE inline
#endif

#if defined(__CUDACC__) || defined(__clang__)
#define HIPDNN_UNROLL _Pragma("unroll")
#define HIPDNN_NO_UNROLL _Pragma("unroll 1")
#else
#define HIPDNN_UNROLL _Pragma("GCC unroll 64")
#define HIPDNN_NO_UNROLL
#endif

namespace hipdnn {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

template <class To, class From>
HIPDNN_INLINE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } bits{from};
  return bits.to;
}

template <class T>
HIPDNN_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HIPDNN_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
HIPDNN_INLINE constexpr T clamped(T value, T low, T high) {
  return greater(low, lesser(value, high));
}

// For a >= 0 and b > 0.
template <class T>
HIPDNN_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

template <class T, class Step>
HIPDNN_INLINE constexpr T round_up(T value, Step step) {
  return ceil_div(value, T(step)) * T(step);
}

}  // namespace hipdnn
