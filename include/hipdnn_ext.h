/* What hipdnn adds to the C ABI of AMD's hipDNN. Nothing here takes a number or name of theirs. */
#ifndef HIPDNN_EXT_H
#define HIPDNN_EXT_H

#include "hipdnn_backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes a handle on "cpu", "cuda:N" or "hip:N". Without ":N" it takes the current GPU. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnCreateOnDevice_ext(hipdnnHandle_t* handle,
                                                              const char* device);

/* The handle's device, spelled as above with its ":N". The string lives as long as the library. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetDevice_ext(hipdnnHandle_t handle,
                                                         const char** device);

/* A draft describes a graph that may be incomplete. It is a JSON graph, with these differences:
 *   - Only "tensors", "nodes", each tensor's "uid" and each node's "type" must be there.
 *   - A node holds its extension fields itself, such as "dilation" or "cu_seqlens_q_tensor_uid".
 *   - A custom op's "data" is a string of hexadecimal digits. So is "value_bytes", which may give a
 *     tensor's stored value as it lies in memory.
 *
 *   {"io_data_type": "half", "compute_data_type": "float",
 *    "tensors": [{"uid": 0, "dims": [3, 4], "strides": [4, 1]},
 *                {"uid": 1, "dims": [4, 5], "strides": [5, 1]}, {"uid": 2}],
 *    "nodes": [{"type": "MatmulAttributes",
 *               "a_tensor_uid": 0, "b_tensor_uid": 1, "c_tensor_uid": 2}]}
 *
 * This function sorts a draft's nodes, and infers its unset types and its results' unset dims and
 * strides. `graph` becomes a new descriptor that has no handle and is not finalized. Whatever stays
 * unset gives BAD_PARAM_NOT_FINALIZED. A broken rule gives BAD_PARAM only if it leaves a shape
 * unknown, so validate the graph too.
 *
 * Unless `size` and `inferred` are both null, it also writes what it inferred, as JSON. The nodes
 * are in their new order, each with its index in the draft:
 *   {"nodes": [{"index": 0, "compute_data_type": "float"}],
 *    "tensors": [{"uid": 2, "data_type": "half", "dims": [3, 5], "strides": [5, 1]}, ...]}
 * That takes at most HIPDNN_INFERRED_ENTRY_LENGTH_EXT bytes for each node and each tensor, and as
 * many more. */
#define HIPDNN_INFERRED_ENTRY_LENGTH_EXT 512
HIPDNN_BACKEND_EXPORT hipdnnStatus_t
hipdnnBackendCreateAndInferGraph_ext(hipdnnBackendDescriptor_t* graph, const char* draft,
                                     size_t capacity, size_t* size, char* inferred);

