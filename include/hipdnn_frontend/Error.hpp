// What each step of the frontend returns.
#pragma once

#include <hipdnn_frontend/generated/Enums.hpp>
#include <ostream>
#include <string>
#include <utility>

// Returns from the calling function if the step failed.
#define HIPDNN_CHECK_ERROR(step)                                                                  \
  do {                                                                                            \
    if (::hipdnn_frontend::Error hipdnn_error = step; hipdnn_error.is_bad()) return hipdnn_error; \
  } while (0)

namespace hipdnn_frontend {

struct Error {
  ErrorCode code = ErrorCode::OK;
  std::string err_msg;

  Error() = default;
  Error(ErrorCode cause, std::string message) : code(cause), err_msg(std::move(message)) {}

  ErrorCode get_code() const { return code; }
  std::string get_message() const { return err_msg; }
  bool is_good() const { return code == ErrorCode::OK; }
  bool is_bad() const { return !is_good(); }

  bool operator==(ErrorCode other) const { return code == other; }
  bool operator!=(ErrorCode other) const { return code != other; }
  bool operator==(const Error& other) const { return code == other.code; }
  bool operator!=(const Error& other) const { return code != other.code; }
};

inline std::ostream& operator<<(std::ostream& stream, const Error& error) {
  return stream << error.code << (error.err_msg.empty() ? "" : ": ") << error.err_msg;
}

using error_t = Error;
using error_object = Error;
using error_code_t = ErrorCode;

namespace detail {

// Inside the frontend an Error is thrown. Each public step runs under this, and returns it.
template <class Step>
Error guarded(const Step& step) {
  try {
    step();
    return {};
  } catch (const Error& error) {
    return error;
  }
}

[[noreturn]] inline void invalid(std::string message) {
  throw Error(ErrorCode::INVALID_VALUE, std::move(message));
}

}  // namespace detail
}  // namespace hipdnn_frontend
