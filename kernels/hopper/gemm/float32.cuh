// FLOAT operands on the tensor cores, which multiply TF32: the first 11 bits of each value.
//
// With the knob `tf32`, TMA rounds each value as it loads it. With Config::full_precision a value
// is instead the sum of a high and a low part, and a b is three products (3xTF32):
//
//   a_high b_high + (a_low b_high + a_high b_low)
#pragma once

#include "hopper/gemm/launch.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

// Low parts are scaled up by this, so that those of tiny values do not underflow.
constexpr float kLowScale = 0x1p11f;
constexpr float kLargestTf32 = 0x1.ffcp127f;

// Clamps infinities, and NaN too.
HIPDNN_INLINE float made_finite(float x) {
  asm("min.xorsign.abs.f32 %0, %0, %1;" : "+f"(x) : "f"(kLargestTf32));
  return x;
}

// Adds a sum of products with low parts. The high parts alone make a result infinite or NaN.
HIPDNN_INLINE float with_low_products(float sum, float low_products) {
  return fmaf(made_finite(low_products), 1 / kLowScale, sum);
}

struct Tf32Parts {
  u32 high, low;

  // The high part is infinite or NaN exactly if the value is, and its low part then means nothing.
  static HIPDNN_INLINE Tf32Parts of(u32 code) {
    const float value = __uint_as_float(code);
    u32 rounded;
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(made_finite(value)));
    const float high = __uint_as_float(rounded);
    return {__float_as_uint(fmaf(value, 0x1p-100f, high)),
            __float_as_uint((value - high) * kLowScale)};
  }
};

// Of word `word` of a line, in slabs with the 128-byte swizzle.
HIPDNN_INLINE u32 word_offset(u32 line, u32 word) {
  return line * kStepBytes + (word / 4 ^ line % 8) * 16 + word % 4 * 4;
}

// Both parts of a warpgroup's 64 rows of a, as wgmma takes them from registers.
struct SplitFragments {
  static constexpr int kSteps = kStepBytes / 32;
  Fragments<kSteps> high, low;

  template <bool kAlongDepth>
  static HIPDNN_INLINE Fragments<kSteps> load(const u8* slabs) {
    Fragments<kSteps> values;
    HIPDNN_UNROLL
    for (int i = 0; i < 4 * kSteps; ++i) {
      const u32 row = lane_row(i % 2), depth = i / 2 * 4 + lane_index() % 4;
      const u32 offset =
          kAlongDepth ? word_offset(row, depth) : word_offset(row / 32 * 32 + depth, row % 32);
      values.at[i / 4][i % 4] = *reinterpret_cast<const u32*>(slabs + offset);
    }
    return values;
  }

  HIPDNN_INLINE explicit SplitFragments(const Fragments<kSteps>& values) {
    HIPDNN_UNROLL
    for (int i = 0; i < 4 * kSteps; ++i) {
      const Tf32Parts parts = Tf32Parts::of(values[i / 4][i % 4]);
      high.at[i / 4][i % 4] = parts.high;
      low.at[i / 4][i % 4] = parts.low;
    }
    high.pin();
    low.pin();
  }
};

// A warpgroup rewrites kLines lines where they lie. It transposes each square of 32 x 32, since
// wgmma reads TF32 only along the depth, or moves the low parts to `lows`, or both.
//
// A lane takes 4 x 4 values of every other square. Eight neighbouring lanes take a set that is its
// own transpose, and that has no bank conflict either way.
template <int kLines, bool kTransposes, bool kSplits>
HIPDNN_INLINE void rewrite_lines(u8* lines, u8* lows) {
  const u32 thread = pinned(threadIdx.x);  // or both operands' addresses would be kept, and spill
  const u32 down = thread % 8 * 4, across = down ^ thread / 8 % 8 * 4;
  constexpr int kChunks = kLines % 128 == 0 ? 8 : 4;  // that a lane holds
  HIPDNN_NO_UNROLL
  for (int first = thread / 64 % 2 * 32; first < kLines; first += 16 * kChunks) {
    const auto offset = [&](int i, bool is_mirrored) {
      return (first + i / 4 * 64) * kStepBytes +
             word_offset((is_mirrored ? across : down) + i % 4, is_mirrored ? down : across);
    };
    alignas(16) u32 values[kChunks][4];
    HIPDNN_UNROLL
    for (int i = 0; i < kChunks; ++i)
      reinterpret_cast<uint4&>(values[i]) = *reinterpret_cast<uint4*>(lines + offset(i, false));
    if constexpr (kTransposes) __syncwarp();  // every lane has read what another overwrites
    HIPDNN_UNROLL
    for (int i = 0; i < kChunks; ++i) {
      const auto part = [&](int c) {
        const u32 value = kTransposes ? values[i / 4 * 4 + c][i % 4] : values[i][c];
        return kSplits ? Tf32Parts::of(value) : Tf32Parts{value};
      };
      const Tf32Parts x = part(0), y = part(1), z = part(2), w = part(3);
      const u32 to = offset(i, kTransposes);
      *reinterpret_cast<uint4*>(lines + to) = {x.high, y.high, z.high, w.high};
      if constexpr (kSplits) *reinterpret_cast<uint4*>(lows + to) = {x.low, y.low, z.low, w.low};
    }
  }
}

}  // namespace hipdnn::hopper
