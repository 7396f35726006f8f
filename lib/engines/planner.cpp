#include "engines/planner.hpp"

#include <algorithm>

#include "graph/rules.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

// Whether each axis steps over all that the axes with smaller strides span. A ragged tensor's
// offsets stand in for its first axis.
bool has_distinct_elements(const Tensor& tensor) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = tensor.ragged_offsets ? 1 : 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.dims[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < span) return false;
    span += stride * (size - 1);
  }
  return true;
}

// What the rules let pass, but no engine could run safely. `nodes` are in the order of execution.
void check_runnable(const Graph& graph, std::span<const NodePtr> nodes) {
  if (nodes.empty()) invalid("the graph has no operations");
  std::vector<bool> is_written(graph.tensors.size());
  for (const NodePtr& node : nodes) {
    node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      const auto refuse = [&](const auto&... parts) {
        invalid_node(*node, field.name, ", ", describe(*tensor), ", ", parts...);
      };
      const int slot = graph.slot_of(*tensor);
      if (tensor->ragged_offsets && tensor->ragged_offsets->is_by_value())
        refuse("has ragged offsets that are passed by value");
      if (!field.is_output) {
        if (tensor->is_virtual && !is_written[slot]) refuse("is virtual, but no node produces it");
        return;
      }
      if (tensor->is_by_value()) refuse("is an output, so it cannot be passed by value");
      if (!has_distinct_elements(*tensor)) {
        refuse("is an output, so its strides must be positive and not overlap, but dims ",
               list_text(tensor->dims), " have strides ", list_text(tensor->strides));
      }
      is_written[slot] = true;
    });
  }
}

}  // namespace

std::shared_ptr<Plan> Planner::plan(const Engine& engine, const Knobs& knobs) {
  const std::lock_guard lock(mutex_);
  for (const auto& [chosen, plan] : plans_) {
    if (&plan->engine() == &engine && chosen == knobs) return plan;
  }
  if (nodes_.empty()) {
    std::vector<NodePtr> nodes = validate(*graph_, Strictness::runnable);
    check_runnable(*graph_, nodes);
    nodes_ = std::move(nodes);
  }
  Steps steps = engine.plan({*graph_, nodes_, target_, knobs});
  return plans_.emplace_back(knobs, std::make_shared<Plan>(graph_, engine, std::move(steps)))
      .second;
}

std::vector<Verdict> Planner::ask_engines() {
  std::vector<Verdict> verdicts;
  for (const Engine& engine : all_engines()) {
    try {
      verdicts.push_back({&engine, HIPDNN_STATUS_SUCCESS, "", plan(engine)});
    } catch (const Error& error) {
      verdicts.push_back({&engine, error.status(), error.what()});
    }
  }
  return verdicts;
}

std::shared_ptr<Plan> Planner::best() {
  const std::vector<Verdict> verdicts = ask_engines();
  const std::vector<const Engine*> engines = willing_engines(verdicts);
  if (!engines.empty()) return plan(*engines.front());
  std::string reasons;
  for (const Verdict& verdict : verdicts)
    reasons += concat("\n  ", verdict.engine->name, ": ", verdict.reason);
  unsupported("no engine runs this graph:", reasons);
}

std::vector<const Engine*> willing_engines(const std::vector<Verdict>& verdicts) {
  std::vector<const Engine*> engines;
  for (const Verdict& verdict : verdicts) {
    if (verdict.is_yes()) {
      engines.push_back(verdict.engine);
    } else if (verdict.status != HIPDNN_STATUS_NOT_SUPPORTED) {
      throw Error(verdict.status, verdict.reason);
    }
  }
  return engines;
}

}  // namespace hipdnn
