// What a compiled kernel takes of a GPU, as its compiler reports it.
#pragma once

#include <string>

#include "runtime/compiler.hpp"

namespace hipdnn {

struct KernelUsage {
  unsigned registers = 0;  // per thread; on AMD, vector registers
  unsigned static_shared_bytes = 0;
  unsigned spill_bytes = 0;  // per thread
  unsigned stack_bytes = 0;  // per thread: spills, and arrays that did not fit in registers
};

KernelUsage usage_of(const Compilation& compilation, const std::string& name, Platform platform);

}  // namespace hipdnn
