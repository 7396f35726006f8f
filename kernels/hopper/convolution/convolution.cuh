// Convolution, and all phases of its data gradient, as implicit GEMMs: pixels by filters, summed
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
  if constexpr (Config::has_phases) work.phases = pinned(work.phases);
  u32 taps = launch.channel_slabs.quotient(step);
  for_each_axis([&](int axis) {
    const Phase& phase = work.phase(launch, axis);
    visit(axis, phase, axis == kFirstAxis ? taps : phase.tap_divisor.remainder(taps));
    taps = phase.tap_divisor.quotient(taps);
  });
  return launch.channel_slabs.remainder(step) * kStepDepth;
}

struct WindowOperand {
  using Outer = Corner;
  const ConvolutionLaunch& launch;

  HIPDNN_INLINE void prefetch() const { prefetch_map(launch.windows.map); }

  HIPDNN_INLINE Corner outer(const ConvolutionWork&, int pixel) const {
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

HIPDNN_INLINE u32 bytes_of_box(const WindowOperand& operand, int, u32) {
  return operand.launch.windows.box_bytes;
}

// A narrow bundle fills only the start of each line. wgmma reads the rest too, so it
// must hold zeros.
HIPDNN_INLINE void clear_stages_of_windows() {
  extern __shared__ __align__(1024) u8 gemm_shared_bytes[];
  auto& stages = reinterpret_cast<GemmShared*>(gemm_shared_bytes)->a;
  for (u32 chunk = threadIdx.x; chunk < sizeof(stages) / sizeof(uint4); chunk += kThreads)
    reinterpret_cast<uint4*>(stages)[chunk] = {};
  fence_async_shared();
}

struct WeightOperand {
  using Outer = int;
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

  friend HIPDNN_INLINE Depth shifted(const WeightOperand& operand, Depth depth, int shift) {
    depth.tap += shift * operand.launch.shift_tap_step;
    return depth;
  }

  HIPDNN_INLINE void load(const Destination& to, int filter, const Depth& depth) const {
    load_matrix_slab<Config::b_along_depth>(to, launch.weights, filter, depth.channel, depth.tap,
                                            depth.bundle);
  }
};

struct ConvolutionTiles {
  const ConvolutionLaunch& launch;
  WindowOperand a{launch};
  WeightOperand b{launch};

  HIPDNN_INLINE ConvolutionWork work(const Tile& tile) const {
    ConvolutionWork work{{launch.windows.pixels.count, 0, int(launch.channel_slabs.value)},
                         tile.gemm};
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

// One output's sum over the tile's K steps, from the channels of its own group alone.
HIPDNN_INLINE float sum_in_group(const ConvolutionTiles& tiles, const ConvolutionWork& work,
                                 const ConsumerTile& tile, int pixel, int filter) {
  const GroupedOperands& operands = tiles.launch.grouped;
  const Corner corner = Corner::of(tiles.launch.windows, pixel);
  const int group_start = operands.group_filters.quotient(filter) * operands.group_channels;
  float sum = 0;
  HIPDNN_NO_UNROLL
  for (int step = tile.first_step; step < tile.first_step + tile.steps && !isnan(sum); ++step) {
    const Term term = tiles.a.depth(work, step);
    gpu::Point point{u32(corner.image)};
    bool is_inside = true;
    for_each_axis([&](int axis) {
      point.at[axis] = corner.at[axis] + term.offsets[axis];
      is_inside &= point.at[axis] < operands.extent[axis];
    });
    if (!is_inside) continue;

    const auto [bundle, tap, channel] = tiles.b.depth(work, step);
    using Element = gpu::Stored<kOperandType>;
    const Element* const source =
        static_cast<const Element*>(operands.source) + operands.pixel.offset(point) + term.channel;
    const Element* const weights = static_cast<const Element*>(operands.weights) +
                                   bundle * operands.bundle_stride +
                                   filter * operands.filter_stride + tap * operands.tap_stride;
    const int end = lesser(group_start + operands.group_channels - channel, kStepDepth);
    HIPDNN_NO_UNROLL
    for (int c = greater(group_start - channel, 0); c < end; ++c) {
      sum += gpu::to_real<float, kOperandType>(source[c]) *
             gpu::to_real<float, kOperandType>(weights[(channel + c) * operands.channel_stride]);
    }
  }
  return sum;
}

// Keeps an infinity or a NaN in its own group. With Config::mixes_groups a slab holds other groups'
// channels too, under weights of zero, and zero times such a value is NaN. That leaves no finite
// accumulator in the pixel's row, so testing one column finds it.
HIPDNN_INLINE void correct(Accumulators& accumulators, const ConvolutionTiles& tiles,
                           const ConvolutionWork& work, const ConsumerTile& tile) {
  if constexpr (!Config::mixes_groups) return;
  bool is_spoilt = false;
  HIPDNN_UNROLL
  for (int s = 0; s < kConsumerSlabs; ++s) {
    const bool was_loaded = tile.row + s * kSlab < work.rows && tile.column < work.columns;
    is_spoilt |= was_loaded & !isfinite(accumulators[s].at[0] + accumulators[s].at[2]);
  }
  if (!__any_sync(kAllLanes, is_spoilt)) return;

  // Registers cannot be indexed, so the accumulators rotate through the first place.
  using Slab = Accumulator<kBlockN>;
  constexpr int kCount = kConsumerSlabs * Slab::kSize;
  const auto at = [&](int i) -> float& {
    return accumulators[i / Slab::kSize].at[i % Slab::kSize];
  };
  HIPDNN_NO_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const int pixel = tile.row + i / Slab::kSize * kSlab + lane_row(Slab::row_of(i));
    const int filter = tile.column + first_lane_column() + Slab::column_of(i % Slab::kSize);
    float sum = at(0);
    if (isnan(sum) && pixel < work.rows && filter < work.columns)
      sum = sum_in_group(tiles, work, tile, pixel, filter);
    __syncwarp();
    HIPDNN_UNROLL
    for (int next = 1; next < kCount; ++next) at(next - 1) = at(next);
    at(kCount - 1) = sum;
  }
}

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_convolution(
    const __grid_constant__ ConvolutionLaunch launch) {
  if (launch.windows.bundle_channels < kStepDepth * Config::step_bytes / kStepBytes)
    clear_stages_of_windows();
  multiply_tiles(launch, ConvolutionTiles{launch});
}

}  // namespace hipdnn::hopper
