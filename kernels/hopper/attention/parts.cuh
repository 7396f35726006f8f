// FLOAT on the BFLOAT16 tensor cores, at full precision. With kInParts each operand is the sum of
// three parts, high to low, of 8 bits each. Of their nine products, six are large enough to count.
//
// Tensor cores round a sum towards zero. So the small products go first, and a caller adds up
// long sums itself, from one GEMM for each block.
#pragma once

#include "hopper/attention/scores.cuh"

namespace hipdnn::hopper {

constexpr int kParts = uses(kInParts) ? kFloatParts : 1;

// In each row the parts follow each other, and each starts a panel.
template <int kRows, int kPartBytes>
using OperandTile = SharedTile<kRows, round_up(kPartBytes, 128) * kParts>;

template <int kSteps>
using OperandFragments = Fragments<kSteps * kParts>;

template <DataType kType, int kSteps, int kN>
HIPDNN_INLINE void to_operand(Fragments<kSteps>& out, const Accumulator<kN>& in) {
  if constexpr (kParts == 1) {
    to_fragments<kType>(out, in);
  } else {
    HIPDNN_UNROLL
    for (int i = 0; i < kN / 4; ++i) {
      float low = in.at[2 * i], high = in.at[2 * i + 1];
      HIPDNN_UNROLL
      for (int part = 0; part < kParts; ++part)
        out.at[part * kN / 16 + i / 4][i % 4] = take_part(low, high);
    }
    out.pin();
  }
}

// One side of the six products, as the operand of one GEMM that is six times as deep.
template <class Operand, int kSteps, int kPartPitch, bool kIsFirst>
struct ProductsSide {
  static constexpr bool transposed = Operand::transposed;
  const Operand& parts;

  HIPDNN_INLINE decltype(auto) operator[](int step) const {
    const int part = (kIsFirst ? 0x201100 : 0x021010) >> 4 * (5 - step / kSteps) & 15;
    return parts[part * kPartPitch + step % kSteps];
  }
};

// The pitches are the steps from one part of an operand to the next.
template <DataType kType, int kSteps, int kPitchA, int kPitchB, bool kMirrored, int kN, class A,
          class B>
HIPDNN_INLINE void start_products(Accumulator<kN>& d, const A& a, const B& b, bool accumulate) {
  if constexpr (kParts == 1) {
    start_gemm<kType, kSteps>(d, a, b, accumulate);
  } else {
    start_gemm<kType, 6 * kSteps>(d, ProductsSide<A, kSteps, kPitchA, !kMirrored>{a},
                                  ProductsSide<B, kSteps, kPitchB, kMirrored>{b}, accumulate);
  }
}

// d = a b^T, of two tiles' rows. With kMirrored it has the bits of the transpose of b a^T.
template <DataType kType, int kSteps, bool kMirrored, int kN, class A, class B>
HIPDNN_INLINE void start_dot_products(Accumulator<kN>& d, const A& a, const B& b) {
  constexpr int kPitch = round_up(kSteps, 4);
  start_products<kType, kSteps, kPitch, kPitch, kMirrored>(d, a, b, false);
}

// d (+)= weights b, of a tile's columns. So many warpgroups share those.
template <DataType kType, int kColumnSplits = 1, int kN, int kAllSteps, class B>
HIPDNN_INLINE void start_weighted_sum(Accumulator<kN>& d, const Fragments<kAllSteps>& weights,
                                      const B& b, bool accumulate) {
  constexpr int kSteps = kAllSteps / kParts;
  start_products<kType, kSteps, kSteps, kSteps * ceil_div(kN * kColumnSplits, 64), false>(
      d, weights, b, accumulate);
}

}  // namespace hipdnn::hopper
