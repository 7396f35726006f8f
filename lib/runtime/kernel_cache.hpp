// Compiles kernels, unless the cache on disk has them.
#pragma once

#include <span>
#include <vector>

#include "runtime/compiler.hpp"
#include "runtime/kernel_source.hpp"

namespace hipdnn {

// Each kernel from the cache, else compiled and stored; misses compile in parallel. A failure
// carries the compiler's log and the path of the saved source.
std::vector<Compilation> compile_cached(std::span<const KernelSource> sources, const Target& target,
                                        const Compiler& compiler);

// Names the folder and the way out.
std::string unwritable_cache_message();

}  // namespace hipdnn
