// Entry points that save and load execution plans.
#include "api/boundary.hpp"
#include "descriptors/execution_descriptors.hpp"
#include "graph/codec.hpp"
#include "hipdnn_ext.h"
#include "planner/builtin.hpp"
#include "plugins/plugin_engine.hpp"

using namespace hipdnn;

namespace {

const Executable& executable_of(hipdnnBackendDescriptor_t plan) {
  const PlanDescriptor& descriptor = descriptor_as<PlanDescriptor>(plan, "plan");
  if (!descriptor.is_finalized())
    fail(HIPDNN_STATUS_NOT_INITIALIZED, "the execution plan is not finalized");
  return descriptor.executable();
}

Bytes saved(const Executable& plan) { return plan_to_binary({plan.header, plan.payload()}); }

// Whose saved plans are used as they are. A built-in engine can compile its kernels again.
enum class Trust { nobody, plugins, everybody };

std::shared_ptr<const Executable> restore(hipdnnHandle& handle, const SavedPlan& plan,
                                          Trust trust) {
  const SavedCode code = trust == Trust::everybody ? SavedCode::trusted : SavedCode::ignored;
  const EngineSet& engines = *handle.lease.engines();
  if (const Engine* engine = engines.built_in_with(plan.header.engine_id))
    return restore_builtin(plan, *engine, handle.device, code);
  if (const auto session = engines.session_with(plan.header.engine_id)) {
    if (trust == Trust::nobody)
      unsupported("the saved plan is a plugin's, so it cannot be rebuilt, only trusted");
    return restore_plugin_plan(session, handle.device, plan.header, plan.payload);
  }
  fail(HIPDNN_STATUS_INTERNAL_ERROR, "the saved plan's engine, ", plan.header.engine_id,
       ", is not loaded");
}

void load(hipdnnHandle_t handle, hipdnnBackendDescriptor_t* plan, const uint8_t* bytes, size_t size,
          Trust trust) {
  non_null(handle, "handle");
  non_null(plan, "plan");
  *plan = wrapped<PlanDescriptor>(restore(*handle, plan_from_binary(input(bytes, size)), trust));
}

}  // namespace

hipdnnStatus_t hipdnnBackendGetSerializedExecutionPlan_ext(hipdnnBackendDescriptor_t plan,
                                                           size_t capacity, size_t* size,
                                                           uint8_t* bytes) {
  return guarded([&] {
    non_null(size, "size");
    copy_out(saved(executable_of(plan)), capacity, size, bytes);
  });
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(hipdnnBackendDescriptor_t graph,
                                                                hipdnnBackendDescriptor_t plan,
                                                                size_t capacity, size_t* size,
                                                                uint8_t* bytes) {
  return guarded([&] {
    non_null(size, "size");
    const Bytes graph_bytes = to_binary(*graph_of(graph));
    const Bytes binary = container_of(graph_bytes, plan ? saved(executable_of(plan)) : Bytes());
    copy_out(binary, capacity, size, bytes);
  });
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryContents_ext(const uint8_t* bytes, size_t size,
                                                            int* flags) {
  return guarded([&] {
    non_null(flags, "flags");
    const bool has_plan = holds_a_plan(input(bytes, size));
    *flags = HIPDNN_SERIALIZED_CONTENT_GRAPH |
             (has_plan ? int(HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN) : 0);
  });
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeExecutionPlan_ext(hipdnnHandle_t handle,
                                                                  hipdnnBackendDescriptor_t* plan,
                                                                  const uint8_t* bytes,
                                                                  size_t size) {
  return guarded([&] { load(handle, plan, bytes, size, Trust::plugins); });
}

hipdnnStatus_t hipdnnBackendCreateAndTrustExecutionPlan_ext(hipdnnHandle_t handle,
                                                            hipdnnBackendDescriptor_t* plan,
                                                            const uint8_t* bytes, size_t size) {
  return guarded([&] { load(handle, plan, bytes, size, Trust::everybody); });
}

hipdnnStatus_t hipdnnBackendCreateAndRebuildExecutionPlan_ext(hipdnnHandle_t handle,
                                                              hipdnnBackendDescriptor_t* plan,
                                                              const uint8_t* bytes, size_t size) {
  return guarded([&] { load(handle, plan, bytes, size, Trust::nobody); });
}

hipdnnStatus_t hipdnnBackendCreateGraphOfPlan_ext(hipdnnBackendDescriptor_t plan,
                                                  hipdnnBackendDescriptor_t* graph) {
  return guarded([&] {
    non_null(graph, "graph");
    const Plan* builtin = builtin_plan(executable_of(plan));
    if (!builtin) unsupported("a plugin's plan holds no graph: save the two in one container");
    *graph = wrapped<GraphDescriptor>(builtin->graph());
  });
}

hipdnnStatus_t hipdnnBackendDescribeSavedPlan_ext(const uint8_t* bytes, size_t size,
                                                  size_t capacity, size_t* json_size, char* json) {
  return guarded(
      [&] { copy_out(describe(plan_from_binary(input(bytes, size))), capacity, json_size, json); });
}
