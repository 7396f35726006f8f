/* An engine plugin with one custom operation, "example.cumsum": the running sums along the last
 * axis of a float32 matrix, on the CPU. The operation's data is empty, or "reverse" to sum from the
 * end. run_cumsum.c and run_cumsum.py use it.
 *
 *   cc -shared -fPIC cumsum_plugin.c $(pkg-config --cflags hipdnn_backend) -o libcumsum_plugin.so
 */
#include <hipdnn_plugin.h>
#include <stdlib.h>
#include <string.h>

#define ENGINE_NAME "CUMSUM_ENGINE"
#define OPERATION_ID "example.cumsum"
#define SUCCESS HIPDNN_PLUGIN_STATUS_SUCCESS

typedef hipdnnPluginStatus_t Status;
typedef hipdnnPluginConstData_t Data;
typedef hipdnnEnginePluginHandle_t Handle;
typedef hipdnnEnginePluginExecutionContext_t Context;

/* A GPU plugin would launch its kernels on this stream. */
struct HipdnnEnginePluginHandle {
  hipStream_t stream;
};

typedef struct {
  int64_t uid, dims[2], strides[2];
} Matrix;

/* A plan. It holds no pointer, so its bytes are also its saved form. */
typedef struct HipdnnEnginePluginExecutionContext {
  Matrix x, y;
  int64_t is_reversed;
} Cumsum;

static hipdnnCallback_t log_message;
static _Thread_local const char* last_error = "";

static Status fail(Status status, const char* why) {
  last_error = why;
  return status;
}

static int64_t engine_id(void) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char* c = ENGINE_NAME; *c; ++c) hash = (hash ^ (uint8_t)*c) * 0x100000001b3;
  return (int64_t)hash;
}

/* Reading the graph. The library wrote it, so it needs no verifying. A larger plugin would generate
 * its reader from graph.fbs, where these numbers come from. */

enum {
  GRAPH_TENSORS = 4,
  GRAPH_NODES = 5,
  NODE_TYPE = 2,
  NODE_ATTRIBUTES = 3,
  CUSTOM_OP_TYPE = 16
};
enum { OP_ID, OP_INPUTS, OP_OUTPUTS, OP_DATA };
enum {
  UID = 0,
  DATA_TYPE = 2,
  STRIDES = 3,
  DIMS = 4,
  IS_VIRTUAL = 5,
  VALUE_TYPE = 6,
  FLOAT_TYPE = 1
};

typedef const uint8_t* Bytes;

typedef struct {
  Bytes items;
  size_t count;
} Vector;

/* A little-endian number, or 0 for an absent field. */
static int64_t number(Bytes at, size_t size) {
  int64_t value = 0;
  if (at) memcpy(&value, at, size);
  return value;
}

static Bytes follow(Bytes offset) { return offset + number(offset, 4); }

static Bytes field(Bytes table, int slot) {
  const Bytes vtable = table - (int32_t)number(table, 4);
  const int entry = 4 + 2 * slot;
  const int64_t offset = entry < number(vtable, 2) ? number(vtable + entry, 2) : 0;
  return offset ? table + offset : NULL;
}

static Vector vector(Bytes table, int slot) {
  const Bytes at = field(table, slot);
  return at ? (Vector){follow(at) + 4, (size_t)number(follow(at), 4)} : (Vector){NULL, 0};
}

static bool equals(Vector bytes, const char* text) {
  return bytes.count == strlen(text) && memcmp(bytes.items, text, bytes.count) == 0;
}

