// A stand-in for libcuda. Like the driver, it refuses most calls from a thread with no context.
#include <vector>

#include "api.hpp"
#include "runtime/cuda_api.hpp"

using namespace hipdnn::cuda;
using namespace simulator;

static int primary_contexts[gpu_count] = {0, 1};  // each holds its GPU's ordinal
static thread_local std::vector<int*> contexts;

template <class Call>
static int in_context(Call call) {
  return contexts.empty() ? status_of("no context is current") : call(*contexts.back());
}

extern "C" {

int cuInit(unsigned) { return success; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuGetErrorName(int, const char** name) { return give(name, last_failure.c_str()); }
int cuGetErrorString(int, const char** words) { return give(words, "simulated"); }
int cuDeviceGetCount(int* count) { return give(count, gpu_count); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const int capability = std::stoi(model().arch.substr(3));
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, capability % 10);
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

int cuDevicePrimaryCtxRetain(int** context, int gpu) {
  return give(context, &primary_contexts[gpu]);
}
int cuCtxGetCurrent(int** context) {
  return give(context, contexts.empty() ? nullptr : contexts.back());
}
int cuCtxGetDevice(int* device) {
  return in_context([&](int gpu) { return give(device, gpu); });
}
int cuCtxSynchronize() {
  return in_context([](int) { return success; });
}
int cuStreamGetId(void* stream, unsigned long long* id) {
  return give(id, reinterpret_cast<unsigned long long>(stream));
}
int cuStreamIsCapturing(void*, int* status) { return give(status, 0); }
int cuStreamSynchronize(void*) { return cuCtxSynchronize(); }

int cuCtxPushCurrent_v2(int* context) {
  if (!context) return status_of("not a context");
  contexts.push_back(context);
  return success;
}

int cuCtxPopCurrent_v2(int** context) {
  return in_context([&](int) {
    *context = contexts.back();
    contexts.pop_back();
    return success;
  });
}

int cuMemAlloc_v2(void** pointer, size_t bytes) {
  return in_context([&](int gpu) {
    *pointer = allocate(bytes, gpu);
    return *pointer ? success : out_of_memory;
  });
}

int cuMemFree_v2(void* pointer) { return status_of(release(pointer) ? "" : "not an allocation"); }

int cuMemcpyAsync(void* to, const void* from, size_t bytes, void*) {
  return in_context([&](int) { return copy(to, from, bytes); });
}

int cuMemsetD8Async(void* pointer, unsigned char value, size_t bytes, void*) {
  return in_context([&](int) { return fill(pointer, value, bytes); });
}

int cuPointerGetAttributes(unsigned count, int* attributes, int** values, const void* pointer) {
  const std::optional<int> gpu = gpu_of(pointer);
  for (unsigned i = 0; i < count; ++i) {
    *values[i] = 0;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && gpu) *values[i] = CU_MEMORYTYPE_DEVICE;
    if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *values[i] = gpu.value_or(-2);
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

int cuModuleLoadData(void** module, const void* image) {
  if (has_no_room_to("load")) return out_of_memory;
  return in_context([&](int) {
    *module = load_module(image);
    return status_of(*module ? "" : "not a kernel image");
  });
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return in_context([&](int gpu) { return get_function(function, module, name, gpu, 48 << 10); });
}

int cuFuncGetAttribute(int* static_shared_bytes, int, void*) {
  return give(static_shared_bytes, 0);
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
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
  return in_context([&](int gpu) { return status_of(run(*function, launch, gpu)); });
}

// No simulated kernel reads a tensor map, so it holds only the address.
int cuTensorMapEncodeTiled(void** map, int, uint32_t, void* base) {
  return in_context([&](int) { return give(map, base); });
}
int cuTensorMapEncodeIm2col(void** map, int type, uint32_t rank, void* base) {
  return cuTensorMapEncodeTiled(map, type, rank, base);
}
}
