// Convolution, and each phase of its data gradient, as an implicit GEMM for each group: pixels by
// filters, summed over terms.
#pragma once

#include "gpu/convolution/windows.h"
#include "gpu/gemm/gemm.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads,
                         1) void convolution(const HIPDNN_GRID_CONSTANT ConvolutionLaunch launch) {
  wait_for_previous_kernel();
  const BlockTile tile = BlockTile::of(launch);
  const int group = tile.gemm;
  multiply_tile(
      launch, tile, {launch.pixels.count, launch.filters, launch.terms.count},
      Windows<false>{launch, group}, Filters<false>{launch, group},
      [&](int pixel) { return launch.result_row.offset(pixel_of(launch, pixel)); },
      group * launch.filters);
}

}  // namespace hipdnn::gpu
