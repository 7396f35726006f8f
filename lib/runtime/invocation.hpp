// What one step of a plan receives each time it runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/device.hpp"

namespace hipdnn {

constexpr size_t kWorkspaceAlignment = 256;

constexpr size_t aligned_up(size_t bytes) {
  return (bytes + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
}

constexpr int64_t kUnknownSize = INT64_MAX;

struct Invocation {
  // One for each tensor of the graph, in its order. Virtual tensors point into the workspace, and
  // pass-by-value scalars point to the host.
  std::span<void* const> pointers;
  std::byte* workspace;  // this step's scratch space: aligned to 256 bytes, contents undefined
  Stream stream;
  // The bytes that each tensor's buffer holds from its pointer on. Empty if the caller gave none.
  std::span<const int64_t> sizes = {};

  int64_t size_of(int slot) const { return sizes.empty() ? kUnknownSize : sizes[slot]; }
};

}  // namespace hipdnn
