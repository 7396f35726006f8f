#include "plugins/search_paths.hpp"

#include "runtime/shared_library.hpp"

namespace hipdnn {
namespace {

namespace fs = std::filesystem;

// False if there is no such file or folder.
bool collect(const fs::path& given, std::set<fs::path>& files) {
  const fs::path path = library_folder() / given;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (entry.path().extension() == ".so" && entry.is_regular_file(ignored))
        files.insert(fs::canonical(entry));
    }
    return true;
  }
  for (const fs::path& file :
       {path, path.parent_path() / ("lib" + path.filename().string() + ".so")}) {
    if (!fs::is_regular_file(file, ignored)) continue;
    files.insert(fs::canonical(file));
    return true;
  }
  return false;
}

}  // namespace

SearchPaths SearchPaths::with(std::span<const std::string> paths,
                              hipdnnPluginLoadingMode_ext_t how) const {
  SearchPaths result = *this;
  result.mode = how;
  if (how == HIPDNN_PLUGIN_LOADING_ABSOLUTE) result.stored.clear();
  result.stored.insert(paths.begin(), paths.end());
  return result;
}

std::set<fs::path> SearchPaths::files(PluginProblems& problems) const {
  std::set<fs::path> found;
  const auto search = [&](const fs::path& path, bool must_exist) {
    try {
      if (!collect(path, found) && must_exist)
        problems.add("the plugin path ", library_folder() / path,
                     " is skipped: it is neither a file nor a folder");
    } catch (const fs::filesystem_error& error) {
      problems.add("the plugin path ", path, " is skipped: ", error.what());
    }
  };
  for (const std::string& path : stored) search(path, /*must_exist=*/true);
  if (includes_default()) {
    const std::string replacement = environment(variable);
    search(replacement.empty() ? default_folder : replacement, /*must_exist=*/!replacement.empty());
  }
  return found;
}

}  // namespace hipdnn
