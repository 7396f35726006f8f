// What one step of a plan receives each time it runs.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/device.hpp"

namespace hipdnn {

struct Invocation {
  // One for each tensor of the graph, in its order. Virtual tensors point into the workspace, and
  // pass-by-value scalars point to the host.
  std::span<void* const> pointers;
  std::byte* workspace;  // this step's scratch space: aligned to 256 bytes, contents undefined
  Stream stream;
};

}  // namespace hipdnn
