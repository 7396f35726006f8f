// Loads and stores of the first lanes of a vector, for the end of a row in the caller's memory.
#pragma once

#include "cpu/vector.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// The first `count` of kCount elements, and then zeros. Touches no other memory.
template <int kCount, class Element>
HIPDNN_INLINE Vector<Element, kCount> load_first(const Element* from, int count) {
  using Result = Vector<Element, kCount>;
  if (__builtin_constant_p(count) && count == kCount) return load<Element, kCount>(from);
#if defined(__AVX512F__)
  const u32 mask = u32((1ull << count) - 1);
  if constexpr (sizeof(Result) == 32) return Result(_mm256_maskz_loadu_epi16(mask, from));
  if constexpr (sizeof(Element) == 2 && sizeof(Result) == 64)
    return Result(_mm512_maskz_loadu_epi16(mask, from));
  if constexpr (sizeof(Element) == 4) return Result(_mm512_maskz_loadu_epi32(mask, from));
  if constexpr (sizeof(Element) == 8) return Result(_mm512_maskz_loadu_epi64(mask, from));
#elif defined(__AVX2__)
  if constexpr (sizeof(Element) >= 4) {
    const auto mask = lane_numbers<int>() < count * int(sizeof(Element) / 4);
    return Result(_mm256_maskload_epi32(reinterpret_cast<const int*>(from), __m256i(mask)));
  }
#endif
  Result value{};
  HIPDNN_UNROLL
  for (int lane = 0; lane < kCount; ++lane) value[lane] = lane < count ? from[lane] : Element(0);
  return value;
}

// The same through read(pointer), which loads and converts a whole Vector<T>.
template <class T, class Element, class Read>
HIPDNN_INLINE Vector<T> read_first(const Element* from, int count, Read read) {
  Element copy[kLanes<T>];
  store(copy, load_first<kLanes<T>>(from, count));
  return read(copy);
}

// For elements of two or four bytes, and as many lanes as floats have.
template <class V>
HIPDNN_INLINE void store_first(LaneOf<V>* to, V value, int count) {
  static_assert(sizeof(V) == kLanes<float> * sizeof(*to));
  if (__builtin_constant_p(count) && count == kLanes<float>) return store(to, value);
#if defined(__AVX512F__)
  const u32 mask = (1u << count) - 1;
  if constexpr (sizeof(*to) == 2) return _mm256_mask_storeu_epi16(to, mask, __m256i(value));
  if constexpr (sizeof(*to) == 4) return _mm512_mask_storeu_epi32(to, mask, __m512i(value));
#elif defined(__AVX2__)
  if constexpr (sizeof(*to) == 4) {
    return _mm256_maskstore_epi32(reinterpret_cast<int*>(to), __m256i(lane_numbers<int>() < count),
                                  __m256i(value));
  }
#endif
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
