// The library's log. HIPDNN_LOG_LEVEL (info, warn, error, fatal or off, the default) chooses what
// is written, and HIPDNN_LOG_FILE names a file to append to in place of stderr.
#pragma once

#include <string_view>

#include "support/error.hpp"

namespace hipdnn {

bool is_logged(hipdnnSeverity_t severity);
void write_log(hipdnnSeverity_t severity, std::string_view message);

template <class... Parts>
void log(hipdnnSeverity_t severity, const Parts&... parts) {
  if (is_logged(severity)) write_log(severity, concat(parts...));
}

}  // namespace hipdnn
