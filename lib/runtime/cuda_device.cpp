// NVIDIA GPUs. Work is queued in the calling thread's context if that is on the GPU, so a null
// stream means what it means to the caller. Otherwise it is queued in the primary context, which
// PyTorch, CuPy and JAX also use.
//
// Kernels are loaded as libraries, which belong to no context. They therefore run in any context,
// and survive cudaDeviceReset.
#include <atomic>

#include "runtime/cuda_api.hpp"
#include "runtime/gpu_device.hpp"
#include "support/error.hpp"

namespace hipdnn::cuda {
namespace {

std::atomic<Context> last_opened_context = nullptr;

void check(Result result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? HIPDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                                          : HIPDNN_STATUS_EXECUTION_FAILED,
       "CUDA could not ", action, ": ", describe(result));
}

Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

Context current_context() {
  require_not_forked();
  Context context = nullptr;
  check(driver().cuCtxGetCurrent(&context), "read the current context");
  return context;
}

int attribute_of(int device, int which) {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device), "describe the GPU");
  return value;
}

Target query_target(int device) {
  const auto attribute = [&](int which) { return attribute_of(device, which); };
  return {.platform = Platform::cuda,
          .arch = concat("sm_", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .lanes = attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE),
          .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)};
}

class CudaEvent final : public Event {
 public:
  CudaEvent() { check(driver().cuEventCreate(&event_, 0), "create an event"); }
  CudaEvent(const CudaEvent&) = delete;
  ~CudaEvent() override { driver().cuEventDestroy_v2(event_); }

  void record(Stream stream) { check(driver().cuEventRecord(event_, stream), "record an event"); }

  float milliseconds_since(const Event& start) const override {
    const ContextScope scope(context_);
    check(driver().cuEventSynchronize(event_), "wait for an event");
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, dynamic_cast<const CudaEvent&>(start).event_,
                                      event_),
          "time two events");
    return milliseconds;
  }

 private:
  const Context context_ = current_context();
  void* event_ = nullptr;
};

class CudaDevice final : public GpuDevice {
 public:
  // The driver's handle for a device is its ordinal.
  explicit CudaDevice(int ordinal)
      : GpuDevice(concat("cuda:", ordinal), query_target(ordinal)), ordinal_(ordinal) {
    last_opened_context = primary_context();
  }

  bool has_primary_context(Context context) const { return context == primary_; }

  void* allocate(size_t bytes) override {
    const ContextScope scope(primary_context());
    Address address = 0;
    const Result result = api_.cuMemAlloc_v2(&address, std::max<size_t>(bytes, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      fail(HIPDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, name(), " has no room for ",
           bytes, " bytes");
    }
    check(result, "allocate memory");
    return reinterpret_cast<void*>(address);
  }

  void release(void* pointer) override {
    if (!pointer) return;
    const ContextScope scope(primary_context());
    check(api_.cuMemFree_v2(address_of(pointer)), "free memory");
  }

  void copy(void* destination, const void* source, size_t bytes, Stream stream) override {
    const ContextScope scope(working_context());
    if (bytes > 0) {
      check(api_.cuMemcpyAsync(address_of(destination), address_of(source), bytes, stream),
            "copy memory");
    }
    check(api_.cuStreamSynchronize(stream), "finish the stream's work");
  }

  bool can_access(const void* pointer) override {
    const ContextScope scope(primary_context());
    int type = 0, managed = 0, ordinal = -1;
    Address mapped = 0;  // stays 0 for another GPU's memory, unless peer access is on
    int attributes[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void* values[] = {&type, &managed, &ordinal, &mapped};
    if (api_.cuPointerGetAttributes(4, attributes, values, address_of(pointer)) != CUDA_SUCCESS) {
      return false;
    }
    if (managed || type == CU_MEMORYTYPE_HOST) return true;  // the latter is pinned
    if (type == CU_MEMORYTYPE_DEVICE) return ordinal == ordinal_ || mapped == address_of(pointer);
    return attribute_of(ordinal_, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) &&
           open_device("cpu").can_access(pointer);
  }

  void synchronize() override {
    const auto finish = [&](Context context) {
      const ContextScope scope(context);
      check(api_.cuCtxSynchronize(), "finish the GPU's work");
    };
    finish(primary_context());
    if (const Context context = working_context(); context != primary_) finish(context);
  }

  void enqueue(Kernel kernel, const LaunchShape& shape, const void* argument, size_t,
               Stream stream) override {
    CUlaunchAttribute attributes[2];
    unsigned count = 0;
    if (shape.cluster > 1) {
      attributes[count++] = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, {shape.cluster, 1, 1}};
    }
    if (overlaps_launches_) {
      attributes[count++] = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {1}};
    }
    const CUlaunchConfig config{shape.blocks,       1,      1,          shape.threads, 1, 1,
                                shape.shared_bytes, stream, attributes, count};
    void* parameters[] = {const_cast<void*>(argument)};
    const ContextScope scope(working_context());
    const Result result = api_.cuLaunchKernelEx(&config, kernel.function, parameters, nullptr);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) check(result, "launch a kernel");
    if (result != CUDA_SUCCESS) fail_to_launch(shape, describe(result));
  }

  void fill_zero(void* pointer, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const ContextScope scope(working_context());
    check(api_.cuMemsetD8Async(address_of(pointer), 0, bytes, stream), "clear memory");
  }

  std::unique_ptr<Event> record_event(Stream stream) override {
    primary_context();  // an event needs no memory, so it may be the first call after a reset
    const ContextScope scope(working_context());
    auto event = std::make_unique<CudaEvent>();
    event->record(stream);
    return event;
  }

 private:
  const Compiler& compiler() const override { return nvrtc(driver_version() / 1000); }

  Kernel load_binary(const std::string& binary, const std::string& name) override {
    const ContextScope scope(primary_context());
    const auto check_load = [&](Result result) {
      if (result == CUDA_SUCCESS) return;
      // Only this message needs the compiler, which a trusted saved plan does without.
      check(result, concat("load ", name, ", built by ", compiler().identity(),
                           ", into a driver of version ", driver_version())
                        .c_str());
    };
    Library library = nullptr;
    void *kernel = nullptr, *function = nullptr;
    check_load(
        api_.cuLibraryLoadData(&library, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    check_load(api_.cuLibraryGetKernel(&kernel, library, name.c_str()));
    // A launch may ask for only 48 KiB unless the limit is raised.
    int static_bytes = 0;
    check_load(api_.cuKernelGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel,
                                         ordinal_));
    check_load(api_.cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         target().shared_bytes - static_bytes, kernel, ordinal_));
    // Puts the code on the GPU now. The driver would otherwise wait for the first launch.
    check_load(api_.cuKernelGetFunction(&function, kernel));
    return {kernel};
  }

  // It is started again if cudaDeviceReset has destroyed it.
  Context primary_context() {
    require_not_forked();
    unsigned flags = 0;
    int is_active = 0;
    check(api_.cuDevicePrimaryCtxGetState(ordinal_, &flags, &is_active), "open the GPU");
    if (Context context = primary_; !is_active || !context) {
      check(api_.cuDevicePrimaryCtxRetain(&context, ordinal_), "open the GPU");
      primary_ = context;
    }
    return primary_;
  }

  Context working_context() {
    const Context current = current_context();
    int device = -1;
    if (current == primary_) return current;
    return api_.cuCtxGetDevice(&device) == CUDA_SUCCESS && device == ordinal_ ? current
                                                                              : primary_context();
  }

  const Driver& api_ = driver();
  const int ordinal_;
  const bool overlaps_launches_ = std::stoi(target().arch.substr(3)) >= 90;
  std::atomic<Context> primary_ = nullptr;
};

