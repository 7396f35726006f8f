// The one vector type that CPU kernels are written against, and its mathematics.
//
// Every file that includes this one is compiled once for each instruction set, with HIPDNN_CPU_ISA
// naming the namespace. The linker keeps one copy of an inline function, and might keep the AVX-512
// one, so such code calls nothing inline from outside that namespace: compiler builtins stand in
// for the standard library, and the functions of kernels/common are always inlined here.
#pragma once

#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <pmmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "common/platform.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

constexpr int kCacheLineBytes = 64;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr T kInfinity = T(__builtin_inf());

template <class T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};

// Arithmetic, comparisons and ?: work lane by lane, and a scalar operand is broadcast.
template <class T, int kCount = kLanes<T>>
using Vector = typename VectorOf<T, kCount>::Type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

// The unsigned integer as wide as T.
template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, u32, u64>;

template <class T, int kCount = kLanes<T>>
HIPDNN_INLINE Vector<T, kCount> load(const T* from) {
  Vector<T, kCount> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
HIPDNN_INLINE void store(LaneOf<V>* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Starts to bring an address into the second-level cache.
HIPDNN_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// The hardware does not follow a stream from page to page. Asking this far ahead of it made a sum,
// a copy and an addition 1.1 to 1.2 times as fast on a Zen 4, for 3 to 38 MB that were in no cache.
constexpr i64 kStreamAheadBytes = 6144;

// For `count` elements that lie `ahead` elements after `first`, and perhaps outside its array.
template <class Element>
HIPDNN_INLINE void prefetch_ahead(const Element* first, int count,
                                  i64 ahead = kStreamAheadBytes / sizeof(Element)) {
  HIPDNN_UNROLL
  for (int c = 0; c < count; c += kCacheLineBytes / sizeof(Element))
    prefetch(reinterpret_cast<const void*>(u64(first) + u64(ahead + c) * sizeof(Element)));
}

template <class T>
HIPDNN_INLINE Vector<T> broadcast(T value) {
  return value - Vector<T>{};
}

// 0, 1, 2, ...
template <class T>
HIPDNN_INLINE Vector<T> lane_numbers() {
  static constexpr T kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kNumbers);
}

// These two give b where either is NaN.
template <class V>
HIPDNN_INLINE V max(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(V) == 64 && sizeof(a[0]) == 4) return _mm512_maskz_max_ps(0xffff, a, b);
#endif
#if defined(__AVX2__)
  if constexpr (sizeof(V) == 32 && sizeof(a[0]) == 4) return _mm256_max_ps(a, b);
#endif
#if defined(__SSE2__)
  if constexpr (sizeof(V) == 16 && sizeof(a[0]) == 4) return _mm_max_ps(a, b);
#endif
  return a > b ? a : b;
}

template <class V>
HIPDNN_INLINE V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
HIPDNN_INLINE V abs(V value) {
  return max(-value, value);
}

// Folds the lanes of a vector into one, by halves.
template <class V, class Combine>
HIPDNN_INLINE LaneOf<V> reduce(V value, Combine combine) {
  constexpr int kHalf = sizeof(V) / sizeof(LaneOf<V>) / 2;
  if constexpr (kHalf == 1) {
    return combine(value, V{value[1], value[0]})[0];
  } else {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return reduce(combine(__builtin_shufflevector(value, value, kLane...),
                            __builtin_shufflevector(value, value, (kHalf + kLane)...)),
                    combine);
    }(std::make_integer_sequence<int, kHalf>());
  }
}

