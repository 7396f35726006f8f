// What the host passes to the kernels that run on hopper/gemm/gemm.cuh.
#pragma once

#include "gpu/gemm/block_scales.h"
#include "gpu/gemm/launch.h"
#include "hopper/attention/params.h"

namespace hipdnn::hopper {

// An operand lies in slabs: kSlab rows or columns of the result, by one K step. A K step is
// 128 bytes deep.
constexpr int kSlab = 64, kStepBytes = 128, kSlabBytes = kSlab * kStepBytes;

// The depth of one K step, in elements.
HIPDNN_INLINE constexpr int step_depth(DataType type) { return kStepBytes * 8 / bits_of(type); }

// The rows or columns of one load. Where they run along its lines, a line holds only 32 floats.
HIPDNN_INLINE constexpr int slab_width(DataType type, bool along_depth) {
  return along_depth ? kSlab : lesser(kSlab, step_depth(type));
}

// A tensor map with the 128-byte swizzle. Its box is as SlabFormat says.
struct alignas(64) SlabMap {
  u64 tensor_map[16];
};

// Which operand TMA multicasts. The two blocks of a cluster take neighbouring tiles, and each loads
// half of that operand for both.
enum class Multicast : int { none, a, b };

// An order of a grid's cells that goes down a band of rows before it goes across.
struct Bands {
  gpu::Divisor cells, rows, last_rows;  // of a band
  u32 last;

  struct Cell {
    u32 row, column;
  };

  static HIPDNN_INLINE Bands of(int rows, int columns, int band_rows) {
    const int last = (rows - 1) / band_rows;
    return {gpu::Divisor::of(band_rows * columns), gpu::Divisor::of(band_rows),
            gpu::Divisor::of(rows - last * band_rows), u32(last)};
  }

  HIPDNN_INLINE Cell operator[](u32 index) const {
    const u32 band = cells.quotient(index), within = cells.remainder(index);
    const gpu::Divisor height = band == last ? last_rows : rows;
    return {band * rows.value + height.remainder(within), height.quotient(within)};
  }
};

// The order in which clusters take tiles. Those that run together share both operands in L2. All
// counts are of clusters' tiles.
struct TileOrder {
  u32 total;
  gpu::Divisor gemm_tiles, splits;
  Bands bands;
  int width;  // of a block's tile: Config::block_n or Config::narrow_width
  Multicast multicast;
};

// The base of each kernel's argument. Gemm::launch fills it in.
struct GemmLaunch {
  EpilogueArgs epilogue;
  gpu::SplitK split_k;  // `partials` is null without splits; `depth` counts K steps
  TileOrder order;
  bool reads_a_once, reads_b_once;
  gpu::SplitK operand_sums;  // see operand_sums.cuh
  u32 summing_tiles;         // a power of two
};

// An operand's matrices. The last axes of its map are those of the batch, innermost first, along
// which each matrix serves `repeats` of the `sizes` GEMMs.
struct MatricesMap {
  static constexpr int kBatchAxes = 3;
  SlabMap map;
  // TMA is slow to fill lines past the end with zeros, so a load from line `short_from` on
  // has a shorter box.
  SlabMap short_map;
  int short_from;
  u32 short_bytes;
  gpu::Divisor sizes[kBatchAxes], repeats[kBatchAxes];
};

// Those that no running kernel writes: see engines/early_starter.hpp. A thread may read one at
// once, and calls wait_for_previous_kernel() before anything else. With both, the next kernel need
// not wait for that call, since the planner knows which kernels may then be running.
struct CompleteOperands {
  bool a, b;

  HIPDNN_INLINE bool both() const { return a && b; }
};

struct MatmulLaunch : GemmLaunch {
  MatricesMap a, b;
  int rows, columns, depth;
  gpu::BlockScales scales;
  CompleteOperands complete;
};

constexpr int kFewRows = 16;

// a is contiguous along the depth, and b along the depth or the columns.
struct FewRowsLaunch {
  EpilogueArgs epilogue;
  const void *a, *b;
  i64 a_pitch, b_pitch;  // in elements
  int rows, columns, depth;
  CompleteOperands complete;
};

constexpr int kNoExpert = -1;

struct alignas(16) RowTile {
  int first, end;  // `end` is that of its group
  int expert;
};

struct MoeTilesLaunch {
  MoeArgs args;
  RowTile* row_tiles;
  int capacity, block_m;
};

struct MoeLaunch : GemmLaunch {
  MatricesMap tokens, weights;
  MoeArgs args;
  const RowTile* row_tiles;
};

struct MoeBackwardLaunch : GemmLaunch {
  RowsMaps<2> maps;  // of a and b
  MoeArgs args;
  int rows, columns;  // of one expert's gradient, as the kernel has it
};

struct CopyLaunch {
  static constexpr int kThreads = 256;

  MatmulArgs args;  // the operand is its a, and the batch strides of its b are the scales'
  gpu::BlockScale scale;
  IndexList index;  // to gather by
  int source_rows;  // that it picks among
  i64 pitch;        // of the copy's rows, in elements
  void* copy;
};

}  // namespace hipdnn::hopper
