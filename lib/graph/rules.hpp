// The shape and type rules: what Graph.validate() checks, and what planning checks first. They
// accept all that upstream's validation does, so a valid graph may still be one that cannot run.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace hipdnn {

// Throws invalid() for the first broken rule. Gives the nodes with their extensions expanded, each
// after the nodes whose outputs it reads.
std::vector<NodePtr> validate(const Graph& graph);

}  // namespace hipdnn
