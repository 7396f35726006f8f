// What the CPU engine sees of the routines of common/reduce.
#pragma once

#include "common/reduce/args.h"

namespace hipdnn::cpu {

// A direct row_gradients stores partial sums of dscale and dbias for every so many rows.
constexpr i64 kRowsPerSplit = 32;

constexpr i64 kScatterBand = 4096;  // the elements of dx that are summed at a time

HIPDNN_INLINE bool is_direct_type(DataType type) {
  return type == DataType::FLOAT || type == DataType::HALF || type == DataType::BFLOAT16;
}

struct ReduceKernels {
  int pack_bytes;
  // Runs units first..end - 1 of one launch. A unit is an output pack, or one split of one tile,
  // with the tile varying fastest. `real` is FLOAT, or in the baseline kernels also DOUBLE or
  // INT64: those are rare, and more copies of them would double the time to compile.
  void (*run)(reduce::Routine routine, DataType real, const reduce::Args& args, i64 first, i64 end);
  // The same for the passes that direct.h takes, but for merges. For row_gradients a unit is a row,
  // and one call takes kRowsPerSplit of them. It is null in the baseline kernels of a build with
  // AVX.
  void (*run_direct)(reduce::Routine routine, const reduce::Args& args, i64 first, i64 end);
  // Max pooling's gradient for planes first..end - 1: see scatter.h.
  void (*scatter_planes)(const reduce::Args& args, i64 first, i64 end);
};

}  // namespace hipdnn::cpu
