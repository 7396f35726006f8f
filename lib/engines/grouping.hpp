// Decides which nodes share a kernel, and the order in which the kernels run.
#pragma once

#include <span>
#include <vector>

#include "engines/step.hpp"
#include "graph/graph.hpp"

namespace hipdnn {

struct Family;

// Nodes that become one step: any node, the head, with the pointwise nodes fused after it and
// perhaps before it.
struct Group {
  std::vector<NodePtr> nodes;  // each after those that it reads from
  // The head's main result, or its output if it is pointwise. The outputs of the other nodes
  // have its dims. Null if the step has no epilogue.
  const Tensor* shape = nullptr;
  // The slots of the results that stay in registers: virtual, and read only within the group.
  std::vector<int> unstored;
  // The nodes before the head, and the input that they hand it: see sweep/prologues.hpp.
  size_t prologue_nodes = 0;
  const Tensor* prologue_result = nullptr;

  const Node& head() const { return *nodes[prologue_nodes]; }
};

// `nodes` are in an order of execution, and so are the groups. It takes time linear in the nodes.
std::vector<Group> group_nodes(const Graph& graph, std::span<const NodePtr> nodes,
                               std::span<const Family> families, bool fuse);

}  // namespace hipdnn
