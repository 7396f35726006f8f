// What the CPU engine sees of its attention kernels.
#pragma once

#include <cstddef>

#include "common/score_program.h"

namespace hipdnn::cpu {

// Tiles of keys start at a multiple of this, which is a whole number of vectors and of dropout
// blocks.
constexpr int kKeyAlignment = 16;

// How attention is cut up. It fixes the order of every sum, whichever thread takes which task.
struct AttentionTiling {
  int workers;
  int heads;          // consecutive query heads that one task takes
  int block_queries;  // queries of each head in a forward task, and in one of the bias's gradient
  int tile_keys;      // keys that are converted together, and then meet many queries
  int strip_rows;     // rows of scores that exist at once
  int splits;         // tasks that share the keys of the same queries
  // Backward: if not 0, a task takes its heads in so many batch entries, and sums their dBias.
  int bias_entries;
};

struct AttentionJob {
  AttentionArgs args;
  u32 features;
  AttentionTiling tiling;
  ScoreCode program{};
};

// The workspace is the shared part, followed by one part for each worker.
struct WorkspaceBytes {
  size_t shared, per_worker;
};

struct AttentionKernel {
  WorkspaceBytes (*measure)(const AttentionJob& job);
  void (*run)(const AttentionJob& job, std::byte* workspace);
};

// The kernels that compute in one type.
struct TypedKernels {
  AttentionKernel attention_forward, attention_backward;
};

}  // namespace hipdnn::cpu
