// The process's plugins: where they are looked for, and how long they stay loaded. Thread safe.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "hipdnn_backend.h"

namespace hipdnn {

class Device;
struct EngineSet;

enum class PluginKind { engine, heuristic };

// Throws unsupported() for a change while a handle lives.
void set_plugin_paths(PluginKind kind, std::span<const std::string> paths,
                      hipdnnPluginLoadingMode_ext_t mode);
void set_plugin_unloading(hipdnnPluginUnloadingMode_ext_t mode);
void pass_log_level_to_plugins();

// Counts as a living handle, and loads the plugins if none are loaded. Graphs and plans share its
// engines, and so keep their plugins' state and code after the handle has gone.
class EngineLease {
 public:
  explicit EngineLease(Device& device);
  EngineLease(const EngineLease&) = delete;
  ~EngineLease();

  const std::shared_ptr<const EngineSet>& engines() const { return engines_; }
  // Why the handle goes without some plugins, or empty.
  const std::string& problems() const { return problems_; }

 private:
  std::shared_ptr<const EngineSet> engines_;
  std::string problems_;
};

}  // namespace hipdnn
