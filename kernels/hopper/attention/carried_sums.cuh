// Tensor cores round each term towards zero, and FP8 ones keep only 13 bits of an accumulator. Over
// a long row, terms of one sign would shrink and in the end vanish: in FP8 by a fifth at 16,384
// keys. So an accumulator is emptied from time to time into float32 sums.
#pragma once

#include "hopper/wgmma.cuh"

namespace hipdnn::hopper {

// For a warpgroup's tile: in memory with 128 threads, each of which reads only what it wrote, or in
// registers with one.
template <int kN, int kThreads = 128>
struct CarriedSums {
  float4 at[kN / 8][kThreads];

  HIPDNN_INLINE float4& own(int group) { return at[group][threadIdx.x % kThreads]; }

  HIPDNN_INLINE void add_to(Accumulator<kN>& tile) {
    HIPDNN_UNROLL
    for (int group = 0; group < kN / 8; ++group) {
      const float4 a = own(group), b = tile.piece(group);
      tile.set_piece(group, {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w});
    }
  }

  HIPDNN_INLINE void store(const Accumulator<kN>& tile) {
    HIPDNN_UNROLL
    for (int group = 0; group < kN / 8; ++group) own(group) = tile.piece(group);
  }

  HIPDNN_INLINE void scale_rows(const float (&factor)[2]) {
#pragma unroll(kThreads == 1 ? kN / 8 : 4)
    for (int group = 0; group < kN / 8; ++group) {
      const float4 sums = own(group);
      own(group) = {sums.x * factor[0], sums.y * factor[0], sums.z * factor[1], sums.w * factor[1]};
    }
  }
};

}  // namespace hipdnn::hopper
