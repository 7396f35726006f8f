// Pointwise nodes that make a row norm's input, such as a residual sum, can run in the norm's
// kernel. They are then its prologue, and the norm takes their result from registers.
#pragma once

#include <functional>

#include "planner/engine.hpp"

namespace hipdnn {

// Offers `plan` each row norm together with the step of pointwise nodes that feeds it. Unless it
// throws unsupported(), the two steps become one. It takes time linear in the nodes.
void fuse_prologues(const Graph& graph, Steps& steps,
                    const std::function<std::unique_ptr<Step>(const Group&)>& plan);

}  // namespace hipdnn
