// An engine plugin's library. Its entries are its engines.
#pragma once

#include "plugins/plugin_library.hpp"

namespace hipdnn {

class Plugin : public PluginLibrary {
 public:
  explicit Plugin(const std::filesystem::path& file);

  bool saves_plans() const { return serialize && destroy_serialized && create_from_serialized; }

  HIPDNN_REQUIRED(get_all_ids, hipdnnEnginePluginGetAllEngineIds);
  HIPDNN_REQUIRED(create, hipdnnEnginePluginCreate);
  HIPDNN_REQUIRED(destroy, hipdnnEnginePluginDestroy);
  HIPDNN_REQUIRED(set_stream, hipdnnEnginePluginSetStream);
  HIPDNN_REQUIRED(get_applicable_ids, hipdnnEnginePluginGetApplicableEngineIds);
  HIPDNN_REQUIRED(get_details, hipdnnEnginePluginGetEngineDetails);
  HIPDNN_REQUIRED(destroy_details, hipdnnEnginePluginDestroyEngineDetails);
  HIPDNN_REQUIRED(get_workspace_bound, hipdnnEnginePluginGetWorkspaceSize);
  HIPDNN_REQUIRED(create_context, hipdnnEnginePluginCreateExecutionContext);
  HIPDNN_REQUIRED(get_workspace_size, hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext);
  HIPDNN_REQUIRED(destroy_context, hipdnnEnginePluginDestroyExecutionContext);
  HIPDNN_REQUIRED(execute, hipdnnEnginePluginExecuteOpGraph);
  HIPDNN_OPTIONAL(get_engine_name, hipdnnEnginePluginGetEngineName);
  HIPDNN_OPTIONAL(serialize, hipdnnEnginePluginSerializeExecutionContext);
  HIPDNN_OPTIONAL(destroy_serialized, hipdnnEnginePluginDestroySerializedExecutionContext);
  HIPDNN_OPTIONAL(create_from_serialized, hipdnnEnginePluginCreateExecutionContextFromSerialized);
  HIPDNN_OPTIONAL(execute_with_overrides, hipdnnEnginePluginExecuteOpGraphWithOverrides);
  HIPDNN_OPTIONAL(set_device, hipdnnEnginePluginSetDevice_ext);

 private:
  std::string name_of_engine(int64_t id) const;
};

}  // namespace hipdnn
