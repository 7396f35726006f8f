// The part of the HIP runtime's API that we call, which is the same from ROCm 5 on. tests/runtime
// checks every line against hip_runtime_api.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/shared_library.hpp"

namespace hipdnn::hip {

using Result = int;
using Module = struct OpaqueModule*;

constexpr int hipSuccess = 0;
constexpr int hipErrorOutOfMemory = 2;
constexpr int hipErrorPeerAccessAlreadyEnabled = 704;
constexpr int hipMemcpyDefault = 4;
constexpr int hipDeviceAttributeL2CacheSize = 19;
constexpr int hipDeviceAttributeMultiprocessorCount = 63;
constexpr int hipDeviceAttributePageableMemoryAccess = 65;
constexpr int hipDeviceAttributeMaxSharedMemoryPerBlock = 74;
constexpr int hipDeviceAttributeWarpSize = 87;
constexpr uintptr_t HIP_LAUNCH_PARAM_BUFFER_POINTER = 1;
constexpr uintptr_t HIP_LAUNCH_PARAM_BUFFER_SIZE = 2;
constexpr uintptr_t HIP_LAUNCH_PARAM_END = 3;

// The layout of ROCm 5. Later releases keep it under the suffix R0000.
struct alignas(8) hipDeviceProp_t {
  char unused_head[396];
  char gcnArchName[256];  // "gfx942:sramecc+:xnack-"
  char unused_tail[140];
};

struct hipPointerAttribute_t {
  int unused_type;  // renumbered in ROCm 6
  int device;
  void* devicePointer;
  void* hostPointer;
  int isManaged;
  unsigned allocationFlags;
};

struct Runtime {
  const SharedLibrary library;

  HIPDNN_IMPORT(hipRuntimeGetVersion, Result(int*));
  HIPDNN_IMPORT(hipGetErrorName, const char*(Result));
  HIPDNN_IMPORT(hipGetLastError, Result());
  HIPDNN_IMPORT(hipGetDeviceCount, Result(int*));
  HIPDNN_IMPORT(hipGetDevice, Result(int*));
  HIPDNN_IMPORT(hipSetDevice, Result(int));
  HIPDNN_IMPORT(hipDeviceGetAttribute, Result(int*, int, int));
  HIPDNN_IMPORT(hipDeviceEnablePeerAccess, Result(int, unsigned));
  HIPDNN_IMPORT(hipDeviceSynchronize, Result());
  HIPDNN_IMPORT(hipMalloc, Result(void**, size_t));
  HIPDNN_IMPORT(hipFree, Result(void*));
  HIPDNN_IMPORT(hipMemcpyAsync, Result(void*, const void*, size_t, int, void*));
  HIPDNN_IMPORT(hipMemsetAsync, Result(void*, int, size_t, void*));
  HIPDNN_IMPORT(hipPointerGetAttributes, Result(hipPointerAttribute_t*, const void*));
  HIPDNN_IMPORT(hipStreamSynchronize, Result(void*));
  HIPDNN_IMPORT(hipEventCreate, Result(void**));
  HIPDNN_IMPORT(hipEventRecord, Result(void*, void*));
  HIPDNN_IMPORT(hipEventSynchronize, Result(void*));
  HIPDNN_IMPORT(hipEventElapsedTime, Result(float*, void*, void*));
  HIPDNN_IMPORT(hipEventDestroy, Result(void*));
  HIPDNN_IMPORT(hipModuleLoadData, Result(Module*, const void*));
  HIPDNN_IMPORT(hipModuleGetFunction, Result(void**, Module, const char*));
  HIPDNN_IMPORT(hipModuleLaunchKernel, Result(void*, unsigned, unsigned, unsigned, unsigned,
                                              unsigned, unsigned, unsigned, void*, void**, void**));

  using GetDeviceProperties = Result(hipDeviceProp_t*, int);
  GetDeviceProperties* hipGetDeviceProperties = library.function<GetDeviceProperties>(
      library.has("hipGetDevicePropertiesR0000") ? "hipGetDevicePropertiesR0000"
                                                 : "hipGetDeviceProperties");
};

// Opens the runtime on first use. That needs no GPU.
const Runtime& runtime();

// False when this machine plainly has no AMD GPU, which spares loading the runtime to ask.
bool may_have_gpu();

}  // namespace hipdnn::hip
