#include "runtime/gpu_device.hpp"

#include <pthread.h>

#include <atomic>

#include "runtime/kernel_cache.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

std::atomic<bool> forked = false;

std::string key_of(const KernelSource& source) { return source.name + '\n' + source.text; }

}  // namespace

std::vector<Kernel> GpuDevice::load(std::span<const KernelSource> sources) {
  require_not_forked();
  std::unique_lock lock(mutex_);
  std::vector<KernelSource> missing;
  for (const KernelSource& source : sources) {
    if (!loaded_.contains(key_of(source))) missing.push_back(source);
  }

  if (!missing.empty()) {
    lock.unlock();
    require_supported(target_);
    std::vector<Compilation> compilations = compile_cached(missing, target_, compiler());
    lock.lock();
    for (size_t i = 0; i < missing.size(); ++i) {
      const auto [slot, is_new] = loaded_.try_emplace(key_of(missing[i]));
      if (!is_new) continue;
      try {
        slot->second.binary = std::move(compilations[i].binary);
        slot->second.kernel = load_binary(slot->second.binary, missing[i].name);
      } catch (...) {
        loaded_.erase(slot);
        throw;
      }
    }
  }

  std::vector<Kernel> kernels;
  for (const KernelSource& source : sources) kernels.push_back(loaded_.at(key_of(source)).kernel);
  return kernels;
}

void GpuDevice::fail_to_launch(const LaunchShape& shape, const std::string& cause) const {
  fail(HIPDNN_STATUS_EXECUTION_FAILED, name_, " could not launch ", shape.blocks, " blocks of ",
       shape.threads, " threads with ", shape.shared_bytes, " bytes of shared memory: ", cause);
}

GpuDriver::GpuDriver(std::string prefix, int count) : prefix_(std::move(prefix)), devices_(count) {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

Gpu& GpuDriver::open(std::optional<int> ordinal) {
  require_not_forked();
  const size_t index = ordinal ? *ordinal : current_ordinal();
  if (index >= devices_.size()) {
    invalid("there is no device ", prefix_, ":", index, ": the last one visible is ", prefix_, ":",
            devices_.size() - 1);
  }
  const std::lock_guard lock(mutex_);
  if (!devices_[index]) devices_[index] = make_device(int(index));
  return *devices_[index];
}

void require_not_forked() {
  if (forked.load(std::memory_order_relaxed)) fail_after_fork();
}

void fail_after_fork() {
  fail(HIPDNN_STATUS_EXECUTION_FAILED,
       "a GPU cannot be used in a process forked after the driver had started. Start it with "
       "multiprocessing's \"spawn\" method, or use the device \"cpu\"");
}

}  // namespace hipdnn
