#include "planner/builtin.hpp"

#include <algorithm>
#include <deque>

#include "planner/reshape.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

// A plan's tile and splits suit only one shape and one device. The other knobs must still hold.
Knobs untuned(Knobs knobs) {
  knobs.tile = knobs.splits = 0;
  return knobs;
}

// With the engine if it takes the graph, else with the best one that does.
std::shared_ptr<Plan> plan_anew(Planner& planner, const Engine& engine, const Knobs& knobs) {
  const std::vector<const Engine*> willing = willing_engines(planner.ask_engines());
  const bool stays = willing.empty() || std::ranges::count(willing, &engine) > 0;
  return planner.plan(stays ? engine : *willing.front(), untuned(knobs));
}

bool is_no_larger(const Graph& graph, const Graph& original) {
  return std::ranges::equal(graph.tensors, original.tensors, [](const auto& a, const auto& b) {
    return std::ranges::equal(a->dims, b->dims, std::less_equal());
  });
}

class BuiltinExecutable final : public Executable {
 public:
  BuiltinExecutable(std::shared_ptr<Plan> plan, Device& plan_device, const SavedKernels& saved = {})
      : Executable(header_for(plan->graph(), plan->engine().id(), plan->workspace_size()),
                   plan_device),
        plan_(plan),
        saved_(header.is_override_shape_enabled ? saved : SavedKernels()) {
    plan->load(device, saved);
  }

  const Plan& plan() const { return *plan_; }

  void execute(const Execution& run) const override {
    if (run.overrides.empty()) return plan_->execute(run);
    const std::shared_ptr<const Plan> plan = plan_for(run.overrides);
    if (int64_t(plan->workspace_size()) <= header.workspace_size) return plan->execute(run);
    std::vector<std::byte> workspace(plan->workspace_size());  // only ever on a CPU
    Execution roomier = run;
    roomier.workspace = workspace.data();
    plan->execute(roomier);
  }

  void check_access(std::span<void* const> pointers, const void* workspace) const override {
    plan_->check_access(pointers, workspace);
  }

  Bytes payload() const override {
    return recipe_to_binary({plan_->shared_graph(), header.engine_id, settings_of(plan_->knobs()),
                             device.target().arch, plan_->saved_kernels()});
  }

 private:
  static constexpr size_t kMostShapes = 64;

  struct Reshaped {
    std::vector<ShapeOverride> overrides;
    std::shared_ptr<const Plan> plan;
  };

  // It must fit the workspace that the caller made for the graph's own shapes. But on a CPU
  // a smaller shape may have larger blocks, and there the plan can allocate without waiting.
  std::shared_ptr<const Plan> plan_for(std::span<const ShapeOverride> overrides) const {
    const std::lock_guard lock(mutex_);
    for (const Reshaped& recent : recent_) {
      if (std::ranges::equal(recent.overrides, overrides)) return recent.plan;
    }
    std::shared_ptr<Plan> plan;
    try {
      const std::shared_ptr<const Graph> graph = reshaped(*plan_, overrides);
      Planner planner(graph, device.target());
      Knobs knobs = plan_->knobs();
      if (device.target().platform != Platform::cpu || !is_no_larger(*graph, plan_->graph()))
        knobs.workspace_limit = header.workspace_size;
      plan = plan_anew(planner, plan_->engine(), knobs);
    } catch (const Error& error) {
      fail(error.status(), "with the variant pack's shapes, ", error.what());
    }
    plan->load(device, saved_);
    if (recent_.size() == kMostShapes) recent_.pop_back();
    recent_.push_front({{overrides.begin(), overrides.end()}, plan});
    return plan;
  }

  const std::shared_ptr<const Plan> plan_;
  const SavedKernels saved_;  // which also serve the plans for other shapes
  mutable std::mutex mutex_;
  mutable std::deque<Reshaped> recent_;
};

class BuiltinOffer final : public Offer {
 public:
  BuiltinOffer(std::shared_ptr<Planner> planner, const Engine& engine, Device& device)
      : planner_(std::move(planner)), engine_(engine), device_(device) {}

  int64_t engine_id() const override { return engine_.id(); }

  std::vector<KnobInfo> knobs() const override {
    return describe_knobs(planner_->plan(engine_)->choices(), planner_->least_workspace(engine_));
  }

  std::vector<int32_t> behavior_notes() const override {
    if (device_.target().platform == Platform::cpu)
      return {HIPDNN_BEHAVIOR_NOTE_SUPPORTS_EXECUTION_PLAN_SERIALIZATION};
    return {HIPDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION, HIPDNN_BEHAVIOR_NOTE_SUPPORTS_GRAPH_CAPTURE,
            HIPDNN_BEHAVIOR_NOTE_SUPPORTS_EXECUTION_PLAN_SERIALIZATION};
  }

  // What the graph allows of one knob depends on the others, so planning checks that.
  void check(const KnobSetting& setting) const override { knobs_from({setting}); }

  size_t workspace_size(const KnobSettings& settings) const override {
    return planner_->plan(engine_, knobs_from(settings))->workspace_size();
  }

  std::shared_ptr<const Executable> build(const KnobSettings& settings) const override {
    return std::make_shared<BuiltinExecutable>(planner_->plan(engine_, knobs_from(settings)),
                                               device_);
  }

 private:
  const std::shared_ptr<Planner> planner_;
  const Engine& engine_;
  Device& device_;
};

}  // namespace

std::shared_ptr<const Offer> builtin_offer(std::shared_ptr<Planner> planner, const Engine& engine,
                                           Device& device) {
  return std::make_shared<BuiltinOffer>(std::move(planner), engine, device);
}

std::shared_ptr<const Executable> restore_builtin(const SavedPlan& saved, const Engine& engine,
                                                  Device& device, SavedCode code) {
  Recipe recipe = recipe_from_binary(saved.payload);
  const PlanHeader implied = header_for(*recipe.graph, recipe.engine_id, 0);
  if (implied.engine_id != saved.header.engine_id ||
      implied.tensor_uids != saved.header.tensor_uids ||
      implied.is_override_shape_enabled != saved.header.is_override_shape_enabled)
    invalid("the saved plan is corrupt: its payload has another engine or other tensors");

  const Target& target = device.target();
  if (recipe.arch.empty() != target.arch.empty()) {
    unsupported("the plan was saved for ", recipe.arch.empty() ? "the CPU" : "a GPU",
                ", but the handle is on ", device.name());
  }
  if (code == SavedCode::ignored || recipe.arch != target.arch) recipe.kernels.clear();

  const Knobs knobs = knobs_from(recipe.settings);
  Planner planner(recipe.graph, target);
  std::shared_ptr<Plan> plan;
  try {
    plan = planner.plan(engine, knobs);
  } catch (const Error& error) {
    if (error.status() != HIPDNN_STATUS_NOT_SUPPORTED) throw;
    plan = plan_anew(planner, engine, knobs);
    log(HIPDNN_SEV_WARN, "the saved plan runs on ", plan->engine().name,
        " with the cost model's choices, since ", engine.name, " says: ", error.what());
  }
  return std::make_shared<BuiltinExecutable>(std::move(plan), device, recipe.kernels);
}

const Plan* builtin_plan(const Executable& executable) {
  const auto* builtin = dynamic_cast<const BuiltinExecutable*>(&executable);
  return builtin ? &builtin->plan() : nullptr;
}

}  // namespace hipdnn
