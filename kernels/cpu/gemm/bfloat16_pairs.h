// AVX-512's dot product of bfloat16 pairs, which on AMD's processors does two FMAs in the time of
// one. It adds the product of the high halves first, so with the earlier term there it gives the
// bits of the FMAs. It flushes subnormal numbers, so it runs only where none can arise.
#pragma once

#include "cpu/convert.h"
#include "cpu/partial.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

#if defined(__AVX512F__)
template <class T>
constexpr bool kMayPair = sizeof(T) == 4;

inline bool are_pairs_faster() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
}

// The instruction broadcasts `a` itself, which makes a panel of one vector 1.4 times as fast.
HIPDNN_INLINE Vector<float> add_pair_products(Vector<float> sums, const float& a, Vector<float> b) {
  asm("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sums) : "v"(b), "m"(a));
  return sums;
}

HIPDNN_INLINE Vector<float, 8> add_pair_products(Vector<float, 8> sums, const float& a,
                                                 Vector<float, 8> b) {
  asm("vdpbf16ps %2%{1to8%}, %1, %0" : "+v"(sums) : "v"(b), "m"(a));
  return sums;
}

HIPDNN_INLINE Vector<float> add_pair_products(Vector<float> sums, Vector<float> a,
                                              Vector<float> b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
  return sums;
}

// Stores the first `count` of two vectors as bfloat16s. It flushes subnormal numbers too.
HIPDNN_INLINE void store_normal_bfloat16s(u16* to, Vector<float> low, Vector<float> high,
                                          int count) {
  __m512i codes;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(codes) : "v"(low), "v"(high));
  _mm512_mask_storeu_epi16(to, u32((1ull << count) - 1), codes);
}

// All of one vector, or of half of one.
template <class V>
HIPDNN_INLINE void store_normal_bfloat16s(u16* to, V values) {
  Vector<u16, sizeof(V) / sizeof(float)> codes;
  asm("vcvtneps2bf16 %1, %0" : "=v"(codes) : "v"(values));
  store(to, codes);
}
#else
template <class T>
constexpr bool kMayPair = false;

inline bool are_pairs_faster() { return false; }
// These are never called.
Vector<float> add_pair_products(Vector<float> sums, const float& a, Vector<float> b);
Vector<float> add_pair_products(Vector<float> sums, Vector<float> a, Vector<float> b);
void store_normal_bfloat16s(u16* to, Vector<float> low, Vector<float> high, int count);
#endif

// Two kinds of MultiplyAdd, with the same bits. The first takes only normal products.
struct MultiplyAddPairs {
  template <class V>
  HIPDNN_INLINE V operator()(V sums, const auto& a, V b) const {
    return add_pair_products(sums, a, b);
  }
};

struct MultiplyAddTinyPairs {
  template <class V>
  HIPDNN_INLINE V operator()(V sums, auto a, V b) const {
    using Bits = Vector<u32, sizeof(V) / sizeof(u32)>;
    const Bits x = Bits(a - V{}), y = Bits(b);
    sums += V(x & 0xffff0000) * V(y & 0xffff0000);
    return sums + V(x << 16) * V(y << 16);
  }
};

// The least exponent of the numbers that it has seen, but for 0.
class LeastExponent {
 public:
  HIPDNN_INLINE Vector<float> see(Vector<u32> pairs) {
    least_ = min(least_, Vector<u16>(pairs) + Vector<u16>(pairs) - 1);  // 0 becomes the greatest
    return Vector<float>(pairs);
  }
  HIPDNN_INLINE void merge(const LeastExponent& other) { least_ = min(least_, other.least_); }

  // It is biased, and perhaps one too small.
  int value() const {
    const Vector<u32> both = Vector<u32>(least_);
    return int(reduce(min(both, both << 16), [](auto a, auto b) { return min(a, b); }) >> 24);
  }

 private:
  Vector<u16> least_ = ~Vector<u16>{};  // of the magnitudes, doubled, less 1
};

// These two make a vector of pairs, from the first `count` codes of one line or of each of two.

struct CodePair {
  u16 codes[2];
};

struct ReadPairedNeighbours {
  LeastExponent least;

  HIPDNN_INLINE Vector<float> operator()(const u16* from, int count) {
    const Vector<u32> both = Vector<u32>(load_first<kLanes<u16>>(from, count));
    return least.see(both << 16 | both >> 16);
  }
  HIPDNN_INLINE Vector<float> operator()(const CodePair* from) {
    return (*this)(from->codes, kLanes<u16>);
  }
};

struct ReadPairedLines {
  LeastExponent least;
  i64 stride;

  HIPDNN_INLINE Vector<float> operator()(const u16* from, int count = kLanes<u32>,
                                         bool has_second = true) {
    const auto read = [=](const u16* line) {
      return widen_codes(load_first<kLanes<u32>>(line, count));
    };
    return least.see(read(from) << 16 | (has_second ? read(from + stride) : Vector<u32>{}));
  }
};

// For two least exponents: whether every product is a multiple of the least normal float.
HIPDNN_INLINE bool are_products_normal(int a, int b) {
  constexpr int kBias = 127, kMantissaBits = 7;
  return a > 0 && b > 0 && a + b - 2 * (kBias + kMantissaBits) >= 1 - kBias;
}

// Whether these are such multiples too, so that adding one to a sum gives no subnormal number.
inline bool are_addends_normal(const float* addends, int count) {
  Vector<int> is_tiny{};
  for (int c = 0; c < count; c += kLanes<float>)
    is_tiny |= (abs(load(addends + c)) < 0x1p-103f) & (load(addends + c) != 0);
  return reduce(is_tiny, [](auto a, auto b) { return a | b; }) == 0;
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
