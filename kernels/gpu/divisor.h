#pragma once

#include "common/platform.h"

namespace hipdnn::gpu {

// Division of numbers below 2^31 by a multiplication. GPUs divide only in vector registers, and all
// that follows from such a quotient stays there, though it is the same in every lane.
struct Divisor {
  u32 value, multiplier, shift;

  static HIPDNN_INLINE Divisor of(u32 value) {
    u32 shift = 0;
    while (u64(1) << shift < value) ++shift;
    return {value, u32(ceil_div(u64(1) << (31 + shift), u64(value))), shift};
  }

  HIPDNN_INLINE u32 quotient(u32 n) const { return u32(u64(2 * n) * multiplier >> 32) >> shift; }
  HIPDNN_INLINE u32 remainder(u32 n) const { return n - quotient(n) * value; }
};

}  // namespace hipdnn::gpu
