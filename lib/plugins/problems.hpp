// Why plugins were left out. Each reason is logged, and hipdnnCreate leaves all as the last error.
#pragma once

#include <string>

#include "support/log.hpp"
#include "support/printable.hpp"

namespace hipdnn {

class PluginProblems {
 public:
  template <class... Parts>
  void add(const Parts&... parts) {
    const std::string reason = concat(parts...);
    log(HIPDNN_SEV_WARN, reason);
    append(printable(reason));
  }
  // These were logged when they were found.
  void include(const PluginProblems& others) { append(others.text_); }

  const std::string& text() const { return text_; }

 private:
  void append(const std::string& more) {
    text_ += text_.empty() || more.empty() ? more : "; " + more;
  }

  std::string text_;
};

}  // namespace hipdnn
