// Entry points for handles, their streams and events, their devices' memory, and the CPU's threads.
#include "api/boundary.hpp"
#include "descriptors/profiling_descriptor.hpp"
#include "hipdnn_ext.h"
#include "plugins/session.hpp"
#include "runtime/openmp.hpp"
#include "runtime/thread_pool.hpp"

using namespace hipdnn;

struct hipdnnEvent {
  const Device& device;
  const std::unique_ptr<Event> point;
};

namespace {

Device& device_of(hipdnnHandle_t handle) { return non_null(handle, "handle")->device; }

hipdnnHandle_t new_handle(Device& device) {
  auto* handle = new hipdnnHandle{device};
  if (const std::string& problems = handle->lease.problems(); !problems.empty())
    set_last_error(problems.c_str());
  return handle;
}

}  // namespace

hipdnnStatus_t hipdnnCreate(hipdnnHandle_t* handle) {
  return guarded([&] {
    non_null(handle, "handle");
    const DeferredCallbacks deferred;  // The first search for a GPU logs, and cannot be re-entered.
    *handle = new_handle(default_device());
  });
}

hipdnnStatus_t hipdnnCreateOnDevice_ext(hipdnnHandle_t* handle, const char* device) {
  return guarded([&] {
    non_null(handle, "handle");
    *handle = new_handle(open_device(non_null(device, "device")));
  });
}

hipdnnStatus_t hipdnnDestroy(hipdnnHandle_t handle) {
  return guarded([&] { delete non_null(handle, "handle"); });
}

hipdnnStatus_t hipdnnGetDevice_ext(hipdnnHandle_t handle, const char** device) {
  return guarded([&] { *non_null(device, "device") = device_of(handle).name().c_str(); });
}

hipdnnStatus_t hipdnnSetStream(hipdnnHandle_t handle, hipStream_t stream) {
  return guarded([&] {
    non_null(handle, "handle")->lease.engines()->set_stream(stream);
    handle->stream = stream;
  });
}

hipdnnStatus_t hipdnnGetStream(hipdnnHandle_t handle, hipStream_t* stream) {
  return guarded([&] { *non_null(stream, "stream") = non_null(handle, "handle")->stream; });
}

hipdnnStatus_t hipdnnAllocate_ext(hipdnnHandle_t handle, size_t bytes, void** pointer) {
  return guarded([&] {
    non_null(pointer, "pointer");
    *pointer = device_of(handle).allocate(bytes);
  });
}

hipdnnStatus_t hipdnnFree_ext(hipdnnHandle_t handle, void* pointer) {
  return guarded([&] { device_of(handle).release(pointer); });
}

hipdnnStatus_t hipdnnCopy_ext(hipdnnHandle_t handle, void* destination, const void* source,
                              size_t bytes) {
  return guarded([&] {
    Device& device = device_of(handle);
    if (bytes == 0) return;
    device.copy(non_null(destination, "destination"), non_null(source, "source"), bytes,
                handle->stream);
  });
}

hipdnnStatus_t hipdnnSynchronize_ext(hipdnnHandle_t handle) {
  return guarded([&] { device_of(handle).synchronize(); });
}

hipdnnStatus_t hipdnnRecordEvent_ext(hipdnnHandle_t handle, hipStream_t stream,
                                     hipdnnEvent_ext_t* event) {
  return guarded([&] {
    non_null(event, "event");
    Device& device = device_of(handle);
    *event = new hipdnnEvent{device, record_event(device, stream)};
  });
}

hipdnnStatus_t hipdnnDestroyEvent_ext(hipdnnEvent_ext_t event) {
  return guarded([&] { delete non_null(event, "event"); });
}

hipdnnStatus_t hipdnnGetElapsedTime_ext(hipdnnEvent_ext_t start, hipdnnEvent_ext_t stop,
                                        float* milliseconds) {
  return guarded([&] {
    non_null(milliseconds, "milliseconds");
    if (&non_null(start, "start")->device != &non_null(stop, "stop")->device)
      invalid("the events are on ", start->device.name(), " and on ", stop->device.name());
    start->point->milliseconds_since(*start->point);  // It may be on another stream.
    *milliseconds = stop->point->milliseconds_since(*start->point);
  });
}

hipdnnStatus_t hipdnnGetNumThreads_ext(int64_t* count) {
  return guarded([&] { *non_null(count, "count") = thread_count(); });
}

hipdnnStatus_t hipdnnSetNumThreads_ext(int64_t count) {
  return guarded([&] { set_thread_count(count); });
}

hipdnnStatus_t hipdnnSetLocalNumThreads_ext(int64_t count) {
  return guarded([&] { set_local_thread_count(count); });
}

hipdnnStatus_t hipdnnShareOpenMPThreads_ext(const char* library) {
  return guarded([&] { share_openmp_threads(library); });
}
