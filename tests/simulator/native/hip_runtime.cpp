// A stand-in for libamdhip64.
#include "api.hpp"
#include "runtime/hip_api.hpp"

using namespace hipdnn::hip;
using namespace simulator;

static thread_local int current_gpu = 0;

extern "C" {

int hipRuntimeGetVersion(int* version) { return give(version, 70'000'000); }
const char* hipGetErrorName(int) { return last_failure.c_str(); }
int hipGetLastError() { return success; }
int hipGetDeviceCount(int* count) { return give(count, gpu_count); }
int hipGetDevice(int* gpu) { return give(gpu, current_gpu); }
int hipSetDevice(int gpu) { return give(&current_gpu, gpu); }
int hipDeviceSynchronize() { return success; }
int hipDeviceEnablePeerAccess(int, unsigned) {
  return status_of(can_read("peer") ? "" : "no link");
}
int hipStreamSynchronize(void*) { return success; }

int hipGetDevicePropertiesR0000(hipDeviceProp_t* properties, int) {
  std::strcpy(properties->gcnArchName, (model().arch + ":xnack-").c_str());
  return success;
}

int hipDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute == hipDeviceAttributeWarpSize) return give(value, model().lanes);
  if (attribute == hipDeviceAttributeL2CacheSize) return give(value, model().l2_bytes);
  if (attribute == hipDeviceAttributeMultiprocessorCount)
    return give(value, model().multiprocessors);
  if (attribute == hipDeviceAttributeMaxSharedMemoryPerBlock)
    return give(value, model().shared_bytes);
  if (attribute == hipDeviceAttributePageableMemoryAccess) return give(value, can_read("pageable"));
  return status_of("unknown attribute");
}

int hipMalloc(void** pointer, size_t bytes) {
  *pointer = allocate(bytes, current_gpu);
  return *pointer ? success : out_of_memory;
}

int hipFree(void* pointer) { return status_of(release(pointer) ? "" : "not an allocation"); }
int hipMemcpyAsync(void* to, const void* from, size_t bytes, int, void*) {
  return copy(to, from, bytes);
}
int hipMemsetAsync(void* pointer, int value, size_t bytes, void*) {
  return fill(pointer, value, bytes);
}

int hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  const std::optional<int> gpu = gpu_of(pointer);
  *attributes = {};
  attributes->device = gpu.value_or(-2);
  attributes->devicePointer = gpu ? const_cast<void*>(pointer) : nullptr;
  return success;
}

int hipEventCreate(void** event) { return give(event, new Event); }
int hipEventRecord(void* event, void*) { return record(event); }
int hipEventSynchronize(void*) { return success; }
int hipEventElapsedTime(float* time, void* start, void* end) { return elapsed(time, start, end); }
int hipEventDestroy(void* event) { return destroy_event(event); }

int hipModuleLoadData(void** module, const void* image) {
  if (has_no_room_to("load")) return out_of_memory;
  *module = load_module(image);
  return status_of(*module ? "" : "not a kernel image");
}

int hipModuleGetFunction(void** function, void* module, const char* name) {
  return get_function(function, module, name, current_gpu, model().shared_bytes);
}

int hipModuleLaunchKernel(const Function* function, unsigned blocks, unsigned, unsigned,
                          unsigned threads, unsigned, unsigned, unsigned shared_bytes, void*,
                          void**, void** extra) {
  if (has_no_room_to("launch")) return out_of_memory;
  if (uintptr_t(extra[0]) != HIP_LAUNCH_PARAM_BUFFER_POINTER ||
      uintptr_t(extra[2]) != HIP_LAUNCH_PARAM_BUFFER_SIZE ||
      uintptr_t(extra[4]) != HIP_LAUNCH_PARAM_END ||
      *static_cast<size_t*>(extra[3]) != function->entry->argument_bytes) {
    return status_of("the argument is not the one that the kernel takes");
  }
  return status_of(run(*function, {blocks, threads, shared_bytes, extra[1]}, current_gpu));
}
}
