// Failures inside the library are exceptions. The C entry points turn each into a status and the
// thread's last-error string.
#pragma once

#include <initializer_list>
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

// Refers to anything that a stream can print. Hiding its type keeps each message to one call.
class TextPart {
 public:
  template <class T>
  TextPart(const T& value) : value_(&value), print_(print_as<T>) {}
  TextPart(const char* text) : value_(text), print_(print_text) {}

  void print(std::ostream& stream) const { print_(stream, value_); }

 private:
  template <class T>
  static void print_as(std::ostream& stream, const void* value) {
    stream << *static_cast<const T*>(value);
  }
  static void print_text(std::ostream& stream, const void* text);

  const void* value_;
  void (*print_)(std::ostream&, const void*);
};

// It ignores the application's locale, and throws when memory runs out.
std::string join_parts(std::initializer_list<TextPart> parts);
[[noreturn]] void fail_with_parts(hipdnnStatus_t status, std::initializer_list<TextPart> parts);

// Joins anything that a stream can print.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_parts({parts...});
}

template <class... Parts>
[[noreturn]] void fail(hipdnnStatus_t status, const Parts&... parts) {
  fail_with_parts(status, {parts...});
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
