#include "runtime/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "support/error.hpp"

namespace hipdnn {
namespace {

std::vector<std::string> loaded_paths() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* list) {
        static_cast<std::vector<std::string>*>(list)->emplace_back(info->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

Path find_library_folder() {
  Dl_info self;
  if (!dladdr(reinterpret_cast<void*>(&find_library_folder), &self)) return "/";
  std::error_code error;
  const Path file = std::filesystem::absolute(self.dli_fname, error);
  return error ? "/" : file.parent_path();
}

// Found while the library loads, since the loader's name for it may be relative to the working
// directory of that moment. Never destroyed, since exit handlers may make a handle.
const Path& folder_at_load = *new Path(find_library_folder());

}  // namespace

const Path& library_folder() { return folder_at_load; }

SharedLibrary::SharedLibrary(const std::vector<Path>& candidates, std::string advice)
    : advice_(std::move(advice)) {
  std::string first_error;
  for (const Path& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_) return;
    const char* error = dlerror();
    if (first_error.empty()) first_error = error;
  }
  fail(HIPDNN_STATUS_NOT_INITIALIZED, first_error, ". ", advice_);
}

bool SharedLibrary::has(const std::string& name) const {
  return dlsym(handle_, name.c_str()) != nullptr;
}

void* SharedLibrary::address_of(const std::string& name) const {
  if (void* address = dlsym(handle_, name.c_str())) return address;
  fail(HIPDNN_STATUS_NOT_INITIALIZED, path().string(), " has no function ", name, ". ", advice_);
}

Path SharedLibrary::path() const {
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, &map);
  return std::filesystem::weakly_canonical(map->l_name);
}

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value ? value : "";
}

uint32_t environment_count(const char* name, uint32_t most) {
  const std::string text = environment(name);
  if (text.empty()) return 0;
  uint32_t count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > most)
    invalid(name, " is \"", text, "\", but must be a whole number from 1 to ", most);
  return count;
}

std::vector<Path> loaded_libraries(std::string_view prefix) {
  std::vector<Path> found;
  for (const std::string& path : loaded_paths()) {
    if (std::string_view(path).substr(path.rfind('/') + 1).starts_with(prefix)) {
      found.emplace_back(path);
    }
  }
  return found;
}

std::vector<Path> python_package_folders() {
  std::vector<Path> folders{library_folder().parent_path()};
  for (const std::string& path : loaded_paths()) {
    for (std::string_view name : {"/site-packages/", "/dist-packages/"}) {
      const size_t at = path.find(name);
      if (at == path.npos) continue;
      const Path folder = path.substr(0, at + name.size() - 1);
      if (std::find(folders.begin(), folders.end(), folder) == folders.end()) {
        folders.push_back(folder);
      }
    }
  }
  return folders;
}

}  // namespace hipdnn
