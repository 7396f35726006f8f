// The filter gradient as implicit GEMMs: filters by terms, summed over pixels. Each tap's channels
// fill whole slabs of terms. Unless those lie as the weights do, it leaves partial sums, which
// filter_split_k.cuh adds and sorts.
#pragma once

#include "hopper/convolution/windows.cuh"
#include "hopper/gemm/gemm.cuh"

namespace hipdnn::hopper {

struct FilterGradientWork : Extent {
  int bundle;
};

struct GradientOperand {
  using Outer = int;
  const FilterGradientLaunch& launch;

  HIPDNN_INLINE void prefetch() const { prefetch_map(launch.gradients); }
  HIPDNN_INLINE int outer(const FilterGradientWork& work, int filter) const {
    return work.bundle * launch.bundle_filters + filter;
  }
  HIPDNN_INLINE int depth(const FilterGradientWork&, int step) const { return step * kStepDepth; }
  HIPDNN_INLINE void load(const Destination& to, int filter, int pixel) const {
    load_matrix_slab<false>(to, launch.gradients, filter, pixel);
  }
};

struct WindowOperand {
  using Outer = Term;
  const FilterGradientLaunch& launch;

  HIPDNN_INLINE void prefetch() const { prefetch_map(launch.windows.map); }

  HIPDNN_INLINE Term outer(const FilterGradientWork& work, int column) const {
    const gpu::Point point = launch.slabs.point<kAxes, true>(column / kStepDepth);
    Term term{work.bundle * launch.windows.bundle_channels + int(point.lead) * kStepDepth};
    for_each_axis(
        [&](int axis) { term.offsets[axis] = point.at[axis] * launch.windows.dilation[axis]; });
    return term;
  }

  HIPDNN_INLINE Corner depth(const FilterGradientWork&, int step) const {
    return Corner::of(launch.windows, step * kStepDepth);
  }

  HIPDNN_INLINE void load(const Destination& to, const Term& term, const Corner& corner) const {
    load_windows(to, launch.windows, corner, term);
  }
};

HIPDNN_INLINE u32 bytes_of_box(const WindowOperand& operand, int, u32) {
  return operand.launch.windows.box_bytes;
}

struct FilterGradientTiles {
  const FilterGradientLaunch& launch;
  GradientOperand a{launch};
  WindowOperand b{launch};

  HIPDNN_INLINE FilterGradientWork work(const Tile& tile) const {
    const int filters = launch.filters - tile.gemm * launch.bundle_filters;
    return {{lesser(launch.bundle_filters, filters), launch.slabs.count * kStepDepth,
             ceil_div(launch.windows.pixels.count, kStepDepth)},
            tile.gemm};
  }
  HIPDNN_INLINE int result_row(const FilterGradientWork& work, int filter) const {
    return work.bundle * launch.bundle_filters + filter;
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_filter_gradient(
    const __grid_constant__ FilterGradientLaunch launch) {
  multiply_tiles(launch, FilterGradientTiles{launch});
}

}  // namespace hipdnn::hopper
