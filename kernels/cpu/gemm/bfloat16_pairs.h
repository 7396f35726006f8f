// AVX-512's dot product of bfloat16 pairs, which on AMD's processors does two FMAs in the time of
// one. It adds the product of the high halves first, so with the earlier term there it gives the
// bits of the FMAs. It flushes subnormal numbers, so it runs only where none can arise.
#pragma once

#include "cpu/gemm/operand.h"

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

// Stores the first `count` of two vectors as bfloat16s. It flushes subnormal numbers too.
HIPDNN_INLINE void store_normal_bfloat16s(u16* to, Vector<float> low, Vector<float> high, int count) {
  __m512i codes;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(codes) : "v"(low), "v"(high));
  _mm512_mask_storeu_epi16(to, u32((1ull << count) - 1), codes);
}
#else
template <class T>
constexpr bool kMayPair = false;

inline bool are_pairs_faster() { return false; }
// These are never called.
Vector<float> add_pair_products(Vector<float> sums, const float& a, Vector<float> b);
void store_normal_bfloat16s(u16* to, Vector<float> low, Vector<float> high, int count);
#endif

// Two kinds of MultiplyAdd, with the same bits. The first takes only normal products.
struct MultiplyAddPairs {
  HIPDNN_INLINE Vector<float> operator()(Vector<float> sums, const float& a,
                                         Vector<float> b) const {
    return add_pair_products(sums, a, b);
  }
  static HIPDNN_INLINE void narrow(u16* to, Vector<float> low, Vector<float> high, int count) {
    store_normal_bfloat16s(to, low, high, count);
  }
};

struct MultiplyAddTinyPairs {
  HIPDNN_INLINE Vector<float> operator()(Vector<float> sums, float a, Vector<float> b) const {
    const Vector<u32> x = broadcast(bits_as<u32>(a)), y = Vector<u32>(b);
    sums += Vector<float>(x & 0xffff0000) * Vector<float>(y & 0xffff0000);
    return sums + Vector<float>(x << 16) * Vector<float>(y << 16);
  }
};

enum class Side { kLeft, kRight };

// A bfloat16 operand as one of half the depth, each of whose floats has the bits of two terms.
class PairedOperand final : public GemmOperand<float> {
 public:
  // `depth` counts terms. `staging` has a row for each term of up to kStagedLines pairs.
  PairedOperand(const GemmOperand<float>& terms, Side side, i64 depth, Matrix<u16> staging)
      : GemmOperand(DataType::FLOAT), terms_(terms), side_(side), depth_(depth), staging_(staging) {
    lines_are_rows = terms.lines_are_rows;
    if (const auto [data, count] = terms.staged_pairs; data)
      swap_halves({data, 0}, {reinterpret_cast<u16*>(data), 0}, 1, 2 * count);
  }

  int point_at(const RowPieces<float>& pieces, Span rows, Span columns,
               Matrix<float> spare) const override {
    return terms_.staged_pairs.data ? terms_.point_at(pieces, rows, columns, spare) : 0;
  }

  void read(Matrix<float> to, Span lines, Span part) const override {
    if (lines_are_rows == (side_ == Side::kLeft)) return pair_neighbours(to, lines, terms_of(part));
    for (int line = 0; line < lines.count; line += kStagedLines)
      pair_lines(to.from(line), terms_of(lines.part(line, kStagedLines)), part);
  }

  void read_codes(Matrix<u16>, Span, Span) const override {}  // It has none.

  Region region(Span rows, Span columns) const override {
    return side_ == Side::kLeft ? terms_.region(rows, terms_of(columns))
                                : terms_.region(terms_of(rows), columns);
  }

  // Of the numbers read so far, but for 0. It is biased, and perhaps one too small.
  int least_exponent() const {
    const Vector<u32> both = Vector<u32>(least_);
    return int(reduce(min(both, both << 16), [](auto a, auto b) { return min(a, b); }) >> 24);
  }

 private:
  Span terms_of(Span pairs) const {
    return {2 * pairs.first, int(lesser<i64>(2 * pairs.count, depth_ - 2 * pairs.first))};
  }

  // Where they lie if that can be, or else in `spare`.
  Matrix<u16> codes(Matrix<u16> spare, Span lines, Span part) const {
    if (const TensorBlock block = terms_.in_place(lines, part); block.data)
      return {static_cast<u16*>(const_cast<void*>(block.data)) + block.offset, block.line_stride};
    terms_.read_codes(spare, lines, part);
    return spare;
  }

  void pair_neighbours(Matrix<float> to, Span lines, Span terms) const {
    const Matrix<u16> from = codes({reinterpret_cast<u16*>(to.data), 2 * to.stride}, lines, terms);
    swap_halves(to, from, lines.count, terms.count);
  }

  __attribute__((noinline)) void swap_halves(Matrix<float> to, Matrix<u16> from, int lines,
                                             int terms) const {
    write<kLanes<u16>>(to, lines, terms, [=](int line, int first, int count) {
      const Vector<u32> both = Vector<u32>(load_first<kLanes<u16>>(from[line] + first, count));
      return both << 16 | both >> 16;
    });
  }

  void pair_lines(Matrix<float> to, Span terms, Span part) const {
    const Matrix<u16> from = codes(staging_, terms, part);
    const auto read = [=](int term, int first, int count) {
      return widen_codes(load_first<kLanes<u32>>(from[term] + first, count));
    };
    const int pairs = terms.count / 2;
    write<kLanes<u32>>(to, pairs, part.count, [=](int line, int first, int count) {
      return read(2 * line, first, count) << 16 | read(2 * line + 1, first, count);
    });
    write<kLanes<u32>>(to.from(pairs), terms.count % 2, part.count, [=](int, int first, int count) {
      return read(2 * pairs, first, count) << 16;
    });
  }

  // Each vector is pairs_of(line, first, count), and comes from kStep elements of the line.
  template <int kStep, class PairsOf>
  HIPDNN_INLINE void write(Matrix<float> to, int lines, int count, const PairsOf& pairs_of) const {
    Vector<u16> least = least_;
    const int whole = count / kStep, rest = count % kStep;
    for (int line = 0; line < lines; ++line) {
      const auto put = [&](int v, int elements) {
        const Vector<u32> pairs = pairs_of(line, v * kStep, elements);
        least = min(least, Vector<u16>(pairs) + Vector<u16>(pairs) - 1);  // 0 becomes the greatest
        store(to[line] + v * kLanes<float>, Vector<float>(pairs));
      };
      for (int v = 0; v < whole; ++v) put(v, kStep);
      if (rest > 0) put(whole, rest);
    }
    least_ = least;
  }

  const GemmOperand<float>& terms_;
  const Side side_;
  const i64 depth_;
  const Matrix<u16> staging_;
  mutable Vector<u16> least_ = ~Vector<u16>{};  // of the magnitudes, doubled, less 1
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
