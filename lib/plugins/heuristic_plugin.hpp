// Heuristic plugins, whose policies order the engines that take a graph.
#pragma once

#include "hipdnn_heuristic_plugin.h"
#include "plugins/plugin_library.hpp"
#include "runtime/device.hpp"

namespace hipdnn {

// Its entries are its policies.
class HeuristicPlugin : public PluginLibrary {
 public:
  explicit HeuristicPlugin(const std::filesystem::path& file);

  HIPDNN_REQUIRED(get_all_ids, hipdnnHeuristicPluginGetAllPolicyIds);
  HIPDNN_REQUIRED(get_policy_name, hipdnnHeuristicPluginGetPolicyName);
  HIPDNN_REQUIRED(create, hipdnnHeuristicHandleCreate);
  HIPDNN_REQUIRED(set_device_properties, hipdnnHeuristicHandleSetDeviceProperties);
  HIPDNN_REQUIRED(destroy, hipdnnHeuristicHandleDestroy);
  HIPDNN_REQUIRED(create_policy, hipdnnHeuristicPolicyDescriptorCreate);
  HIPDNN_REQUIRED(set_engine_ids, hipdnnHeuristicPolicySetEngineIds);
  HIPDNN_REQUIRED(set_graph, hipdnnHeuristicPolicySetSerializedGraph);
  HIPDNN_REQUIRED(finalize, hipdnnHeuristicPolicyFinalize);
  HIPDNN_REQUIRED(get_sorted_ids, hipdnnHeuristicPolicyGetSortedEngineIds);
  HIPDNN_REQUIRED(destroy_policy, hipdnnHeuristicPolicyDescriptorDestroy);
};

// One plugin handle. Threads may share it.
class HeuristicSession {
 public:
  explicit HeuristicSession(std::shared_ptr<const HeuristicPlugin> plugin);
  HeuristicSession(const HeuristicSession&) = delete;
  ~HeuristicSession();

  const HeuristicPlugin& plugin() const { return *plugin_; }
  void set_device(const Device& device);  // once, before it is shared

  // Some of `engine_ids`, once each, or none if the policy declines. Any failure, and any other
  // answer, throws PLUGIN_ERROR.
  Numbers rank(int64_t policy_id, const Graph& graph, const Numbers& engine_ids);

 private:
  const std::shared_ptr<const HeuristicPlugin> plugin_;
  hipdnnHeuristicHandle_t handle_ = nullptr;
  std::mutex mutex_;
};

}  // namespace hipdnn
