#include "planner/executable.hpp"

namespace hipdnn {

PlanHeader header_for(const Graph& graph, int64_t engine_id, size_t workspace_size) {
  Numbers uids;
  for (const TensorPtr& tensor : graph.tensors) uids.push_back(tensor->uid);
  return {engine_id, int64_t(workspace_size), std::move(uids),
          graph.attributes.is_override_shape_enabled};
}

}  // namespace hipdnn
