// AMD GPUs. HIP has one null stream for each GPU, and hipDeviceReset leaves modules loaded, so
// nothing here depends on a context.
#include <unistd.h>

#include "runtime/gpu_device.hpp"
#include "runtime/hip_api.hpp"
#include "support/error.hpp"

namespace hipdnn::hip {
namespace {

// Memory and streams belong to one copy of the runtime, so a copy that is loaded comes first, and
// then the one that PyTorch would load.
std::vector<Path> runtime_candidates() {
  if (const Path chosen = environment("HIPDNN_HIP_LIBRARY"); !chosen.empty()) return {chosen};
  std::vector<Path> candidates = loaded_libraries("libamdhip64");
  std::vector<Path> folders;
  for (const Path& packages : python_package_folders()) {
    folders.insert(folders.end(), {packages / "torch/lib", packages / "_rocm_sdk_core/lib"});
  }
  if (const Path root = environment("ROCM_PATH"); !root.empty()) folders.push_back(root / "lib");
  folders.push_back("/opt/rocm/lib");

  const std::vector<Path> names = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                   "libamdhip64.so.5"};
  for (const Path& folder : folders) {
    for (const Path& name : names) {
      if (access((folder / name).c_str(), F_OK) == 0) candidates.push_back(folder / name);
    }
  }
  candidates.insert(candidates.end(), names.begin(), names.end());
  return candidates;
}

// It also clears the thread's last error, which PyTorch would take for one of its own.
std::string describe(Result result) {
  runtime().hipGetLastError();
  return runtime().hipGetErrorName(result);
}

void check(Result result, const char* action) {
  if (result == hipSuccess) return;
  fail(result == hipErrorOutOfMemory ? HIPDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
                                     : HIPDNN_STATUS_EXECUTION_FAILED,
       "HIP could not ", action, ": ", describe(result));
}

int current_device() {
  require_not_forked();
  int ordinal = 0;
  check(runtime().hipGetDevice(&ordinal), "read the current GPU");
  return ordinal;
}

// Makes a GPU current until the end of the scope.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal) : previous_(current_device()), changed_(previous_ != ordinal) {
    if (changed_) check(runtime().hipSetDevice(ordinal), "make the GPU current");
  }
  DeviceScope(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (changed_) runtime().hipSetDevice(previous_);
  }

 private:
  const int previous_;
  const bool changed_;
};

int attribute_of(int ordinal, int which) {
  int value = 0;
  check(runtime().hipDeviceGetAttribute(&value, which, ordinal), "describe the GPU");
  return value;
}

Target query_target(int ordinal) {
  const auto attribute = [&](int which) { return attribute_of(ordinal, which); };
  hipDeviceProp_t properties{};
  check(runtime().hipGetDeviceProperties(&properties, ordinal), "describe the GPU");
  const std::string arch = properties.gcnArchName;
  return {.platform = Platform::hip,
          .arch = arch.substr(0, arch.find(':')),  // code built with no features runs under any
          .multiprocessors = attribute(hipDeviceAttributeMultiprocessorCount),
          .lanes = attribute(hipDeviceAttributeWarpSize),
          .shared_bytes = attribute(hipDeviceAttributeMaxSharedMemoryPerBlock),
          .l2_bytes = attribute(hipDeviceAttributeL2CacheSize)};
}

class HipEvent final : public Event {
 public:
  HipEvent() { check(runtime().hipEventCreate(&event_), "create an event"); }
  HipEvent(const HipEvent&) = delete;
  ~HipEvent() override { runtime().hipEventDestroy(event_); }

  void record(Stream stream) { check(runtime().hipEventRecord(event_, stream), "record an event"); }

  float milliseconds_since(const Event& start) const override {
    require_not_forked();
    check(runtime().hipEventSynchronize(event_), "wait for an event");
    float milliseconds = 0;
    check(runtime().hipEventElapsedTime(&milliseconds, dynamic_cast<const HipEvent&>(start).event_,
                                        event_),
          "time two events");
    return milliseconds;
  }

 private:
  void* event_ = nullptr;
};

class HipDevice final : public GpuDevice {
 public:
  explicit HipDevice(int ordinal)
      : GpuDevice(concat("hip:", ordinal), query_target(ordinal)), ordinal_(ordinal) {}

  void* allocate(size_t bytes) override {
    const DeviceScope scope(ordinal_);
    void* pointer = nullptr;
    const Result result = api_.hipMalloc(&pointer, std::max<size_t>(bytes, 1));
    if (result == hipErrorOutOfMemory) {
      fail(HIPDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, name(), " has no room for ",
           bytes, " bytes: ", describe(result));
    }
    check(result, "allocate memory");
    return pointer;
  }

  void release(void* pointer) override {
    if (!pointer) return;
    const DeviceScope scope(ordinal_);
    check(api_.hipFree(pointer), "free memory");
  }

