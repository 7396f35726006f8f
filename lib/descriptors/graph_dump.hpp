// HIPDNN_LOG_GRAPH_DIR: a copy of each graph that is finalized, for bug reports.
#pragma once

#include "graph/graph.hpp"

namespace hipdnn {

// Does nothing unless the variable is set. A failure is only logged.
void dump_graph(const Graph& graph);

}  // namespace hipdnn
