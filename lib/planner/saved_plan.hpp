// Plans as bytes: upstream's two envelopes, and what a built-in engine puts in them. The readers
// take untrusted input.
#pragma once

#include "planner/executable.hpp"
#include "planner/plan.hpp"

namespace hipdnn {

using Bytes = std::vector<uint8_t>;

struct SavedPlan {
  PlanHeader header;
  Bytes payload;
};

Bytes plan_to_binary(const SavedPlan& plan);
// Takes a bare plan, or the plan out of a container.
SavedPlan plan_from_binary(std::span<const uint8_t> bytes);

// `plan` may be empty.
Bytes container_of(const Bytes& graph, const Bytes& plan);
bool holds_a_plan(std::span<const uint8_t> bytes);  // false for anything but a container

// A built-in engine's payload. Loading plans the graph again, so that no tile, offset or launch
// comes from a file. Only the kernels are taken as they are.
struct Recipe {
  std::shared_ptr<const Graph> graph;
  int64_t engine_id;
  KnobSettings settings;
  std::string arch;  // empty for the CPU
  SavedKernels kernels;
};

Bytes recipe_to_binary(const Recipe& recipe);
// A kernel that fails its checksum is left out.
Recipe recipe_from_binary(std::span<const uint8_t> bytes);

// The JSON of hipdnnBackendDescribeSavedPlan_ext.
std::string describe(const SavedPlan& plan);

}  // namespace hipdnn
