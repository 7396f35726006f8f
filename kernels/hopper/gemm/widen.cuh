// From two elements of 4 or 8 bits, side by side in `codes`, to a scaled pair of 16 bits.
#pragma once

#include "gpu/epilogue.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

// a b + c for both halves, rounded once.
template <DataType kType>
HIPDNN_INLINE u32 multiply_add_pair(u32 a, float b, float c) {
  const u32 multipliers = pack<kType>(b, b), addends = pack<kType>(c, c);
  if constexpr (kType == DataType::HALF) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(multipliers), "r"(addends));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(multipliers), "r"(addends));
  }
  return a;
}

template <DataType kTo, DataType kFrom>
HIPDNN_INLINE u32 widen_nibbles(u32 codes) {
  constexpr int kMantissaBits = kTo == DataType::HALF ? 10 : 7,
                kBias = kTo == DataType::HALF ? 15 : 127;
  constexpr u32 kBothHalves = 0x10001;
  const u32 nibbles = codes * 0x1001;  // one at the bottom of each half
  if constexpr (kFrom == DataType::FP4_E2M1) {
    // The fields become the wider type's, and a multiplication corrects the exponent's bias.
    const u32 magnitudes =
        nibbles << (kMantissaBits - 1) & (7 * kBothHalves << (kMantissaBits - 1));
    const u32 signs = nibbles << 12 & 0x8000 * kBothHalves;
    return multiply_add_pair<kTo>(magnitudes | signs, power_of_two(kBias - 1), -0.f);
  } else {
    // The integer, plus 8, becomes the last bits of a number whose last place is 1.
    constexpr u32 kAnchor = (kBias + kMantissaBits) << kMantissaBits;
    const u32 anchored = (nibbles & 15 * kBothHalves) ^ (kAnchor | 8) * kBothHalves;
    return multiply_add_pair<kTo>(anchored, 1, -(1 << kMantissaBits) - 8);
  }
}

// With kScaleFits, kTo holds the scale exactly.
template <DataType kTo, DataType kFrom, bool kScaleFits>
HIPDNN_INLINE u32 widen_pair(u32 codes, float scale) {
  const auto scaled = [&](float low, float high) { return pack<kTo>(low * scale, high * scale); };
  if constexpr (bits_of(kFrom) == 4) {
    const u32 pair = widen_nibbles<kTo, kFrom>(codes);
    return kScaleFits ? multiply_add_pair<kTo>(pair, scale, -0.f)
                      : scaled(unpack<kTo>(pair, 0), unpack<kTo>(pair, 1));
  } else if constexpr (kFrom == DataType::FP8_E4M3) {
    const u32 pair = gpu::e4m3_to_f16(u16(codes));
    return scaled(unpack<DataType::HALF>(pair, 0), unpack<DataType::HALF>(pair, 1));
  } else {
    return scaled(gpu::held_value<kFrom>(codes % 256), gpu::held_value<kFrom>(codes / 256));
  }
}

}  // namespace hipdnn::hopper
