#include "descriptors/profiling_descriptor.hpp"

#include <chrono>

#include "descriptors/attribute.hpp"

namespace hipdnn {
namespace {

// The CPU's work is done when its call returns, so a point in it is a time.
class HostEvent final : public Event {
 public:
  float milliseconds_since(const Event& start) const override {
    const auto elapsed = time_ - static_cast<const HostEvent&>(start).time_;
    return std::chrono::duration<float, std::milli>(elapsed).count();
  }

 private:
  const std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

}  // namespace

std::unique_ptr<Event> record_event(Device& device, Stream stream) {
  if (device.target().platform == Platform::cpu) return std::make_unique<HostEvent>();
  return static_cast<Gpu&>(device).record_event(stream);
}

// For the attributes whose setting is an action, and whose value is ignored.
Device& ProfilingDescriptor::device_for(const SetCall& call) const {
  call.boolean();
  if (!device_) invalid(call.name, " needs ", HIPDNN_ATTR_PROFILING_HANDLE_EXT, " to be set first");
  return *device_;
}

void ProfilingDescriptor::on_set(const SetCall& call) {
  switch (call.name) {
    case HIPDNN_ATTR_PROFILING_HANDLE_EXT: {
      const hipdnnHandle_t handle = call.scalar<hipdnnHandle_t>(HIPDNN_TYPE_HANDLE);
      call.require_pointer(handle, "the handle");
      if (start_) invalid(call.name, " cannot change once the timing has started");
      device_ = &handle->device;
      stream_ = handle->stream;
      return;
    }
    case HIPDNN_ATTR_PROFILING_START_EXT: {
      Device& device = device_for(call);
      if (start_) invalid(call.name, " is already set");
      start_ = record_event(device, stream_);
      return;
    }
    case HIPDNN_ATTR_PROFILING_STOP_EXT: {
      Device& device = device_for(call);
      if (!start_ || stop_) invalid(call.name, " is set once, after the start");
      stop_ = record_event(device, stream_);
      return;
    }
    case HIPDNN_ATTR_PROFILING_DEVICE_SYNC_EXT:
      return device_for(call).synchronize();
    default:
      call.refuse();
  }
}

void ProfilingDescriptor::on_get(const GetCall& call) const {
  if (call.name != HIPDNN_ATTR_PROFILING_ELAPSED_MS_EXT) call.refuse();
  call.scalar(HIPDNN_TYPE_FLOAT, milliseconds_);
}

void ProfilingDescriptor::on_finalize() {
  require(start_ != nullptr, HIPDNN_ATTR_PROFILING_START_EXT);
  require(stop_ != nullptr, HIPDNN_ATTR_PROFILING_STOP_EXT);
  milliseconds_ = stop_->milliseconds_since(*start_);
}

}  // namespace hipdnn
