// What plugins of both kinds have: a shared library, loaded and checked, and a safe way to call it.
// It is unloaded with its last owner.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/stored.hpp"
#include "hipdnn_plugin.h"
#include "support/log.hpp"
#include "support/log_callbacks.hpp"

namespace hipdnn {

// A lock under which plugins are called. They may log, and a log callback may call the library.
class PluginLock {
 public:
  explicit PluginLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  DeferredCallbacks deferred_;
  std::lock_guard<std::mutex> lock_;
};

// A function that a plugin exports. An optional one that the plugin lacks has a null address.
template <class Signature>
struct PluginFunction {
  const char* name;
  Signature* address;

  explicit operator bool() const { return address; }
};

// These declare one as a member.
#define HIPDNN_REQUIRED(member, symbol) \
  const PluginFunction<decltype(symbol)> member = find<decltype(symbol)>(#symbol, true)
#define HIPDNN_OPTIONAL(member, symbol) \
  const PluginFunction<decltype(symbol)> member = find<decltype(symbol)>(#symbol, false)

class PluginLibrary {
  const std::unique_ptr<void, int (*)(void*)> library_;

 public:
  // An engine or a policy.
  struct Entry {
    int64_t id;
    std::string name;
  };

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

  const Entry* entry_with(int64_t id) const;  // null if it is not this plugin's
  void pass_log_level() const;

  const std::string path;
  std::string name, version;
  ApiVersion api_version{1, 0, 0};
  std::vector<Entry> entries;

 protected:
  // Throws with the reason why the file is not a plugin of that type that this library can use.
  PluginLibrary(const std::filesystem::path& file, hipdnnPluginType_t type);

  template <class Signature>
  PluginFunction<Signature> find(const char* symbol, bool is_required) const {
    return {symbol, reinterpret_cast<Signature*>(address_of(symbol, is_required))};
  }

  // A copy of the text that the function's last argument gets.
  template <class Function, class... Arguments>
  std::string text_from(const Function& function, Arguments... arguments) const {
    const char* text = nullptr;
    call(function, arguments..., &text);
    if (!text) blame(function.name, " gave a null string");
    return bounded(text);
  }

  static std::string bounded(const char* text);
  Numbers ids_from(const PluginFunction<decltype(hipdnnEnginePluginGetAllEngineIds)>& function,
                   const char* of_what) const;

 private:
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
  void read_api_version(hipdnnPluginType_t type);

  HIPDNN_REQUIRED(get_name, hipdnnPluginGetName);
  HIPDNN_REQUIRED(get_version, hipdnnPluginGetVersion);
  HIPDNN_REQUIRED(get_type, hipdnnPluginGetType);
  HIPDNN_REQUIRED(get_last_error, hipdnnPluginGetLastErrorString);
  HIPDNN_REQUIRED(set_logging_callback, hipdnnPluginSetLoggingCallback);
  HIPDNN_OPTIONAL(get_api_version, hipdnnPluginGetApiVersion);
  HIPDNN_OPTIONAL(set_log_level, hipdnnPluginSetLogLevel);
};

}  // namespace hipdnn
