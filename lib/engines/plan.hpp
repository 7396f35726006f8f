// A graph as one engine's steps, with the layout of its workspace.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "engines/engine.hpp"

namespace hipdnn {

class Plan {
 public:
  Plan(std::shared_ptr<const Graph> graph, const Engine& engine, Steps steps);

  const Graph& graph() const { return *graph_; }
  const Engine& engine() const { return *engine_; }
  const Steps& steps() const { return steps_; }
  size_t workspace_size() const { return workspace_size_; }
  // Every GPU kernel that the plan may launch, step by step.
  std::vector<KernelSource> sources() const;

  // Compiles the kernels, or finds them in the cache. The device must have the plan's target,
  // and be the same each time: only the first call does anything.
  void load(Device& device);
  const Device& device() const { return *device_; }

  // `pointers` has one entry for each tensor of the graph. Those of virtual tensors and stored
  // scalars are filled in here. Any number of threads may execute at once.
  void execute(std::span<void*> pointers, void* workspace, Stream stream) const;

  // Refuses memory that the device cannot reach. Each pointer costs a driver or system call.
  void check_access(std::span<void* const> pointers, const void* workspace) const;

 private:
  // Where a tensor's pointer comes from.
  struct Binding {
    enum class Source { caller, caller_on_host, workspace, graph } source;
    size_t alignment = 1;  // that the caller's pointer must have
    size_t offset = 0;     // into the workspace
  };

  std::shared_ptr<const Graph> graph_;
  const Engine* engine_;
  std::mutex loading_;
  Device* device_ = nullptr;
  Steps steps_;
  std::vector<Binding> bindings_;
  std::vector<size_t> scratch_offsets_;  // one for each step
  size_t workspace_size_ = 0;
};

}  // namespace hipdnn
