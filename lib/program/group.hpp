// The nodes that share one kernel.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace hipdnn {

// Nodes that become one step: a head of any kind, with pointwise nodes fused after it (the
// epilogue) and perhaps before it (the prologue).
struct Group {
  std::vector<NodePtr> nodes;  // each after those that it reads from
  // The head's main result, or its output if it is pointwise. The outputs of the other nodes
  // have its dims. Null if the step has no epilogue.
  const Tensor* shape = nullptr;
  // The slots of the results that stay in registers: virtual, and read only within the group.
  std::vector<int> unstored;
  // The nodes before the head, and the input that they hand it: see planner/prologues.hpp.
  size_t prologue_nodes = 0;
  const Tensor* prologue_result = nullptr;

  const Node& head() const { return *nodes[prologue_nodes]; }
};

}  // namespace hipdnn
