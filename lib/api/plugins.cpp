// Entry points that say where plugins are, and list a handle's plugins, engines and policies.
#include <algorithm>
#include <array>
#include <cstring>

#include "api/boundary.hpp"
#include "plugins/policies.hpp"
#include "plugins/session.hpp"
#include "support/hash.hpp"

using namespace hipdnn;

namespace {

void set_paths(PluginKind kind, size_t count, const char* const* paths,
               hipdnnPluginLoadingMode_ext_t mode) {
  if (count > 0) non_null(paths, "paths");
  if (unsigned(mode) > HIPDNN_PLUGIN_LOADING_ABSOLUTE)
    invalid(int(mode), " is not a hipdnnPluginLoadingMode_ext_t");
  std::vector<std::string> copies;
  for (size_t i = 0; i < count; ++i) {
    if (copies.emplace_back(non_null(paths[i], "a plugin path")).empty())
      invalid("plugin path ", i, " is empty");
  }
  set_plugin_paths(kind, copies, mode);
}

const EngineSet& engines_of(hipdnnHandle_t handle) {
  return *non_null(handle, "handle")->lease.engines();
}

// The built-in ones, then each plugin's.
std::vector<EngineInfo> policies_of(hipdnnHandle_t handle) {
  std::vector<EngineInfo> infos;
  for (const Policy& policy : all_policies())
    infos.push_back({id_of(policy.name), std::string(policy.name), kOwnPluginName,
                     hipdnnVersionString_ext(), HIPDNN_HEURISTIC_API_VERSION});
  for (const auto& session : engines_of(handle).heuristics) {
    const HeuristicPlugin& plugin = session->plugin();
    const auto [major, minor, patch] = plugin.api_version;
    for (const auto& [id, name] : plugin.entries)
      infos.push_back(
          {id, name, plugin.name, plugin.version, concat(major, ".", minor, ".", patch)});
  }
  return infos;
}

// `length` is the buffer's capacity on the way in.
struct TextOut {
  char* buffer;
  size_t* length;
};

void require_room(size_t capacity, const std::string& text) {
  if (capacity <= text.size())
    invalid("a buffer has room for ", capacity, " bytes, and \"", text, "\" needs ",
            text.size() + 1);
}

// The texts are an engine's or a policy's name, its plugin's name and version, and its detail.
void copy_info(const std::vector<EngineInfo>& infos, size_t index, int64_t* id,
               const std::array<TextOut, 4>& outs) {
  for (const TextOut& out : outs) non_null(out.length, "a length");
  if (index >= infos.size()) invalid("the index is ", index, ", and the count is ", infos.size());
  const EngineInfo& info = infos[index];
  const std::string texts[] = {info.name, info.plugin_name, info.plugin_version, info.detail};
  const bool has_buffers = std::ranges::all_of(outs, &TextOut::buffer);
  for (size_t i = 0; has_buffers && i < outs.size(); ++i) require_room(*outs[i].length, texts[i]);
  if (id) *id = info.id;
  for (size_t i = 0; i < outs.size(); ++i) {
    const size_t length = texts[i].size() + 1;
    if (has_buffers) {
      std::memcpy(outs[i].buffer, texts[i].c_str(), length);
    } else {
      *outs[i].length = length;
    }
  }
}

}  // namespace

hipdnnStatus_t hipdnnSetEnginePluginPaths_ext(size_t count, const char* const* paths,
                                              hipdnnPluginLoadingMode_ext_t mode) {
  return guarded([&] { set_paths(PluginKind::engine, count, paths, mode); });
}

hipdnnStatus_t hipdnnSetHeuristicPluginPaths_ext(size_t count, const char* const* paths,
                                                 hipdnnPluginLoadingMode_ext_t mode) {
  return guarded([&] { set_paths(PluginKind::heuristic, count, paths, mode); });
}

hipdnnStatus_t hipdnnSetPluginUnloadMode_ext(hipdnnPluginUnloadingMode_ext_t mode) {
  return guarded([&] {
    if (unsigned(mode) > HIPDNN_PLUGIN_UNLOAD_EAGER)
      invalid(int(mode), " is not a hipdnnPluginUnloadingMode_ext_t");
    set_plugin_unloading(mode);
  });
}

hipdnnStatus_t hipdnnGetLoadedEnginePluginPaths_ext(hipdnnHandle_t handle, size_t* count,
                                                    char** paths, size_t* maxLen) {
  return guarded([&] {
    const auto& sessions = engines_of(handle).sessions;
    non_null(count, "count");
    non_null(maxLen, "maxLen");
    if (!paths) {
      *maxLen = 0;
      for (const auto& each : sessions) *maxLen = std::max(*maxLen, each->plugin().path.size() + 1);
    } else if (*count < sessions.size()) {
      invalid("there is room for ", *count, " paths, and there are ", sessions.size());
    } else {
      for (size_t i = 0; i < sessions.size(); ++i) {
        const std::string& path = sessions[i]->plugin().path;
        require_room(*maxLen, path);
        std::memcpy(non_null(paths[i], "a path's buffer"), path.c_str(), path.size() + 1);
      }
    }
    *count = sessions.size();
  });
}

hipdnnStatus_t hipdnnGetEngineCount_ext(hipdnnHandle_t handle, size_t* count) {
  return guarded([&] { *non_null(count, "count") = engines_of(handle).infos().size(); });
}

hipdnnStatus_t hipdnnGetEngineInfo_ext(hipdnnHandle_t handle, size_t index, int64_t* engineId,
                                       char* engineName, size_t* engineNameLen, char* pluginName,
                                       size_t* pluginNameLen, char* version, size_t* versionLen,
                                       char* type, size_t* typeLen) {
  return guarded([&] {
    copy_info(engines_of(handle).infos(), index, engineId,
              {{{engineName, engineNameLen},
                {pluginName, pluginNameLen},
                {version, versionLen},
                {type, typeLen}}});
  });
}

hipdnnStatus_t hipdnnGetEngineNameById_ext(hipdnnHandle_t handle, int64_t id, char* name,
                                           size_t* length) {
  return guarded([&] {
    non_null(length, "length");
    const std::string text = engines_of(handle).name_of(id);
    if (name) require_room(*length, text);
    copy_out(text, text.size() + 1, length, name);
  });
}

hipdnnStatus_t hipdnnGetEngineIdByName_ext(hipdnnHandle_t handle, const char* name, int64_t* id) {
  return guarded([&] {
    non_null(id, "id");
    const std::vector<EngineInfo> infos = engines_of(handle).infos();
    const auto found =
        std::ranges::find(infos, std::string_view(non_null(name, "name")), &EngineInfo::name);
    if (found == infos.end()) unsupported("the handle has no engine named ", quoted_name(name));
    *id = found->id;
  });
}

hipdnnStatus_t hipdnnGetHeuristicPolicyCount_ext(hipdnnHandle_t handle, size_t* count) {
  return guarded([&] { *non_null(count, "count") = policies_of(handle).size(); });
}

hipdnnStatus_t hipdnnGetHeuristicPolicyInfo_ext(hipdnnHandle_t handle, size_t index,
                                                int64_t* policyId, char* policyName,
                                                size_t* policyNameLen, char* pluginName,
                                                size_t* pluginNameLen, char* pluginVersion,
                                                size_t* pluginVersionLen, char* apiVersion,
                                                size_t* apiVersionLen) {
  return guarded([&] {
    copy_info(policies_of(handle), index, policyId,
              {{{policyName, policyNameLen},
                {pluginName, pluginNameLen},
                {pluginVersion, pluginVersionLen},
                {apiVersion, apiVersionLen}}});
  });
}
