// A graph with the shapes of one execution.
#pragma once

#include "planner/executable.hpp"
#include "planner/plan.hpp"

namespace hipdnn {

// The plan's graph, with its tensors in the same order. A virtual tensor that has no override
// follows a tensor that it meets at a pointwise node, if the two had the same dims. The result has
// not yet passed the rules.
std::shared_ptr<const Graph> reshaped(const Plan& plan, std::span<const ShapeOverride> overrides);

}  // namespace hipdnn
