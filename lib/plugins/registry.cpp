#include "plugins/registry.hpp"

#include <pthread.h>

#include <unordered_set>

#include "plugins/policies.hpp"
#include "plugins/search_paths.hpp"
#include "plugins/session.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

using Ids = std::unordered_set<int64_t>;

// Refuses the whole plugin if it repeats an id.
void claim_ids(const PluginLibrary& plugin, Ids& taken) {
  Ids ids;
  for (const PluginLibrary::Entry& entry : plugin.entries) {
    if (taken.contains(entry.id) || !ids.insert(entry.id).second)
      invalid("it repeats the id of ", entry.name);
  }
  taken.merge(ids);
}

// The plugins of one kind.
template <class Kind>
struct Plugins {
  SearchPaths paths;
  std::vector<std::shared_ptr<const Kind>> loaded = {};
  PluginProblems problems = {};  // of the last search

  // `built_in` are the engines or policies whose ids are taken.
  void load_if_none(const auto& built_in) {
    if (!loaded.empty()) return;
    Ids taken;
    for (const auto& each : built_in) taken.insert(id_of(each.name));
    Plugins found{paths};
    for (const std::filesystem::path& file : paths.files(found.problems)) found.load(file, taken);
    *this = std::move(found);
  }

  void load(const std::filesystem::path& file, Ids& taken) {
    try {
      auto plugin = std::make_shared<const Kind>(file);
      claim_ids(*plugin, taken);
      log(HIPDNN_SEV_INFO, "loaded the plugin ", plugin->name, " ", plugin->version, " from ",
          file);
      loaded.push_back(std::move(plugin));
    } catch (const std::runtime_error& error) {
      problems.add("the plugin ", file, " is skipped: ", error.what());
    }
  }
};

struct Registry {
  std::mutex mutex;
  Plugins<Plugin> engines{{"HIPDNN_PLUGIN_DIR", "hipdnn_plugins/engines"}};
  Plugins<HeuristicPlugin> heuristics{{"HIPDNN_HEURISTIC_PLUGIN_DIR", "hipdnn_plugins/heuristics"}};
  hipdnnPluginUnloadingMode_ext_t unloading = HIPDNN_PLUGIN_UNLOAD_LAZY;
  size_t handles = 0;

  void unload_if_eager_and_idle() {
    if (unloading != HIPDNN_PLUGIN_UNLOAD_EAGER || handles > 0) return;
    engines.loaded.clear();
    heuristics.loaded.clear();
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

}  // namespace

void set_plugin_paths(PluginKind kind, std::span<const std::string> paths,
                      hipdnnPluginLoadingMode_ext_t mode) {
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  SearchPaths& current = kind == PluginKind::engine ? state.engines.paths : state.heuristics.paths;
  SearchPaths changed = current.with(paths, mode);
  if (changed == current) return;
  if (state.handles > 0) {
    unsupported("plugin paths cannot change while a handle lives, and ", state.handles,
                state.handles == 1 ? " does" : " do", ": set them before making the first");
  }
  current = std::move(changed);
  kind == PluginKind::engine ? state.engines.loaded.clear() : state.heuristics.loaded.clear();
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
  for (const auto& plugin : state.engines.loaded) plugin->pass_log_level();
  for (const auto& plugin : state.heuristics.loaded) plugin->pass_log_level();
}

EngineLease::EngineLease(Device& device) {
  Registry& state = registry();
  const PluginLock lock(state.mutex);
  state.engines.load_if_none(all_engines());
  state.heuristics.load_if_none(all_policies());
  PluginProblems problems = state.engines.problems;
  problems.include(state.heuristics.problems);
  engines_ =
      std::make_shared<const EngineSet>(device, state.engines.paths.includes_default(),
                                        state.engines.loaded, state.heuristics.loaded, problems);
  problems_ = problems.text();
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
