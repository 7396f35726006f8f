/* A plugin of either kind that computes nothing. It answers from files beside its own, such as
 * libNAME.so.ids, and appends each call to libNAME.so.trace. probe.py writes and reads them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hipdnn_heuristic_plugin.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef hipdnnPluginStatus_t Status;
typedef hipdnnPluginConstData_t Data;
typedef hipdnnEnginePluginHandle_t Handle;
typedef hipdnnEnginePluginExecutionContext_t Context;
typedef hipdnnPluginDeviceBuffer_t Buffer;

enum { LONGEST = 4096 };

static hipdnnCallback_t log_message;
static uintptr_t handles_made;
static _Thread_local char last_error[LONGEST];

/* Lets C throw as a C++ plugin might. */
void throw_runtime_error(const char* what) __asm__("_ZSt21__throw_runtime_errorPKc");

static FILE* open_beside(const char* key, const char* mode) {
  Dl_info self;
  char path[LONGEST];
  dladdr(&handles_made, &self);
  snprintf(path, sizeof path, "%s.%s", self.dli_fname, key);
  return fopen(path, mode);
}

/* Valid until the next call. With no such file, the pointer is null. */
static Data setting(const char* key) {
  static _Thread_local char bytes[LONGEST];
  FILE* file = open_beside(key, "rb");
  if (!file) return (Data){NULL, 0};
  const size_t size = fread(bytes, 1, sizeof bytes - 1, file);
  fclose(file);
  bytes[size] = '\0';
  return (Data){bytes, size};
}

static bool is_set_to(const char* key, const char* value) {
  const char* text = setting(key).ptr;
  return text && strcmp(text, value) == 0;
}

static void keep(const char* key, const Data* data) {
  FILE* file = open_beside(key, "wb");
  fwrite(data->ptr, 1, data->size, file);
  fclose(file);
}

static Status called(const char* function, const char* format, ...) {
  FILE* file = open_beside("trace", "a");
  va_list arguments;
  va_start(arguments, format);
  fprintf(file, "%s ", function);
  vfprintf(file, format, arguments);
  fputc('\n', file);
  va_end(arguments);
  fclose(file);
  if (log_message && is_set_to("talks_in", function))
    log_message(HIPDNN_SEV_WARN, "probe speaking");
  if (is_set_to("throws", function)) throw_runtime_error("the probe threw");
  if (is_set_to("declines", function)) return HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE;
  if (!is_set_to("fails", function)) return HIPDNN_PLUGIN_STATUS_SUCCESS;
  snprintf(last_error, sizeof last_error, "the probe broke in %s", function);
  return HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR;
}

static Status give_text(const char* function, const char* key, const char** text) {
  const Status status = called(function, "");
  *text = setting(key).ptr;
  return status;
}

static Status give_ids(const char* function, const char* key, int64_t* ids, uint32_t max,
                       uint32_t* n) {
  const Data all = setting(key);
  *n = (uint32_t)(all.size / sizeof *ids);
  if (*n && max) memcpy(ids, all.ptr, (*n < max ? *n : max) * sizeof *ids);
  return called(function, "");
}

static Status give_bytes(const char* function, const char* key, Data* out) {
  const Status status = called(function, "");
  const Data bytes = setting(key);
  if (!status && bytes.ptr)
    *out = (Data){memcpy(malloc(bytes.size + 1), bytes.ptr, bytes.size), bytes.size};
  return status;
}

static Status give_size(const char* function, const char* key, size_t* bytes) {
  *bytes = strtoull(setting(key).ptr, NULL, 10);
  return called(function, "");
}

static Status give_context(const char* function, Context* context) {
  *context = is_set_to("gives_null", function) ? NULL : (Context)&handles_made;
  return called(function, "");
}

__attribute__((constructor)) static void loaded(void) { called("loaded", ""); }
__attribute__((destructor)) static void unloaded(void) { called("unloaded", ""); }

Status hipdnnPluginGetName(const char** name) { return give_text("GetName", "name", name); }

Status hipdnnPluginGetVersion(const char** text) {
  return give_text("GetVersion", "version", text);
}

Status hipdnnPluginGetApiVersion(const char** text) {
  return give_text("GetApiVersion", "api", text);
}

Status hipdnnEnginePluginGetEngineName(int64_t engine, const char** name) {
  return give_text("GetEngineName", "engine_name", name);
}

Status hipdnnPluginGetType(hipdnnPluginType_t* type) {
  *type = (hipdnnPluginType_t)atoi(setting("type").ptr);
  return called("GetType", "");
}

void hipdnnPluginGetLastErrorString(const char** text) {
  if (is_set_to("throws", "GetLastErrorString")) throw_runtime_error("the probe threw");
  *text = last_error;
}

Status hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback) {
  log_message = callback;
  return called("SetLoggingCallback", "");
}

Status hipdnnPluginSetLogLevel(hipdnnSeverity_t level) {
  return called("SetLogLevel", "%d", level);
}

Status hipdnnEnginePluginGetAllEngineIds(int64_t* ids, uint32_t max, uint32_t* n) {
  return give_ids("GetAllEngineIds", "ids", ids, max, n);
}

/* A handle is its own serial number. */
Status hipdnnEnginePluginCreate(Handle* handle) {
  *handle = is_set_to("gives_null", "Create") ? NULL : (Handle)++handles_made;
  return called("Create", "%zu", (size_t)*handle);
}

Status hipdnnEnginePluginDestroy(Handle handle) { return called("Destroy", "%zu", (size_t)handle); }

