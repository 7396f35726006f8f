// The library's log. HIPDNN_LOG_LEVEL (info, warn, error, fatal or off, the default) chooses what
// is written, and HIPDNN_LOG_FILE names a file to append to in place of stderr. Callbacks get
// copies: see log_callbacks.hpp.
#pragma once

#include <string_view>

#include "support/error.hpp"

namespace hipdnn {

hipdnnSeverity_t log_level();
void set_log_level(hipdnnSeverity_t level);
void set_log_to_stderr(bool is_enabled);

inline bool is_logged(hipdnnSeverity_t severity) { return severity >= log_level(); }
void write_log(hipdnnSeverity_t severity, std::string_view message) noexcept;

template <class... Parts>
void log(hipdnnSeverity_t severity, const Parts&... parts) {
  if (is_logged(severity)) write_log(severity, concat(parts...));
}

// For messages from callers and plugins, whose arguments may be anything.
void log_from_outside(hipdnnSeverity_t severity, const char* message) noexcept;

}  // namespace hipdnn
