/* Builds causal attention as a graph, saves it, loads it again, and runs it on the best device.
 *
 *   include=$(python -c 'import hipdnn; print(hipdnn.include_dir())')
 *   library=$(python -c 'import hipdnn; print(hipdnn.library_path())')
 *   cc attention.c -I"$include" "$library" -Wl,-rpath,"$(dirname "$library")" -lm -o attention
 *   ./attention attention.graph
 */
#include <hipdnn_helpers.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEADS = 4, LENGTH = 128, HEAD_DIM = 64, ELEMENTS = HEADS * LENGTH * HEAD_DIM };
enum { Q, K, V, O, TENSORS }; /* the uids */

static hipdnnBackendDescriptor_t make_tensor(int64_t uid) {
  const int64_t dims[] = {1, HEADS, LENGTH, HEAD_DIM};
  const int64_t strides[] = {ELEMENTS, LENGTH * HEAD_DIM, HEAD_DIM, 1};
  return hipdnn_float_tensor(uid, 4, dims, strides);
}

static hipdnnBackendDescriptor_t make_graph(void) {
  const hipdnnDataType_t compute_type = HIPDNN_DATA_FLOAT;
  const bool causal = true;
  hipdnnBackendDescriptor_t sdpa = hipdnn_create(HIPDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  hipdnn_give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_QDESC, make_tensor(Q));
  hipdnn_give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_KDESC, make_tensor(K));
  hipdnn_give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_VDESC, make_tensor(V));
  hipdnn_give(sdpa, HIPDNN_ATTR_OPERATION_SDPA_FWD_ODESC, make_tensor(O));
  hipdnn_set(sdpa, HIPDNN_ATTR_SDPA_FWD_COMP_TYPE_EXT, HIPDNN_TYPE_DATA_TYPE, 1, &compute_type);
  hipdnn_set(sdpa, HIPDNN_ATTR_SDPA_FWD_CAUSAL_MASK_EXT, HIPDNN_TYPE_BOOLEAN, 1, &causal);
  return hipdnn_make_graph(1, &sdpa);
}

static void save(hipdnnBackendDescriptor_t graph, const char* path) {
  size_t size;
  hipdnn_check(hipdnnBackendGetSerializedBinaryGraph_ext(graph, 0, &size, NULL));
  uint8_t* bytes = malloc(size);
  if (!bytes) hipdnn_die(path, "out of memory");
  hipdnn_check(hipdnnBackendGetSerializedBinaryGraph_ext(graph, size, &size, bytes));
  FILE* file = fopen(path, "wb");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file))
    hipdnn_die(path, "cannot write it");
  free(bytes);
}

static hipdnnBackendDescriptor_t load(const char* path) {
  static uint8_t bytes[1 << 16];
  FILE* file = fopen(path, "rb");
  if (!file) hipdnn_die(path, "cannot read it");
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  hipdnnBackendDescriptor_t graph;
  hipdnn_check(hipdnnBackendCreateAndDeserializeGraph_ext(&graph, bytes, size));
  return graph;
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
  if (argc != 2) hipdnn_die("usage", "attention FILE, where FILE receives the saved graph");
  hipdnnBackendDescriptor_t graph = make_graph();
  save(graph, argv[1]);
  hipdnn_check(hipdnnBackendDestroyDescriptor(graph));

  static float host[TENSORS][ELEMENTS];
  for (int uid = Q; uid <= V; ++uid) {
    for (int i = 0; i < ELEMENTS; ++i) host[uid][i] = 4.f * (float)rand() / (float)RAND_MAX - 2;
  }

  hipdnnHandle_t handle;
  const char* device;
  hipdnn_check(hipdnnCreate(&handle));
  hipdnn_check(hipdnnGetDevice_ext(handle, &device));
  hipdnnBackendDescriptor_t plan = hipdnn_make_plan(handle, load(argv[1]));
  hipdnn_host_array arrays[TENSORS];
  for (int uid = Q; uid <= O; ++uid)
    arrays[uid] = (hipdnn_host_array){uid, host[uid], sizeof host[uid], uid == O};
  hipdnn_run(handle, plan, TENSORS, arrays);
  hipdnn_check(hipdnnBackendDestroyDescriptor(plan));
  hipdnn_check(hipdnnDestroy(handle));

  const double error = largest_error(host);
  printf("ran on %s; largest error %.1e\n", device, error);
  return error < 1e-5 ? 0 : 1;
}
