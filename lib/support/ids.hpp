// The ids of engines and heuristic policies, which are hashes of their names.
#pragma once

#include <cinttypes>
#include <cstdio>
#include <string>
#include <string_view>

#include "support/hash.hpp"

namespace hipdnn {

constexpr int64_t id_of(std::string_view name) { return name.empty() ? 0 : int64_t(fnv1a(name)); }

// As in "0x15B46865C717A122": what stands for a name that is not known.
inline std::string hex_id(int64_t id) {
  char text[19];
  std::snprintf(text, sizeof text, "0x%016" PRIX64, uint64_t(id));
  return text;
}

}  // namespace hipdnn
