// A plan is a list of steps. Making a step is cheap and needs no device: it checks the work, picks
// tiles and sizes the workspace. Loading compiles. Running only binds pointers and launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "problems/work.hpp"

namespace hipdnn {

// Where a step's cost model meets the knobs. A call notes what the step could do, from which come
// the knobs' ranges, and gives what it must do. A step that lacks the candidate that was asked for
// keeps its own, and the planner refuses a value that no step has.
struct Choices {
  // The index of one of `count` tiles. Their order should not depend on the batch.
  size_t tile(const Knobs& knobs, size_t count, size_t best) {
    if (int64_t(count) > tiles) tiles = int64_t(count);
    return knobs.tile > 0 && knobs.tile <= int64_t(count) ? size_t(knobs.tile - 1) : best;
  }

  // The parts into which to cut a sum that can have from 1 to `most`.
  int splits(const Knobs& knobs, int64_t most, int64_t best) {
    if (most > INT32_MAX) most = INT32_MAX;
    if (best > INT32_MAX) best = INT32_MAX;
    if (most > most_splits) most_splits = most;
    if (knobs.splits == 1 || (knobs.splits > 0 && knobs.splits <= most)) return int(knobs.splits);
    if (best > automatic_splits) automatic_splits = best;
    return int(best < knobs.split_cap ? best : knobs.split_cap);
  }

  int64_t tiles = 0, most_splits = 1, automatic_splits = 1;
};

class Step {
 public:
  virtual ~Step() = default;

  virtual size_t workspace_size() const { return 0; }
  // Every GPU kernel that run() may launch.
  virtual std::vector<KernelSource> sources() const { return {}; }
  // Hands over the kernels of sources(), in that order. Not called for the CPU.
  virtual void load(Gpu&, std::span<const Kernel>) {}
  // Several threads may run one step at once, each with its own workspace.
  virtual void run(const Invocation& invocation) const = 0;

  Choices choices;  // made while the step is planned
};

}  // namespace hipdnn
