// Loads and stores of the first lanes of a vector, for the end of a row in the caller's memory.
#pragma once

#include "cpu/vector.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// The first `count` of kCount elements, and then zeros. Touches no other memory.
template <int kCount, class Element>
HIPDNN_INLINE Vector<Element, kCount> load_first(const Element* from, int count) {
  using Result = Vector<Element, kCount>;
#if defined(__AVX512F__)
  const u32 mask = (1u << count) - 1;
  if constexpr (sizeof(Element) == 2) return Result(_mm256_maskz_loadu_epi16(mask, from));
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

// For elements of four bytes.
template <class V>
HIPDNN_INLINE void store_first(LaneOf<V>* to, V value, int count) {
  static_assert(sizeof(*to) == 4);
#if defined(__AVX512F__)
  _mm512_mask_storeu_epi32(to, (1u << count) - 1, __m512i(value));
#elif defined(__AVX2__)
  _mm256_maskstore_epi32(reinterpret_cast<int*>(to), __m256i(lane_numbers<int>() < count),
                         __m256i(value));
#else
  for (int lane = 0; lane < count; ++lane) to[lane] = value[lane];
#endif
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
