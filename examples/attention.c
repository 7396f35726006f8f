/* Builds causal attention as a graph, saves it, loads it again, and runs it on the best device.
 *
 *   include=$(python -c 'import hipdnn; print(hipdnn.include_dir())')
 *   library=$(python -c 'import hipdnn; print(hipdnn.library_path())')
 *   cc attention.c -I"$include" "$library" -Wl,-rpath,"$(dirname "$library")" -lm -o attention
 *   ./attention attention.graph
 */
#include <hipdnn_backend.h>
#include <hipdnn_ext.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEADS = 4, LENGTH = 128, HEAD_DIM = 64, ELEMENTS = HEADS * LENGTH * HEAD_DIM };
enum { Q, K, V, O, TENSORS }; /* the uids */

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

static Descriptor make_tensor(int64_t uid) {
  const hipdnnDataType_t type = HIPDNN_DATA_FLOAT;
  const int64_t dims[] = {1, HEADS, LENGTH, HEAD_DIM};
  const int64_t strides[] = {ELEMENTS, LENGTH * HEAD_DIM, HEAD_DIM, 1};
  Descriptor tensor = create(HIPDNN_BACKEND_TENSOR_DESCRIPTOR);
  set(tensor, HIPDNN_ATTR_TENSOR_UNIQUE_ID, HIPDNN_TYPE_INT64, 1, &uid);
  set(tensor, HIPDNN_ATTR_TENSOR_DATA_TYPE, HIPDNN_TYPE_DATA_TYPE, 1, &type);
  set(tensor, HIPDNN_ATTR_TENSOR_DIMENSIONS, HIPDNN_TYPE_INT64, 4, dims);
  set(tensor, HIPDNN_ATTR_TENSOR_STRIDES, HIPDNN_TYPE_INT64, 4, strides);
  return tensor;
}

static Descriptor make_graph(void) {
  const hipdnnDataType_t compute_type = HIPDNN_DATA_FLOAT;
  const bool causal = true;
  Descriptor sdpa = create(HIPDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_QDESC, make_tensor(Q));
  give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_KDESC, make_tensor(K));
  give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_VDESC, make_tensor(V));
  give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_ODESC, make_tensor(O));
  set(sdpa, HIPDNN_ATTR_SDPA_FWD_COMP_TYPE_EXT, HIPDNN_TYPE_DATA_TYPE, 1, &compute_type);
  set(sdpa, HIPDNN_ATTR_SDPA_FWD_CAUSAL_MASK_EXT, HIPDNN_TYPE_BOOLEAN, 1, &causal);

  Descriptor graph = create(HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  give(graph, HIPDNN_ATTR_OPERATIONGRAPH_OPS, sdpa);
  return graph;
}

static void save(Descriptor graph, const char* path) {
  size_t size;
  check(hipdnnBackendGetSerializedBinaryGraph_ext(graph, 0, &size, NULL));
  uint8_t* bytes = malloc(size);
  if (!bytes) die(path, "out of memory");
  check(hipdnnBackendGetSerializedBinaryGraph_ext(graph, size, &size, bytes));
  FILE* file = fopen(path, "wb");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file)) die(path, "cannot write it");
  free(bytes);
}

static Descriptor load(const char* path) {
  static uint8_t bytes[1 << 16];
  FILE* file = fopen(path, "rb");
  if (!file) die(path, "cannot read it");
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  Descriptor graph;
  check(hipdnnBackendCreateAndDeserializeGraph_ext(&graph, bytes, size));
  return graph;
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

static void run(hipdnnHandle_t handle, Descriptor plan, float host[TENSORS][ELEMENTS]) {
  const int64_t uids[TENSORS] = {Q, K, V, O};
  void *pointers[TENSORS], *workspace;
  int64_t workspace_size;
  check(hipdnnBackendGetAttribute(plan, HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                  HIPDNN_TYPE_INT64, 1, NULL, &workspace_size));
  check(hipdnnAllocate_ext(handle, (size_t)workspace_size, &workspace));
  for (int uid = Q; uid <= O; ++uid)
    check(hipdnnAllocate_ext(handle, sizeof host[uid], &pointers[uid]));
  for (int uid = Q; uid <= V; ++uid)
    check(hipdnnCopy_ext(handle, pointers[uid], host[uid], sizeof host[uid]));

  Descriptor pack = create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  set(pack, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, HIPDNN_TYPE_INT64, TENSORS, uids);
  set(pack, HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, HIPDNN_TYPE_VOID_PTR, TENSORS, pointers);
  set(pack, HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, HIPDNN_TYPE_VOID_PTR, 1, &workspace);
  check(hipdnnBackendFinalize(pack));
  check(hipdnnBackendExecute(handle, plan, pack));
  check(hipdnnCopy_ext(handle, host[O], pointers[O], sizeof host[O]));

  check(hipdnnBackendDestroyDescriptor(pack));
  for (int uid = Q; uid <= O; ++uid) check(hipdnnFree_ext(handle, pointers[uid]));
  check(hipdnnFree_ext(handle, workspace));
}

/* The largest difference between O and the formula in double; NaN if O holds one. */
static double largest_error(float host[TENSORS][ELEMENTS]) {
  double largest = 0;
  for (int row = 0; row < HEADS * LENGTH; ++row) {
    double total = 0, sum[HEAD_DIM] = {0};
    for (int key = row / LENGTH * LENGTH; key <= row; ++key) {
      double score = 0;
      for (int d = 0; d < HEAD_DIM; ++d)
        score += (double)host[Q][row * HEAD_DIM + d] * host[K][key * HEAD_DIM + d];
      const double weight = exp(score / sqrt(HEAD_DIM));
      total += weight;
      for (int d = 0; d < HEAD_DIM; ++d) sum[d] += weight * host[V][key * HEAD_DIM + d];
    }
    for (int d = 0; d < HEAD_DIM; ++d) {
      const double error = fabs(sum[d] / total - host[O][row * HEAD_DIM + d]);
      if (error > largest || isnan(error)) largest = error;
    }
  }
  return largest;
}

int main(int argc, char** argv) {
  if (argc != 2) die("usage", "attention FILE, where FILE receives the saved graph");
  Descriptor graph = make_graph();
  save(graph, argv[1]);
  check(hipdnnBackendDestroyDescriptor(graph));

  static float host[TENSORS][ELEMENTS];
  for (int uid = Q; uid <= V; ++uid) {
    for (int i = 0; i < ELEMENTS; ++i) host[uid][i] = 4.f * (float)rand() / (float)RAND_MAX - 2;
  }

  hipdnnHandle_t handle;
  const char* device;
  check(hipdnnCreate(&handle));
  check(hipdnnGetDevice_ext(handle, &device));
  Descriptor plan = make_plan(handle, load(argv[1]));
  run(handle, plan, host);
  check(hipdnnBackendDestroyDescriptor(plan));
  check(hipdnnDestroy(handle));

  const double error = largest_error(host);
  printf("ran on %s; largest error %.1e\n", device, error);
  return error < 1e-5 ? 0 : 1;
}
