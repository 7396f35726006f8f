// Failures inside the library are exceptions. The C entry points turn each into a status and the
// thread's last-error string.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include "hipdnn_backend.h"

namespace hipdnn {

class Error : public std::runtime_error {
 public:
  Error(hipdnnStatus_t status, const std::string& message);
  hipdnnStatus_t status() const { return status_; }

 private:
  hipdnnStatus_t status_;
};

// A string stream that ignores the application's locale, and throws when memory runs out where a
// plain one would cut its text short.
std::ostringstream text_stream();

// Joins anything that a stream can print.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text = text_stream();
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(hipdnnStatus_t status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

// The caller's graph or argument is wrong.
template <class... Parts>
[[noreturn]] void invalid(const Parts&... parts) {
  fail(HIPDNN_STATUS_BAD_PARAM, parts...);
}

// The request is valid, but this engine or device cannot serve it.
template <class... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  fail(HIPDNN_STATUS_NOT_SUPPORTED, parts...);
}

}  // namespace hipdnn
