// What the CPU engine sees of the routines of common/reduce.
#pragma once

#include "common/reduce/args.h"

namespace hipdnn::cpu {

// The rows of a direct row_gradients that share one split of the columns' sums.
constexpr i64 kRowsPerPart = 32;

struct SweepKernels {
  int pack_bytes;
  // Does units first..end - 1 of one launch. A unit is a piece, with the tiles of a split next to
  // each other, or else a run. `real` is FLOAT, or in the baseline kernels also DOUBLE or INT64:
  // those are rare, and more copies of them would double the time to compile.
  void (*run)(sweep::Routine routine, DataType real, const sweep::Args& args, i64 first, i64 end);
  // The same for the sweeps that sweep_direct.h takes. For row_gradients the units are one part's
  // rows.
  void (*run_direct)(sweep::Routine routine, const sweep::Args& args, i64 first, i64 end);
};

}  // namespace hipdnn::cpu
