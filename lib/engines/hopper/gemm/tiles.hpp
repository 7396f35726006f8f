// The tiles of kernels/hopper/gemm/gemm.cuh, and the cost model that chooses among them.
#pragma once

#include <climits>
#include <vector>

#include "engines/hopper/gemm/result_access.hpp"
#include "engines/step.hpp"
#include "hopper/gemm/launch.h"

namespace hipdnn::hopper {

// One GEMM's sizes. Where GEMMs differ, these are the largest.
struct GemmShape {
  enum class Batch { rows, columns, steps };

  i64 gemms;
  int rows, columns, steps;
  // The size that grows with the batch. The kernels that are compiled depend on neither it nor the
  // number of GEMMs, so that a new batch size only chooses among them again.
  Batch batch = Batch::rows;
  bool may_split = true;        // each element of the result is in exactly one GEMM
  bool may_multicast_b = true;  // a GEMM's neighbouring tiles of rows read the same b
  bool may_narrow = true;       // a load of b may start inside a slab
  double fill = 1;              // the share of GEMMs x rows x steps that is real work
  double a_rereads = 1;         // how often the operand's slabs repeat each element in memory
  double b_rereads = 1;
  // If not 0, so many groups share the rows, or the steps, in a way that only the device knows.
  int row_groups = 0, step_groups = 0;
  i64 workspace_limit = LLONG_MAX;  // in bytes, for splitting
  bool splits_lines = false;        // an operand's slabs straddle L2's lines of 128 bytes
  bool has_phases = false;          // finding a row of the result takes divisions
  int most_splits = 1;              // which Gemm works out from may_split and the limit

  // Each group may end in a tile that it does not fill.
  int row_tiles(int block_m) const {
    return row_groups > 0 ? rows / block_m + row_groups : ceil_div(rows, block_m);
  }
};

// All that a kernel's resources depend on, but for its tile.
struct GemmFormat {
  DataType a_type, b_type;
  bool a_along_depth, b_along_depth;
  bool full_precision;  // FLOAT operands take three TF32 products: see float32.cuh
  int a_scales, b_scales;
  ResultAccess results;
  int shifts = 1, step_bytes = kStepBytes;  // see gemm.cuh

  bool has_scales() const { return a_scales + b_scales > 0; }
  bool is_float() const { return a_type == DataType::FLOAT; }
  // Whether a last warpgroup transposes or splits FLOAT operands.
  bool rewrites() const {
    return full_precision || (is_float() && !(a_along_depth && b_along_depth));
  }
  bool widens_a() const { return bits_of(a_type) < bits_of(b_type); }
};

struct GemmTile {
  int block_m, block_n;
  int consumers;
  bool alternate;

  bool operator==(const GemmTile&) const = default;

  int accumulator_registers() const {
    return block_m * block_n / 128 / (alternate ? 1 : consumers);
  }
  // The other width that its kernel can multiply, or block_n.
  int narrow_width(const GemmShape& shape, const GemmFormat& format) const;
  int stages(const GemmFormat& format, const Target& target) const;
  int runs_at_once(const GemmFormat& format) const;  // that a lane takes through the epilogue
};

struct GemmChoices {
  std::vector<GemmTile> tiles;  // all are compiled
  int chosen;
  int width;
  int splits;
  Multicast multicast;

  const GemmTile& tile() const { return tiles[chosen]; }
};

GemmChoices choose_tiles(const GemmShape& shape, const GemmFormat& format, const Target& target,
                         const Knobs& knobs, Choices& choices);

}  // namespace hipdnn::hopper
