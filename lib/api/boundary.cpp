#include "api/boundary.hpp"

#include <cxxabi.h>

#include <cstdio>
#include <cstring>
#include <new>

#include "support/log.hpp"

namespace hipdnn {
namespace {

// Fixed in size, so that running out of memory can be recorded too.
thread_local char last_error[HIPDNN_ERROR_STRING_MAX_LENGTH];

hipdnnStatus_t record(hipdnnStatus_t status, const char* message) {
  // First, since a log callback's own calls may fail too.
  if (is_logged(HIPDNN_SEV_ERROR)) write_log(HIPDNN_SEV_ERROR, message);
  set_last_error(message);
  return status;
}

}  // namespace

void set_last_error(const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
}

void enter(const char* function) {
  // A thread's first use of these two allocates, and ends the process if it cannot. So it happens
  // here, and not when the call has used up the memory and must say so.
  [[maybe_unused]] volatile const bool exist = last_error[0] || abi::__cxa_get_globals();
  if (is_logged(HIPDNN_SEV_INFO)) write_log(HIPDNN_SEV_INFO, function);
}

hipdnnStatus_t record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return record(HIPDNN_STATUS_ALLOC_FAILED, "the host is out of memory");
  } catch (const std::exception& error) {
    return record(HIPDNN_STATUS_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(HIPDNN_STATUS_INTERNAL_ERROR, "an unknown exception was thrown");
  }
}

void copy_out(const void* bytes, size_t length, size_t capacity, size_t* size, void* buffer) {
  *non_null(size, "size") = length;
  if (!buffer) return;
  if (capacity < length) {
    fail(HIPDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT, "the buffer has room for ", capacity,
         " bytes, and needs ", length);
  }
  std::memcpy(buffer, bytes, length);
}

}  // namespace hipdnn

const char* hipdnnGetErrorString(hipdnnStatus_t status) { return hipdnn::status_name(status); }

void hipdnnPeekLastErrorString_ext(char* message, size_t capacity) {
  if (message && capacity > 0) std::snprintf(message, capacity, "%s", hipdnn::last_error);
}

void hipdnnGetLastErrorString(char* message, size_t capacity) {
  hipdnnPeekLastErrorString_ext(message, capacity);
  if (message && capacity > 0) hipdnn::last_error[0] = '\0';
}
