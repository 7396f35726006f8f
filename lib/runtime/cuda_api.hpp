// The part of the CUDA driver's API that we call. tests/runtime checks every line against cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/shared_library.hpp"

namespace hipdnn::cuda {

using Result = int;
using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Library = struct OpaqueLibrary*;

constexpr int CUDA_SUCCESS = 0;
constexpr int CUDA_ERROR_OUT_OF_MEMORY = 2;
constexpr int CUDA_ERROR_NOT_INITIALIZED = 3;
constexpr int CU_DEVICE_ATTRIBUTE_WARP_SIZE = 10;
constexpr int CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16;
constexpr int CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75;
constexpr int CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76;
constexpr int CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS = 88;
constexpr int CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97;
constexpr int CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1;
constexpr int CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
constexpr int CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2;
constexpr int CU_POINTER_ATTRIBUTE_DEVICE_POINTER = 3;
constexpr int CU_POINTER_ATTRIBUTE_IS_MANAGED = 8;
constexpr int CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;
constexpr int CU_MEMORYTYPE_HOST = 1;
constexpr int CU_MEMORYTYPE_DEVICE = 2;
constexpr int CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4;
constexpr int CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6;
constexpr int CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0;
constexpr int CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1;
constexpr int CU_TENSOR_MAP_DATA_TYPE_FLOAT32 = 7;
constexpr int CU_TENSOR_MAP_DATA_TYPE_FLOAT64 = 8;
constexpr int CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11;
constexpr int CU_TENSOR_MAP_INTERLEAVE_NONE = 0;
constexpr int CU_TENSOR_MAP_SWIZZLE_NONE = 0;
constexpr int CU_TENSOR_MAP_SWIZZLE_32B = 1;
constexpr int CU_TENSOR_MAP_SWIZZLE_64B = 2;
constexpr int CU_TENSOR_MAP_SWIZZLE_128B = 3;
constexpr int CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2;
constexpr int CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0;

struct CUlaunchAttribute {
  int id;
  alignas(8) unsigned value[16];  // a union: a cluster's x, y and z, or one flag
};

struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  void* hStream;
  CUlaunchAttribute* attrs;
  unsigned numAttrs;
};

struct Driver {
  const SharedLibrary library;

  HIPDNN_IMPORT(cuInit, Result(unsigned));
  HIPDNN_IMPORT(cuDriverGetVersion, Result(int*));
  HIPDNN_IMPORT(cuGetErrorName, Result(Result, const char**));
  HIPDNN_IMPORT(cuGetErrorString, Result(Result, const char**));
  HIPDNN_IMPORT(cuDeviceGetCount, Result(int*));
  HIPDNN_IMPORT(cuDeviceGetAttribute, Result(int*, int, int));
  HIPDNN_IMPORT(cuDevicePrimaryCtxRetain, Result(Context*, int));
  HIPDNN_IMPORT(cuDevicePrimaryCtxGetState, Result(int, unsigned*, int*));
  HIPDNN_IMPORT(cuCtxGetCurrent, Result(Context*));
  HIPDNN_IMPORT(cuCtxGetDevice, Result(int*));
  HIPDNN_IMPORT(cuCtxPushCurrent_v2, Result(Context));
  HIPDNN_IMPORT(cuCtxPopCurrent_v2, Result(Context*));
  HIPDNN_IMPORT(cuCtxSynchronize, Result());
  HIPDNN_IMPORT(cuMemAlloc_v2, Result(Address*, size_t));
  HIPDNN_IMPORT(cuMemFree_v2, Result(Address));
  HIPDNN_IMPORT(cuMemcpyAsync, Result(Address, Address, size_t, void*));
  HIPDNN_IMPORT(cuMemsetD8Async, Result(Address, unsigned char, size_t, void*));
  HIPDNN_IMPORT(cuPointerGetAttributes, Result(unsigned, int*, void**, Address));
  HIPDNN_IMPORT(cuStreamGetId, Result(void*, unsigned long long*));
  HIPDNN_IMPORT(cuStreamIsCapturing, Result(void*, int*));
  HIPDNN_IMPORT(cuStreamSynchronize, Result(void*));
  HIPDNN_IMPORT(cuEventCreate, Result(void**, unsigned));
  HIPDNN_IMPORT(cuEventRecord, Result(void*, void*));
  HIPDNN_IMPORT(cuEventSynchronize, Result(void*));
  HIPDNN_IMPORT(cuEventElapsedTime, Result(float*, void*, void*));
  HIPDNN_IMPORT(cuEventDestroy_v2, Result(void*));
  HIPDNN_IMPORT(cuLibraryLoadData,
                Result(Library*, const void*, int*, void**, unsigned, int*, void**, unsigned));
  HIPDNN_IMPORT(cuLibraryGetKernel, Result(void**, Library, const char*));
  HIPDNN_IMPORT(cuKernelGetAttribute, Result(int*, int, void*, int));
  HIPDNN_IMPORT(cuKernelSetAttribute, Result(int, int, void*, int));
  HIPDNN_IMPORT(cuKernelGetFunction, Result(void**, void*));
  HIPDNN_IMPORT(cuLaunchKernelEx, Result(const CUlaunchConfig*, void*, void**, void**));
  HIPDNN_IMPORT(cuTensorMapEncodeTiled,
                Result(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*,
                       const uint32_t*, const uint32_t*, int, int, int, int));
  HIPDNN_IMPORT(cuTensorMapEncodeIm2col,
                Result(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const int*,
                       const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int));
};

// Opens the driver on first use.
const Driver& driver();

// 13010 for CUDA 13.1.
int driver_version();

// The result's name and the driver's words for it.
std::string describe(Result result);

// Makes a context current until the end of the scope. It costs one query if it already is.
class ContextScope {
 public:
  explicit ContextScope(Context context);
  ContextScope(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
};

// For calls that need some context but not a particular one: the thread's, else an open GPU's.
Context any_context();

}  // namespace hipdnn::cuda