  void copy(void* destination, const void* source, size_t bytes, Stream stream) override {
    const DeviceScope scope(ordinal_);
    if (bytes > 0) {
      check(api_.hipMemcpyAsync(destination, source, bytes, hipMemcpyDefault, stream),
            "copy memory");
    }
    check(api_.hipStreamSynchronize(stream), "finish the stream's work");
  }

  bool can_access(const void* pointer) override {
    const DeviceScope scope(ordinal_);
    // For ordinary host memory ROCm 5 gives an error, and later releases no device pointer.
    hipPointerAttribute_t found{};
    if (api_.hipPointerGetAttributes(&found, pointer) != hipSuccess) api_.hipGetLastError();
    if (!found.devicePointer) {
      return attribute_of(ordinal_, hipDeviceAttributePageableMemoryAccess) &&
             open_device("cpu").can_access(pointer);
    }
    if (found.device == ordinal_ || found.isManaged || found.hostPointer) return true;
    // HIP tells whether peer access is on only to a caller that turns it on.
    const Result result = api_.hipDeviceEnablePeerAccess(found.device, 0);
    if (result != hipSuccess) api_.hipGetLastError();
    return result == hipSuccess || result == hipErrorPeerAccessAlreadyEnabled;
  }

  void synchronize() override {
    const DeviceScope scope(ordinal_);
    check(api_.hipDeviceSynchronize(), "finish the GPU's work");
  }

  void enqueue(Kernel kernel, const LaunchShape& shape, const void* argument, size_t argument_bytes,
               Stream stream) override {
    if (shape.cluster > 1) fail_to_launch(shape, "AMD GPUs have no clusters");
    if (uint64_t{shape.blocks} * shape.threads > UINT32_MAX) {
      fail_to_launch(shape, "a launch holds under 2^32 threads. Split the batch");
    }
    void* parameters[] = {reinterpret_cast<void*>(HIP_LAUNCH_PARAM_BUFFER_POINTER),
                          const_cast<void*>(argument),
                          reinterpret_cast<void*>(HIP_LAUNCH_PARAM_BUFFER_SIZE), &argument_bytes,
                          reinterpret_cast<void*>(HIP_LAUNCH_PARAM_END)};
    const DeviceScope scope(ordinal_);
    const Result result =
        api_.hipModuleLaunchKernel(kernel.function, shape.blocks, 1, 1, shape.threads, 1, 1,
                                   shape.shared_bytes, stream, nullptr, parameters);
    if (result == hipErrorOutOfMemory) check(result, "launch a kernel");
    if (result != hipSuccess) fail_to_launch(shape, describe(result));
  }

  void fill_zero(void* pointer, size_t bytes, Stream stream) override {
    if (bytes == 0) return;
    const DeviceScope scope(ordinal_);
    check(api_.hipMemsetAsync(pointer, 0, bytes, stream), "clear memory");
  }

  std::unique_ptr<Event> record_event(Stream stream) override {
    const DeviceScope scope(ordinal_);
    auto event = std::make_unique<HipEvent>();
    event->record(stream);
    return event;
  }

 private:
  const Compiler& compiler() const override { return hiprtc(); }

  Kernel load_binary(const std::string& binary, const std::string& name) override {
    const DeviceScope scope(ordinal_);
    Module module = nullptr;
    check(api_.hipModuleLoadData(&module, binary.data()), ("load the kernel " + name).c_str());
    Kernel kernel;
    check(api_.hipModuleGetFunction(&kernel.function, module, name.c_str()),
          ("find the kernel " + name).c_str());
    return kernel;
  }

  const Runtime& api_ = runtime();
  const int ordinal_;
};

class HipDriver final : public GpuDriver {
 public:
  HipDriver() : GpuDriver("hip", start()) {}

 private:
  static int start() {
    int count = 0;
    if (const Result result = runtime().hipGetDeviceCount(&count); result != hipSuccess || !count) {
      fail(HIPDNN_STATUS_NOT_INITIALIZED, "the HIP runtime has no GPU to offer: ", describe(result),
           ". Check `rocminfo`, your access to /dev/kfd, and HIP_VISIBLE_DEVICES");
    }
    return count;
  }

  int current_ordinal() const override { return current_device(); }

  std::unique_ptr<Gpu> make_device(int ordinal) const override {
    return std::make_unique<HipDevice>(ordinal);
  }
};

}  // namespace

const Runtime& runtime() {
  static const Runtime& api = *new Runtime{
      SharedLibrary(runtime_candidates(),
                    "AMD GPUs need ROCm's HIP runtime: install ROCm 6 or later, or set "
                    "HIPDNN_HIP_LIBRARY to the path of libamdhip64.so")};
  return api;
}

bool may_have_gpu() {
  // The kernel driver's device on Linux, and its counterpart under WSL.
  return access("/dev/kfd", F_OK) == 0 || access("/dev/dxg", F_OK) == 0 ||
         !environment("HIPDNN_HIP_LIBRARY").empty();
}

}  // namespace hipdnn::hip

hipdnn::GpuDriver& hipdnn::hip_driver() {
  static GpuDriver& started = *new hip::HipDriver;
  return started;
}
