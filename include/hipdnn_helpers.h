/* Short forms of the steps that every C program takes with descriptors. They suit examples and
 * small tools: any failure prints its cause and ends the program. */
#ifndef HIPDNN_HELPERS_H
#define HIPDNN_HELPERS_H

#include <stdio.h>
#include <stdlib.h>

#include "hipdnn_ext.h"

static inline void hipdnn_die(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static inline void hipdnn_check(hipdnnStatus_t status) {
  char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
  if (status == HIPDNN_STATUS_SUCCESS) return;
  hipdnnGetLastErrorString(message, sizeof message);
  hipdnn_die(hipdnnGetErrorString(status), message);
}

static inline hipdnnBackendDescriptor_t hipdnn_create(hipdnnBackendDescriptorType_t type) {
  hipdnnBackendDescriptor_t descriptor;
  hipdnn_check(hipdnnBackendCreateDescriptor(type, &descriptor));
  return descriptor;
}

static inline void hipdnn_set(hipdnnBackendDescriptor_t descriptor,
                              hipdnnBackendAttributeName_t name, hipdnnBackendAttributeType_t type,
                              int64_t count, const void* elements) {
  hipdnn_check(hipdnnBackendSetAttribute(descriptor, name, type, count, elements));
}

/* Sets an attribute to a finalized descriptor, such as a tensor that two operations share. */
static inline void hipdnn_share(hipdnnBackendDescriptor_t owner, hipdnnBackendAttributeName_t name,
                                hipdnnBackendDescriptor_t part) {
  hipdnn_set(owner, name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
}

/* Finalizes `part` and hands it over. The owner keeps it alive, so our reference can go. */
static inline void hipdnn_give(hipdnnBackendDescriptor_t owner, hipdnnBackendAttributeName_t name,
                               hipdnnBackendDescriptor_t part) {
  hipdnn_check(hipdnnBackendFinalize(part));
  hipdnn_share(owner, name, part);
  hipdnn_check(hipdnnBackendDestroyDescriptor(part));
}

static inline hipdnnBackendDescriptor_t hipdnn_float_tensor(int64_t uid, int64_t rank,
                                                            const int64_t* dims,
                                                            const int64_t* strides) {
  const hipdnnDataType_t type = HIPDNN_DATA_FLOAT;
  hipdnnBackendDescriptor_t tensor = hipdnn_create(HIPDNN_BACKEND_TENSOR_DESCRIPTOR);
  hipdnn_set(tensor, HIPDNN_ATTR_TENSOR_UNIQUE_ID, HIPDNN_TYPE_INT64, 1, &uid);
  hipdnn_set(tensor, HIPDNN_ATTR_TENSOR_DATA_TYPE, HIPDNN_TYPE_DATA_TYPE, 1, &type);
  hipdnn_set(tensor, HIPDNN_ATTR_TENSOR_DIMENSIONS, HIPDNN_TYPE_INT64, rank, dims);
  hipdnn_set(tensor, HIPDNN_ATTR_TENSOR_STRIDES, HIPDNN_TYPE_INT64, rank, strides);
  return tensor;
}

/* Finalizes the operations and takes them over. */
static inline hipdnnBackendDescriptor_t hipdnn_make_graph(int64_t count,
                                                          const hipdnnBackendDescriptor_t* ops) {
  hipdnnBackendDescriptor_t graph = hipdnn_create(HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  for (int64_t i = 0; i < count; ++i) hipdnn_check(hipdnnBackendFinalize(ops[i]));
  hipdnn_set(graph, HIPDNN_ATTR_OPERATIONGRAPH_OPS, HIPDNN_TYPE_BACKEND_DESCRIPTOR, count, ops);
  for (int64_t i = 0; i < count; ++i) hipdnn_check(hipdnnBackendDestroyDescriptor(ops[i]));
  return graph;
}

/* Takes over the graph, and plans it with the best engine for the handle's device. */
static inline hipdnnBackendDescriptor_t hipdnn_make_plan(hipdnnHandle_t handle,
                                                         hipdnnBackendDescriptor_t graph) {
  const hipdnnBackendHeurMode_t mode = HIPDNN_HEUR_MODE_FALLBACK;
  hipdnn_set(graph, HIPDNN_ATTR_OPERATIONGRAPH_HANDLE, HIPDNN_TYPE_HANDLE, 1, &handle);
  hipdnnBackendDescriptor_t heuristic = hipdnn_create(HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  hipdnn_give(heuristic, HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  hipdnn_set(heuristic, HIPDNN_ATTR_ENGINEHEUR_MODE, HIPDNN_TYPE_HEUR_MODE, 1, &mode);
  hipdnn_check(hipdnnBackendFinalize(heuristic));

  int64_t found;
  hipdnnBackendDescriptor_t config = hipdnn_create(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  hipdnn_check(hipdnnBackendGetAttribute(heuristic, HIPDNN_ATTR_ENGINEHEUR_RESULTS,
                                         HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &found, &config));
  if (found == 0) hipdnn_die("no engine runs the graph", "hipdnnBackendExplainGraph_ext says why");
  hipdnn_check(hipdnnBackendDestroyDescriptor(heuristic));

  hipdnnBackendDescriptor_t plan = hipdnn_create(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  hipdnn_give(plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  hipdnn_check(hipdnnBackendFinalize(plan));
  return plan;
}

static inline void hipdnn_execute(hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan,
                                  int64_t count, const int64_t* uids, void* const* pointers,
                                  void* workspace) {
  hipdnnBackendDescriptor_t pack = hipdnn_create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  hipdnn_set(pack, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, HIPDNN_TYPE_INT64, count, uids);
  hipdnn_set(pack, HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, HIPDNN_TYPE_VOID_PTR, count, pointers);
  hipdnn_set(pack, HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, HIPDNN_TYPE_VOID_PTR, 1, &workspace);
  hipdnn_check(hipdnnBackendFinalize(pack));
  hipdnn_check(hipdnnBackendExecute(handle, plan, pack));
  hipdnn_check(hipdnnBackendDestroyDescriptor(pack));
}

/* The host memory of one of a graph's tensors. */
typedef struct {
  int64_t uid;
  void* data;
  size_t bytes;
  bool is_output;
} hipdnn_host_array;

/* Copies the inputs to the handle's device, runs the plan there, and copies the outputs back. */
static inline void hipdnn_run(hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan, int64_t count,
                              const hipdnn_host_array* arrays) {
  int64_t* uids = (int64_t*)calloc((size_t)count, sizeof *uids);
  void** pointers = (void**)calloc((size_t)count, sizeof *pointers);
  if (!uids || !pointers) hipdnn_die("hipdnn_run", "out of memory");
  for (int64_t i = 0; i < count; ++i) {
    uids[i] = arrays[i].uid;
    hipdnn_check(hipdnnAllocate_ext(handle, arrays[i].bytes, &pointers[i]));
    /* Outputs too, so that elements which the plan does not write keep their values. */
    hipdnn_check(hipdnnCopy_ext(handle, pointers[i], arrays[i].data, arrays[i].bytes));
  }
  int64_t workspace_bytes;
  void* workspace;
  hipdnn_check(hipdnnBackendGetAttribute(plan, HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         HIPDNN_TYPE_INT64, 1, NULL, &workspace_bytes));
  hipdnn_check(hipdnnAllocate_ext(handle, (size_t)workspace_bytes, &workspace));

  hipdnn_execute(handle, plan, count, uids, pointers, workspace);
  hipdnn_check(hipdnnSynchronize_ext(handle));

  for (int64_t i = 0; i < count; ++i) {
    if (arrays[i].is_output)
      hipdnn_check(hipdnnCopy_ext(handle, arrays[i].data, pointers[i], arrays[i].bytes));
    hipdnn_check(hipdnnFree_ext(handle, pointers[i]));
  }
  hipdnn_check(hipdnnFree_ext(handle, workspace));
  free(pointers);
  free(uids);
}

#endif /* HIPDNN_HELPERS_H */
