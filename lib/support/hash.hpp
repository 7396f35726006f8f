// 64-bit FNV-1a. It catches accidents, and is no defence against a forgery.
#pragma once

#include <cinttypes>
#include <cstdio>
#include <string>
#include <string_view>

namespace hipdnn {

constexpr uint64_t fnv1a(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

// The id of an engine or a heuristic policy.
constexpr int64_t id_of(std::string_view name) { return name.empty() ? 0 : int64_t(fnv1a(name)); }

// As in "0x15B46865C717A122": what stands for a name that is not known.
inline std::string hex_id(int64_t id) {
  char text[19];
  std::snprintf(text, sizeof text, "0x%016" PRIX64, uint64_t(id));
  return text;
}

}  // namespace hipdnn
