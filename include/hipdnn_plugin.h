/* The functions that an engine plugin exports, with the names and numbers of AMD's hipDNN. A plugin
 * is a shared library, and need not link hipdnn. Plain C11; no HIP header is needed.
 *
 * Graphs, engine configs and engine details are FlatBuffers: Graph, EngineConfig and EngineDetails.
 * What a function is given is valid only during the call. Calls on one plugin handle never overlap,
 * but calls on different ones may.
 */
#ifndef HIPDNN_PLUGIN_H
#define HIPDNN_PLUGIN_H

#include "hipdnn_backend.h"

#define HIPDNN_PLUGIN_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* The longest last-error string, counting its NUL. */
#define HIPDNN_PLUGIN_ERROR_STRING_MAX_LENGTH 2048

typedef enum {
  HIPDNN_PLUGIN_STATUS_SUCCESS = 0,
  HIPDNN_PLUGIN_STATUS_BAD_PARAM = 1,
  HIPDNN_PLUGIN_STATUS_INVALID_VALUE = 2,
  HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR = 3,
  HIPDNN_PLUGIN_STATUS_ALLOC_FAILED = 4,
  HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE = 5,
  HIPDNN_PLUGIN_STATUS_NOT_INITIALIZED = 6,
} hipdnnPluginStatus_t;

typedef enum {
  HIPDNN_PLUGIN_TYPE_UNSPECIFIED = 0,
  HIPDNN_PLUGIN_TYPE_ENGINE = 1,
  HIPDNN_PLUGIN_TYPE_HEURISTIC = 2,
} hipdnnPluginType_t;

typedef struct {
  const void* ptr;
  size_t size;
} hipdnnPluginConstData_t;

/* The memory of the tensor with that uid. */
typedef struct {
  int64_t uid;
  void* ptr;
} hipdnnPluginDeviceBuffer_t;

/* The plugin defines both structs: its state for one hipdnn handle, and for one plan. */
typedef struct HipdnnEnginePluginHandle* hipdnnEnginePluginHandle_t;
typedef struct HipdnnEnginePluginExecutionContext* hipdnnEnginePluginExecutionContext_t;

/* Required: the plugin itself. Strings stay the plugin's, and are copied at once. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetName(const char** name);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetVersion(const char** version);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetType(hipdnnPluginType_t* type);
/* The cause of the calling thread's last failure. */
HIPDNN_PLUGIN_EXPORT void hipdnnPluginGetLastErrorString(const char** text);
/* `callback` puts a message into the library's log, from any thread. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback);
/* An id is the 64-bit FNV-1a hash of the engine's name. With a `max` of 0, `n` gets the total;
 * otherwise, the number written. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetAllEngineIds(int64_t* ids,
                                                                            uint32_t max,
                                                                            uint32_t* n);

/* Required: a plugin handle for each hipdnn handle. If Create fails, that one goes without. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnEnginePluginCreate(hipdnnEnginePluginHandle_t* handle);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnEnginePluginDestroy(hipdnnEnginePluginHandle_t handle);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnEnginePluginSetStream(hipdnnEnginePluginHandle_t handle, hipStream_t stream);

/* Required: the engines that run the whole graph, best first. `n` gets the total, even past `max`.
 */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetApplicableEngineIds(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t* graph, int64_t* ids,
    uint32_t max, uint32_t* n);

/* Required: an engine's knobs and behaviour notes, in memory that the second function frees. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetEngineDetails(
    hipdnnEnginePluginHandle_t handle, int64_t engine, const hipdnnPluginConstData_t* graph,
    hipdnnPluginConstData_t* details);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroyEngineDetails(
    hipdnnEnginePluginHandle_t handle, hipdnnPluginConstData_t* details);

/* Required: an upper bound on the workspace, asked when an engine config is finalized. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSize(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t* config,
    const hipdnnPluginConstData_t* graph, size_t* bytes);

/* Required: plans. Executing queues the work on the stream that was last set. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContext(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t* config,
    const hipdnnPluginConstData_t* graph, hipdnnEnginePluginExecutionContext_t* context);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context, size_t* bytes);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroyExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraph(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context,
    void* workspace, const hipdnnPluginDeviceBuffer_t* buffers, uint32_t n);

/* Optional: "MAJOR.MINOR.PATCH" of this API, 1.0.0 if absent. Graphs with override shapes go only
 * to plugins from 1.1.0, with run-time scalars from 1.2.0, with ragged tensors or an alignment
 * other than 16 from 1.3.0, and with a ragged offset multiplier other than 1 from 1.4.0. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetApiVersion(const char** version);

/* Optional: called at load, and whenever the library's log level changes. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginSetLogLevel(hipdnnSeverity_t level);

/* Optional: the name that hashes to an id. NOT_APPLICABLE declines. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetEngineName(int64_t engine,
                                                                          const char** name);

/* Optional, all three or none: saved plans. The second frees what the first allocates. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginSerializeExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context,
    hipdnnPluginConstData_t* bytes);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroySerializedExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnPluginConstData_t* bytes);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContextFromSerialized(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t* bytes,
    hipdnnEnginePluginExecutionContext_t* context);

/* Optional: executes with other dims and strides for `m` of the tensors, when m > 0. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraphWithOverrides(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t context,
    void* workspace, const hipdnnPluginDeviceBuffer_t* buffers, uint32_t n, uint32_t m,
    const int64_t* uids, const uint32_t* ranks, const int64_t* const* shapes,
    const int64_t* const* strides);

/* Optional, and our addition: follows Create, and names the device whose memory the buffers will
 * be: "cpu", "cuda:N" or "hip:N". NOT_APPLICABLE keeps the plugin off that hipdnn handle. A plugin
 * without this function is taken to be for AMD's GPUs, and is used only on "hip:N". */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnEnginePluginSetDevice_ext(hipdnnEnginePluginHandle_t handle, const char* device);

#ifdef __cplusplus
}
#endif

#endif /* HIPDNN_PLUGIN_H */
