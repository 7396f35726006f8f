// A graph as one engine's steps, with the layout of its workspace.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "planner/engine.hpp"
#include "planner/misalignment.hpp"
#include "planner/overlap.hpp"

namespace hipdnn {

// Compiled kernels, each under a hash of its whole source.
using SavedKernels = std::map<uint64_t, std::string>;

class Plan {
 public:
  Plan(std::shared_ptr<const Graph> graph, Rewritten rewritten, const Engine& engine,
       const Knobs& knobs, Steps steps);

  const Graph& graph() const { return *graph_; }  // the caller's
  const std::shared_ptr<const Graph>& shared_graph() const { return graph_; }
  const Engine& engine() const { return *engine_; }
  const Knobs& knobs() const { return knobs_; }  // as the caller chose them
  const Steps& steps() const { return steps_; }
  size_t workspace_size() const { return workspace_size_; }
  Choices choices() const;  // the widest of its steps'
  // Every GPU kernel that the plan may launch, step by step.
  std::vector<KernelSource> sources() const;

  // Takes each kernel from `saved` or from the cache, or compiles it. The device must have the
  // plan's target, and be the same each time: only the first call does anything.
  void load(Device& device, const SavedKernels& saved = {});
  SavedKernels saved_kernels() const;  // of a plan that is loaded

  // It fills in the pointers of virtual tensors and stored scalars, and ignores the overrides. Any
  // number of threads may execute at once.
  void execute(const Execution& execution) const;

  // Refuses memory that the device cannot reach. Each pointer costs a driver or system call.
  void check_access(std::span<void* const> pointers, const void* workspace) const;

 private:
  // Where a tensor's pointer comes from.
  struct Binding {
    enum class Source { caller, caller_on_host, workspace, graph, alias } source;
    size_t alignment = 1;  // that the caller's pointer must have
    size_t offset = 0;     // into the workspace
  };

  void bind_and_run(const Execution& execution) const;
  void run_steps(const Execution& execution) const;
  void run_on_copies(const Execution& execution, std::span<const int> slots) const;

  std::shared_ptr<const Graph> graph_;
  Rewritten rewritten_;  // which the steps are for
  const Engine* engine_;
  Knobs knobs_;
  std::mutex loading_;
  Device* device_ = nullptr;
  std::vector<Kernel> kernels_;             // in the order of sources()
  std::vector<KernelSource> lazy_sources_;  // which those not yet loaded point into
  Steps steps_;
  std::vector<Binding> bindings_;        // for each slot of the rewritten graph
  std::vector<size_t> scratch_offsets_;  // one for each step
  size_t workspace_size_ = 0;
  std::vector<int> virtual_ragged_slots_;
  std::vector<Misaligned> misalignment_;    // for each slot, on a CPU
  std::optional<OverlapChecker> overlaps_;  // once it is loaded
};

}  // namespace hipdnn
