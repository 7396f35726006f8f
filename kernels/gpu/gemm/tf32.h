// FLOAT tiles on NVIDIA's tensor cores, for the knob `tf32`.
#pragma once

#include "gpu/tile.h"

namespace hipdnn::gpu {

// accumulator += a b, with both operands in shared memory. Each value is rounded to TF32 first.
template <int kRows, int kColumns, class ViewA, class ViewB>
HIPDNN_INLINE void multiply_add_tf32(Tile<float, kRows, kColumns>& accumulator, ViewA a, ViewB b) {
#if defined(__CUDA_ARCH__)
  const ViewA left{&a(lane_index() / kPeers, peer_index())};
  const ViewB right{&b(peer_index(), lane_index() / kPeers)};
  repeat<ViewB::rows / 8>([&](int k) {
    u32 rows[kRows / kFragment][4];
    repeat<kRows / 4>([&](int i) {
      const float value = left(i / 4 * kFragment + i % 2 * 8, 8 * k + i % 4 / 2 * 4);
      rows[i / 4][i % 4] = ptx::round_to_tf32(value);
    });
    repeat<kColumns / 8>([&](int n) {
      const u32 first = ptx::round_to_tf32(right(8 * k, 8 * n));
      const u32 second = ptx::round_to_tf32(right(8 * k + 4, 8 * n));
      repeat<kRows / kFragment>([&](int m) {
        float sums[4];
        const auto own = [&](int i) -> float& {
          return accumulator.at[2 * m + i / 2][2 * n + i % 2];
        };
        repeat<4>([&](int i) { sums[i] = own(i); });
        ptx::mma_tf32(sums, rows[m], first, second);
        repeat<4>([&](int i) { own(i) = sums[i]; });
      });
    });
  });
#endif
}

}  // namespace hipdnn::gpu
