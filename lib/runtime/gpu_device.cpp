#include "runtime/gpu_device.hpp"

#include <pthread.h>

#include <atomic>

#include "runtime/kernel_cache.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

std::atomic<bool> forked = false;

}  // namespace

std::vector<Kernel> GpuDevice::load(std::span<const KernelSource> sources) {
  require_not_forked();
  std::vector<Slot*> slots;
  std::map<Slot*, const KernelSource*> distinct;
  for (const KernelSource& source : sources) {
    const std::lock_guard lock(mutex_);
    slots.push_back(&slots_[source.name + '\n' + source.text]);
    distinct.emplace(slots.back(), &source);
  }

  // Every thread takes its locks in the order of their addresses, so none can deadlock.
  std::vector<std::unique_lock<std::mutex>> locks;
  std::vector<Slot*> empty;
  std::vector<KernelSource> missing;
  for (const auto& [slot, source] : distinct) {
    std::unique_lock lock(slot->mutex);
    if (slot->kernel.function) continue;
    locks.push_back(std::move(lock));
    empty.push_back(slot);
    missing.push_back(*source);
  }

  if (!missing.empty()) {
    require_supported(target_);
    std::vector<Compilation> compilations = compile_cached(missing, target_, compiler());
    for (size_t i = 0; i < missing.size(); ++i) {
      empty[i]->binary = std::move(compilations[i].binary);
      empty[i]->kernel = load_binary(empty[i]->binary, missing[i].name);
      empty[i]->kernel.binary = empty[i]->binary;
    }
  }

  std::vector<Kernel> kernels;
  for (const Slot* slot : slots) kernels.push_back(slot->kernel);
  return kernels;
}

Kernel GpuDevice::adopt(const std::string& name, const std::string& binary) {
  require_not_forked();
  const std::lock_guard lock(adopting_);
  const auto [entry, is_new] = adopted_.try_emplace({name, binary});
  if (!is_new) return entry->second;
  try {
    const std::string& kept = entry->first.second;
    return entry->second = {load_binary(kept, name).function, kept};
  } catch (...) {
    adopted_.erase(entry);
    throw;
  }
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

const Gpu* GpuDriver::opened(int ordinal) const {
  const std::lock_guard lock(mutex_);
  return devices_[ordinal].get();
}

void require_not_forked() {
  if (forked.load(std::memory_order_relaxed)) fail_after_fork();
}

void fail_after_fork(std::string_view preface) {
  fail(HIPDNN_STATUS_EXECUTION_FAILED, preface,
       "a GPU cannot be used in a process forked after the driver had started. Start it with "
       "multiprocessing's \"spawn\" method, or use the device \"cpu\"");
}

}  // namespace hipdnn
