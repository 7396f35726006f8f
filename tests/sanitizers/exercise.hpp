// What is done with a graph or a plan that has loaded.
#pragma once

#include "client.hpp"
#include "graph/graph.hpp"

namespace client {

// Memory for a graph's tensors. Each has an allocation of just its size, so that AddressSanitizer
// sees any access outside it.
class Tensors {
 public:
  // Inputs hold any bits, index data included. Only ragged offsets are the caller's to get right.
  explicit Tensors(const hipdnn::Graph& graph);

  void execute(const Handle& handle, const Descriptor& plan);
  const std::vector<void*>& pointers() const { return pointers_; }
  const std::vector<std::vector<uint8_t>>& contents() const { return contents_; }

 private:
  std::vector<std::vector<uint8_t>> contents_;
  std::vector<void*> pointers_;
};

hipdnn::Graph graph_in(std::string_view binary);
hipdnn::Graph graph_of(const Descriptor& plan);

// Whether running it takes little time and memory.
bool is_small(const hipdnn::Graph& graph);

// Writes the graph back in both formats, plans it for GPUs and the CPU, and runs it.
void exercise_graph(const Handle& handle, const Descriptor& graph);

// Plans a saved plan's graph for GPUs with its knobs, then loads it, runs it and saves it again.
void exercise_plan(const Handle& handle, std::string_view saved);

}  // namespace client
