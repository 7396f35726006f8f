// What autotuning found, kept as entries of the kernel cache. An entry is found again only by the
// same version of the library, on the same kind of device.
#pragma once

#include <string>

#include "graph/graph.hpp"
#include "runtime/target.hpp"

namespace hipdnn {

// False if the cache cannot be written.
bool store_tuning(const Target& target, const std::string& key, const std::string& record);
// Empty if there is none, or if it is damaged.
std::string find_tuning(const Target& target, const std::string& key);

// The same for a graph's engines, best first.
hipdnnAutotuneCacheWriteOutcome_ext_t store_ranking(const Target& target, const Graph& graph,
                                                    const Numbers& engine_ids);
Numbers find_ranking(const Target& target, const Graph& graph);

}  // namespace hipdnn
