#include "support/library_folder.hpp"

#include <dlfcn.h>

namespace hipdnn {
namespace {

std::filesystem::path find_library_folder() {
  Dl_info self;
  if (!dladdr(reinterpret_cast<void*>(&find_library_folder), &self)) return "/";
  std::error_code error;
  const std::filesystem::path file = std::filesystem::absolute(self.dli_fname, error);
  return error ? "/" : file.parent_path();
}

// Found while the library loads, since the loader's name for it may be relative to the working
// directory of that moment. Never destroyed, since exit handlers may make a handle.
const std::filesystem::path& folder_at_load = *new std::filesystem::path(find_library_folder());

}  // namespace

const std::filesystem::path& library_folder() { return folder_at_load; }

}  // namespace hipdnn