template <class V>
HIPDNN_INLINE LaneOf<V> reduce_sum(V value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

template <class V>
HIPDNN_INLINE LaneOf<V> reduce_max(V value) {
  return reduce(value, [](auto a, auto b) { return max(a, b); });
}

// For x <= 0. It is exactly 0 where exp(x) would be subnormal, and for -inf.
template <class V>
HIPDNN_INLINE V exp(V x) {
  using T = LaneOf<V>;
  constexpr bool kFloat = sizeof(T) == 4;
  constexpr int kMantissaBits = kFloat ? 23 : 52, kBias = kFloat ? 127 : 1023;
  constexpr int kDegree = kFloat ? 6 : 13;  // leaves an error of about one unit in the last place
  constexpr double kLn2 = 0.693147180559945309417;
  // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
  constexpr T kRounder = T((3ull << (kMantissaBits - 1)) + kBias);

  x = max(broadcast(T(-kBias * kLn2)), x);
  const V rounded = x * T(1 / kLn2) + kRounder;
  const V power = V(Vector<BitsOf<T>>(rounded) << kMantissaBits);
  const V fraction = x * T(1 / kLn2) - (rounded - kRounder);

  // The Taylor series of 2^fraction.
  double coefficient[kDegree + 1] = {1};
  HIPDNN_UNROLL
  for (int n = 1; n <= kDegree; ++n) coefficient[n] = coefficient[n - 1] * kLn2 / n;
  V series = broadcast(T(coefficient[kDegree]));
  HIPDNN_UNROLL
  for (int n = kDegree - 1; n >= 0; --n) series = series * fraction + T(coefficient[n]);
  return power * series;
}

// Interleaves units of kUnit lanes from a and b: the lower or the upper half of each kGroup units.
template <int kGroup, int kUnit, int kUpper, class V, int... kLane>
HIPDNN_INLINE V interleave(V a, V b, std::integer_sequence<int, kLane...>) {
  constexpr int kSpan = kGroup * kUnit;
  return __builtin_shufflevector(
      a, b,
      (kLane / kUnit % 2 * int(sizeof...(kLane)) + kLane / kSpan * kSpan + kUpper * kSpan / 2 +
       kLane % kSpan / kUnit / 2 * kUnit + kLane % kUnit)...);
}

// Transposes squares of kGroup x kGroup units, whose rows are kUnit vectors apart.
template <int kGroup, int kUnit, class V>
HIPDNN_INLINE void transpose_units(V* rows) {
  constexpr std::make_integer_sequence<int, kLanes<LaneOf<V>>> kAll;
  HIPDNN_UNROLL
  for (int pass = 0; pass < __builtin_ctz(kGroup); ++pass) {
    V next[kGroup];
    HIPDNN_UNROLL
    for (int r = 0; r < kGroup / 2; ++r) {
      const V a = rows[r * kUnit], b = rows[(r + kGroup / 2) * kUnit];
      next[2 * r] = interleave<kGroup, kUnit, 0>(a, b, kAll);
      next[2 * r + 1] = interleave<kGroup, kUnit, 1>(a, b, kAll);
    }
    HIPDNN_UNROLL
    for (int r = 0; r < kGroup; ++r) rows[r * kUnit] = next[r];
  }
}

// Transposes as many vectors as there are lanes: first within 16-byte blocks, where shuffles are
// cheapest, and then the blocks themselves.
template <class V>
HIPDNN_INLINE void transpose(V* rows) {
  constexpr int kBlock = 16 / sizeof(LaneOf<V>), kBlocks = kVectorBytes / 16;
  HIPDNN_UNROLL
  for (int block = 0; block < kBlocks; ++block) transpose_units<kBlock, 1>(rows + block * kBlock);
  if constexpr (kBlocks > 1) {
    HIPDNN_UNROLL
    for (int r = 0; r < kBlock; ++r) transpose_units<kBlocks, kBlock>(rows + r);
  }
}

// The sum of the rows that transpose_units would make of kCount vectors, `step` apart.
template <int kGroup, int kUnit, int kCount, class V>
HIPDNN_INLINE V sum_units(const V* rows, int step) {
  if constexpr (kCount == 1) {
    return *rows;
  } else {
    constexpr std::make_integer_sequence<int, kLanes<LaneOf<V>>> kAll;
    const V a = sum_units<kGroup, kUnit, kCount / 2>(rows, 2 * step);
    const V b = sum_units<kGroup, kUnit, kCount / 2>(rows + step, 2 * step);
    return interleave<kGroup, kUnit, 0>(a, b, kAll) + interleave<kGroup, kUnit, 1>(a, b, kAll);
  }
}

// Lane r of the result is the sum of the lanes of vectors[r].
template <class V>
HIPDNN_INLINE V sum_each(const V* vectors) {
  constexpr int kBlock = 16 / sizeof(LaneOf<V>), kBlocks = kVectorBytes / 16;
  V blocks[kBlocks];
  HIPDNN_UNROLL
  for (int block = 0; block < kBlocks; ++block) {
    blocks[block] = sum_units<kBlock, 1, kBlock>(vectors + block * kBlock, 1);
  }
  return sum_units<kBlocks, kBlock, kBlocks>(blocks, 1);
}

// While one lives, this thread rounds to nearest and treats subnormal numbers as 0. Tiny softmax
// weights make many of those, and x86 processors can take a hundred times longer over them.
class FlushSubnormals {
#if defined(__SSE2__)
 public:
  FlushSubnormals() : saved_(_mm_getcsr()) {
    _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#elif defined(__aarch64__)
 public:
  FlushSubnormals() {
    constexpr u64 kFlushToZero = 1 << 24;  // the other bits are 0, which rounds to nearest
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    set_control(kFlushToZero);
  }
  ~FlushSubnormals() { set_control(saved_); }

 private:
  static void set_control(u64 bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }

  u64 saved_;
#endif
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
