// What the CUDA and HIP devices share.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "runtime/compiler.hpp"
#include "runtime/device.hpp"

namespace hipdnn {

// A GPU that keeps the kernels it has loaded.
class GpuDevice : public Gpu {
 public:
  const std::string& name() const final { return name_; }
  const Target& target() const final { return target_; }
  std::vector<Kernel> load(std::span<const KernelSource> sources) final;
  virtual const Compiler& compiler() const = 0;
  Kernel adopt(const std::string& name, const std::string& binary) final;

 protected:
  GpuDevice(std::string name, Target target) : name_(std::move(name)), target_(std::move(target)) {}

  // `binary` lives as long as the process, since a driver may load it lazily.
  virtual Kernel load_binary(const std::string& binary, const std::string& name) = 0;
  [[noreturn]] void fail_to_launch(const LaunchShape& shape, const std::string& cause) const;

 private:
  struct Slot {
    std::mutex mutex;  // held while the kernel is compiled and loaded
    std::string binary;
    Kernel kernel;
  };

  const std::string name_;
  const Target target_;
  std::mutex mutex_;
  std::map<std::string, Slot> slots_;  // by name and text, whose includes never change
  std::mutex adopting_;
  std::map<std::pair<std::string, std::string>, Kernel> adopted_;  // by name and binary
};

// A vendor's driver, started.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  int count() const { return int(devices_.size()); }
  // With no ordinal, the calling thread's current GPU.
  Gpu& open(std::optional<int> ordinal);

 protected:
  GpuDriver(std::string prefix, int count);

  const Gpu* opened(int ordinal) const;  // null if it has not been opened
  virtual int current_ordinal() const = 0;
  virtual std::unique_ptr<Gpu> make_device(int ordinal) const = 0;

 private:
  const std::string prefix_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Gpu>> devices_;
};

// Each throws NOT_INITIALIZED, saying what to do, when there is no driver or no GPU.
GpuDriver& cuda_driver();
GpuDriver& hip_driver();

// Drivers do not survive fork(): their threads are gone and their locks may be held. Throws in a
// child of a process that had started one.
void require_not_forked();
[[noreturn]] void fail_after_fork(std::string_view preface = "");

}  // namespace hipdnn
