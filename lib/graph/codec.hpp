// Graphs in upstream hipDNN's two formats. Write, read, write gives the same bytes. The readers
// take untrusted input.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"

namespace hipdnn {

std::vector<uint8_t> to_binary(const Graph& graph);
// Takes a bare graph, or the graph out of a graph-and-plan container.
Graph from_binary(std::span<const uint8_t> bytes);

std::string to_json(const Graph& graph);
Graph from_json(std::string_view text);

// A node that uses one of our extension fields is stored as a custom op, whose data is JSON:
//   {"attributes": {field: value}, "inputs": [role], "outputs": [role], "version": 1}
// This gives the node that such a custom op stands for. Any other node is returned as it is.
NodePtr expand_extension(const NodePtr& node);

// `text` as a JSON string, with its quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_quoted(std::string_view text);

}  // namespace hipdnn
