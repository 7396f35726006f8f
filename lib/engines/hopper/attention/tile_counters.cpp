#include "engines/hopper/attention/tile_counters.hpp"

#include <mutex>
#include <unordered_map>

#include "hopper/attention/params.h"
#include "runtime/cuda_api.hpp"

namespace hipdnn::hopper {
namespace {

class Counters {
 public:
  int for_capture() {
    const std::lock_guard lock(mutex_);
    return taken_ < kTileCounters ? taken_++ : kNoCounter;
  }

  int for_stream(unsigned long long id) {
    const std::lock_guard lock(mutex_);
    if (const auto known = of_stream_.find(id); known != of_stream_.end()) return known->second;
    return taken_ < kTileCounters ? of_stream_[id] = taken_++ : kNoCounter;
  }

 private:
  std::mutex mutex_;
  int taken_ = 0;
  std::unordered_map<unsigned long long, int> of_stream_;
};

}  // namespace

int tile_counter_for(Stream stream) {
  using namespace cuda;
  static Counters& counters = *new Counters;  // outlives every thread
  const ContextScope scope(any_context());
  // A stream that these calls refuse is reported by the launch. Its id, unlike its address, is
  // never used again.
  int capturing = 0;
  if (driver().cuStreamIsCapturing(stream, &capturing) != CUDA_SUCCESS) return kNoCounter;
  if (capturing) return counters.for_capture();
  unsigned long long id = 0;
  return driver().cuStreamGetId(stream, &id) == CUDA_SUCCESS ? counters.for_stream(id) : kNoCounter;
}

}  // namespace hipdnn::hopper
