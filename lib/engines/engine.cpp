#include "engines/engine.hpp"

#include "engines/family.hpp"
#include "graph/operations.hpp"

namespace hipdnn {
namespace {

using Kernels = std::span<const Family>;

std::unique_ptr<Step> plan_node(const Kernels& kernels, const Request& request, const Node& node) {
  if (node.schema->kind == OperationKind::custom_op) {
    unsupported(describe(node), ": no engine has the custom op \"",
                node.get(CustomOp::custom_op_id), "\"");
  }
  for (const Family& family : kernels) {
    if (family.kind != node.schema->kind) continue;
    try {
      std::optional<Fusion> fusion;
      if (family.main_result) fusion.emplace(request.graph, *node.get(*family.main_result));
      return family.plan(
          {request.graph, node, request.target, request.knobs, fusion ? &*fusion : nullptr});
    } catch (const Error& error) {
      const std::string name = describe(node);
      if (std::string_view(error.what()).starts_with(name)) throw;
      fail(error.status(), name, ": ", error.what());
    }
  }
  unsupported(describe(node), ": this operation can be stored, but has no kernels");
}

Steps plan_nodes(const Kernels& kernels, const Request& request) {
  Steps steps;
  for (const NodePtr& node : request.nodes) steps.push_back(plan_node(kernels, request, *node));
  return steps;
}

void require_device(bool is_right, const char* needed, const Target& target) {
  if (is_right) return;
  unsupported("it runs on ", needed, ", and the device is ",
              target.platform == Platform::cpu ? "the CPU" : target.arch);
}

Steps plan_on_cpu(const Request& request) {
  require_device(request.target.platform == Platform::cpu, "the CPU", request.target);
  return plan_nodes(cpu::families(), request);
}

Steps plan_on_gpu(const Request& request) {
  require_device(request.target.platform != Platform::cpu, "a GPU", request.target);
  return plan_nodes(gpu::families(), request);
}

// Takes a graph if it speeds up any node, and leaves the others to the portable kernels.
Steps plan_on_hopper(const Request& request) {
  require_device(request.target.arch == "sm_90", "an sm_90 GPU", request.target);
  Steps steps;
  bool takes_a_node = false;
  std::string first_reason;
  for (const NodePtr& node : request.nodes) {
    try {
      steps.push_back(plan_node(hopper::families(), request, *node));
      takes_a_node = true;
    } catch (const Error& error) {
      if (error.status() != HIPDNN_STATUS_NOT_SUPPORTED) throw;
      if (first_reason.empty()) first_reason = error.what();
      steps.push_back(nullptr);
    }
  }
  // Engines are ranked before the knobs are chosen, so a knob must not lose this one the graph.
  if (!takes_a_node && request.knobs == Knobs{}) unsupported(first_reason);
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!steps[index]) steps[index] = plan_node(gpu::families(), request, *request.nodes[index]);
  }
  return steps;
}

constexpr Engine kEngines[] = {
    {"HOPPER_ENGINE", plan_on_hopper},
    {"GPU_ENGINE", plan_on_gpu},
    {"CPU_ENGINE", plan_on_cpu},
};

}  // namespace

int64_t Engine::id() const {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : name) hash = (hash ^ byte) * 0x100000001b3;
  return int64_t(hash);
}

std::span<const Engine> all_engines() { return kEngines; }

const Engine& engine_with_id(int64_t id) {
  std::string known;
  for (const Engine& engine : kEngines) {
    if (engine.id() == id) return engine;
    known += concat(known.empty() ? "" : ", ", engine.name, " (", engine.id(), ")");
  }
  invalid("no engine has id ", id, "; there are ", known);
}

}  // namespace hipdnn
