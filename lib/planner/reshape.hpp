// A graph with the shapes of one execution.
#pragma once

#include "planner/executable.hpp"
#include "planner/plan.hpp"

namespace hipdnn {

// The plan's graph, with its tensors in the same order. A virtual tensor that has no override
// takes the new dims of another tensor of a pointwise node, if the two had the same dims. The
// result is not yet validated.
std::shared_ptr<const Graph> reshaped(const Plan& plan, std::span<const ShapeOverride> overrides);

}  // namespace hipdnn
