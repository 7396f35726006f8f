// Completes a draft: a graph whose tensors may lack dims, strides and types, and whose nodes may
// lack a compute type. Shapes come from each operation's rule, through results.hpp.
#pragma once

#include <vector>

#include "graph/graph.hpp"

namespace hipdnn {

// What infer() filled in.
struct Inference {
  struct Entry {
    int index;                // the node's place in the draft
    NodePtr node;             // complete, with any extension fields in place
    std::vector<int> fields;  // its parameters that were inferred
  };
  std::vector<Entry> nodes;  // in the order of execution
  TensorList tensors;        // those that had something unset
};

// Completes the draft's tensors in place. It reports a broken rule only where that leaves a shape
// unknown: a graph that is complete can be saved, whether or not it is valid.
Inference infer(const Graph& draft);

}  // namespace hipdnn
