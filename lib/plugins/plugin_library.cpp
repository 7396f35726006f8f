#include "plugins/plugin_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>

namespace hipdnn {
namespace {

constexpr uint32_t kMaxEntries = 65536;

constexpr const char* kStatusNames[] = {"SUCCESS",        "BAD_PARAM",    "INVALID_VALUE",
                                        "INTERNAL_ERROR", "ALLOC_FAILED", "NOT_APPLICABLE",
                                        "NOT_INITIALIZED"};

// dlopen would map the missing part of a half-copied library, and die of SIGBUS on reading it.
void require_whole(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  ElfW(Ehdr) header;
  if (!stream.read(reinterpret_cast<char*>(&header), sizeof header)) return;
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return;
  if (header.e_phentsize != sizeof(ElfW(Phdr))) return;  // another word size, which dlopen refuses
  const uintmax_t size = std::filesystem::file_size(file);
  stream.seekg(std::streamoff(header.e_phoff));
  for (int index = 0; index < header.e_phnum; ++index) {
    ElfW(Phdr) segment;
    if (!stream.read(reinterpret_cast<char*>(&segment), sizeof segment) ||
        (segment.p_type == PT_LOAD &&
         (segment.p_offset > size || segment.p_filesz > size - segment.p_offset)))
      invalid("the file is truncated");
  }
}

void* open_library(const std::filesystem::path& file) {
  require_whole(file);
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) invalid(dlerror());
  return library;
}

}  // namespace

PluginLibrary::PluginLibrary(const std::filesystem::path& file, hipdnnPluginType_t type)
    : library_(open_library(file), dlclose), path(file), name(file.filename()) {
  name = text_from(get_name);
  version = text_from(get_version);
  hipdnnPluginType_t own_type = HIPDNN_PLUGIN_TYPE_UNSPECIFIED;
  call(get_type, &own_type);
  if (own_type != type)
    invalid("its type is not HIPDNN_PLUGIN_TYPE_",
            type == HIPDNN_PLUGIN_TYPE_ENGINE ? "ENGINE" : "HEURISTIC");
  read_api_version(type);
  call_or_warn(set_logging_callback, log_from_outside);
  pass_log_level();
}

const PluginLibrary::Entry* PluginLibrary::entry_with(int64_t id) const {
  const auto found = std::ranges::find(entries, id, &Entry::id);
  return found == entries.end() ? nullptr : &*found;
}

void PluginLibrary::pass_log_level() const {
  if (set_log_level) call_or_warn(set_log_level, log_level());
}

void* PluginLibrary::address_of(const char* symbol, bool is_required) const {
  void* address = dlsym(library_.get(), symbol);
  if (!address && is_required) invalid("it does not export ", symbol);
  return address;
}

void PluginLibrary::check(const char* function, int status) const {
  if (status == HIPDNN_PLUGIN_STATUS_SUCCESS) return;
  const char* text = nullptr;
  try {
    get_last_error.address(&text);
  } catch (...) {
    text = nullptr;
  }
  const bool is_known = size_t(status) < std::size(kStatusNames);
  blame(function, " failed with ", is_known ? kStatusNames[status] : concat("status ", status),
        text && *text ? ": " + bounded(text) : "");
}

std::string PluginLibrary::bounded(const char* text) {
  return {text, strnlen(text, HIPDNN_PLUGIN_ERROR_STRING_MAX_LENGTH - 1)};
}

// AMD's tests look for the words of the last refusal.
void PluginLibrary::read_api_version(hipdnnPluginType_t type) {
  const bool is_engine = type == HIPDNN_PLUGIN_TYPE_ENGINE;
  if (!get_api_version && is_engine) return;
  if (!get_api_version) invalid("it does not export ", get_api_version.name);
  const std::string text = text_from(get_api_version);
  auto& [major, minor, patch] = api_version;
  if (std::sscanf(text.c_str(), "%9u.%9u.%9u", &major, &minor, &patch) != 3)
    invalid("its API version \"", text, "\" is not MAJOR.MINOR.PATCH");
  if (major > (is_engine ? 1u : 0u)) {
    invalid("its API version is ", text, ", which does not match expected ",
            is_engine ? "engine API major version 0 or 1" : "heuristic API major version 0");
  }
}

Numbers PluginLibrary::ids_from(
    const PluginFunction<decltype(hipdnnEnginePluginGetAllEngineIds)>& function,
    const char* of_what) const {
  uint32_t total = 0, written = 0;
  call(function, nullptr, 0, &total);
  if (total == 0 || total > kMaxEntries)
    invalid("it has ", total, " ", of_what, ", and must have from 1 to ", kMaxEntries);
  Numbers ids(total);
  call(function, ids.data(), total, &written);
  if (written != total) invalid("it counts ", total, " ", of_what, ", but lists ", written);
  return ids;
}

}  // namespace hipdnn
