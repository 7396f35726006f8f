// What the planner asks of an engine, and each engine's list of kernel families.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engines/step.hpp"

namespace hipdnn {

// What an engine is asked to run. The graph has passed every check that all engines share.
struct Request {
  const Graph& graph;
  std::span<const NodePtr> nodes;  // expanded, and in the order of execution
  const Target& target;
  const Knobs& knobs;
};

struct PlannedStep {
  Group group;
  std::unique_ptr<Step> step;
};

using Steps = std::vector<PlannedStep>;  // in the order of execution

struct Family {
  OperationKind kind;
  // Throws unsupported() with the reason, or invalid() for a node that no engine could run. The
  // planner puts the node's name in front. This runs whenever engines are ranked, so it is cheap,
  // and leaves kernel text to Step::sources().
  std::unique_ptr<Step> (*plan)(const Work&);
  // The output that the step hands to an epilogue, and so never makes an Operand of.
  std::optional<Field<const Tensor*>> main_result = std::nullopt;
};

// Null if there is none for the node.
inline const Family* family_of(const Node& node, std::span<const Family> families) {
  for (const Family& family : families) {
    if (family.kind == node.schema->kind) return &family;
  }
  return nullptr;
}

namespace cpu {
std::span<const Family> families();
}
namespace gpu {
std::span<const Family> families();
}
namespace hopper {
std::span<const Family> families();
}

}  // namespace hipdnn