/* Only sorts. `order` gets the indices of the draft's `count` nodes, each after those whose results
 * it reads. Nodes that are in such an order keep it. A cycle gives BAD_PARAM. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendSortDraft_ext(const char* draft, size_t count,
                                                                int64_t* order);

/* Writes a graph as a draft, with each of our custom ops as the node that it stands for. A null
 * `draft` asks for the size, which counts the NUL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetDraft_ext(hipdnnBackendDescriptor_t graph,
                                                               size_t capacity, size_t* size,
                                                               char* draft);

/* Applies the shape and type rules, which finalizing does not. It needs no handle. A broken rule
 * gives BAD_PARAM, and the last error names the node, the field and the rule. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t
hipdnnBackendValidateGraph_ext(hipdnnBackendDescriptor_t graph);

/* Writes each engine's answer for a graph on the handle's device, best engine first, as JSON:
 *   [{"engine": "CPU_ENGINE", "id": 123, "supported": true, "reason": "", "steps": [...]}, ...]
 * The steps, of an engine that says yes, are in the order in which they run. Each names the nodes
 * that were fused into it, and the kernels that it may launch:
 *   {"nodes": ["conv", "bias", "relu"], "kernels": ["conv_fprop"]}
 * A null `json` asks for the size, which counts the NUL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendExplainGraph_ext(hipdnnHandle_t handle,
                                                                   hipdnnBackendDescriptor_t graph,
                                                                   size_t capacity, size_t* size,
                                                                   char* json);

/* Plans a graph, with the best engine, for a GPU architecture such as "sm_90" or "gfx942". It needs
 * no GPU and no compiler. Each kernel's source, which includes no header, is written as JSON:
 *   {"engine": "GPU_ENGINE", "kernels": [{"name": "...", "source": "..."}, ...]}
 * A null `json` asks for the size, which counts the NUL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendGetKernelSources_ext(
    hipdnnBackendDescriptor_t graph, const char* target, size_t capacity, size_t* size, char* json);

/* The same, but compiles the kernels into the kernel cache, which needs NVRTC or hipRTC. In place
 * of "source" each has "registers", "spill_bytes" and "stack_bytes" per thread, and "shared_bytes"
 * per block. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCompileGraph_ext(hipdnnBackendDescriptor_t graph,
                                                                   const char* target,
                                                                   size_t capacity, size_t* size,
                                                                   char* json);

/* Describes what this process can use, as JSON. It starts each GPU driver that it finds:
 *   {"cpu_threads": 8, "platforms": [{"platform": "cuda", "driver_problem": "",
 *     "compiler": "...", "compiler_problem": "",
 *     "gpus": [{"device": "cuda:0", "arch": "sm_90", "multiprocessors": 132, "problem": ""}]}]}
 * A problem is "", or says what is missing and how to get it. A null `json` asks for the size. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnDescribeSystem_ext(size_t capacity, size_t* size,
                                                              char* json);

/* Describes the kernel cache as JSON, and creates nothing. The folder is "" if the user has none:
 *   {"folder": "/home/me/.cache/hipdnn", "entries": 12, "bytes": 345678, "limit_bytes": 1073741824}
 * A null `json` asks for a size that has room for any counts. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetKernelCacheInfo_ext(size_t capacity, size_t* size,
                                                                  char* json);

/* Removes the cache's entries, and leaves any other file in its folder. It fails, naming the entry,
 * if one cannot be removed. Kernels that a process has loaded stay loaded. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnClearKernelCache_ext(void);

/* hipdnnBackendCreateAndDeserializeExecutionPlan_ext ignores the machine code in a built-in
 * engine's saved plan, and takes kernels from the kernel cache or the compiler. This function runs
 * that code instead, so it needs no compiler. Use it only for bytes that you trust. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateAndTrustExecutionPlan_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t* plan, const uint8_t* bytes, size_t size);

/* hipdnnBackendCreateAndDeserializeExecutionPlan_ext for bytes from anyone. A plugin's plan, which
 * only that plugin can judge, gives NOT_SUPPORTED. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateAndRebuildExecutionPlan_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t* plan, const uint8_t* bytes, size_t size);

/* The graph that a built-in engine's plan runs, as a new descriptor that has no handle and is not
 * finalized. It tells the dims and types that a loaded plan expects. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendCreateGraphOfPlan_ext(
    hipdnnBackendDescriptor_t plan, hipdnnBackendDescriptor_t* graph);

/* Describes a saved plan, bare or in a container, as JSON. It needs no handle and runs no code:
 *   {"engine_id": 123, "workspace_size": 0, "arch": "sm_90", "knobs": {"fuse": 0}, "kernels": 2,
 *    "graph": "the graph's JSON, as a string"}
 * A plugin's plan has only the first two. "arch" is "" for the CPU. A null `json` asks for the
 * size, which counts the NUL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendDescribeSavedPlan_ext(
    const uint8_t* bytes, size_t size, size_t capacity, size_t* json_size, char* json);

/* The longest key or record of a tuning, counting its NUL. */
#define HIPDNN_TUNING_MAX_LENGTH_EXT 65536

