#include "planner/engine.hpp"

#include <algorithm>

#include "engines/hopper/gemm/plan.hpp"
#include "graph/operations.hpp"
#include "planner/prologues.hpp"
#include "planner/rewriting.hpp"
#include "support/hash.hpp"

namespace hipdnn {
namespace {

using Families = std::span<const Family>;

std::unique_ptr<Step> plan_group(Families families, const Request& request, const Group& group) {
  const Node& node = group.head();
  if (node.schema->kind == OperationKind::custom_op) {
    unsupported(describe(node), ": no engine has the custom op \"",
                node.get(CustomOp::custom_op_id), "\"");
  }
  const Family* family = family_of(node, families);
  if (!family) unsupported(describe(node), ": this operation can be stored, but has no kernels");
  try {
    std::optional<Fusion> fusion, prologue;
    if (group.shape) fusion.emplace(request.graph, group);
    if (group.prologue_result) prologue = Fusion::prologue_of(request.graph, group);
    return family->plan({request.graph, node, request.target, request.knobs,
                         fusion ? &*fusion : nullptr, prologue ? &*prologue : nullptr});
  } catch (const Error& error) {
    const auto is_named = [&](const NodePtr& member) {
      return std::string_view(error.what()).starts_with(describe(*member));
    };
    if (std::ranges::any_of(group.nodes, is_named)) throw;
    fail(error.status(), describe(node), ": ", error.what());
  }
}

// A step for each group, not yet planned.
Steps grouped(Families families, const Request& request) {
  Steps steps;
  for (Group& group : group_nodes(request.graph, request.nodes, families, request.knobs.fuse))
    steps.push_back({std::move(group)});
  return steps;
}

Steps plan_remaining(Families families, const Request& request, Steps steps) {
  std::erase_if(steps, [](const PlannedStep& step) { return is_link(step.group.head()); });
  for (auto& [group, step] : steps) {
    if (!step) step = plan_group(families, request, group);
  }
  return steps;
}

Steps plan_remaining_on_gpu(const Request& request, Steps steps) {
  const auto plan = [&](const Group& group) { return plan_group(gpu::families(), request, group); };
  if (request.knobs.fuse) fuse_prologues(request.graph, steps, plan);
  return plan_remaining(gpu::families(), request, std::move(steps));
}

Steps plan_on_cpu(const Request& request) {
  return plan_remaining(cpu::families(), request, grouped(cpu::families(), request));
}

Steps plan_on_gpu(const Request& request) {
  return plan_remaining_on_gpu(request, grouped(gpu::families(), request));
}

// Takes a graph if it speeds up any node, and leaves the others to the portable kernels.
Steps plan_on_hopper(const Request& request) {
  Steps steps = grouped(gpu::families(), request);
  if (request.knobs.fuse) hopper::fuse_dequantizations(request, steps);
  bool takes_a_node = false;
  std::string first_reason;
  for (auto& [group, step] : steps) {
    if (!step && !family_of(group.head(), hopper::families())) continue;
    try {
      if (!step) step = plan_group(hopper::families(), request, group);
      takes_a_node = true;
    } catch (const Error& error) {
      if (error.status() != HIPDNN_STATUS_NOT_SUPPORTED) throw;
      if (first_reason.empty()) first_reason = error.what();
    }
  }
  // Engines are ranked with the default knobs. Other knobs must not make this one refuse later.
  if (!takes_a_node && request.knobs == Knobs{})
    unsupported(first_reason.empty() ? "it has kernels for none of the nodes" : first_reason);
  return plan_remaining_on_gpu(request, std::move(steps));
}

bool is_cpu(const Target& target) { return target.platform == Platform::cpu; }
bool is_gpu(const Target& target) { return !is_cpu(target); }
bool is_hopper(const Target& target) { return target.arch == "sm_90"; }

constexpr Engine kEngines[] = {
    {"HOPPER_ENGINE", "an sm_90 GPU", is_hopper, plan_on_hopper},
    {"GPU_ENGINE", "a GPU", is_gpu, plan_on_gpu},
    {"CPU_ENGINE", "the CPU", is_cpu, plan_on_cpu},
};

}  // namespace

int64_t Engine::id() const { return id_of(name); }

std::string Engine::refusal_of(const Target& target) const {
  return "it runs on " + std::string(devices) + ", and the device is " +
         (is_cpu(target) ? "the CPU" : target.arch);
}

std::span<const Engine> all_engines() { return kEngines; }

}  // namespace hipdnn
