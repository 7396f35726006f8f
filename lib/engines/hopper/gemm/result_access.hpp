// How accumulators reach the epilogue: the host's side of hopper/gemm/results.cuh.
#pragma once

#include "program/epilogue.hpp"

namespace hipdnn::hopper {

struct ResultAccess {
  ResultAccess() = default;  // for a plain store of 16 bits
  ResultAccess(const Epilogue& epilogue, int gemm_columns);

  // Of each warp's EpilogueTile. They take no more room than one of FLOAT.
  int buffers() const { return residual_tensor >= 0 ? 32 / bits_of(staged_type) : 1; }

  DataType staged_type = DataType::HALF;        // FLOAT, or the result's own 16-bit type
  bool is_direct = true;                        // see direct_results.cuh
  int result_tensor = 0, residual_tensor = -1;  // that it writes, and reads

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
  int bytes = 2, instructions = 1;
};

}  // namespace hipdnn::hopper
