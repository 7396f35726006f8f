/* The functions that a heuristic plugin exports, with the names of AMD's hipDNN. Such a plugin adds
 * policies, each of which orders the engines that take a graph. Plain C11.
 *
 * It also exports these of hipdnn_plugin.h: hipdnnPluginGetName, GetVersion, GetApiVersion,
 * GetType, GetLastErrorString, SetLoggingCallback and, if it likes, SetLogLevel.
 *
 * What a function is given is valid only during the call. Calls on one plugin handle and its
 * descriptors never overlap.
 */
#ifndef HIPDNN_HEURISTIC_PLUGIN_H
#define HIPDNN_HEURISTIC_PLUGIN_H

#include "hipdnn_plugin.h"

#define HIPDNN_HEURISTIC_PLUGIN_EXPORT HIPDNN_PLUGIN_EXPORT

/* What hipdnnPluginGetApiVersion gives. It is apart from the version of the engine API. */
#define HIPDNN_HEURISTIC_API_VERSION "0.0.1"
#define HIPDNN_HEURISTIC_API_VERSION_MAJOR 0
#define HIPDNN_HEURISTIC_API_VERSION_MINOR 0
#define HIPDNN_HEURISTIC_API_VERSION_PATCH 1

#ifdef __cplusplus
extern "C" {
#endif

/* The plugin defines both structs: its state for one hipdnn handle, and for one ranking. */
typedef struct hipdnnHeuristicHandle_opaque* hipdnnHeuristicHandle_t;
typedef struct hipdnnHeuristicPolicyDescriptor_opaque* hipdnnHeuristicPolicyDescriptor_t;

/* An id is the 64-bit FNV-1a hash of the policy's name. With a `max` of 0, `count` gets the total;
 * otherwise, the number written. A name stays the plugin's. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPluginGetAllPolicyIds(int64_t* ids,
                                                                               uint32_t max,
                                                                               uint32_t* count);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPluginGetPolicyName(int64_t id,
                                                                             const char** name);

/* A plugin handle for each hipdnn handle, which is told its device at once. `properties` is the
 * DeviceProperties of hipdnn_plugin.fbs. If either call fails, that hipdnn handle goes without. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnHeuristicHandleCreate(hipdnnHeuristicHandle_t* handle);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicHandleSetDeviceProperties(
    hipdnnHeuristicHandle_t handle, const hipdnnPluginConstData_t* properties);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnHeuristicHandleDestroy(hipdnnHeuristicHandle_t handle);

/* One ranking, by these calls in this order. `ids` are the engines that take the graph. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicyDescriptorCreate(
    hipdnnHeuristicHandle_t handle, int64_t policy, hipdnnHeuristicPolicyDescriptor_t* descriptor);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicySetEngineIds(
    hipdnnHeuristicPolicyDescriptor_t descriptor, const int64_t* ids, size_t count);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicySetSerializedGraph(
    hipdnnHeuristicPolicyDescriptor_t descriptor, const hipdnnPluginConstData_t* graph);

/* `applied` gets 1, or 0 to leave the graph to the next policy. Both come with SUCCESS. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnHeuristicPolicyFinalize(hipdnnHeuristicPolicyDescriptor_t descriptor, int32_t* applied);

/* One or more of those engines, once each, best first. With null `ids`, `count` gets the total.
 * Otherwise it is the room going in, and the number written coming out. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnHeuristicPolicyGetSortedEngineIds(
    hipdnnHeuristicPolicyDescriptor_t descriptor, int64_t* ids, size_t* count);
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t
hipdnnHeuristicPolicyDescriptorDestroy(hipdnnHeuristicPolicyDescriptor_t descriptor);

#ifdef __cplusplus
}
#endif

#endif /* HIPDNN_HEURISTIC_PLUGIN_H */
