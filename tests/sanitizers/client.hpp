// The C ABI as the sanitized programs use it. A call that fails throws Refusal.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hipdnn_ext.h"

namespace client {

struct Refusal {};

inline std::string last_error() {
  char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
  hipdnnPeekLastErrorString_ext(message, sizeof message);
  return message;
}

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\nThe last error was: %s\n", what, last_error().c_str());
  std::abort();
}

// INTERNAL_ERROR is for what the library did not foresee, apart from three faults of a file that
// upstream reports so.
inline bool succeeded(hipdnnStatus_t status) {
  if (status != HIPDNN_STATUS_INTERNAL_ERROR) return status == HIPDNN_STATUS_SUCCESS;
  const std::string message = last_error();
  const auto says = [&](const char* words) { return message.find(words) != message.npos; };
  require(says("two tensors with uid") || says("no tensor with that uid") || says("not loaded"),
          "no call ends in an internal error");
  return false;
}

inline hipdnnStatus_t call_once(const std::function<hipdnnStatus_t()>& function) {
  return function();
}

// A program may put its own way of making a call here.
inline auto make_call = call_once;

void call(auto function, auto... arguments) {
  if (!succeeded(make_call([&] { return function(arguments...); }))) throw Refusal{};
}

inline std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.good(), "the file can be read");
  return {std::istreambuf_iterator<char>(file), {}};
}

template <auto destroy>
struct Destroy {
  void operator()(auto* object) const { call(destroy, object); }
};

using Handle = std::unique_ptr<hipdnnHandle, Destroy<hipdnnDestroy>>;
using Descriptor =
    std::unique_ptr<HipdnnBackendDescriptor, Destroy<hipdnnBackendDestroyDescriptor>>;

inline Handle cpu_handle() {
  hipdnnHandle_t handle;
  call(hipdnnCreateOnDevice_ext, &handle, "cpu");
  return Handle(handle);
}

inline Descriptor create(hipdnnBackendDescriptorType_t type) {
  hipdnnBackendDescriptor_t made;
  call(hipdnnBackendCreateDescriptor, type, &made);
  return Descriptor(made);
}

template <class T>
void set(const Descriptor& owner, hipdnnBackendAttributeName_t name,
         hipdnnBackendAttributeType_t type, T value) {
  call(hipdnnBackendSetAttribute, owner.get(), name, type, 1, &value);
}

inline void set(const Descriptor& owner, hipdnnBackendAttributeName_t name,
                const Descriptor& value) {
  set(owner, name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, value.get());
}

inline void finalize(const Descriptor& open) { call(hipdnnBackendFinalize, open.get()); }

// The two-call convention. `owners` are the arguments before the capacity.
template <class Byte = uint8_t, class... Owners>
std::string written_by(auto write, const Owners&... owners) {
  size_t size = 0;
  call(write, owners.get()..., 0, &size, nullptr);
  std::string bytes(size, '\0');
  call(write, owners.get()..., size, &size, reinterpret_cast<Byte*>(bytes.data()));
  return bytes;
}

inline const uint8_t* bytes_of(std::string_view data) {
  return reinterpret_cast<const uint8_t*>(data.data());
}

inline std::span<const uint8_t> span_of(std::string_view data) {
  return {bytes_of(data), data.size()};
}

inline Descriptor from_binary(std::string_view data) {
  hipdnnBackendDescriptor_t graph;
  call(hipdnnBackendCreateAndDeserializeGraph_ext, &graph, bytes_of(data), data.size());
  return Descriptor(graph);
}

inline Descriptor from_json(std::string_view text) {
  hipdnnBackendDescriptor_t graph;
  call(hipdnnBackendCreateAndDeserializeJsonGraph_ext, &graph, text.data(), text.size());
  return Descriptor(graph);
}

inline Descriptor from_draft(const std::string& draft) {
  hipdnnBackendDescriptor_t graph;
  call(hipdnnBackendCreateAndInferGraph_ext, &graph, draft.c_str(), 0, nullptr, nullptr);
  return Descriptor(graph);
}

inline std::string binary_of(const Descriptor& graph) {
  return written_by(hipdnnBackendGetSerializedBinaryGraph_ext, graph);
}

inline std::string json_of(const Descriptor& graph) {
  std::string text = written_by<char>(hipdnnBackendGetSerializedJsonGraph_ext, graph);
  text.pop_back();
  return text;
}

inline void finalize_on(const Handle& handle, const Descriptor& graph) {
  set(graph, HIPDNN_ATTR_OPERATIONGRAPH_HANDLE, HIPDNN_TYPE_HANDLE, handle.get());
  finalize(graph);
}

inline Descriptor heuristic_for(const Descriptor& graph) {
  Descriptor heuristic = create(HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  set(heuristic, HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  set(heuristic, HIPDNN_ATTR_ENGINEHEUR_MODE, HIPDNN_TYPE_HEUR_MODE, HIPDNN_HEUR_MODE_FALLBACK);
  finalize(heuristic);
  return heuristic;
}

// Not yet finalized.
inline Descriptor best_config(const Descriptor& heuristic) {
  Descriptor config = create(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  hipdnnBackendDescriptor_t slot = config.get();
  int64_t count;
  call(hipdnnBackendGetAttribute, heuristic.get(), HIPDNN_ATTR_ENGINEHEUR_RESULTS,
       HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &slot);
  return config;
}

inline Descriptor plan_for(const Descriptor& config) {
  finalize(config);
  Descriptor plan = create(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  set(plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  finalize(plan);
  return plan;
}

inline Descriptor best_plan(const Handle& handle, const Descriptor& graph) {
  finalize_on(handle, graph);
  return plan_for(best_config(heuristic_for(graph)));
}

inline std::string saved_plan(const Descriptor& plan) {
  return written_by(hipdnnBackendGetSerializedExecutionPlan_ext, plan);
}

inline Descriptor load_plan(const Handle& handle, std::string_view data) {
  hipdnnBackendDescriptor_t plan;
  call(hipdnnBackendCreateAndDeserializeExecutionPlan_ext, handle.get(), &plan, bytes_of(data),
       data.size());
  return Descriptor(plan);
}

inline int64_t workspace_size(const Descriptor& plan) {
  int64_t bytes;
  call(hipdnnBackendGetAttribute, plan.get(), HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
       HIPDNN_TYPE_INT64, 1, nullptr, &bytes);
  return bytes;
}

}  // namespace client
