// What every C entry point shares. No exception crosses the ABI.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "descriptors/descriptor.hpp"

namespace hipdnn {

// Makes the exception being handled the thread's last error, and gives its status.
hipdnnStatus_t record_failure() noexcept;

// For a call that succeeds, and has something to report.
void set_last_error(const char* message) noexcept;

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

inline void copy_out(const std::vector<uint8_t>& bytes, size_t capacity, size_t* size,
                     uint8_t* buffer) {
  copy_out(bytes.data(), bytes.size(), capacity, size, buffer);
}

// The same for text, whose size counts its NUL.
inline void copy_out(const std::string& text, size_t capacity, size_t* size, char* buffer) {
  copy_out(text.c_str(), text.size() + 1, capacity, size, buffer);
}

template <class Byte>
std::span<const Byte> input(const Byte* bytes, size_t size,
                            const char* name = "the serialized input") {
  non_null(bytes, name);
  if (size == 0) invalid(name, " is empty");
  return {bytes, size};
}

// A new descriptor of class D, which the caller owns.
template <class D>
hipdnnBackendDescriptor_t wrapped(auto contents) {
  return new HipdnnBackendDescriptor{std::make_shared<D>(std::move(contents))};
}

}  // namespace hipdnn
