// Decides exactly whether two strided tensors share memory.
#pragma once

#include <cstdint>

#include "graph/tensor.hpp"

namespace hipdnn {

// The memory that a tensor or a plain buffer occupies in one execution.
struct Footprint {
  uintptr_t begin, end;  // its lowest byte, and the one past its highest
  const Tensor* tensor;  // null if it occupies every byte between them
};

// False if they interleave without touching. True also for the rare layouts that take too long to
// decide. A ragged tensor counts as rows of its sequence stride from `begin` to `end`.
bool share_memory(const Footprint& first, const Footprint& second);

}  // namespace hipdnn
