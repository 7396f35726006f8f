// Upstream's SerializedGraphAndPlan: a binary graph, and perhaps a saved plan.
#pragma once

#include "graph/flat_table.hpp"

namespace hipdnn {

constexpr char kContainerIdentifier[] = "HDGP";

namespace container_slot {
enum { graph, plan };
}

inline bool has_identifier(std::span<const uint8_t> bytes, const char* identifier) {
  return bytes.size() >= 2 * sizeof(flatbuffers::uoffset_t) &&
         flatbuffers::BufferHasIdentifier(bytes.data(), identifier);
}

inline bool is_container(std::span<const uint8_t> bytes) {
  return has_identifier(bytes, kContainerIdentifier);
}

}  // namespace hipdnn