/* Keeps any text, such as what autotuning found, in the kernel cache. It is found again under the
 * same key, by the same version of the library, on the same kind of device. If there is none, or it
 * is damaged, the record is "". A null `record` asks for the size, which counts the NUL. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnStoreTuning_ext(hipdnnHandle_t handle, const char* key,
                                                           const char* record);
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnFindTuning_ext(hipdnnHandle_t handle, const char* key,
                                                          size_t capacity, size_t* size,
                                                          char* record);

/* hipdnnBackendExecute with no variant pack and a stream of its own, so threads can share a handle
 * and a plan. `pointers` follows HIPDNN_ATTR_EXECUTION_PLAN_TENSOR_UIDS_EXT, with null for virtual
 * tensors and for scalars whose value is stored in the graph. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendExecutePointers_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan, size_t count, void* const* pointers,
    void* workspace, hipStream_t stream);

/* The same, with the bytes that each buffer holds from its pointer on, or INT64_MAX where that is
 * not known. The built-in engines clamp ragged offsets to them. A buffer that is too small for a
 * tensor that is not ragged gives BAD_PARAM. `sizes` may be null. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendExecuteBuffers_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan, size_t count, void* const* pointers,
    const int64_t* sizes, void* workspace, hipStream_t stream);

/* Gives such sizes to a variant pack that is not yet finalized, in the order of its uids. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnBackendSetBufferSizes_ext(hipdnnBackendDescriptor_t pack,
                                                                     size_t count,
                                                                     const int64_t* sizes);

/* The number of threads for CPU plans that are made from now on. It is the first that is set of:
 * the process's count, HIPDNN_NUM_THREADS and OMP_NUM_THREADS, or else the CPUs that the affinity
 * mask and the cgroup's quota allow. A local count replaces it for the calling thread, but never
 * exceeds either of the first two. A count of 0 unsets one. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetNumThreads_ext(int64_t* count);
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetNumThreads_ext(int64_t count);
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetLocalNumThreads_ext(int64_t count);

/* Runs the calling thread's CPU plans on its OpenMP team, if that has as many threads as they take.
 * `library` is the path of a shared library that links OpenMP. NULL, the default, leaves all work
 * to our own threads, and so does a forked child. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnShareOpenMPThreads_ext(const char* library);

/* Memory on the handle's device, aligned to 256 bytes, for callers with no GPU runtime of their
 * own. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnAllocate_ext(hipdnnHandle_t handle, size_t bytes,
                                                        void** pointer);
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnFree_ext(hipdnnHandle_t handle, void* pointer);

/* Copies between any mix of host memory and the handle's device, after the work already on the
 * handle's stream. It returns when the copy is complete. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnCopy_ext(hipdnnHandle_t handle, void* destination,
                                                    const void* source, size_t bytes);

/* Waits for all work on the handle's device. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSynchronize_ext(hipdnnHandle_t handle);

/* A point in the work of a stream on the handle's device. On the CPU it is the time of the call. */
typedef struct hipdnnEvent* hipdnnEvent_ext_t;
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnRecordEvent_ext(hipdnnHandle_t handle,
                                                           hipStream_t stream,
                                                           hipdnnEvent_ext_t* event);
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnDestroyEvent_ext(hipdnnEvent_ext_t event);

/* Waits for both events, which are of one device and may be the same. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnGetElapsedTime_ext(hipdnnEvent_ext_t start,
                                                              hipdnnEvent_ext_t stop,
                                                              float* milliseconds);

/* Turns off, or back on, the log's copy on stderr, for programs that take it by callback. A file
 * that HIPDNN_LOG_FILE names is written either way. */
HIPDNN_BACKEND_EXPORT hipdnnStatus_t hipdnnSetLogToStderr_ext(bool enabled);

#ifdef __cplusplus
}
#endif

#endif /* HIPDNN_EXT_H */
