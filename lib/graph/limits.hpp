// What a graph may hold. Input past a limit is refused before it costs time or memory.
#pragma once

#include <cstddef>

#include "support/error.hpp"

namespace hipdnn {

constexpr size_t kMaxSerializedBytes = 64 << 20;
constexpr size_t kMaxNodes = 65536;
constexpr size_t kMaxRank = 8;
constexpr size_t kMaxJsonDepth = 32;

inline void check_serialized_size(size_t bytes) {
  if (bytes > kMaxSerializedBytes)
    invalid("the serialized graph or plan is over the limit of ", kMaxSerializedBytes >> 20,
            " MiB");
}

inline void check_node_count(size_t nodes) {
  if (nodes > kMaxNodes) invalid("the graph has ", nodes, " nodes, over the limit of ", kMaxNodes);
}

}  // namespace hipdnn
