// The shape and type rules, in three levels. Each operation has one function for the last two,
// check_<its name>, which graph/rule_table.hpp declares and a file of its family defines. The
// same function infers the shapes of the operation's results.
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

// The rules that a complete tensor has of its own, and those of a node's operation.
void check_tensor(const Tensor& tensor);
void apply_rule(const Node& node, Strictness strictness);

// Whether each axis from `first_axis` on steps over all that those with smaller strides span.
bool has_distinct_elements(const Tensor& tensor, size_t first_axis);

// How many of x's last axes a valid layer or RMS normalization, forward or backward, works over.
// Its parameters have those axes' sizes after any number of 1s, and its statistics have the other
// axes' sizes before any number of 1s.
int normalized_axes(const Node& node);

// How many of x's features a rotary node turns.
int64_t rotary_dim(const Node& node);

// Places in `nodes`, each after those whose outputs it reads. Nodes that are already in such an
// order keep it. Refuses a cycle, and a tensor with two producers.
std::vector<int> execution_order(const Graph& graph, const std::vector<NodePtr>& nodes);

// Throws invalid() for the first broken rule. Gives the nodes with their extensions expanded, in
// the order of execution.
std::vector<NodePtr> validate(const Graph& graph, Strictness strictness);

}  // namespace hipdnn
