// A plan is a list of steps. Making a step is cheap and needs no device: it checks the work, picks
// tiles and sizes the workspace. Loading compiles. Running only binds pointers and launches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "problems/work.hpp"

namespace hipdnn {

// Lets the knobs override a step's cost model. Each call records the step's candidates, which
// become the knob's range, and returns the one to use. A step that lacks the requested candidate
// keeps its own choice. The planner refuses a value that no step has.
struct Choices {
  // The index of one of `count` tiles. Their order should not depend on the batch.
  size_t tile(const Knobs& knobs, size_t count, size_t best) {
    if (int64_t(count) > tiles) tiles = int64_t(count);
    return knobs.tile > 0 && knobs.tile <= int64_t(count) ? size_t(knobs.tile - 1) : best;
  }

  // The number of splits (split-K) of a reduction that allows from 1 to `most`.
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

inline void append(std::vector<KernelSource>& sources, std::vector<KernelSource> more,
                   bool are_spare) {
  for (KernelSource& source : more) sources.emplace_back(std::move(source)).is_spare |= are_spare;
}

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
  // The slot of a tensor that the step first copies to its scratch space, or -1.
  virtual int copied_slot() const { return -1; }

  // That copy may run beside the step before, which writes neither that tensor nor the scratch
  // space, and does not read the latter. The workspace's layout decides this.
  bool copies_early = false;
  Choices choices;  // made while the step is planned
};

}  // namespace hipdnn
