// The argument of a sweep's GPU kernel.
#pragma once

#include "common/reduce/args.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

struct SweepLaunch {
  sweep::Args args;
  u32 blocks;
  int team_log2;

  // For batches: see batch.h.
  EpilogueArgs prologue;
  Divisor line_steps;
  Divisor spread;  // the groups of a channel, with Config::spreads

  // Every tensor starts at a multiple of its pack's size. For runs, every offset also fits an int.
  bool is_plain;
};

static_assert(sizeof(SweepLaunch) <= 4096, "no kernel takes a larger argument");

}  // namespace hipdnn::gpu
