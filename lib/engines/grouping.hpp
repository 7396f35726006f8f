// Decides which nodes share a kernel, and the order in which the kernels run.
#pragma once

#include <span>
#include <vector>

#include "engines/step.hpp"
#include "graph/graph.hpp"

namespace hipdnn {

struct Family;

// Nodes that become one step: any node, followed by the pointwise nodes fused after it.
struct Group {
  std::vector<NodePtr> nodes;  // each after those that it reads from
  // The first node's main result, or its output if it is pointwise. The outputs of the other nodes
  // have its dims. Null if the step has no epilogue.
  const Tensor* shape = nullptr;
  // The slots of the results that stay in registers: virtual, and read only within the group.
  std::vector<int> unstored;
};

// `nodes` are in an order of execution, and so are the groups. It takes time linear in the nodes.
std::vector<Group> group_nodes(const Graph& graph, std::span<const NodePtr> nodes,
                               std::span<const Family> families, bool fuse);

}  // namespace hipdnn
