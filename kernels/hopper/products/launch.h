// What the host passes to the kernels that run on hopper/products/gemm.cuh.
#pragma once

#include "gpu/products/launch.h"
#include "hopper/attention_params.h"

namespace hipdnn::hopper {

// A factor is loaded in slabs: kSlab rows or columns of the result, by one step of the sum. A step
// is 128 bytes deep.
constexpr int kSlab = 64, kStepBytes = 128, kSlabBytes = kSlab * kStepBytes;

// A tensor map whose box is one slab, with the 128-byte swizzle.
struct alignas(64) SlabMap {
  u64 tensor_map[16];
};

// The two blocks of a cluster take neighbouring tiles, and each loads half of the factor that they
// share for both.
enum class Sharing : int { none, a, b };

// The order in which clusters take tiles. They go down a band of rows before they go across, so
// that those that run together share both factors in L2. All counts are of clusters' tiles.
struct TileOrder {
  u32 total;
  gpu::Divisor product_tiles, parts, band_tiles;
  gpu::Divisor band_rows, last_band_rows;
  u32 last_band;
  Sharing sharing;
};

// Each kernel's argument derives from this, which Gemm::launch fills in.
struct GemmLaunch {
  EpilogueArgs epilogue;
  gpu::Parts parts;  // with no `sums` if the kernel finishes; its depth counts steps
  TileOrder order;
  L2Use a_use, b_use;
};

// Matrix `index` of a batch lies at coordinates (inner, middle, outer) of its factor's map.
struct BatchCoordinates {
  static constexpr int kAxes = 3;
  gpu::Divisor sizes[kAxes], repeats[kAxes];
};

struct MatmulLaunch : GemmLaunch {
  SlabMap a, b;
  BatchCoordinates a_batch, b_batch;
  int rows, columns, steps;
};

}  // namespace hipdnn::hopper
