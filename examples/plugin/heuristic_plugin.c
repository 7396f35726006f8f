/* A heuristic plugin with one policy, "example::PluginsFirst". It puts plugins' engines before the
 * built-in ones, and declines a graph that no plugin takes.
 *
 *   cc -shared -fPIC heuristic_plugin.c $(pkg-config --cflags hipdnn_backend) -o libheuristic.so
 *   export HIPDNN_HEURISTIC_PLUGIN_DIR=$PWD/libheuristic.so
 *   export HIPDNN_HEUR_POLICY_ORDER=example::PluginsFirst,SelectionHeuristic::StaticOrdering
 */
#include <hipdnn_heuristic_plugin.h>
#include <stdlib.h>
#include <string.h>

#define POLICY_NAME "example::PluginsFirst"
#define SUCCESS HIPDNN_PLUGIN_STATUS_SUCCESS

typedef hipdnnPluginStatus_t Status;
typedef hipdnnPluginConstData_t Data;
typedef hipdnnHeuristicHandle_t Handle;
typedef hipdnnHeuristicPolicyDescriptor_t Ranking;

/* A policy that depends on the device would keep its properties here. */
struct hipdnnHeuristicHandle_opaque {
  char unused;
};

struct hipdnnHeuristicPolicyDescriptor_opaque {
  int64_t* ids;
  size_t count, from_plugins;
  bool is_finalized;
};

static _Thread_local const char* last_error = "";

static Status fail(Status status, const char* why) {
  last_error = why;
  return status;
}

static Status made(const void* memory) {
  return memory ? SUCCESS : fail(HIPDNN_PLUGIN_STATUS_ALLOC_FAILED, "out of memory");
}

static int64_t id_of(const char* name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (; *name; ++name) hash = (hash ^ (uint8_t)*name) * 0x100000001b3;
  return (int64_t)hash;
}

static bool is_built_in(int64_t id) {
  return id == id_of("CPU_ENGINE") || id == id_of("GPU_ENGINE") || id == id_of("HOPPER_ENGINE");
}

static Status give(const char** out, const char* text) {
  *out = text;
  return SUCCESS;
}

/* The plugin and its policy. */

Status hipdnnPluginGetName(const char** name) { return give(name, "heuristic_plugin"); }
Status hipdnnPluginGetVersion(const char** version) { return give(version, "1.0.0"); }
Status hipdnnPluginGetApiVersion(const char** version) {
  return give(version, HIPDNN_HEURISTIC_API_VERSION);
}
void hipdnnPluginGetLastErrorString(const char** text) { *text = last_error; }

Status hipdnnPluginGetType(hipdnnPluginType_t* type) {
  *type = HIPDNN_PLUGIN_TYPE_HEURISTIC;
  return SUCCESS;
}

Status hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback) {
  callback(HIPDNN_SEV_INFO, "heuristic_plugin offers the policy " POLICY_NAME);
  return SUCCESS;
}

Status hipdnnHeuristicPluginGetAllPolicyIds(int64_t* ids, uint32_t max, uint32_t* count) {
  if (max > 0) ids[0] = id_of(POLICY_NAME);
  *count = 1;
  return SUCCESS;
}

Status hipdnnHeuristicPluginGetPolicyName(int64_t id, const char** name) {
  if (id != id_of(POLICY_NAME)) return fail(HIPDNN_PLUGIN_STATUS_BAD_PARAM, "no such policy");
  return give(name, POLICY_NAME);
}

/* One for each hipdnn handle. */

Status hipdnnHeuristicHandleCreate(Handle* handle) {
  return made(*handle = malloc(sizeof **handle));
}

Status hipdnnHeuristicHandleSetDeviceProperties(Handle handle, const Data* properties) {
  (void)handle, (void)properties;
  return SUCCESS;
}

Status hipdnnHeuristicHandleDestroy(Handle handle) {
  free(handle);
  return SUCCESS;
}

/* One for each graph to rank. */

Status hipdnnHeuristicPolicyDescriptorCreate(Handle handle, int64_t policy, Ranking* ranking) {
  (void)handle;
  if (policy != id_of(POLICY_NAME)) return fail(HIPDNN_PLUGIN_STATUS_BAD_PARAM, "no such policy");
  return made(*ranking = calloc(1, sizeof **ranking));
}

Status hipdnnHeuristicPolicySetEngineIds(Ranking ranking, const int64_t* ids, size_t count) {
  free(ranking->ids);
  *ranking = (struct hipdnnHeuristicPolicyDescriptor_opaque){.ids = malloc(count * sizeof *ids)};
  if (!ranking->ids) return made(NULL);
  for (size_t i = 0; i < count; ++i) {
    if (!is_built_in(ids[i])) ranking->ids[ranking->count++] = ids[i];
  }
  ranking->from_plugins = ranking->count;
  for (size_t i = 0; i < count; ++i) {
    if (is_built_in(ids[i])) ranking->ids[ranking->count++] = ids[i];
  }
  return SUCCESS;
}

/* cumsum_plugin.c shows how to read one. */
Status hipdnnHeuristicPolicySetSerializedGraph(Ranking ranking, const Data* graph) {
  (void)ranking, (void)graph;
  return SUCCESS;
}

Status hipdnnHeuristicPolicyFinalize(Ranking ranking, int32_t* applied) {
  ranking->is_finalized = true;
  *applied = ranking->from_plugins > 0;
  return SUCCESS;
}

Status hipdnnHeuristicPolicyGetSortedEngineIds(Ranking ranking, int64_t* ids, size_t* count) {
  if (!ranking->is_finalized) return fail(HIPDNN_PLUGIN_STATUS_NOT_INITIALIZED, "finalize first");
  if (!ids || *count > ranking->count) *count = ranking->count;
  if (ids) memcpy(ids, ranking->ids, *count * sizeof *ids);
  return SUCCESS;
}

Status hipdnnHeuristicPolicyDescriptorDestroy(Ranking ranking) {
  free(ranking->ids);
  free(ranking);
  return SUCCESS;
}
