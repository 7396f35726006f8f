// Loads of a convolution's windows, by TMA in its im2col mode. A slab has a line of channels for
// each of its pixels, at one tap. TMA itself goes on into the next row and image, and reads padding
// as zeros.
#pragma once

#include "hopper/convolution/launch.h"
#include "hopper/gemm/slabs.cuh"

namespace hipdnn::hopper {

// Only the last kAxes of the spatial axes are real.
constexpr int kAxes = Config::axes, kFirstAxis = kSpatialAxes - kAxes;

// Calls visit(axis) for each, from the innermost.
template <class Visit>
HIPDNN_INLINE void for_each_axis(Visit visit) {
  HIPDNN_UNROLL
  for (int axis = kSpatialAxes - 1; axis >= kFirstAxis; --axis) visit(axis);
}

// Where the window of a slab's first pixel starts.
struct Corner {
  int image, at[kSpatialAxes];

  static HIPDNN_INLINE Corner of(const WindowMap& windows, int pixel) {
    const gpu::Point point = windows.pixels.point<kAxes, false>(pixel);
    Corner corner{int(point.lead)};
    for_each_axis([&](int axis) {
      corner.at[axis] = windows.lower[axis] + point.at[axis] * windows.stride[axis];
    });
    return corner;
  }
};

// A slab's first channel, and where its tap lies in a window.
struct Term {
  int channel;
  u16 offsets[kSpatialAxes];
};

// clang-format off
#define HIPDNN_LOAD_WINDOWS(rank, position, tap)                                                 \
  asm volatile(                                                                                  \
      "{ .reg .pred both; setp.ne.b32 both, %3, 0;\n"                                            \
      "@both cp.async.bulk.tensor." rank ".shared::cluster.global.im2col"                        \
      ".mbarrier::complete_tx::bytes.multicast::cluster "                                        \
      "[%0], [%1, {%5, " position ", %6}], [%2], {" tap "}, %4;\n"                               \
      "@!both cp.async.bulk.tensor." rank ".shared::cluster.global.im2col"                       \
      ".mbarrier::complete_tx::bytes [%0], [%1, {%5, " position ", %6}], [%2], {" tap "}; }"     \
      :: "r"(to.address), "l"(&windows.map), "r"(to.barrier), "r"(int(to.is_multicast)),         \
         "h"(kBothBlocks), "r"(term.channel), "r"(corner.image),                                 \
         "r"(corner.at[2]), "r"(corner.at[1]), "r"(corner.at[0]),                                \
         "h"(term.offsets[2]), "h"(term.offsets[1]), "h"(term.offsets[0])                        \
      : "memory")
// clang-format on

// It gives no cache hint. On an H200 any hint made padding six times as slow to load.
HIPDNN_INLINE void load_windows(const Destination& to, const WindowMap& windows,
                                const Corner& corner, const Term& term) {
  if constexpr (kAxes == 1) HIPDNN_LOAD_WINDOWS("3d", "%7", "%10");
  if constexpr (kAxes == 2) HIPDNN_LOAD_WINDOWS("4d", "%7, %8", "%10, %11");
  if constexpr (kAxes == 3) HIPDNN_LOAD_WINDOWS("5d", "%7, %8, %9", "%10, %11, %12");
}

#undef HIPDNN_LOAD_WINDOWS

}  // namespace hipdnn::hopper