Status hipdnnEnginePluginSetDevice_ext(Handle handle, const char* device) {
  return called("SetDevice", "%s", device);
}

Status hipdnnEnginePluginSetStream(Handle handle, hipStream_t stream) {
  return called("SetStream", "%zu %zu", (size_t)handle, (size_t)stream);
}

Status hipdnnEnginePluginGetApplicableEngineIds(Handle handle, const Data* graph, int64_t* ids,
                                                uint32_t max, uint32_t* n) {
  keep("graph", graph);
  return give_ids("GetApplicableEngineIds", "applicable", ids, max, n);
}

Status hipdnnEnginePluginGetEngineDetails(Handle handle, int64_t engine, const Data* graph,
                                          Data* details) {
  return give_bytes("GetEngineDetails", "details", details);
}

Status hipdnnEnginePluginDestroyEngineDetails(Handle handle, Data* details) {
  free((void*)details->ptr);
  return called("DestroyEngineDetails", "");
}

Status hipdnnEnginePluginGetWorkspaceSize(Handle handle, const Data* config, const Data* graph,
                                          size_t* bytes) {
  return give_size("GetWorkspaceSize", "workspace_bound", bytes);
}

Status hipdnnEnginePluginCreateExecutionContext(Handle handle, const Data* config,
                                                const Data* graph, Context* context) {
  keep("config", config);
  return give_context("CreateExecutionContext", context);
}

Status hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(Handle handle, Context context,
                                                              size_t* bytes) {
  return give_size("GetWorkspaceSizeFromExecutionContext", "workspace", bytes);
}

Status hipdnnEnginePluginDestroyExecutionContext(Handle handle, Context context) {
  return called("DestroyExecutionContext", "");
}

Status hipdnnEnginePluginSerializeExecutionContext(Handle handle, Context context, Data* bytes) {
  return give_bytes("SerializeExecutionContext", "payload", bytes);
}

Status hipdnnEnginePluginDestroySerializedExecutionContext(Handle handle, Data* bytes) {
  free((void*)bytes->ptr);
  return called("DestroySerializedExecutionContext", "");
}

Status hipdnnEnginePluginCreateExecutionContextFromSerialized(Handle handle, const Data* bytes,
                                                              Context* context) {
  keep("restored", bytes);
  return give_context("CreateExecutionContextFromSerialized", context);
}

Status hipdnnEnginePluginExecuteOpGraph(Handle handle, Context context, void* workspace,
                                        const Buffer* buffers, uint32_t n) {
  keep("buffers", &(Data){buffers, n * sizeof *buffers});
  return called("ExecuteOpGraph", "%zu %zu", (size_t)handle, (size_t)workspace);
}

Status hipdnnEnginePluginExecuteOpGraphWithOverrides(Handle handle, Context context,
                                                     void* workspace, const Buffer* buffers,
                                                     uint32_t n, uint32_t m, const int64_t* uids,
                                                     const uint32_t* ranks,
                                                     const int64_t* const* shapes,
                                                     const int64_t* const* strides) {
  for (uint32_t i = 0; i < m; ++i) {
    for (uint32_t axis = 0; axis < ranks[i]; ++axis)
      called("axis", "%" PRId64 " %" PRId64 " %" PRId64, uids[i], shapes[i][axis],
             strides[i][axis]);
  }
  return called("ExecuteOpGraphWithOverrides", "");
}

typedef hipdnnHeuristicHandle_t Heuristic;
typedef hipdnnHeuristicPolicyDescriptor_t Policy;

Status hipdnnHeuristicPluginGetAllPolicyIds(int64_t* ids, uint32_t max, uint32_t* n) {
  return give_ids("GetAllPolicyIds", "ids", ids, max, n);
}

Status hipdnnHeuristicPluginGetPolicyName(int64_t id, const char** name) {
  return give_text("GetPolicyName", "engine_name", name);
}

Status hipdnnHeuristicHandleCreate(Heuristic* handle) {
  return give_context("HandleCreate", (Context*)handle);
}

Status hipdnnHeuristicHandleDestroy(Heuristic handle) { return called("HandleDestroy", ""); }

Status hipdnnHeuristicHandleSetDeviceProperties(Heuristic handle, const Data* properties) {
  keep("properties", properties);
  return called("SetDeviceProperties", "");
}

Status hipdnnHeuristicPolicyDescriptorCreate(Heuristic handle, int64_t id, Policy* policy) {
  return give_context("DescriptorCreate", (Context*)policy);
}

Status hipdnnHeuristicPolicyDescriptorDestroy(Policy policy) {
  return called("DescriptorDestroy", "");
}

Status hipdnnHeuristicPolicySetEngineIds(Policy policy, const int64_t* ids, size_t count) {
  keep("candidates", &(Data){ids, count * sizeof *ids});
  return called("SetEngineIds", "");
}

Status hipdnnHeuristicPolicySetSerializedGraph(Policy policy, const Data* graph) {
  keep("graph", graph);
  return called("SetSerializedGraph", "");
}

Status hipdnnHeuristicPolicyFinalize(Policy policy, int32_t* applied) {
  *applied = setting("sorted").ptr != NULL;
  return called("Finalize", "");
}

Status hipdnnHeuristicPolicyGetSortedEngineIds(Policy policy, int64_t* ids, size_t* count) {
  uint32_t total;
  const Status status = give_ids("GetSortedEngineIds", "sorted", ids, ids ? *count : 0, &total);
  *count = total + (ids && setting("miscounts").ptr);
  return status;
}
