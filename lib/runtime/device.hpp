// One interface over the CPU, CUDA and HIP. Devices are opened on first use and live as long as the
// process. Every method is thread safe and leaves the caller's current GPU as it was.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/kernel_source.hpp"
#include "runtime/target.hpp"

namespace hipdnn {

using Stream = void*;

class Device {
 public:
  virtual ~Device() = default;

  virtual const std::string& name() const = 0;  // "cpu", "cuda:0", "hip:1"
  virtual const Target& target() const = 0;

  virtual void* allocate(size_t bytes) = 0;  // aligned to 256 bytes
  virtual void release(void* pointer) = 0;
  // Either side may be host memory. Runs after the work on `stream`, and returns when done.
  virtual void copy(void* destination, const void* source, size_t bytes, Stream stream) = 0;
  // False for an address that this device's code would fault on, such as host memory on a GPU.
  virtual bool can_access(const void* pointer) = 0;
  virtual void synchronize() = 0;
};

// A loaded kernel. It is valid for the life of the process, in every context of its GPU.
struct Kernel {
  void* function = nullptr;
  std::string_view binary = {};          // what it was loaded from
  const KernelSource* source = nullptr;  // in place of those, if its launch is to load it
};

struct LaunchShape {
  unsigned blocks = 1;  // grids and blocks are one-dimensional
  unsigned threads = 1;
  unsigned shared_bytes = 0;  // dynamic shared memory, up to Target::shared_bytes
  unsigned cluster = 1;       // blocks in a cluster (sm_90 and later)
};

// A point in a stream's work.
class Event {
 public:
  virtual ~Event() = default;

  // Waits until the GPU gets here. `start` is an earlier event of the same GPU.
  virtual float milliseconds_since(const Event& start) const = 0;
};

class Gpu : public Device {
 public:
  // Each kernel from memory, else from the disk cache, else compiled; misses compile in parallel.
  virtual std::vector<Kernel> load(std::span<const KernelSource> sources) = 0;
  // A kernel that was compiled elsewhere. It enters no cache, so load() never gives it out.
  virtual Kernel adopt(const std::string& name, const std::string& binary) = 0;

  // These two only queue work, so they can be captured in a CUDA or HIP graph. A kernel may
  // start before the one ahead of it has ended: see kernels/gpu/overlap.h.
  void launch(Kernel kernel, const LaunchShape& shape, const void* argument, size_t argument_bytes,
              Stream stream) {
    if (shape.blocks == 0) return;
    if (kernel.source) kernel = load({kernel.source, 1}).front();
    enqueue(kernel, shape, argument, argument_bytes, stream);
  }
  virtual void fill_zero(void* pointer, size_t bytes, Stream stream) = 0;

  virtual std::unique_ptr<Event> record_event(Stream stream) = 0;

  template <class Argument>
  void launch(Kernel kernel, const LaunchShape& shape, const Argument& argument, Stream stream) {
    launch(kernel, shape, &argument, sizeof argument, stream);
  }

 private:
  virtual void enqueue(Kernel kernel, const LaunchShape& shape, const void* argument,
                       size_t argument_bytes, Stream stream) = 0;
};

// "cpu", "cuda[:N]" or "hip[:N]". A missing driver or GPU is an error that says what to do.
Device& open_device(std::string_view name);

// The device that HIPDNN_DEVICE names, else the current GPU if there is one, else the CPU.
Device& default_device();

}  // namespace hipdnn
