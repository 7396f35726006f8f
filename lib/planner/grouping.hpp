// Decides which nodes share a kernel, and the order in which the kernels run.
#pragma once

#include <span>
#include <vector>

#include "engines/step.hpp"
#include "program/group.hpp"

namespace hipdnn {

bool is_pointwise(const Node& node);

struct Family;

// `nodes` are in an order of execution, and so are the groups. It takes time linear in the nodes.
std::vector<Group> group_nodes(const Graph& graph, std::span<const NodePtr> nodes,
                               std::span<const Family> families, bool fuse);

}  // namespace hipdnn
