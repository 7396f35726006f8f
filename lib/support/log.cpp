#include "support/log.hpp"

#include <cstdio>
#include <cstdlib>

#include "support/text.hpp"

namespace hipdnn {
namespace {

constexpr const char* kLevelNames[] = {"info", "warn", "error", "fatal", "off"};

hipdnnSeverity_t configured_level() {
  const char* name = std::getenv("HIPDNN_LOG_LEVEL");
  if (!name || !*name) return HIPDNN_SEV_OFF;
  for (int level = HIPDNN_SEV_INFO; level <= HIPDNN_SEV_OFF; ++level) {
    if (equal_ignoring_case(name, kLevelNames[level])) return hipdnnSeverity_t(level);
  }
  std::fprintf(stderr,
               "[hipdnn] HIPDNN_LOG_LEVEL is \"%s\", not info, warn, error, fatal or off: "
               "using warn\n",
               name);
  return HIPDNN_SEV_WARN;
}

std::FILE* configured_file() {
  const char* path = std::getenv("HIPDNN_LOG_FILE");
  if (!path || !*path) return stderr;
  if (std::FILE* file = std::fopen(path, "ae")) return file;
  std::fprintf(stderr, "[hipdnn] cannot append to HIPDNN_LOG_FILE \"%s\": using stderr\n", path);
  return stderr;
}

}  // namespace

bool is_logged(hipdnnSeverity_t severity) {
  static const hipdnnSeverity_t level = configured_level();
  return severity >= level;
}

void write_log(hipdnnSeverity_t severity, std::string_view message) {
  static std::FILE* const file = configured_file();
  std::fprintf(file, "[hipdnn] %s: %.*s\n", kLevelNames[severity], int(message.size()),
               message.data());
  std::fflush(file);
}

}  // namespace hipdnn
