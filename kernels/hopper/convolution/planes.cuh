// A filter of one tap over channels-first images, each of which is a matrix of channels and pixels.
// Going forward or back, each image is a GEMM with w. The filter gradient is one GEMM, whose depth
// runs through all images.
#pragma once

#include "hopper/convolution/launch.h"
#include "hopper/gemm/gemm.cuh"

namespace hipdnn::hopper {

struct PlanesWork : Extent {
  int image;
};

template <bool kAlongDepth, bool kIsImages>
struct PlanesOperand {
  using Outer = int;
  const SlabMap& map;
  const gpu::Divisor& image_steps;

  struct Depth {
    int image, first;
  };

  HIPDNN_INLINE void prefetch() const { prefetch_map(map); }
  HIPDNN_INLINE int outer(const PlanesWork&, int first) const { return first; }

  HIPDNN_INLINE Depth depth(const PlanesWork& work, int step) const {
    return {kIsImages ? work.image + int(image_steps.quotient(step)) : 0,
            int(image_steps.remainder(step)) * kStepDepth};
  }

  HIPDNN_INLINE void load(const Destination& to, int outer, const Depth& depth) const {
    load_matrix_slab<kAlongDepth>(to, map, outer, depth.first, depth.image);
  }
};

struct PlanesTiles {
  const PlanesLaunch& launch;
  PlanesOperand<Config::a_along_depth, Config::a_is_images> a{launch.a, launch.image_steps};
  PlanesOperand<Config::b_along_depth, true> b{launch.b, launch.image_steps};

  HIPDNN_INLINE PlanesWork work(const Tile& tile) const {
    return {{launch.rows, launch.columns, launch.steps}, tile.gemm};
  }
  HIPDNN_INLINE int result_row(const PlanesWork& work, int row) const {
    return work.image * launch.rows + row;
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_planes(
    const __grid_constant__ PlanesLaunch launch) {
  multiply_tiles(launch, PlanesTiles{launch});
}

}  // namespace hipdnn::hopper
