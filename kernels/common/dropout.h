// The dropout mask, which is the same on every engine and in both directions.
//
// With Philox4x32-10 keyed by the seed:
//   stream = the first two words of Philox(offset low, offset high, b, h)
//   words  = Philox(j / 16 * 4 + j % 8 / 2, i / 16 * 8 + i % 8, stream[0], stream[1])
//   draw   = 16-bit half j % 2 of words[i / 8 % 2 + j / 8 % 2 * 2]
// Score (i, j) is kept when draw >= round(p * 65536). One call thus serves rows {i, i + 8} and
// columns {j, j + 1, j + 8, j + 9}: what one lane holds of a 16 x 16 tile on NVIDIA's tensor cores.
#pragma once

#include "common/attention.h"

namespace hipdnn {

struct PhiloxWords {
  u32 word[4];
};

constexpr u32 kPhiloxMultiplier0 = 0xd2511f53, kPhiloxMultiplier1 = 0xcd9e8d57;
constexpr u32 kPhiloxKeyStep0 = 0x9e3779b9, kPhiloxKeyStep1 = 0xbb67ae85;
constexpr int kPhiloxRounds = 10;

HIPDNN_INLINE u64 wide_product(u32 a, u32 b) {
#ifdef __CUDACC__
  // Written as below, each product costs a second instruction that adds zero.
  u64 product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
#else
  return u64(a) * b;
#endif
}

HIPDNN_INLINE PhiloxWords philox(u64 key, PhiloxWords counter) {
  u32 key0 = u32(key), key1 = u32(key >> 32);
  HIPDNN_UNROLL
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const u64 low = wide_product(counter.word[0], kPhiloxMultiplier0);
    const u64 high = wide_product(counter.word[2], kPhiloxMultiplier1);
    counter = {{u32(high >> 32) ^ counter.word[1] ^ key0, u32(high),
                u32(low >> 32) ^ counter.word[3] ^ key1, u32(low)}};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return counter;
}

// The generator of one head of one batch entry.
struct DropoutStream {
  u64 seed;
  u32 stream[2];
  u32 threshold;

  static HIPDNN_INLINE DropoutStream of(const AttentionArgs& args, int b, int head) {
    const u64 seed = args.seed.as_integer(), offset = args.offset.as_integer();
    const PhiloxWords id = philox(seed, {{u32(offset), u32(offset >> 32), u32(b), u32(head)}});
    return {seed, {id.word[0], id.word[1]}, args.dropout_threshold};
  }

  // The eight draws that include score (i, j)'s.
  HIPDNN_INLINE PhiloxWords draws(u32 i, u32 j) const {
    return philox(seed, {{j / 16 * 4 + j % 8 / 2, i / 16 * 8 + i % 8, stream[0], stream[1]}});
  }

  HIPDNN_INLINE bool keeps(u32 word, u32 half) const {
    return (word >> half * 16 & 0xffff) >= threshold;
  }

  HIPDNN_INLINE bool keeps(const PhiloxWords& draws, u32 i, u32 j) const {
    return keeps(draws.word[i / 8 % 2 + j / 8 % 2 * 2], j % 2);
  }
};

}  // namespace hipdnn
