// The tiles of kernels/hopper/products/gemm.cuh, and the cost model that chooses among them.
#pragma once

#include <climits>
#include <vector>

#include "engines/epilogue.hpp"
#include "hopper/products/launch.h"

namespace hipdnn::hopper {

// One product's sizes. Where products differ, these are the largest.
struct GemmShape {
  enum class Batch { rows, columns, steps };

  i64 products;
  int rows, columns, steps;
  // The size that grows with the batch. The kernels that are compiled depend on neither it nor the
  // number of products, so that a new batch size only chooses among them again.
  Batch batch = Batch::rows;
  bool may_split = true;    // each element of the result is in exactly one product
  bool may_share_b = true;  // a product's neighbouring tiles of rows read the same b
  double fill = 1;          // the share of products x rows x steps that is real work
  double a_rereads = 1;     // how often the factor's slabs repeat each element in memory
  double b_rereads = 1;
  i64 workspace_limit = LLONG_MAX;  // in bytes, for splitting
  int most_parts = 1;               // which Gemm works out from the above
};

// How the kernel's results reach the epilogue: see results.cuh.
struct ResultAccess {
  ResultAccess(const Epilogue& epilogue, int product_columns);

  DataType staged_type = DataType::HALF;  // FLOAT, or the result's own 16-bit type
  bool in_runs = true;      // all tensors move as whole runs of columns, or are constant along them
  unsigned contiguous = 0;  // a bit for each tensor that is not constant along them
  bool only_stores = false;
  int registers = 0;     // that one run needs, roughly
  int bytes = 0;         // that move for each element
  int instructions = 2;  // likewise, roughly
};

struct GemmTile {
  int block_m, block_n;
  int consumers;
  bool alternate;

  bool operator==(const GemmTile&) const = default;

  int sum_registers() const { return block_m * block_n / 128 / (alternate ? 1 : consumers); }
  int stages(const ResultAccess& results, const Target& target) const;
  int runs_at_once(const ResultAccess& results) const;  // that a lane takes through the epilogue
};

struct GemmChoices {
  std::vector<GemmTile> tiles;  // all are compiled
  int chosen;
  int parts;
  Sharing sharing;

  const GemmTile& tile() const { return tiles[chosen]; }
};

GemmChoices choose_tiles(const GemmShape& shape, DataType operand_type, const ResultAccess& results,
                         const Target& target, const Knobs& knobs);

}  // namespace hipdnn::hopper
