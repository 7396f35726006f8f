#include "plugins/registry.hpp"

#include <pthread.h>

#include <unordered_set>

#include "plugins/search_paths.hpp"
#include "plugins/session.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

using Plugins = std::vector<std::shared_ptr<const Plugin>>;

struct Registry {
  std::mutex mutex;
  SearchPaths engine_paths{"HIPDNN_PLUGIN_DIR", "hipdnn_plugins/engines"};
  SearchPaths heuristic_paths{"HIPDNN_HEURISTIC_PLUGIN_DIR", "hipdnn_plugins/heuristics"};
  hipdnnPluginUnloadingMode_ext_t unloading = HIPDNN_PLUGIN_UNLOAD_LAZY;
  size_t handles = 0;
  Plugins loaded;

  void unload_if_eager_and_idle() {
    if (unloading == HIPDNN_PLUGIN_UNLOAD_EAGER && handles == 0) loaded.clear();
  }
};

// Never destroyed: exit handlers may still use a handle. A forked child cannot wait for a thread of
// its parent's, so it takes a new lock.
Registry& registry() {
  static Registry* const instance = [] {
    auto* made = new Registry;
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&registry().mutex); });
    return made;
  }();
  return *instance;
}

// Refuses the whole plugin if it repeats an id.
void claim_ids(const Plugin& plugin, std::unordered_set<int64_t>& taken) {
  std::unordered_set<int64_t> ids;
  for (const Plugin::Engine& engine : plugin.engines) {
    if (taken.contains(engine.id) || !ids.insert(engine.id).second)
      invalid("it repeats the id of the engine ", engine.name);
  }
  taken.merge(ids);
}

Plugins load_plugins(const SearchPaths& paths) {
  std::unordered_set<int64_t> taken;
  for (const Engine& engine : all_engines()) taken.insert(engine.id());
  Plugins plugins;
  for (const std::filesystem::path& file : paths.files()) {
    try {
      auto plugin = std::make_shared<const Plugin>(file);
      claim_ids(*plugin, taken);
      log(HIPDNN_SEV_INFO, "loaded the plugin ", plugin->name, " ", plugin->version, " from ",
          file);
      plugins.push_back(std::move(plugin));
    } catch (const std::runtime_error& error) {
      log(HIPDNN_SEV_WARN, "the plugin ", file, " is skipped: ", error.what());
    }
  }
  return plugins;
}

}  // namespace

void set_plugin_paths(PluginKind kind, std::span<const std::string> paths,
                      hipdnnPluginLoadingMode_ext_t mode) {
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  SearchPaths& current = kind == PluginKind::engine ? state.engine_paths : state.heuristic_paths;
  SearchPaths changed = current.with(paths, mode);
  if (changed == current) return;
  if (state.handles > 0) {
    unsupported("plugin paths cannot change while a handle lives, and ", state.handles,
                state.handles == 1 ? " does" : " do", ": set them before making the first");
  }
  current = std::move(changed);
  if (kind == PluginKind::engine) state.loaded.clear();
}

void set_plugin_unloading(hipdnnPluginUnloadingMode_ext_t mode) {
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  state.unloading = mode;
  state.unload_if_eager_and_idle();
}

void pass_log_level_to_plugins() {
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  for (const auto& plugin : state.loaded) plugin->pass_log_level();
}

EngineLease::EngineLease(Device& device) {
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  if (state.loaded.empty()) state.loaded = load_plugins(state.engine_paths);
  if (state.handles == 0) {
    for (const std::filesystem::path& file : state.heuristic_paths.files()) {
      log(HIPDNN_SEV_WARN, "the heuristic plugin ", file,
          " is skipped: this library has only its built-in policies");
    }
  }
  engines_ = std::make_shared<const EngineSet>(device, state.engine_paths.includes_default(),
                                               state.loaded);
  ++state.handles;
}

EngineLease::~EngineLease() {
  engines_.reset();
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  --state.handles;
  state.unload_if_eager_and_idle();
}

}  // namespace hipdnn
