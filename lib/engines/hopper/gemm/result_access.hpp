// How accumulators reach the epilogue: the host's side of hopper/gemm/results.cuh.
#pragma once

#include "program/epilogue.hpp"

namespace hipdnn::hopper {

struct ResultAccess {
  ResultAccess() = default;  // for a plain store of 16 bits
  ResultAccess(const Epilogue& epilogue, int gemm_columns);

  DataType staged_type = DataType::HALF;  // FLOAT, or the result's own 16-bit type
  bool only_stores = false;               // the staged values, as they are

  // Every tensor moves as whole runs of columns, or is constant along them.
  bool in_runs = true;
  unsigned contiguous = 0;   // a bit for each tensor of the first kind
  unsigned read_bytes = 0;   // four bits for each of those that is read: its element's size
  unsigned row_vectors = 0;  // a bit for each of those that is held in registers for a whole tile
  // Otherwise: the last tensor written is contiguous along the columns, which are not few, and
  // no type is narrower than a byte.
  bool lanes_take_columns = false;

  // Estimates. The last two are for one element.
  int run_registers = 0, tile_registers = 0;
  int bytes = 2, instructions = 2;
};

}  // namespace hipdnn::hopper
