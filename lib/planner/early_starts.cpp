#include "planner/early_starts.hpp"

#include "engines/early_starter.hpp"

namespace hipdnn {

void allow_early_starts(const Rewritten& rewritten, Steps& steps) {
  // Every step before the last one that waited has ended. The first waits for unknown work.
  std::vector<int> writers(rewritten.graph->tensors.size(), -1);
  int last_to_wait = 0;
  const auto is_complete = [&](int slot) {
    return writers[rewritten.alias_of(slot).base] < last_to_wait;
  };
  for (int index = 0; index < int(steps.size()); ++index) {
    const auto& [group, step] = steps[index];
    auto* const starter = dynamic_cast<EarlyStarter*>(step.get());
    // A step that copies early counts on running beside this one alone.
    const bool precedes_copy =
        index + 1 < int(steps.size()) && steps[index + 1].step->copied_slot() >= 0;
    if (index == 0 || precedes_copy || !starter || !starter->start_early(is_complete))
      last_to_wait = index;
    for (const NodePtr& node : group.nodes) {
      node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
        if (field.is_output) writers[rewritten.base_of(*tensor)] = index;
      });
    }
  }
}

}  // namespace hipdnn
