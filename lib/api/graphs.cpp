// Entry points that save, load, infer, validate and explain graphs.
#include <algorithm>

#include "api/boundary.hpp"
#include "descriptors/graph_descriptors.hpp"
#include "graph/codec.hpp"
#include "graph/draft.hpp"
#include "graph/rules.hpp"
#include "hipdnn_ext.h"
#include "support/text.hpp"

using namespace hipdnn;

namespace {

template <class Items, class Text>
std::string json_list(const Items& items, const Text& text_of) {
  return concat("[", joined(items, text_of), "]");
}

// A step on the CPU is one routine, which goes by the name of its first node's operation.
std::string step_json(const PlannedStep& planned) {
  const std::vector<NodePtr>& nodes = planned.group.nodes;
  std::vector<KernelSource> kernels = planned.step->sources();
  if (kernels.empty()) kernels.push_back({std::string(nodes.front()->schema->name)});
  return "{\"nodes\": " +
         json_list(nodes, [](const NodePtr& node) { return json_quoted(node->name); }) +
         ", \"kernels\": " +
         json_list(kernels, [](const KernelSource& kernel) { return json_quoted(kernel.name); }) +
         "}";
}

std::string answer_json(const Offers::Answer& answer) {
  return "{\"engine\": " + json_quoted(answer.engine) + ", \"id\": " + std::to_string(answer.id) +
         ", \"supported\": " + (answer.is_yes ? "true" : "false") +
         ", \"reason\": " + json_quoted(answer.reason) +
         ", \"steps\": " + (answer.plan ? json_list(answer.plan->steps(), step_json) : "[]") + "}";
}

}  // namespace

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraph_ext(hipdnnBackendDescriptor_t graph,
                                                         size_t capacity, size_t* size,
                                                         uint8_t* bytes) {
  return guarded([&] { copy_out(to_binary(*graph_of(graph)), capacity, size, bytes); });
}

hipdnnStatus_t hipdnnBackendGetSerializedJsonGraph_ext(hipdnnBackendDescriptor_t graph,
                                                       size_t capacity, size_t* size, char* json) {
  return guarded([&] { copy_out(to_json(*graph_of(graph)), capacity, size, json); });
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeGraph_ext(hipdnnBackendDescriptor_t* graph,
                                                          const uint8_t* bytes, size_t size) {
  return guarded([&] {
    non_null(graph, "graph");
    *graph = wrapped<GraphDescriptor>(from_binary(input(bytes, size, "the serialized graph")));
  });
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeJsonGraph_ext(hipdnnBackendDescriptor_t* graph,
                                                              const char* json, size_t size) {
  return guarded([&] {
    non_null(graph, "graph");
    const std::span text = input(json, size, "the serialized graph");
    check_serialized_size(size - 1);
    *graph = wrapped<GraphDescriptor>(from_json({json, text.back() == '\0' ? size - 1 : size}));
  });
}

hipdnnStatus_t hipdnnBackendCreateAndInferGraph_ext(hipdnnBackendDescriptor_t* graph,
                                                    const char* draft, size_t capacity,
                                                    size_t* size, char* inferred) {
  return guarded([&] {
    non_null(graph, "graph");
    Graph given = from_draft(non_null(draft, "draft"));
    const Inference inference = infer(given);
    if (size || inferred) copy_out(inference_json(inference), capacity, size, inferred);
    std::vector<NodePtr> nodes;
    for (const Inference::Entry& entry : inference.nodes)
      nodes.push_back(fold_extension(entry.node));
    *graph = wrapped<GraphDescriptor>(Graph(std::move(given.attributes), std::move(nodes)));
  });
}

hipdnnStatus_t hipdnnBackendSortDraft_ext(const char* draft, size_t count, int64_t* order) {
  return guarded([&] {
    const Graph given = from_draft(non_null(draft, "draft"));
    if (count != given.nodes.size())
      invalid("count is ", count, ", but the draft has ", given.nodes.size(), " nodes");
    std::ranges::copy(execution_order(given, given.nodes), non_null(order, "order"));
  });
}

hipdnnStatus_t hipdnnBackendGetDraft_ext(hipdnnBackendDescriptor_t graph, size_t capacity,
                                         size_t* size, char* draft) {
  return guarded([&] { copy_out(to_draft(*graph_of(graph)), capacity, size, draft); });
}

hipdnnStatus_t hipdnnBackendValidateGraph_ext(hipdnnBackendDescriptor_t graph) {
  return guarded([&] { validate(*graph_of(graph), Strictness::valid); });
}

hipdnnStatus_t hipdnnBackendExplainGraph_ext(hipdnnHandle_t handle, hipdnnBackendDescriptor_t graph,
                                             size_t capacity, size_t* size, char* json) {
  return guarded([&] {
    const auto& engines = non_null(handle, "handle")->lease.engines();
    const GraphDescriptor& descriptor = descriptor_as<GraphDescriptor>(graph, "graph");
    std::shared_ptr<const Offers> offers = descriptor.offers();
    if (!offers || offers->engines() != engines)
      offers = std::make_shared<const Offers>(descriptor.graph(), engines);
    copy_out(json_list(offers->explain(), answer_json), capacity, size, json);
  });
}
