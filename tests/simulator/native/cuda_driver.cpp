// A stand-in for libcuda. Like the driver, it refuses most calls from a thread with no context.
#include <functional>
#include <utility>
#include <vector>

#include "api.hpp"
#include "runtime/cuda_api.hpp"

using namespace hipdnn::cuda;
using namespace simulator;

struct SimulatedContext {
  int gpu;
  bool is_active = false;
  std::function<void()> pending = {};  // queued on its null stream, and not yet run
};

static SimulatedContext primary_contexts[gpu_count] = {{0}, {1}};
static thread_local std::vector<SimulatedContext*> contexts;

template <class Call>
static int in_context(Call call) {
  if (contexts.empty()) return status_of("no context is current");
  return contexts.back()->is_active ? call(contexts.back()->gpu)
                                    : status_of("context is destroyed");
}

// Runs after the work that is queued in the current context, but not after any other context's.
template <class Call>
static int in_stream_order(Call call) {
  return in_context([&](int gpu) {
    if (contexts.back()->pending) std::exchange(contexts.back()->pending, {})();
    return call(gpu);
  });
}

extern "C" {

int cuInit(unsigned) { return success; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorName(int, const char** name) { return give(name, last_failure.c_str()); }
int cuGetErrorString(int, const char** words) { return give(words, "simulated"); }
int cuDeviceGetCount(int* count) { return give(count, gpu_count); }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int capability = std::stoi(model().arch.substr(3));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, capability % 10);
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
      return give(value, can_read("pageable"));
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return give(value, model().lanes);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return give(value, model().l2_bytes);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, model().multiprocessors);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, model().shared_bytes);
  }
  return status_of("unknown attribute");
}

int cuDevicePrimaryCtxRetain(SimulatedContext** context, int gpu) {
  primary_contexts[gpu].is_active = true;
  return give(context, &primary_contexts[gpu]);
}
int cuDevicePrimaryCtxGetState(int gpu, unsigned*, int* is_active) {
  return give(is_active, primary_contexts[gpu].is_active);
}
int cuCtxGetCurrent(SimulatedContext** context) {
  return give(context, contexts.empty() ? nullptr : contexts.back());
}
int cuCtxGetDevice(int* device) {
  return in_context([&](int gpu) { return give(device, gpu); });
}
int cuCtxSynchronize() {
  return in_stream_order([](int) { return success; });
}
int cuStreamGetId(void* stream, unsigned long long* id) {
  return give(id, reinterpret_cast<unsigned long long>(stream));
}
int cuStreamIsCapturing(void*, int* status) { return give(status, 0); }
int cuStreamSynchronize(void*) { return cuCtxSynchronize(); }

int cuCtxPushCurrent_v2(SimulatedContext* context) {
  if (!context) return status_of("not a context");
  contexts.push_back(context);
  return success;
}

int cuCtxPopCurrent_v2(SimulatedContext** context) {
  if (contexts.empty()) return status_of("no context is current");
  *context = contexts.back();
  contexts.pop_back();
  return success;
}

// For tests. These have names of their own, so that a test can never reach a real driver with them.
int simulator_push_new_context(int gpu) {
  return cuCtxPushCurrent_v2(new SimulatedContext{gpu, true});
}
int simulator_reset_gpu(int gpu) { return give(&primary_contexts[gpu].is_active, false); }
int simulator_queue_copy(void* to, const void* from, size_t bytes) {
  return in_stream_order(
      [&](int) { return give(&contexts.back()->pending, [=] { copy(to, from, bytes); }); });
}

int cuMemAlloc_v2(void** pointer, size_t bytes) {
  return in_context([&](int gpu) {
    *pointer = allocate(bytes, gpu);
    return *pointer ? success : out_of_memory;
  });
}

int cuMemFree_v2(void* pointer) { return status_of(release(pointer) ? "" : "not an allocation"); }

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void*) {
  return in_stream_order([&](int) { return copy(to, from, bytes); });
}

int cuMemsetD8Async(void* pointer, unsigned char value, size_t bytes, void*) {
  return in_stream_order([&](int) { return fill(pointer, value, bytes); });
}

int cuPointerGetAttributes(unsigned count, int* attributes, int** values, const void* pointer) {
  const std::optional<int> gpu = gpu_of(pointer);
  for (unsigned i = 0; i < count; ++i) {
    *values[i] = 0;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && gpu) *values[i] = CU_MEMORYTYPE_DEVICE;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *values[i] = gpu.value_or(-2);
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      const bool is_mapped = gpu && (*gpu == contexts.back()->gpu || can_read("peer"));
      *reinterpret_cast<const void**>(values[i]) = is_mapped ? pointer : nullptr;
    }
  }
  return success;
}

int cuEventCreate(void** event, unsigned) {
  return in_context([&](int) { return give(event, new Event); });
}
int cuEventRecord(void* event, void*) {
  return in_context([&](int) { return record(event); });
}
int cuEventSynchronize(void*) { return success; }
int cuEventElapsedTime(float* time, void* start, void* end) { return elapsed(time, start, end); }
int cuEventDestroy_v2(void* event) { return destroy_event(event); }

int cuLibraryLoadData(void** library, const void* image) {
  if (has_no_room_to("load")) return out_of_memory;
  *library = load_module(image);
  return status_of(*library ? "" : "not a kernel image");
}

int cuLibraryGetKernel(void** kernel, void* library, const char* name) {
  return get_function(kernel, library, name, -1, 48 << 10);
}

int cuKernelGetFunction(Function** function, Function* kernel) {
  return in_context([&](int gpu) {
    kernel->gpu = gpu;
    return give(function, kernel);
  });
}

int cuKernelGetAttribute(int* static_shared_bytes, int, void*, int) {
  return give(static_shared_bytes, 0);
}

int cuKernelSetAttribute(int attribute, int value, Function* function, int) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      value > model().shared_bytes) {
    return status_of("invalid attribute");
  }
  return give(&function->shared_limit, value);
}

int cuLaunchKernelEx(const CUlaunchConfig* config, const Function* function, void** parameters,
                     void**) {
  if (has_no_room_to("launch")) return out_of_memory;
  if (config->numAttrs > 0) return status_of("launch attributes are not simulated");
  const Launch launch{config->gridDimX, config->blockDimX, config->sharedMemBytes, parameters[0]};
  return in_stream_order([&](int gpu) { return status_of(run(*function, launch, gpu)); });
}

// No simulated kernel reads a tensor map, so it holds only the address.
int cuTensorMapEncodeTiled(void** map, int, uint32_t, void* base) {
  return in_context([&](int) { return give(map, base); });
}
int cuTensorMapEncodeIm2col(void** map, int type, uint32_t rank, void* base) {
  return cuTensorMapEncodeTiled(map, type, rank, base);
}
}
