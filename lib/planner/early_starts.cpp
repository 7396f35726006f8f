#include "planner/early_starts.hpp"

#include <algorithm>

#include "engines/early_starter.hpp"

namespace hipdnn {

void allow_early_starts(const Rewritten& rewritten, Steps& steps) {
  // Every step before the last one that waited has ended. The first waits for unknown work.
  std::vector<int> writers(rewritten.graph->tensors.size(), -1);
  int last_to_wait = 0;
  const auto may_be_in_flight = [&](int slot) {
    return writers[rewritten.alias_of(slot).base] >= last_to_wait;
  };
  for (int index = 0; index < int(steps.size()); ++index) {
    const auto& [group, step] = steps[index];
    auto* const starter = dynamic_cast<EarlyStarter*>(step.get());
    const std::vector<int> inputs = starter ? starter->early_inputs() : std::vector<int>();
    if (index > 0 && !inputs.empty() && std::ranges::none_of(inputs, may_be_in_flight)) {
      starter->start_early();
    } else {
      last_to_wait = index;
    }
    for (const NodePtr& node : group.nodes) {
      node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
        if (field.is_output) writers[rewritten.base_of(*tensor)] = index;
      });
    }
  }
}

}  // namespace hipdnn
