// 64-bit FNV-1a. It catches accidents, and is no defence against a forgery.
#pragma once

#include <cstdint>
#include <string_view>

namespace hipdnn {

constexpr uint64_t fnv1a(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

}  // namespace hipdnn
