// Matmul: one product for each matrix of c.
#pragma once

#include "hopper/products/gemm.cuh"

namespace hipdnn::hopper {

struct MatmulWork : Extent {
  int matrix;
};

template <bool kAlongDepth>
struct MatrixFactor {
  const SlabMap& map;
  const BatchCoordinates& batch;

  struct Outer {
    int first, at[BatchCoordinates::kAxes];
  };

  HIPDNN_INLINE void prefetch() const { prefetch_map(map); }

  HIPDNN_INLINE Outer outer(const MatmulWork& work, int first) const {
    Outer outer{first};
    u32 matrix = work.matrix;
    HIPDNN_UNROLL
    for (int axis = 0; axis < BatchCoordinates::kAxes; ++axis) {
      outer.at[axis] = batch.repeats[axis].quotient(batch.sizes[axis].remainder(matrix));
      matrix = batch.sizes[axis].quotient(matrix);
    }
    return outer;
  }

  HIPDNN_INLINE int depth(const MatmulWork&, int step) const { return step * kStepDepth; }

  HIPDNN_INLINE void load(const Destination& to, const Outer& outer, int depth) const {
    load_matrix_slab<kAlongDepth>(to, map, outer.first, depth, outer.at[0], outer.at[1],
                                  outer.at[2]);
  }
};

struct MatmulTiles {
  const MatmulLaunch& launch;
  MatrixFactor<Config::a_along_depth> a{launch.a, launch.a_batch};
  MatrixFactor<Config::b_along_depth> b{launch.b, launch.b_batch};

  HIPDNN_INLINE MatmulWork work(const Tile& tile) const {
    return {{launch.rows, launch.columns, launch.steps}, tile.product};
  }
  HIPDNN_INLINE int result_row(const MatmulWork& work, int row) const {
    return work.matrix * launch.rows + row;
  }
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void hipdnn_hopper_matmul(
    const __grid_constant__ MatmulLaunch launch) {
  multiply_tiles(launch, MatmulTiles{launch});
}

}  // namespace hipdnn::hopper