/* False unless `uids` names one tensor, which is a float32 matrix in the caller's memory. */
static bool read_matrix(Bytes graph, Vector uids, Matrix* matrix) {
  if (uids.count != 1) return false;
  matrix->uid = number(uids.items, 8);
  Bytes entry = vector(graph, GRAPH_TENSORS).items;
  while (number(field(follow(entry), UID), 8) != matrix->uid) entry += 4;
  const Bytes tensor = follow(entry);
  if (number(field(tensor, DATA_TYPE), 1) != FLOAT_TYPE || vector(tensor, DIMS).count != 2)
    return false;
  memcpy(matrix->dims, vector(tensor, DIMS).items, sizeof matrix->dims);
  memcpy(matrix->strides, vector(tensor, STRIDES).items, sizeof matrix->strides);
  return !number(field(tensor, IS_VIRTUAL), 1) && !number(field(tensor, VALUE_TYPE), 1);
}

/* False for any graph but one node of our operation. */
static bool read_graph(const Data* data, Cumsum* cumsum) {
  const Bytes graph = follow(data->ptr);
  const Vector nodes = vector(graph, GRAPH_NODES);
  if (nodes.count != 1) return false;
  const Bytes node = follow(nodes.items);
  if (number(field(node, NODE_TYPE), 1) != CUSTOM_OP_TYPE) return false;
  const Bytes op = follow(field(node, NODE_ATTRIBUTES));
  cumsum->is_reversed = equals(vector(op, OP_DATA), "reverse");
  return equals(vector(op, OP_ID), OPERATION_ID) &&
         (cumsum->is_reversed || vector(op, OP_DATA).count == 0) &&
         read_matrix(graph, vector(op, OP_INPUTS), &cumsum->x) &&
         read_matrix(graph, vector(op, OP_OUTPUTS), &cumsum->y) &&
         memcmp(cumsum->x.dims, cumsum->y.dims, sizeof cumsum->x.dims) == 0;
}

/* The plugin */

Status hipdnnPluginGetName(const char** name) {
  *name = "cumsum_plugin";
  return SUCCESS;
}

Status hipdnnPluginGetVersion(const char** version) {
  *version = "1.0.0";
  return SUCCESS;
}

Status hipdnnPluginGetType(hipdnnPluginType_t* type) {
  *type = HIPDNN_PLUGIN_TYPE_ENGINE;
  return SUCCESS;
}

void hipdnnPluginGetLastErrorString(const char** text) { *text = last_error; }

Status hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback) {
  log_message = callback;
  return SUCCESS;
}

Status hipdnnEnginePluginGetAllEngineIds(int64_t* ids, uint32_t max, uint32_t* n) {
  if (max > 0) ids[0] = engine_id();
  *n = 1;
  return SUCCESS;
}

Status hipdnnEnginePluginGetEngineName(int64_t engine, const char** name) {
  *name = ENGINE_NAME;
  return engine == engine_id() ? SUCCESS : HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE;
}

/* Handles */

Status hipdnnEnginePluginCreate(Handle* handle) {
  *handle = calloc(1, sizeof **handle);
  return *handle ? SUCCESS : fail(HIPDNN_PLUGIN_STATUS_ALLOC_FAILED, "out of memory");
}

Status hipdnnEnginePluginSetDevice_ext(Handle handle, const char* device) {
  return strcmp(device, "cpu") == 0 ? SUCCESS : HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE;
}

Status hipdnnEnginePluginSetStream(Handle handle, hipStream_t stream) {
  handle->stream = stream;
  return SUCCESS;
}

Status hipdnnEnginePluginDestroy(Handle handle) {
  free(handle);
  return SUCCESS;
}

/* Choosing the engine */

Status hipdnnEnginePluginGetApplicableEngineIds(Handle handle, const Data* graph, int64_t* ids,
                                                uint32_t max, uint32_t* n) {
  Cumsum cumsum;
  *n = read_graph(graph, &cumsum) ? 1 : 0;
  if (*n > 0 && max > 0) ids[0] = engine_id();
  return SUCCESS;
}

/* An EngineDetails FlatBuffer with only the engine's id: no knobs and no notes. */
typedef struct {
  uint32_t root;
  uint16_t vtable_size, table_size, id_offset, padding;
  int32_t table; /* which opens with the distance back to its vtable */
  int64_t id;
} Details;

