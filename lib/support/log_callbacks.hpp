// The functions that callers register to receive the log. A callback may call the library. What
// such a call logs goes to no callback, so there is no recursion and no feedback.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "hipdnn_backend.h"

namespace hipdnn {

struct LogCallback {
  hipdnnUserLogCallback_t function;
  void* user;

  bool operator==(const LogCallback&) const = default;
};

// Adds the callback, or updates it.
void add_log_callback(LogCallback callback, hipdnnSeverity_t level, bool is_async);

// Waits for the callback's queued and running calls. From inside a callback, where waiting could
// deadlock, it drops the queued ones instead.
void remove_log_callback(LogCallback callback);

void send_to_callbacks(hipdnnSeverity_t severity, std::string_view message) noexcept;

// While one lives, this thread's messages are kept from the callbacks, which get them at its end.
// Make one before taking a lock that a callback's own calls may need.
class DeferredCallbacks {
 public:
  DeferredCallbacks();
  DeferredCallbacks(const DeferredCallbacks&) = delete;
  ~DeferredCallbacks();

 private:
  friend void send_to_callbacks(hipdnnSeverity_t, std::string_view) noexcept;

  std::vector<std::pair<hipdnnSeverity_t, std::string>> messages_;
};

}  // namespace hipdnn
