// The engines: each turns the nodes of a graph into steps for some kinds of device.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engines/family.hpp"
#include "planner/grouping.hpp"

namespace hipdnn {

struct Engine {
  std::string_view name;
  std::string_view devices;  // those that it runs on, in words
  bool (*runs_on)(const Target&);
  // For a target that it runs on. Throws unsupported() with the reason, or invalid() for a node
  // that no engine could run.
  Steps (*plan)(const Request&);

  int64_t id() const;  // the FNV-1a hash of the name
  // Why it does not run on this target.
  std::string refusal_of(const Target& target) const;
};

// Best first.
std::span<const Engine> all_engines();

}  // namespace hipdnn