class CudaDriver final : public GpuDriver {
 public:
  CudaDriver() : GpuDriver("cuda", start()) {}

 private:
  static int start() {
    int count = 0;
    Result result = driver().cuInit(0);
    if (result == CUDA_ERROR_NOT_INITIALIZED) {
      fail_after_fork(
          concat("CUDA could not start: ", describe(result), ". The usual cause is that "));
    }
    if (result == CUDA_SUCCESS) result = driver().cuDeviceGetCount(&count);
    if (count == 0) {
      fail(HIPDNN_STATUS_NOT_INITIALIZED,
           "the NVIDIA driver has no GPU to offer: ", describe(result),
           ". Check `nvidia-smi` and CUDA_VISIBLE_DEVICES");
    }
    return count;
  }

  int current_ordinal() const override {
    const Context context = current_context();
    if (!context || count() == 1) return 0;
    // The driver cannot name the GPU of a context that has been reset.
    for (int ordinal = 0; ordinal < count(); ++ordinal) {
      const auto* const gpu = static_cast<const CudaDevice*>(opened(ordinal));
      if (gpu && gpu->has_primary_context(context)) return ordinal;
    }
    int device = 0;
    check(driver().cuCtxGetDevice(&device), "read the current GPU");
    return device;
  }

  std::unique_ptr<Gpu> make_device(int ordinal) const override {
    return std::make_unique<CudaDevice>(ordinal);
  }
};

}  // namespace

const Driver& driver() {
  static const Driver& api = *new Driver{SharedLibrary(
      {"libcuda.so.1"}, "NVIDIA GPUs need NVIDIA's driver: install version 525 or later")};
  return api;
}

int driver_version() {
  static const int version = [] {
    int value = 0;
    check(driver().cuDriverGetVersion(&value), "read its version");
    return value;
  }();
  return version;
}

std::string describe(Result result) {
  const char* name = nullptr;
  const char* words = nullptr;
  driver().cuGetErrorName(result, &name);
  driver().cuGetErrorString(result, &words);
  return name && words ? concat(name, " (", words, ")") : concat("error ", result);
}

ContextScope::ContextScope(Context context) {
  if (current_context() == context) return;
  check(driver().cuCtxPushCurrent_v2(context), "make the GPU current");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  Context popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent_v2(&popped);
}

Context any_context() {
  const Context current = current_context();
  return current ? current : last_opened_context.load();
}

}  // namespace hipdnn::cuda

hipdnn::GpuDriver& hipdnn::cuda_driver() {
  static GpuDriver& started = *new cuda::CudaDriver;
  return started;
}
