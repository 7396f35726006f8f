#include "exercise.hpp"

#include <algorithm>
#include <random>

#include "api/boundary.hpp"
#include "descriptors/graph_descriptors.hpp"
#include "graph/codec.hpp"
#include "planner/planner.hpp"
#include "planner/saved_plan.hpp"

namespace client {
namespace {

using hipdnn::Graph;
using hipdnn::TensorPtr;

// One of each kind: they differ in their engines, lanes, matrix units and shared memory.
constexpr const char* kTargets[] = {"sm_90", "sm_89", "gfx942", "gfx1100"};

// The writers must take what the readers gave, and the readers must take it back.
void check_round_trips(const Graph& graph) {
  const hipdnnStatus_t status = hipdnn::guarded([&] {
    const std::vector<uint8_t> binary = to_binary(graph);
    require(to_binary(hipdnn::from_binary(binary)) == binary, "binary is written back alike");
    const std::string text = to_json(graph);
    require(to_json(hipdnn::from_json(text)) == text, "JSON is written back alike");
  });
  require(succeeded(status) || last_error().find("not UTF-8") != std::string::npos,
          "a graph can be written, and read again");
}

void plan_for_gpus(const std::shared_ptr<const Graph>& graph, const hipdnn::Knobs& knobs = {}) {
  for (const char* target : kTargets) {
    hipdnn::Planner planner(graph, hipdnn::named_target(target));
    for (const hipdnn::Engine& engine : hipdnn::all_engines()) {
      succeeded(hipdnn::guarded([&] { planner.plan(engine, knobs)->sources(); }));
    }
  }
}

void run_if_small(const Handle& handle, const Descriptor& plan, const Graph& graph) {
  if (!is_small(graph)) return;
  require(workspace_size(plan) < 64 << 20, "a small graph has a small workspace");
  try {
    Tensors(graph).execute(handle, plan);
  } catch (const Refusal&) {
    require(false, "a plan that was built runs");
  }
}

// The bits that negative strides reach in front of a tensor's pointer.
int64_t bits_in_front(const hipdnn::Tensor& tensor) {
  int64_t elements = 0;
  for (size_t axis = tensor.ragged_offsets ? 1 : 0; axis < tensor.rank(); ++axis)
    elements -= (tensor.dims[axis] - 1) * std::min<int64_t>(tensor.strides[axis], 0);
  return elements * bits_of(tensor.type);
}

}  // namespace

Tensors::Tensors(const Graph& graph) {
  std::minstd_rand random;
  for (const TensorPtr& tensor : graph.tensors) {
    const bool has_memory = !tensor->is_virtual && !tensor->value;
    const int64_t front = bits_in_front(*tensor);  // narrow elements may begin within a byte
    std::vector<uint8_t>& bytes =
        contents_.emplace_back(has_memory ? extent_bytes(*tensor) + (front % 8 != 0) : 0);
    for (uint8_t& byte : bytes) byte = random() % 3 == 0 ? random() >> 8 : 0;
    pointers_.push_back(has_memory ? bytes.data() + (front + 7) / 8 : nullptr);
  }
  for (const TensorPtr& tensor : graph.tensors) {
    if (tensor->ragged_offsets)
      std::ranges::fill(contents_[graph.slot_of(*tensor->ragged_offsets)], 0);
  }
}

void Tensors::execute(const Handle& handle, const Descriptor& plan) {
  std::vector<uint8_t> workspace(workspace_size(plan));
  call(hipdnnBackendExecutePointers_ext, handle.get(), plan.get(), pointers_.size(),
       pointers_.data(), workspace.data(), nullptr);
}

Graph graph_in(std::string_view binary) { return hipdnn::from_binary(span_of(binary)); }

Graph graph_of(const Descriptor& plan) {
  hipdnnBackendDescriptor_t graph;
  call(hipdnnBackendCreateGraphOfPlan_ext, plan.get(), &graph);
  return graph_in(binary_of(Descriptor(graph)));
}

bool is_small(const Graph& graph) {
  constexpr int64_t kMostElements = 4096, kMostBytes = 1 << 18;
  return graph.nodes.size() <= 32 && std::ranges::all_of(graph.tensors, [](const TensorPtr& x) {
           double elements = 1;
           for (const int64_t size : x->dims) elements *= size;
           return elements <= kMostElements && extent_bytes(*x) <= kMostBytes &&
                  x->alignment <= hipdnn::kDefaultAlignment;
         });
}

void exercise_graph(const Handle& handle, const Descriptor& graph) {
  const auto inner = hipdnn::descriptor_as<hipdnn::GraphDescriptor>(graph.get(), "graph").graph();
  check_round_trips(*inner);
  call(hipdnnBackendValidateGraph_ext, graph.get());
  plan_for_gpus(inner);
  run_if_small(handle, best_plan(handle, graph), *inner);
}

void exercise_plan(const Handle& handle, std::string_view saved) {
  succeeded(hipdnn::guarded([&] {
    const hipdnn::Recipe recipe =
        hipdnn::recipe_from_binary(hipdnn::plan_from_binary(span_of(saved)).payload);
    plan_for_gpus(recipe.graph, knobs_from(recipe.settings));
  }));
  const Descriptor plan = load_plan(handle, saved);
  run_if_small(handle, plan, graph_of(plan));
  const std::string again = saved_plan(plan);
  require(saved_plan(load_plan(handle, again)) == again, "a plan is written back alike");
}

}  // namespace client
