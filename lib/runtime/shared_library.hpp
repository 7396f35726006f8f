// Finding and opening the vendors' libraries, none of which we link.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace hipdnn {

using Path = std::filesystem::path;

// An open library. It is never closed, since drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // Opens the first of `candidates` that loads. `advice` ends the error if none does, or if a
  // function is missing.
  SharedLibrary(const std::vector<Path>& candidates, std::string advice);

  bool has(const std::string& name) const;
  void* address_of(const std::string& name) const;
  Path path() const;  // with links resolved

  template <class Signature>
  Signature* function(const std::string& name) const {
    return reinterpret_cast<Signature*>(address_of(name));
  }

 private:
  void* handle_ = nullptr;
  std::string advice_;
};

// Declares a function of the enclosing struct's `library`.
#define HIPDNN_IMPORT(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = library.function<__VA_ARGS__>(#name)

// Empty for a variable that is not set, and in a set-user-ID program: these name code to load.
std::string environment(const char* name);
// 0 for a variable that is not set. Throws invalid() unless it is a whole number from 1 to `most`.
uint32_t environment_count(const char* name, uint32_t most);

// The folder of libhipdnn_backend.so, from which plugins and compilers are looked for. It is
// absolute, so that it never follows the working directory.
const Path& library_folder();

// The libraries in this process whose file names start with `prefix`.
std::vector<Path> loaded_libraries(std::string_view prefix);

// Python's package folders: the one that holds this library, then each one that the process has
// loaded an extension from. The second kind serves editable installs.
std::vector<Path> python_package_folders();

}  // namespace hipdnn
