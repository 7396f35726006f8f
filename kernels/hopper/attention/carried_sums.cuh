// FP8 tensor cores keep only 13 bits of an accumulator, and round each term towards zero. Over a
// long row, terms of one sign would shrink and in the end vanish: by a fifth at 16,384 keys. So an
// accumulator is emptied from time to time into float32 sums in memory, for which registers have no
// room.
#pragma once

#include "hopper/wgmma.cuh"

namespace hipdnn::hopper {

// For a warpgroup's tile. Each thread reads only what it wrote.
template <int kN>
struct CarriedSums {
  float4 at[kN / 8][128];

  HIPDNN_INLINE float4& own(int group) { return at[group][threadIdx.x % 128]; }

  HIPDNN_INLINE void add_to(Accumulator<kN>& tile) {
    HIPDNN_UNROLL
    for (int group = 0; group < kN / 8; ++group) {
      const float4 sums = own(group);
      float* values = &tile.at[4 * group];
      values[0] += sums.x;
      values[1] += sums.y;
      values[2] += sums.z;
      values[3] += sums.w;
    }
  }

  HIPDNN_INLINE void store(const Accumulator<kN>& tile) {
    HIPDNN_UNROLL
    for (int group = 0; group < kN / 8; ++group) {
      const float* values = &tile.at[4 * group];
      own(group) = {values[0], values[1], values[2], values[3]};
    }
  }

  HIPDNN_INLINE void scale_rows(const float (&factor)[2]) {
#pragma unroll 4
    for (int group = 0; group < kN / 8; ++group) {
      const float4 sums = own(group);
      own(group) = {sums.x * factor[0], sums.y * factor[0], sums.z * factor[1], sums.w * factor[1]};
    }
  }
};

}  // namespace hipdnn::hopper
