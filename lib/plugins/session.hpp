// What a handle has of the plugins: a plugin handle from each.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "planner/engine.hpp"
#include "plugins/heuristic_plugin.hpp"
#include "plugins/plugin.hpp"
#include "plugins/problems.hpp"
#include "runtime/device.hpp"

namespace hipdnn {

// One plugin handle. Threads may share a graph or a plan, so its calls take turns.
class PluginSession {
 public:
  explicit PluginSession(std::shared_ptr<const Plugin> plugin);
  PluginSession(const PluginSession&) = delete;
  ~PluginSession();

  const Plugin& plugin() const { return *plugin_; }
  PluginLock lock() { return PluginLock(mutex_); }

  // These need the lock.
  hipdnnEnginePluginHandle_t handle() const { return handle_; }
  Stream stream() const { return stream_; }
  void set_stream(Stream stream);

 private:
  const std::shared_ptr<const Plugin> plugin_;
  hipdnnEnginePluginHandle_t handle_ = nullptr;
  std::mutex mutex_;
  Stream stream_ = nullptr;
};

constexpr char kOwnPluginName[] = "hipdnn";  // of the built-in engines and policies

struct EngineInfo {
  int64_t id;
  std::string name, plugin_name, plugin_version;
  std::string detail = "HIPDNN_PLUGIN_TYPE_ENGINE";  // for a policy, its plugin's API version
};

// The engines of one handle, and the plugins that rank them.
struct EngineSet {
  // A plugin that cannot make a handle, or is not for the device, is left out.
  EngineSet(Device& device, bool has_built_in,
            std::span<const std::shared_ptr<const Plugin>> plugins,
            std::span<const std::shared_ptr<const HeuristicPlugin>> heuristic_plugins,
            PluginProblems& problems);

  // These two give null if there is none.
  const Engine* built_in_with(int64_t engine_id) const;
  std::shared_ptr<PluginSession> session_with(int64_t engine_id) const;

  std::vector<EngineInfo> infos() const;         // in the order of their names
  std::string name_of(int64_t engine_id) const;  // throws unsupported() if there is none
  void set_stream(Stream stream) const;

  Device& device;
  const std::span<const Engine> built_in;  // all or none
  std::vector<std::shared_ptr<PluginSession>> sessions;
  std::vector<std::unique_ptr<HeuristicSession>> heuristics;
  // These are left out, since they cannot be told that the device is not AMD's.
  std::vector<std::shared_ptr<const Plugin>> amd_only;
};

std::string amd_only_reason(const Plugin& plugin);

}  // namespace hipdnn
