// The filter gradient as an implicit GEMM for each group: filters by terms, summed over pixels.
#pragma once

#include "gpu/convolution/windows.h"
#include "gpu/gemm/gemm.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kThreads, 1) void filter_gradient(
    const HIPDNN_GRID_CONSTANT ConvolutionLaunch launch) {
  wait_for_previous_kernel();
  const BlockTile tile = BlockTile::of(launch);
  const int group = tile.gemm;
  multiply_tile(launch, tile, {launch.filters, launch.terms.count, launch.pixels.count},
                Filters<true>{launch, group}, Windows<true>{launch, group},
                [&](int filter) { return group * launch.filters + filter; });
}

}  // namespace hipdnn::gpu
