// The argument of the kernel in columns.h.
#pragma once

#include "common/reduce/args.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

// Matrices whose columns are contiguous, and are summed over the rows. A team has a block's columns
// of one matrix. It is `splits` clusters of blocks, whose threads take the rows in turn.
struct ColumnsLaunch {
  static constexpr int kThreads = 256;
  static constexpr int kMostChannels = kThreads;  // in a block of a batch norm
  static constexpr int kMostTotals = 2048;        // of all the blocks of a cluster

  struct Tensor {
    void* data;
    i64 matrix_stride, column_stride;
    int row_stride;
  };

  Tensor tensors[reduce::kRoles];
  int rows, columns;
  Divisor column_blocks, splits;
  int lanes_log2;    // the threads across a block, each with a pack of columns
  int cluster_log2;  // 0 but on sm_90

  // With splits, a launch of split_sums leaves each cluster's totals in `partials`. The next adds
  // those of so many splits, in each of its blocks.
  reduce::Stage stage;
  double* partials;  // [matrix and column block][split][total]
  int partial_splits;

  bool is_aligned;
  ScalarArg epsilon, momentum;
  EpilogueArgs epilogue;
};

}  // namespace hipdnn::gpu
