// A graph as one engine's steps, with the layout of its workspace.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engines/engine.hpp"

namespace hipdnn {

class Plan {
 public:
  // Needs no device and compiles nothing. Throws invalid() for a graph that breaks a rule or could
  // not run safely, and unsupported() for one that this engine does not run on this target.
  Plan(std::shared_ptr<const Graph> graph, const Engine& engine, const Target& target,
       const Knobs& knobs);

  // With the best engine that takes the graph. If none does, the error has each one's reason.
  static Plan best(const std::shared_ptr<const Graph>& graph, const Target& target,
                   const Knobs& knobs = {});

  const Graph& graph() const { return *graph_; }
  const Engine& engine() const { return *engine_; }
  size_t workspace_size() const { return workspace_size_; }
  // Every GPU kernel that the plan may launch, step by step.
  std::vector<KernelSource> sources() const;

  // Compiles the kernels, or finds them in the cache. The device must have the plan's target.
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

  void lay_out_workspace();

  std::shared_ptr<const Graph> graph_;
  const Engine* engine_;
  Device* device_ = nullptr;
  Steps steps_;
  std::vector<Binding> bindings_;
  size_t scratch_offset_ = 0;  // the steps run in turn, so they share what follows the tensors
  size_t workspace_size_ = 0;
};

// An engine's answer for a graph.
struct Verdict {
  const Engine* engine;
  hipdnnStatus_t status;  // SUCCESS, NOT_SUPPORTED, or BAD_PARAM if the graph itself is at fault
  std::string reason;

  bool is_yes() const { return status == HIPDNN_STATUS_SUCCESS; }
};

// Every engine's, best engine first.
std::vector<Verdict> ask_engines(const std::shared_ptr<const Graph>& graph, const Target& target);

// The engines that take the graph, best first. Throws invalid() if the graph is at fault.
std::vector<const Engine*> willing_engines(const std::vector<Verdict>& verdicts);

}  // namespace hipdnn
