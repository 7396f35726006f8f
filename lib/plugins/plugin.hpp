// An engine plugin's shared library, loaded and checked. It is unloaded with its last owner.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "graph/stored.hpp"
#include "hipdnn_plugin.h"
#include "support/log.hpp"

namespace hipdnn {

// A function of hipdnn_plugin.h. An optional one that the plugin lacks has a null address.
template <class Signature>
struct PluginFunction {
  const char* name;
  Signature* address;

  explicit operator bool() const { return address; }
};

class Plugin {
  const std::unique_ptr<void, int (*)(void*)> library_;

 public:
  struct Engine {
    int64_t id;
    std::string name;
  };

  // Throws with the reason why the file is not an engine plugin that this library can use.
  explicit Plugin(const std::filesystem::path& file);

  // A failure, or an exception, is a PLUGIN_ERROR with the plugin's own text.
  template <class Function, class... Arguments>
  void call(const Function& function, Arguments... arguments) const {
    check(function.name, attempt(function, arguments...));
  }

  // The same, but gives false for NOT_APPLICABLE.
  template <class Function, class... Arguments>
  bool call_if_applicable(const Function& function, Arguments... arguments) const {
    const int status = attempt(function, arguments...);
    if (status == HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE) return false;
    check(function.name, status);
    return true;
  }

  // For a call whose failure can only be logged, as in a destructor.
  template <class Function, class... Arguments>
  void call_or_warn(const Function& function, Arguments... arguments) const noexcept {
    try {
      call(function, arguments...);
    } catch (const std::exception& error) {
      log_from_outside(HIPDNN_SEV_WARN, error.what());
    }
  }

  // A PLUGIN_ERROR for an answer that breaks the API.
  template <class... Parts>
  [[noreturn]] void blame(const Parts&... parts) const {
    fail(HIPDNN_STATUS_PLUGIN_ERROR, "the plugin ", name, ": ", parts...);
  }

  const Engine* find_engine(int64_t id) const;  // null if it is not this plugin's
  bool saves_plans() const { return serialize && destroy_serialized && create_from_serialized; }
  void pass_log_level() const;

  const std::string path;
  std::string name, version;
  ApiVersion api_version{1, 0, 0};
  std::vector<Engine> engines;

#define HIPDNN_REQUIRED(member, symbol) \
  const PluginFunction<decltype(symbol)> member = find<decltype(symbol)>(#symbol, true)
#define HIPDNN_OPTIONAL(member, symbol) \
  const PluginFunction<decltype(symbol)> member = find<decltype(symbol)>(#symbol, false)
  HIPDNN_REQUIRED(get_name, hipdnnPluginGetName);
  HIPDNN_REQUIRED(get_version, hipdnnPluginGetVersion);
  HIPDNN_REQUIRED(get_type, hipdnnPluginGetType);
  HIPDNN_REQUIRED(get_last_error, hipdnnPluginGetLastErrorString);
  HIPDNN_REQUIRED(set_logging_callback, hipdnnPluginSetLoggingCallback);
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
  HIPDNN_OPTIONAL(get_api_version, hipdnnPluginGetApiVersion);
  HIPDNN_OPTIONAL(set_log_level, hipdnnPluginSetLogLevel);
  HIPDNN_OPTIONAL(get_engine_name, hipdnnEnginePluginGetEngineName);
  HIPDNN_OPTIONAL(serialize, hipdnnEnginePluginSerializeExecutionContext);
  HIPDNN_OPTIONAL(destroy_serialized, hipdnnEnginePluginDestroySerializedExecutionContext);
  HIPDNN_OPTIONAL(create_from_serialized, hipdnnEnginePluginCreateExecutionContextFromSerialized);
  HIPDNN_OPTIONAL(execute_with_overrides, hipdnnEnginePluginExecuteOpGraphWithOverrides);
  HIPDNN_OPTIONAL(set_device, hipdnnEnginePluginSetDevice_ext);
#undef HIPDNN_REQUIRED
#undef HIPDNN_OPTIONAL

 private:
  template <class Signature>
  PluginFunction<Signature> find(const char* symbol, bool is_required) const {
    return {symbol, reinterpret_cast<Signature*>(address_of(symbol, is_required))};
  }

  // The status is an int, since a plugin's need not be one of the enum's.
  template <class Function, class... Arguments>
  int attempt(const Function& function, Arguments... arguments) const {
    try {
      return function.address(arguments...);
    } catch (const std::exception& error) {
      blame(function.name, " threw an exception: ", error.what());
    } catch (...) {
      blame(function.name, " threw an exception");
    }
  }

  void* address_of(const char* symbol, bool is_required) const;
  void check(const char* function, int status) const;
  std::string text_from(const PluginFunction<decltype(hipdnnPluginGetName)>& function) const;
  void read_api_version();
  void read_engines();
  std::string name_of_engine(int64_t id) const;
};

}  // namespace hipdnn
