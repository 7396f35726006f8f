// The CPU as a device, and the choice of a device by name.
#include "runtime/device.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "runtime/gpu_device.hpp"
#include "runtime/hip_api.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

class CpuDevice final : public Device {
 public:
  const std::string& name() const override { return name_; }
  const Target& target() const override { return target_; }

  void* allocate(size_t bytes) override {
    void* pointer = nullptr;
    if (posix_memalign(&pointer, 256, std::max<size_t>(bytes, 1)) != 0) {
      fail(HIPDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED, "the host has no room for ", bytes,
           " bytes");
    }
    return pointer;
  }

  void release(void* pointer) override { std::free(pointer); }

  void copy(void* destination, const void* source, size_t bytes, Stream) override {
    if (bytes > 0) std::memmove(destination, source, bytes);
  }

  // Has the kernel read one byte, which reports a GPU's memory where reading it here would crash.
  bool can_access(const void* pointer) override {
    char byte;
    const iovec to{&byte, 1};
    const iovec from{const_cast<void*>(pointer), 1};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
  }

  void synchronize() override {}

 private:
  const std::string name_ = "cpu";
  const Target target_;
};

Device& cpu_device() {
  static CpuDevice& device = *new CpuDevice;
  return device;
}

// Null when the driver or its GPUs are missing. Any other failure is the caller's to see.
GpuDriver* if_present(GpuDriver& (*start)()) {
  try {
    return &start();
  } catch (const Error& error) {
    if (error.status() != HIPDNN_STATUS_NOT_INITIALIZED) throw;
    log(HIPDNN_SEV_INFO, "looking for a default GPU: ", error.what());
    return nullptr;
  }
}

GpuDriver* first_gpu_driver() {
  if (GpuDriver* driver = if_present(cuda_driver)) return driver;
  return hip::may_have_gpu() ? if_present(hip_driver) : nullptr;
}

Device& open_named(std::string_view name, std::string_view origin) {
  if (name == "cpu") return cpu_device();
  const std::string_view kind = name.substr(0, name.find(':'));
  bool well_formed = kind == "cuda" || kind == "hip";
  std::optional<int> ordinal;
  if (kind != name) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + kind.size() + 1, end, ordinal.emplace());
    well_formed &= parsed.ec == std::errc{} && parsed.ptr == end && *ordinal >= 0;
  }
  if (!well_formed) {
    invalid("unknown device \"", name, "\"", origin, ": use \"cpu\", \"cuda:N\" or \"hip:N\"");
  }
  return (kind == "cuda" ? cuda_driver() : hip_driver()).open(ordinal);
}

}  // namespace

Device& open_device(std::string_view name) { return open_named(name, ""); }

Device& default_device() {
  if (const std::string name = environment("HIPDNN_DEVICE"); !name.empty()) {
    return open_named(name, " in HIPDNN_DEVICE");
  }
  static GpuDriver* const driver = first_gpu_driver();
  Device& device = driver ? driver->open(std::nullopt) : cpu_device();
  require_supported(device.target());
  return device;
}

}  // namespace hipdnn
