/* The steps that every C program takes with descriptors. Any failure ends the program. */
#ifndef DESCRIPTORS_H
#define DESCRIPTORS_H

#include <hipdnn_backend.h>
#include <stdio.h>
#include <stdlib.h>

typedef hipdnnBackendDescriptor_t Descriptor;

static void die(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void check(hipdnnStatus_t status) {
  char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
  if (status == HIPDNN_STATUS_SUCCESS) return;
  hipdnnGetLastErrorString(message, sizeof message);
  die(hipdnnGetErrorString(status), message);
}

static Descriptor create(hipdnnBackendDescriptorType_t type) {
  Descriptor descriptor;
  check(hipdnnBackendCreateDescriptor(type, &descriptor));
  return descriptor;
}

static void set(Descriptor descriptor, hipdnnBackendAttributeName_t name,
                hipdnnBackendAttributeType_t type, int64_t count, const void* elements) {
  check(hipdnnBackendSetAttribute(descriptor, name, type, count, elements));
}

/* Finalizes `part` and hands it over. The owner keeps it alive, so our reference can go. */
static void give(Descriptor owner, hipdnnBackendAttributeName_t name, Descriptor part) {
  check(hipdnnBackendFinalize(part));
  set(owner, name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part);
  check(hipdnnBackendDestroyDescriptor(part));
}

static Descriptor float_tensor(int64_t uid, int64_t rank, const int64_t* dims,
                               const int64_t* strides) {
  const hipdnnDataType_t type = HIPDNN_DATA_FLOAT;
  Descriptor tensor = create(HIPDNN_BACKEND_TENSOR_DESCRIPTOR);
  set(tensor, HIPDNN_ATTR_TENSOR_UNIQUE_ID, HIPDNN_TYPE_INT64, 1, &uid);
  set(tensor, HIPDNN_ATTR_TENSOR_DATA_TYPE, HIPDNN_TYPE_DATA_TYPE, 1, &type);
  set(tensor, HIPDNN_ATTR_TENSOR_DIMENSIONS, HIPDNN_TYPE_INT64, rank, dims);
  set(tensor, HIPDNN_ATTR_TENSOR_STRIDES, HIPDNN_TYPE_INT64, rank, strides);
  return tensor;
}

/* Takes over the graph, and plans it with the best engine for the handle's device. */
static Descriptor make_plan(hipdnnHandle_t handle, Descriptor graph) {
  const hipdnnBackendHeurMode_t mode = HIPDNN_HEUR_MODE_FALLBACK;
  set(graph, HIPDNN_ATTR_OPERATIONGRAPH_HANDLE, HIPDNN_TYPE_HANDLE, 1, &handle);
  Descriptor heuristic = create(HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  give(heuristic, HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  set(heuristic, HIPDNN_ATTR_ENGINEHEUR_MODE, HIPDNN_TYPE_HEUR_MODE, 1, &mode);
  check(hipdnnBackendFinalize(heuristic));

  int64_t found;
  Descriptor config = create(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  check(hipdnnBackendGetAttribute(heuristic, HIPDNN_ATTR_ENGINEHEUR_RESULTS,
                                  HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &found, &config));
  if (found == 0) die("no engine runs the graph", "hipdnnBackendExplainGraph_ext says why");
  check(hipdnnBackendDestroyDescriptor(heuristic));

  Descriptor plan = create(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  give(plan, HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  check(hipdnnBackendFinalize(plan));
  return plan;
}

static void execute(hipdnnHandle_t handle, Descriptor plan, int64_t count, const int64_t* uids,
                    void* const* pointers, void* workspace) {
  Descriptor pack = create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  set(pack, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, HIPDNN_TYPE_INT64, count, uids);
  set(pack, HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, HIPDNN_TYPE_VOID_PTR, count, pointers);
  set(pack, HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, HIPDNN_TYPE_VOID_PTR, 1, &workspace);
  check(hipdnnBackendFinalize(pack));
  check(hipdnnBackendExecute(handle, plan, pack));
  check(hipdnnBackendDestroyDescriptor(pack));
}

#endif /* DESCRIPTORS_H */
