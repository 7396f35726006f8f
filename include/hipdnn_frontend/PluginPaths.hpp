// Where engine plugins are found. A path is a string or a std::filesystem::path.
#pragma once

#include <hipdnn_frontend/detail/ScopedHipdnnBackendDescriptor.hpp>

namespace hipdnn_frontend {

// Call it before any handle is made. ABSOLUTE also hides the built-in engines.
template <class Paths = std::vector<std::string>>
Error setEnginePluginPaths(const Paths& paths, PluginLoadingMode mode) {
  const std::vector<std::string> texts(std::begin(paths), std::end(paths));
  std::vector<const char*> pointers;
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return detail::error_of(hipdnnSetEnginePluginPaths_ext(pointers.size(), pointers.data(),
                                                         hipdnnPluginLoadingMode_ext_t(mode)));
}

template <class Path>
Error getLoadedEnginePluginPaths(hipdnnHandle_t handle, std::vector<Path>& paths) {
  return detail::guarded([&] {
    size_t count = 0, longest = 0;
    detail::check(hipdnnGetLoadedEnginePluginPaths_ext(handle, &count, nullptr, &longest));
    std::vector<char> texts(count * longest);
    std::vector<char*> pointers(count);
    for (size_t index = 0; index < count; ++index) pointers[index] = &texts[index * longest];
    detail::check(hipdnnGetLoadedEnginePluginPaths_ext(handle, &count, pointers.data(), &longest));
    paths.assign(pointers.begin(), pointers.end());
  });
}

}  // namespace hipdnn_frontend
