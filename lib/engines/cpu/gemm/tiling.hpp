// Cuts GEMMs into tasks for the CPU.
#pragma once

#include "cpu/gemm/kernels.h"

namespace hipdnn::cpu {

int workers_for(double multiply_adds, int threads);
// Whether the last round of tasks leaves little of the workers' time unused.
bool is_balanced(double tasks, int workers);

// The size of each of `count` equal blocks, as a multiple of `step`.
int block_size(i64 size, i64 count, int step);
// The same, for as few blocks as keep them within `largest`.
int even_blocks(i64 size, i64 largest, int step);

// `expected` has the likely sizes, where `shape` has only upper bounds.
GemmTiling choose_gemm_tiling(const GemmBatch& shape, const GemmBatch& expected,
                              const TypedGemmKernels& kernels, int threads);

}  // namespace hipdnn::cpu
