// What the stand-ins for the HIP runtime and the CUDA driver share. They take their declarations
// from the library's own, which tests/runtime checks against the vendors' headers.
#pragma once

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <string>

#include "machine.hpp"

namespace simulator {

constexpr int success = 0;
constexpr int out_of_memory = 2;

// The cause of the thread's last failure, which stands in for the error's name.
inline thread_local std::string last_failure;

// An empty cause is success.
inline int status_of(std::string cause) {
  if (cause.empty()) return success;
  last_failure = std::move(cause);
  return 719;
}

// A test sets SIMULATOR_NO_ROOM_TO to "load" or "launch" while the GPU is to be full.
inline bool has_no_room_to(std::string_view action) {
  const char* refused = std::getenv("SIMULATOR_NO_ROOM_TO");
  return refused && refused == action;
}

// A test sets SIMULATOR_READS to "pageable" or "peer" for GPUs that can read such memory.
inline bool can_read(std::string_view memory) {
  const char* readable = std::getenv("SIMULATOR_READS");
  return readable && readable == memory;
}

template <class T>
int give(T* destination, std::type_identity_t<T> value) {
  *destination = value;
  return success;
}

inline int copy(void* destination, const void* source, size_t bytes) {
  if (!in_bounds(destination, bytes) || !in_bounds(source, bytes)) {
    return status_of("out-of-bounds copy");
  }
  std::memmove(destination, source, bytes);
  return success;
}

inline int fill(void* pointer, int value, size_t bytes) {
  if (!gpu_of(pointer) || !in_bounds(pointer, bytes)) return status_of("out-of-bounds fill");
  std::memset(pointer, value, bytes);
  return success;
}

inline int get_function(void** function, void* module, const char* name, int gpu,
                        int shared_limit) {
  const Entry* entry = find_entry(module, name);
  if (!entry) return status_of("no such kernel");
  return give(function, new Function{entry, gpu, shared_limit});
}

// Work is done by the time it is queued, so an event is a reading of the clock.
using Event = std::chrono::steady_clock::time_point;

inline int record(void* event) {
  return give(static_cast<Event*>(event), std::chrono::steady_clock::now());
}

inline int elapsed(float* milliseconds, void* start, void* end) {
  const auto between = *static_cast<Event*>(end) - *static_cast<Event*>(start);
  return give(milliseconds, std::chrono::duration<float, std::milli>(between).count());
}

inline int destroy_event(void* event) {
  delete static_cast<Event*>(event);
  return success;
}

}  // namespace simulator
