#include "support/log.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "support/log_callbacks.hpp"
#include "support/printable.hpp"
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
  const char* path = secure_getenv("HIPDNN_LOG_FILE");
  if (!path || !*path) return stderr;
  if (std::FILE* file = std::fopen(path, "ae")) return file;
  std::fprintf(stderr, "[hipdnn] cannot append to HIPDNN_LOG_FILE \"%s\": using stderr\n", path);
  return stderr;
}

std::atomic<hipdnnSeverity_t>& current_level() {
  static std::atomic<hipdnnSeverity_t> level = configured_level();
  return level;
}

std::atomic<bool> is_stderr_enabled = true;

}  // namespace

hipdnnSeverity_t log_level() { return current_level().load(std::memory_order_relaxed); }

void set_log_level(hipdnnSeverity_t level) { current_level() = level; }

void set_log_to_stderr(bool is_enabled) { is_stderr_enabled = is_enabled; }

void write_log(hipdnnSeverity_t severity, std::string_view message) noexcept {
  static std::FILE* const file = configured_file();
  std::string line;
  try {
    line = printable(message);
    message = line;
  } catch (const std::bad_alloc&) {
    message = "the host is out of memory";
  }
  if (file != stderr || is_stderr_enabled) {
    std::fprintf(file, "[hipdnn] %s: %.*s\n", kLevelNames[severity], int(message.size()),
                 message.data());
    std::fflush(file);
  }
  send_to_callbacks(severity, message);
}

void log_from_outside(hipdnnSeverity_t severity, const char* message) noexcept {
  if (message && unsigned(severity) < HIPDNN_SEV_OFF && is_logged(severity))
    write_log(severity, message);
}

}  // namespace hipdnn