Status hipdnnEnginePluginGetEngineDetails(Handle handle, int64_t engine, const Data* graph,
                                          Data* details) {
  Details* bytes = malloc(sizeof *bytes);
  if (!bytes) return fail(HIPDNN_PLUGIN_STATUS_ALLOC_FAILED, "out of memory");
  *bytes = (Details){
      .root = 12, .vtable_size = 6, .table_size = 12, .id_offset = 4, .table = 8, .id = engine};
  *details = (Data){bytes, sizeof *bytes};
  return SUCCESS;
}

Status hipdnnEnginePluginDestroyEngineDetails(Handle handle, Data* details) {
  free((void*)details->ptr);
  return SUCCESS;
}

Status hipdnnEnginePluginGetWorkspaceSize(Handle handle, const Data* config, const Data* graph,
                                          size_t* bytes) {
  *bytes = 0;
  return SUCCESS;
}

/* Plans */

Status hipdnnEnginePluginCreateExecutionContextFromSerialized(Handle handle, const Data* bytes,
                                                              Context* context) {
  if (bytes->size != sizeof(Cumsum))
    return fail(HIPDNN_PLUGIN_STATUS_BAD_PARAM, "not a saved cumsum");
  *context = malloc(sizeof(Cumsum));
  if (!*context) return fail(HIPDNN_PLUGIN_STATUS_ALLOC_FAILED, "out of memory");
  memcpy(*context, bytes->ptr, sizeof(Cumsum));
  return SUCCESS;
}

Status hipdnnEnginePluginCreateExecutionContext(Handle handle, const Data* config,
                                                const Data* graph, Context* context) {
  Cumsum cumsum;
  if (!read_graph(graph, &cumsum)) return fail(HIPDNN_PLUGIN_STATUS_BAD_PARAM, "not a cumsum");
  if (log_message) log_message(HIPDNN_SEV_INFO, "planning " OPERATION_ID);
  const Data bytes = {&cumsum, sizeof cumsum};
  return hipdnnEnginePluginCreateExecutionContextFromSerialized(handle, &bytes, context);
}

Status hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(Handle handle, Context context,
                                                              size_t* bytes) {
  *bytes = 0;
  return SUCCESS;
}

Status hipdnnEnginePluginSerializeExecutionContext(Handle handle, Context context, Data* bytes) {
  *bytes = (Data){context, sizeof *context};
  return SUCCESS;
}

/* The bytes were the context's own, so there is nothing to free. */
Status hipdnnEnginePluginDestroySerializedExecutionContext(Handle handle, Data* bytes) {
  return SUCCESS;
}

Status hipdnnEnginePluginDestroyExecutionContext(Handle handle, Context context) {
  free(context);
  return SUCCESS;
}

Status hipdnnEnginePluginExecuteOpGraph(Handle handle, Context context, void* workspace,
                                        const hipdnnPluginDeviceBuffer_t* buffers, uint32_t n) {
  const Matrix *in = &context->x, *out = &context->y;
  float *x = NULL, *y = NULL;
  for (uint32_t i = 0; i < n; ++i) {
    if (buffers[i].uid == in->uid) x = buffers[i].ptr;
    if (buffers[i].uid == out->uid) y = buffers[i].ptr;
  }
  if (!x || !y)
    return fail(HIPDNN_PLUGIN_STATUS_BAD_PARAM, "the input or the output has no pointer");

  const int64_t rows = in->dims[0], columns = in->dims[1];
  for (int64_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (int64_t step = 0; step < columns; ++step) {
      const int64_t column = context->is_reversed ? columns - 1 - step : step;
      sum += x[row * in->strides[0] + column * in->strides[1]];
      y[row * out->strides[0] + column * out->strides[1]] = (float)sum;
    }
  }
  return SUCCESS;
}
