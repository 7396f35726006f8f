#include "planner/planner.hpp"

#include <algorithm>

#include "graph/rules.hpp"
#include "support/printable.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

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
      // A ragged tensor's offsets replace its first axis. A virtual view gets other strides.
      const Tensor* const x = is_view(*node) ? node->get(View::x) : nullptr;
      const bool is_alias = x && tensor->is_virtual && x->type == tensor->type && !x->is_by_value();
      if (!is_alias && !has_distinct_elements(*tensor, tensor->ragged_offsets ? 1 : 0)) {
        refuse("is an output, so its strides must be positive and not overlap, but dims ",
               list_text(tensor->dims), " have strides ", list_text(tensor->strides));
      }
      is_written[slot] = true;
    });
  }
}

constexpr size_t kMostKeptPlans = 64;

// Settings that need less workspace, fastest first.
std::vector<Knobs> leaner(Knobs knobs, const Choices& choices) {
  std::vector<Knobs> ways;
  for (knobs.split_cap = choices.automatic_splits / 2; knobs.split_cap > 0; knobs.split_cap /= 2)
    ways.push_back(knobs);
  knobs.split_cap = 1;
  knobs.saves_workspace = true;
  ways.push_back(knobs);
  knobs.deterministic = 1;  // atomic adds need accumulators in the workspace
  ways.push_back(knobs);
  return ways;
}

void require_honoured(const Plan& plan) {
  const auto require = [](const char* knob, int64_t value, int64_t most) {
    if (value > most)
      unsupported("the knob \"", knob, "\" goes from 0 to ", most, " for this graph, not to ",
                  value);
  };
  const Knobs& knobs = plan.knobs();
  const Choices choices = plan.choices();
  require("tile", knobs.tile, choices.tiles);
  require("splits", knobs.splits, choices.most_splits);
  if (int64_t(plan.workspace_size()) > knobs.workspace_limit) {
    unsupported("the graph needs a workspace of ", plan.workspace_size(),
                " bytes, over the limit of ", knobs.workspace_limit);
  }
}

}  // namespace

void Planner::check_graph() {
  const std::lock_guard lock(mutex_);
  if (!nodes_.empty()) return;
  std::vector<NodePtr> nodes = validate(*graph_, Strictness::runnable);
  check_runnable(*graph_, nodes);
  nodes_ = std::move(nodes);
}

std::shared_ptr<Plan> Planner::plan(const Engine& engine, const Knobs& knobs) {
  check_graph();
  if (!engine.runs_on(target_)) unsupported(engine.refusal_of(target_));
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<Plan>& plan : plans_) {
    if (&plan->engine() == &engine && plan->knobs() == knobs) return plan;
  }
  std::shared_ptr<Plan> plan = fit(engine, knobs);
  require_honoured(*plan);
  if (plans_.size() == kMostKeptPlans) plans_.pop_back();
  return plans_.emplace_back(std::move(plan));
}

size_t Planner::least_workspace(const Engine& engine) {
  plan(engine);  // which checks the graph and the target
  return fit(engine, {.workspace_limit = 0})->workspace_size();
}

std::shared_ptr<Plan> Planner::fit(const Engine& engine, const Knobs& knobs) const {
  const Rewritten rewritten = rewrite(graph_, nodes_, target_, knobs.fuse);
  const auto plan_with = [&](const Knobs& way) {
    return std::make_shared<Plan>(graph_, rewritten, engine, knobs,
                                  engine.plan({*rewritten.graph, rewritten.nodes, target_, way}));
  };
  std::shared_ptr<Plan> leanest = plan_with(knobs);
  for (const Knobs& way : leaner(knobs, leanest->choices())) {
    if (int64_t(leanest->workspace_size()) <= knobs.workspace_limit) break;
    try {
      std::shared_ptr<Plan> plan = plan_with(way);
      if (plan->workspace_size() < leanest->workspace_size()) leanest = std::move(plan);
    } catch (const Error& error) {
      if (error.status() != HIPDNN_STATUS_NOT_SUPPORTED) throw;
    }
  }
  return leanest;
}

std::vector<Verdict> Planner::ask_engines() {
  std::vector<Verdict> verdicts;
  for (const Engine& engine : all_engines()) {
    try {
      check_graph();
      // Tested here, since plan() would throw, and an exception takes longer than planning.
      if (engine.runs_on(target_)) {
        verdicts.push_back({&engine, HIPDNN_STATUS_SUCCESS, "", plan(engine)});
      } else {
        verdicts.push_back({&engine, HIPDNN_STATUS_NOT_SUPPORTED, engine.refusal_of(target_)});
      }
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
    reasons += concat(reasons.empty() ? "  " : "\n  ", verdict.engine->name, ": ", verdict.reason);
  throw DetailedError(HIPDNN_STATUS_NOT_SUPPORTED, "no engine runs this graph:", reasons);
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
