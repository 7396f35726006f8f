// A plan is a list of steps. Making a step is cheap and needs no device: it checks the work, picks
// tiles and sizes the workspace. Loading compiles. Running only binds pointers and launches.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/device.hpp"

namespace hipdnn {

// The choices that a caller can make through an engine config.
struct Knobs {
  bool deterministic = false;  // gradients are bit-identical from run to run
  bool fuse = true;  // pointwise nodes share kernels, with each other and with the node before

  bool operator==(const Knobs&) const = default;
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
};

}  // namespace hipdnn
