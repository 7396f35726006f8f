// What the descriptors see of an engine, whether it is built in or a plugin's.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/graph.hpp"
#include "planner/knobs.hpp"

namespace hipdnn {

// The dims and strides that a tensor has in one execution.
struct ShapeOverride {
  int64_t uid;
  Numbers dims, strides;

  bool operator==(const ShapeOverride&) const = default;
};

struct Execution {
  const hipdnnHandle& handle;
  // In the order of the plan's uids, and null where the caller gave none. They may be overwritten.
  std::span<void*> pointers;
  std::span<const int64_t> sizes;  // in the same order, or empty: see Invocation
  void* workspace;
  Stream stream;
  std::span<const ShapeOverride> overrides = {};  // empty unless the graph enabled them
};

// What every plan reports, whether it is built or saved.
struct PlanHeader {
  int64_t engine_id;
  int64_t workspace_size;
  Numbers tensor_uids;
  bool is_override_shape_enabled;
};

inline PlanHeader header_for(const Graph& graph, int64_t engine_id, size_t workspace_size) {
  Numbers uids;
  for (const TensorPtr& tensor : graph.tensors) uids.push_back(tensor->uid);
  return {engine_id, int64_t(workspace_size), std::move(uids),
          graph.attributes.is_override_shape_enabled};
}

// A plan that is ready to run. Threads may share it.
class Executable {
 public:
  Executable(PlanHeader plan_header, Device& plan_device)
      : header(std::move(plan_header)), device(plan_device) {}
  virtual ~Executable() = default;

  virtual void execute(const Execution& execution) const = 0;
  // Refuses memory that the device cannot reach, if the engine knows what it will touch.
  virtual void check_access(std::span<void* const> /*pointers*/, const void* /*workspace*/) const {}
  // The engine's own part of a saved plan. Throws unsupported() if it saves none.
  virtual std::vector<uint8_t> payload() const = 0;

  const PlanHeader header;
  Device& device;
};

// One engine that takes one graph. Threads may share it.
class Offer {
 public:
  virtual ~Offer() = default;

  virtual int64_t engine_id() const = 0;
  virtual std::vector<KnobInfo> knobs() const = 0;
  virtual std::vector<int32_t> behavior_notes() const = 0;

  // Throws invalid() for a knob that the engine lacks, or a value that the knob never takes.
  virtual void check(const KnobSetting& setting) const { check_setting(knobs(), setting); }
  // These two take settings that have passed check().
  virtual size_t workspace_size(const KnobSettings& settings) const = 0;
  virtual std::shared_ptr<const Executable> build(const KnobSettings& settings) const = 0;
};

}  // namespace hipdnn
