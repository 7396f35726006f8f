// Entry points that save, load, validate and explain graphs.
#include "api/boundary.hpp"
#include "descriptors/graph_descriptors.hpp"
#include "engines/plan.hpp"
#include "graph/codec.hpp"
#include "graph/limits.hpp"
#include "graph/rules.hpp"
#include "hipdnn_ext.h"

using namespace hipdnn;

namespace {

std::shared_ptr<const Graph> graph_of(hipdnnBackendDescriptor_t graph) {
  return descriptor_as<GraphDescriptor>(graph, "graph").graph();
}

void check_input(hipdnnBackendDescriptor_t* graph, const void* bytes, size_t size) {
  non_null(graph, "graph");
  non_null(bytes, "the serialized graph");
  if (size == 0) invalid("the serialized graph is empty");
}

hipdnnBackendDescriptor_t wrapped(Graph graph) {
  return new HipdnnBackendDescriptor{std::make_shared<GraphDescriptor>(std::move(graph))};
}

std::string verdicts_json(const std::vector<Verdict>& verdicts) {
  std::string json = "[";
  for (const Verdict& verdict : verdicts) {
    if (json.size() > 1) json += ", ";
    json += "{\"engine\": " + json_quoted(verdict.engine->name) +
            ", \"id\": " + std::to_string(verdict.engine->id()) +
            ", \"supported\": " + (verdict.is_yes() ? "true" : "false") +
            ", \"reason\": " + json_quoted(verdict.reason) + "}";
  }
  return json + "]";
}

}  // namespace

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraph_ext(hipdnnBackendDescriptor_t graph,
                                                         size_t capacity, size_t* size,
                                                         uint8_t* bytes) {
  return guarded([&] {
    const std::vector<uint8_t> binary = to_binary(*graph_of(graph));
    copy_out(binary.data(), binary.size(), capacity, size, bytes);
  });
}

hipdnnStatus_t hipdnnBackendGetSerializedJsonGraph_ext(hipdnnBackendDescriptor_t graph,
                                                       size_t capacity, size_t* size, char* json) {
  return guarded([&] { copy_out(to_json(*graph_of(graph)), capacity, size, json); });
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeGraph_ext(hipdnnBackendDescriptor_t* graph,
                                                          const uint8_t* bytes, size_t size) {
  return guarded([&] {
    check_input(graph, bytes, size);
    *graph = wrapped(from_binary({bytes, size}));
  });
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeJsonGraph_ext(hipdnnBackendDescriptor_t* graph,
                                                              const char* json, size_t size) {
  return guarded([&] {
    check_input(graph, json, size);
    check_serialized_size(size - 1);
    *graph = wrapped(from_json({json, json[size - 1] == '\0' ? size - 1 : size}));
  });
}

hipdnnStatus_t hipdnnBackendValidateGraph_ext(hipdnnBackendDescriptor_t graph) {
  return guarded([&] { validate(*graph_of(graph), Strictness::valid); });
}

hipdnnStatus_t hipdnnBackendExplainGraph_ext(hipdnnHandle_t handle, hipdnnBackendDescriptor_t graph,
                                             size_t capacity, size_t* size, char* json) {
  return guarded([&] {
    const Target& target = non_null(handle, "handle")->device.target();
    copy_out(verdicts_json(ask_engines(graph_of(graph), target)), capacity, size, json);
  });
}
