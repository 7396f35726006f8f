#include "plugins/plugin.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "support/hash.hpp"

namespace hipdnn {
namespace {

constexpr uint32_t kMaxEngines = 65536;

constexpr const char* kStatusNames[] = {"SUCCESS",        "BAD_PARAM",    "INVALID_VALUE",
                                        "INTERNAL_ERROR", "ALLOC_FAILED", "NOT_APPLICABLE",
                                        "NOT_INITIALIZED"};

// AMD's plugins leave the naming of their engines to the library.
constexpr std::string_view kUpstreamEngines[] = {"ASM_SDPA_ENGINE", "HIPBLASLT_ENGINE",
                                                 "HIP_MLOPS_ENGINE", "MIOPEN_ENGINE",
                                                 "MIOPEN_ENGINE_DETERMINISTIC"};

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

std::string bounded(const char* text) {
  return {text, strnlen(text, HIPDNN_PLUGIN_ERROR_STRING_MAX_LENGTH - 1)};
}

}  // namespace

Plugin::Plugin(const std::filesystem::path& file)
    : library_(open_library(file), dlclose), path(file), name(file.filename()) {
  name = text_from(get_name);
  version = text_from(get_version);
  hipdnnPluginType_t type = HIPDNN_PLUGIN_TYPE_UNSPECIFIED;
  call(get_type, &type);
  if (type != HIPDNN_PLUGIN_TYPE_ENGINE) invalid("its type is not HIPDNN_PLUGIN_TYPE_ENGINE");
  if (get_api_version) read_api_version();
  call_or_warn(set_logging_callback, log_from_outside);
  pass_log_level();
  read_engines();
}

const Plugin::Engine* Plugin::find_engine(int64_t id) const {
  const auto found = std::ranges::find(engines, id, &Engine::id);
  return found == engines.end() ? nullptr : &*found;
}

void Plugin::pass_log_level() const {
  if (set_log_level) call_or_warn(set_log_level, log_level());
}

void* Plugin::address_of(const char* symbol, bool is_required) const {
  void* address = dlsym(library_.get(), symbol);
  if (!address && is_required) invalid("it does not export ", symbol);
  return address;
}

void Plugin::check(const char* function, int status) const {
  if (status == HIPDNN_PLUGIN_STATUS_SUCCESS) return;
  const char* text = nullptr;
  get_last_error.address(&text);
  const bool is_known = size_t(status) < std::size(kStatusNames);
  blame(function, " failed with ", is_known ? kStatusNames[status] : concat("status ", status),
        text && *text ? ": " + bounded(text) : "");
}

std::string Plugin::text_from(const PluginFunction<decltype(hipdnnPluginGetName)>& function) const {
  const char* text = nullptr;
  call(function, &text);
  if (!text) blame(function.name, " gave a null string");
  return bounded(text);
}

void Plugin::read_api_version() {
  const std::string text = text_from(get_api_version);
  auto& [major, minor, patch] = api_version;
  if (std::sscanf(text.c_str(), "%9u.%9u.%9u", &major, &minor, &patch) != 3)
    invalid("its API version \"", text, "\" is not MAJOR.MINOR.PATCH");
  if (major > 1) invalid("its API version is ", text, ", and this library takes 0.x and 1.x");
}

void Plugin::read_engines() {
  uint32_t total = 0, written = 0;
  call(get_all_ids, nullptr, 0, &total);
  if (total == 0 || total > kMaxEngines)
    invalid("it has ", total, " engines, and must have from 1 to ", kMaxEngines);
  std::vector<int64_t> ids(total);
  call(get_all_ids, ids.data(), total, &written);
  if (written != total) invalid("it counts ", total, " engines, but lists ", written);
  for (const int64_t id : ids) engines.push_back({id, name_of_engine(id)});
}

std::string Plugin::name_of_engine(int64_t id) const {
  const char* text = nullptr;
  if (get_engine_name && call_if_applicable(get_engine_name, id, &text) && text) {
    const std::string given = bounded(text);
    if (id_of(given) == id) return given;
    log(HIPDNN_SEV_WARN, "the plugin ", name, " calls the engine ", hex_id(id), " \"", given,
        "\", which does not hash to that id, and is ignored");
  }
  for (const std::string_view known : kUpstreamEngines) {
    if (id_of(known) == id) return std::string(known);
  }
  return hex_id(id);
}

}  // namespace hipdnn
