// The argument of the kernel in kernels.h.
#pragma once

#include "common/reduce/args.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

struct ReduceLaunch {
  reduce::Args args;
  u32 blocks;
  int team_log2;

  // For batches: see batch.h.
  EpilogueArgs prologue;
  Divisor line_steps;
  Divisor plane_size;  // the groups of one channel, with Config::flattens_planes

  // Every tensor starts at a multiple of its pack's size. For pooling, every offset also fits an
  // int.
  bool is_plain;
};

static_assert(sizeof(ReduceLaunch) <= 4096, "no kernel takes a larger argument");

}  // namespace hipdnn::gpu
