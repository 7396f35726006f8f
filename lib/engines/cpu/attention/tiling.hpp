// Cuts attention into tiles that fit the caches, and tasks that keep the threads busy.
#pragma once

#include "cpu/attention/kernels.h"
#include "engines/step.hpp"
#include "problems/attention.hpp"

namespace hipdnn::cpu {

// `element_bytes` is the size of the type that the kernel computes in.
AttentionTiling choose_tiling(const AttentionProblem& problem, const AttentionKernel& kernel,
                              int element_bytes, int threads, const Knobs& knobs, Choices& choices);

AttentionJob job_of(const AttentionProblem& problem, const AttentionArgs& args,
                    const AttentionTiling& tiling);

}  // namespace hipdnn::cpu
