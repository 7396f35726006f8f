// A plan is a list of steps. Making a step is cheap and needs no device: it checks the work, picks
// tiles and sizes the workspace. Loading compiles. Running only binds pointers and launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/device.hpp"

namespace hipdnn {

// What a caller can choose through an engine config. engines/knobs.cpp names them.
struct Knobs {
  int64_t deterministic = 0;  // 1: gradients are bit-identical from run to run
  int64_t fuse = 1;  // 1: pointwise nodes share kernels, with each other and with the node before
  int64_t tile = 0, splits = 0;  // steps read these through Choices
  int64_t workspace_limit = INT64_MAX;

  // The planner meets the limit by planning again with these, so no step has to read it.
  int64_t split_cap = INT64_MAX;  // on the cost models' splits
  bool saves_workspace = false;   // a step does without scratch space if it can, however slowly

  bool operator==(const Knobs&) const = default;
};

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

struct Invocation {
  // One for each tensor of the graph, in its order. Virtual tensors point into the workspace, and
  // pass-by-value scalars point to the host.
  std::span<void* const> pointers;
  std::byte* workspace;  // this step's scratch space: aligned to 256 bytes, contents undefined
  Stream stream;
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
