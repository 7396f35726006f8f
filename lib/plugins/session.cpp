#include "plugins/session.hpp"

#include <algorithm>

#include "support/log.hpp"

namespace hipdnn {

PluginSession::PluginSession(std::shared_ptr<const Plugin> plugin) : plugin_(std::move(plugin)) {
  plugin_->call(plugin_->create, &handle_);
  if (!handle_) plugin_->blame(plugin_->create.name, " gave a null handle");
}

PluginSession::~PluginSession() { plugin_->call_or_warn(plugin_->destroy, handle_); }

void PluginSession::set_stream(Stream stream) {
  plugin_->call(plugin_->set_stream, handle_, static_cast<hipStream_t>(stream));
  stream_ = stream;
}

EngineSet::EngineSet(Device& device, bool has_built_in,
                     std::span<const std::shared_ptr<const Plugin>> plugins,
                     std::span<const std::shared_ptr<const HeuristicPlugin>> heuristic_plugins,
                     PluginProblems& problems)
    : device(device), built_in(has_built_in ? all_engines() : std::span<const Engine>()) {
  for (const auto& plugin : plugins) {
    if (!plugin->set_device && device.target().platform != Platform::hip) {
      problems.add(amd_only_reason(*plugin));
      amd_only.push_back(plugin);
      continue;
    }
    try {
      auto session = std::make_shared<PluginSession>(plugin);
      if (!plugin->set_device || plugin->call_if_applicable(plugin->set_device, session->handle(),
                                                            device.name().c_str())) {
        sessions.push_back(std::move(session));
      } else {
        log(HIPDNN_SEV_INFO, "the plugin ", plugin->name, " does not run on ", device.name());
      }
    } catch (const Error& error) {
      problems.add("a handle goes without ", error.what());
    }
  }
  for (const auto& plugin : heuristic_plugins) {
    try {
      auto session = std::make_unique<HeuristicSession>(plugin);
      session->set_device(device);
      heuristics.push_back(std::move(session));
    } catch (const Error& error) {
      problems.add("a handle goes without ", error.what());
    }
  }
}

const Engine* EngineSet::built_in_with(int64_t engine_id) const {
  const auto found = std::ranges::find(built_in, engine_id, &Engine::id);
  return found == built_in.end() ? nullptr : &*found;
}

std::shared_ptr<PluginSession> EngineSet::session_with(int64_t engine_id) const {
  for (const auto& session : sessions) {
    if (session->plugin().entry_with(engine_id)) return session;
  }
  return nullptr;
}

std::vector<EngineInfo> EngineSet::infos() const {
  std::vector<EngineInfo> all;
  for (const Engine& engine : built_in)
    all.push_back(
        {engine.id(), std::string(engine.name), kOwnPluginName, hipdnnVersionString_ext()});
  for (const auto& session : sessions) {
    const Plugin& plugin = session->plugin();
    for (const Plugin::Entry& engine : plugin.entries)
      all.push_back({engine.id, engine.name, plugin.name, plugin.version});
  }
  std::ranges::sort(all, {}, &EngineInfo::name);
  return all;
}

std::string EngineSet::name_of(int64_t engine_id) const {
  if (const Engine* engine = built_in_with(engine_id)) return std::string(engine->name);
  const auto session = session_with(engine_id);
  if (!session) unsupported("the handle has no engine with the id ", engine_id);
  return session->plugin().entry_with(engine_id)->name;
}

void EngineSet::set_stream(Stream stream) const {
  for (const auto& session : sessions) {
    const PluginLock lock = session->lock();
    session->set_stream(stream);
  }
}

std::string amd_only_reason(const Plugin& plugin) {
  return concat("the plugin ", plugin.name, " does not export ", plugin.set_device.name,
                ", so it is used only on AMD's GPUs");
}

}  // namespace hipdnn
