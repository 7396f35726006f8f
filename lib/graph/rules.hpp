// The shape and type rules, in three levels. Each operation has one function for the last two,
// check_<its name>, which graph/rule_table.hpp declares and a file of its family defines.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace hipdnn {

enum class Strictness {
  valid,     // Graph.validate(), which accepts what upstream's validation does
  runnable,  // planning: also whatever a kernel needs to stay within its tensors
};

using Rule = void(const Node&, Strictness);

// Refuses a node that cannot be stored. As upstream does, it leaves shapes unchecked.
void check_at_finalize(const Node& node);

// Throws invalid() for the first broken rule. Gives the nodes with their extensions expanded, each
// after the nodes whose outputs it reads.
std::vector<NodePtr> validate(const Graph& graph, Strictness strictness);

}  // namespace hipdnn
