// Where one kind of plugin is looked for.
#pragma once

#include <filesystem>
#include <set>
#include <span>
#include <string>

#include "plugins/problems.hpp"

namespace hipdnn {

struct SearchPaths {
  const char* variable;        // of the environment, which replaces the default folder
  const char* default_folder;  // like any relative path, it starts at this library's folder
  std::set<std::string> stored = {};
  hipdnnPluginLoadingMode_ext_t mode = HIPDNN_PLUGIN_LOADING_ADDITIVE;

  // What these become when a caller sets paths.
  SearchPaths with(std::span<const std::string> paths, hipdnnPluginLoadingMode_ext_t how) const;
  bool includes_default() const { return mode == HIPDNN_PLUGIN_LOADING_ADDITIVE; }
  // The canonical paths of the libraries found. A path that leads nowhere is a problem.
  std::set<std::filesystem::path> files(PluginProblems& problems) const;

  bool operator==(const SearchPaths&) const = default;
};

}  // namespace hipdnn
