// AVX-512's dot product of bfloat16 pairs, which on AMD's processors does two FMAs in the time of
// one. It adds the product of the high halves first, so with the earlier term there it gives the
// bits of the FMAs. It flushes subnormal numbers, so it runs only where none can arise.
#pragma once

#include "cpu/matrix.h"
#include "cpu/partial.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

#if defined(__AVX512F__)
template <class T>
constexpr bool kMayPair = sizeof(T) == 4;

inline bool are_pairs_faster() {
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
}

HIPDNN_INLINE void add_pair_products(Vector<float>& sums, Vector<float> a, Vector<float> b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}
#else
template <class T>
constexpr bool kMayPair = false;

inline bool are_pairs_faster() { return false; }
void add_pair_products(Vector<float>& sums, Vector<float> a, Vector<float> b);  // never called
#endif

// As add_outer_product().
template <int kRows, int kVectors, class AAt>
HIPDNN_INLINE void add_outer_pair_products(Vector<float> (&accumulators)[kRows][kVectors],
                                           const AAt& a_at, const float* b) {
  Vector<float> b_row[kVectors];
  HIPDNN_UNROLL
  for (int v = 0; v < kVectors; ++v) b_row[v] = load(b + v * kLanes<float>);
  HIPDNN_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const Vector<float> pair = Vector<float>(broadcast(bits_as<u32>(a_at(r))));
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Vector<float> sums = accumulators[r][v];
      add_pair_products(sums, pair, b_row[v]);
      accumulators[r][v] = sums;
    }
  }
}

// Packs floats that were widened from bfloat16, two terms to a lane.
class PairPacker {
 public:
  // For b, whose rows are terms.
  void pack_rows(Matrix<float> to, Matrix<float> from, int rows, int columns) {
    for (int c = 0; c < columns; c += kWidth) {
      const int count = lesser(columns - c, kWidth);
      for (int r = 0; r < rows; r += 2) {
        const Vector<u32> later = r + 1 < rows ? read(from[r + 1] + c, count) : Vector<u32>{};
        store(to[r / 2] + c, pair(read(from[r] + c, count), later));
      }
    }
  }

  // For a, whose columns are terms.
  void pack_columns(Matrix<float> to, Matrix<float> from, int rows, int columns) {
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; c += 2 * kWidth) {
        const Vector<u32> first = read(from[r] + c, lesser(columns - c, kWidth));
        const Vector<u32> second =
            read(from[r] + c + kWidth, clamped(columns - c - kWidth, 0, kWidth));
        store(to[r] + c / 2, pair(pick<0>(first, second), pick<1>(first, second)));
      }
    }
  }

  // Whether every product of the two packers' numbers is a multiple of the least normal float.
  bool are_products_normal(const PairPacker& other) const {
    constexpr int kBias = 127, kMantissaBits = 7;
    const int a = least_exponent(), b = other.least_exponent();
    return a > 0 && b > 0 && a + b - 2 * (kBias + kMantissaBits) >= 1 - kBias;
  }

 private:
  static constexpr int kWidth = kLanes<float>;

  HIPDNN_INLINE Vector<u32> read(const float* from, int count) {
    const Vector<u32> bits = Vector<u32>(load_first<kWidth>(from, count));
    least_ = min(least_, (bits << 1) - 1);  // 0 becomes the greatest
    return bits;
  }

  static HIPDNN_INLINE Vector<float> pair(Vector<u32> earlier, Vector<u32> later) {
    return Vector<float>(earlier | later >> 16);
  }

  // Every other lane of two vectors.
  template <int kFirst>
  static HIPDNN_INLINE Vector<u32> pick(Vector<u32> a, Vector<u32> b) {
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(a, b, (2 * kLane + kFirst)...);
    }(std::make_integer_sequence<int, kWidth>());
  }

  // Biased, and perhaps one too small.
  int least_exponent() const {
    return int(reduce(least_, [](auto a, auto b) { return min(a, b); }) >> 24);
  }

  Vector<u32> least_ = broadcast(~0u);  // of the magnitudes that are not 0, doubled, less 1
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
