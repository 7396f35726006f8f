// Convolution, and all phases of its data gradient, as implicit products: pixels by filters, summed
// over taps and channels.
#pragma once

#include "hopper/convolution/windows.cuh"
#include "hopper/gemm/gemm.cuh"

namespace hipdnn::hopper {

struct ConvolutionWork : Extent {
  int bundle;
  u32 phases;  // a byte for each axis

  HIPDNN_INLINE const Phase& phase(const ConvolutionLaunch& launch, int axis) const {
    return launch.phases[axis][phases >> 8 * axis & 0xff];
  }
};

// Calls visit(axis, phase, tap) for each axis, and returns the step's first channel in the bundle.
template <class Visit>
HIPDNN_INLINE int split_step(const ConvolutionLaunch& launch, ConvolutionWork work, int step,
                             Visit visit) {
  // A producer has too few registers to keep the phases from step to step.
  if constexpr (Config::has_phases) asm volatile("" : "+r"(work.phases));
  u32 taps = launch.channel_slabs.quotient(step);
  for_each_axis([&](int axis) {
    const Phase& phase = work.phase(launch, axis);
    visit(axis, phase, axis == kFirstAxis ? taps : phase.tap_divisor.remainder(taps));
    taps = phase.tap_divisor.quotient(taps);
  });
  return launch.channel_slabs.remainder(step) * kStepDepth;
}

// A producer keeps a corner for each slab. With three axes it has registers only for halves.
struct HalvedCorner {
  u32 image_and_depth, height_and_width;

  HalvedCorner() = default;
  HIPDNN_INLINE HalvedCorner(const Corner& corner)
      : image_and_depth(__byte_perm(corner.image, corner.at[0], 0x5410)),
        height_and_width(__byte_perm(corner.at[1], corner.at[2], 0x5410)) {}

  // The empty statement keeps the compiler from unpacking them once for all steps.
  HIPDNN_INLINE operator Corner() const {
    int outer = image_and_depth, inner = height_and_width;
    asm volatile("" : "+r"(outer), "+r"(inner));
    return {short(outer), {outer >> 16, short(inner), inner >> 16}};
  }
};

struct WindowFactor {
  const ConvolutionLaunch& launch;

  HIPDNN_INLINE void prefetch() const { prefetch_map(launch.windows.map); }

  HIPDNN_INLINE gpu::Choose<kAxes == 3, HalvedCorner, Corner> outer(const ConvolutionWork&,
                                                                    int pixel) const {
    return Corner::of(launch.windows, pixel);
  }

  HIPDNN_INLINE Term depth(const ConvolutionWork& work, int step) const {
    Term term{work.bundle * launch.windows.bundle_channels};
    term.channel += split_step(launch, work, step, [&](int axis, const Phase& phase, int tap) {
      term.offsets[axis] = phase.offset + tap * launch.windows.dilation[axis];
    });
    return term;
  }

  HIPDNN_INLINE void load(const Destination& to, const Corner& corner, const Term& term) const {
    load_windows(to, launch.windows, corner, term);
  }
};

template <class Outer>
HIPDNN_INLINE u32 bytes_of_slab(const WindowFactor& factor, const Outer&) {
  return factor.launch.windows.slab_bytes;
}

// What short lines never overwrite is part of the sum, so it must be zeros.
HIPDNN_INLINE void clear_stages_of_windows() {
  extern __shared__ __align__(1024) u8 gemm_shared_bytes[];
  auto& stages = reinterpret_cast<GemmShared*>(gemm_shared_bytes)->a;
  for (u32 chunk = threadIdx.x; chunk < sizeof(stages) / sizeof(uint4); chunk += kThreads)
    reinterpret_cast<uint4*>(stages)[chunk] = {};
  fence_async_shared();
}

struct WeightFactor {
  const ConvolutionLaunch& launch;

  struct Depth {
    int bundle, tap, channel;
  };

  HIPDNN_INLINE void prefetch() const { prefetch_map(launch.weights); }

  HIPDNN_INLINE int outer(const ConvolutionWork&, int filter) const { return filter; }

  HIPDNN_INLINE Depth depth(const ConvolutionWork& work, int step) const {
    Depth depth{work.bundle};
    depth.channel = split_step(launch, work, step, [&](int, const Phase& phase, int tap) {
      depth.tap += phase.first_tap + tap * phase.tap_step;
    });
    return depth;
  }

  HIPDNN_INLINE void load(const Destination& to, int filter, const Depth& depth) const {
    load_matrix_slab<Config::b_along_depth>(to, launch.weights, filter, depth.channel, depth.tap,
                                            depth.bundle);
  }
};

struct ConvolutionTiles {
  const ConvolutionLaunch& launch;
  WindowFactor a{launch};
  WeightFactor b{launch};

  HIPDNN_INLINE ConvolutionWork work(const Tile& tile) const {
    ConvolutionWork work{{launch.windows.pixels.count, 0, int(launch.channel_slabs.value)},
                         tile.product};
    for_each_axis([&](int axis) {
      if constexpr (Config::has_phases) {
        work.phases |= launch.phase_counts[axis].remainder(work.bundle) << 8 * axis;
        work.bundle = launch.phase_counts[axis].quotient(work.bundle);
      }
      work.steps *= work.phase(launch, axis).taps;
    });
    work.result_column = work.bundle * launch.bundle_filters;
    work.columns = lesser(launch.bundle_filters, launch.filters - work.result_column);
    return work;
  }

  HIPDNN_INLINE int result_row(const ConvolutionWork& work, int pixel) const {
    if constexpr (!Config::has_phases) return pixel;
    const gpu::Point point = launch.windows.pixels.point<kAxes, false>(pixel);
    int row = point.lead * int(launch.result_row.lead);
    bool exists = true;
    for_each_axis([&](int axis) {
      const Phase& phase = work.phase(launch, axis);
      row += phase.first_row + point.at[axis] * int(launch.result_row.at[axis]);
      exists &= int(point.at[axis]) < phase.positions;
    });
    return exists ? row : kNoRow;
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_convolution(
    const __grid_constant__ ConvolutionLaunch launch) {
  if (launch.windows.slab_bytes < kSlabBytes) clear_stages_of_windows();
  multiply_tiles(launch, ConvolutionTiles{launch});
}

}  // namespace hipdnn::hopper
