// What every C entry point shares. No exception crosses the ABI.
#pragma once

#include <cstddef>
#include <string>

#include "descriptors/descriptor.hpp"

namespace hipdnn {

// Makes the exception being handled the thread's last error, and gives its status.
hipdnnStatus_t record_failure() noexcept;

// Begins every guarded call.
void enter(const char* function);

template <class Body>
hipdnnStatus_t guarded(Body body, const char* function = __builtin_FUNCTION()) noexcept {
  try {
    enter(function);
    body();
    return HIPDNN_STATUS_SUCCESS;
  } catch (...) {
    return record_failure();
  }
}

// The two-call convention: a null `buffer` asks only for the size.
void copy_out(const void* bytes, size_t length, size_t capacity, size_t* size, void* buffer);

// The same for text, whose size counts its NUL.
inline void copy_out(const std::string& text, size_t capacity, size_t* size, char* buffer) {
  copy_out(text.c_str(), text.size() + 1, capacity, size, buffer);
}

}  // namespace hipdnn
