// What the rules of normalization share with the planner.
#pragma once

#include "graph/graph.hpp"

namespace hipdnn {

// How many of x's last axes a valid layer or RMS normalization, forward or backward, works over.
// Its parameters have those axes' sizes after any number of 1s, and its statistics have the other
// axes' sizes before any number of 1s.
int normalized_axes(const Node& node);

}  // namespace hipdnn
