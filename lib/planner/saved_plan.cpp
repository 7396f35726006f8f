#include "planner/saved_plan.hpp"

#include <nlohmann/json.hpp>

#include "graph/codec.hpp"
#include "graph/container.hpp"
#include "graph/flat_table.hpp"
#include "planner/knob_codec.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

using flatbuffers::FlatBufferBuilder;

namespace plan_slot {
enum { version, engine_id, workspace_size, tensor_uids, payload, is_override_shape_enabled };
}
namespace recipe_slot {
enum { version, graph, config, arch, kernels };
}
namespace kernel_slot {
enum { source_hash, checksum, binary };
}

constexpr char kRecipeIdentifier[] = "HDPL";
constexpr uint32_t kPlanVersion = 1, kRecipeVersion = 1;

// Aligned, so that another program can read a nested FlatBuffer where it lies.
void write_nested(FlatBufferBuilder& builder, TableWriter& table, int slot, const Bytes& bytes) {
  builder.ForceVectorAlignment(bytes.size(), 1, alignof(int64_t));
  table.vector(slot, bytes);
}

void check_version(const TableReader& table, int slot, uint32_t known, const char* what) {
  if (const uint32_t version = table.scalar<uint32_t>(slot); version != known)
    unsupported(what, " has version ", version, ", and this library reads version ", known);
}

// Empty if there is none.
Bytes plan_in_container(std::span<const uint8_t> bytes) {
  FlatBuffer buffer(bytes);
  const TableReader container = TableReader::root(buffer, "SerializedGraphAndPlan");
  container.vector<uint8_t>(container_slot::graph);  // only to verify it
  return container.vector<uint8_t>(container_slot::plan);
}

SavedPlan read_plan(std::span<const uint8_t> bytes) {
  FlatBuffer buffer(bytes);
  const TableReader table = TableReader::root(buffer, "SerializedExecutionPlan");
  check_version(table, plan_slot::version, kPlanVersion, "the saved plan");
  SavedPlan plan{{table.scalar<int64_t>(plan_slot::engine_id),
                  table.scalar<int64_t>(plan_slot::workspace_size),
                  table.vector<int64_t>(plan_slot::tensor_uids),
                  table.flag(plan_slot::is_override_shape_enabled)},
                 table.vector<uint8_t>(plan_slot::payload)};
  if (plan.payload.empty()) invalid("the saved plan has no payload");
  if (plan.header.tensor_uids.empty()) invalid("the saved plan has no tensor uids");
  if (plan.header.workspace_size < 0) invalid("the saved plan has a negative workspace size");
  return plan;
}

}  // namespace

Bytes plan_to_binary(const SavedPlan& plan) {
  FlatBufferBuilder builder;
  TableWriter table(builder);
  table.scalar(plan_slot::version, kPlanVersion);
  table.scalar(plan_slot::engine_id, plan.header.engine_id);
  table.scalar(plan_slot::workspace_size, plan.header.workspace_size);
  table.vector(plan_slot::tensor_uids, plan.header.tensor_uids);
  write_nested(builder, table, plan_slot::payload, plan.payload);
  table.byte(plan_slot::is_override_shape_enabled, plan.header.is_override_shape_enabled);
  return table.finish_as_root();
}

SavedPlan plan_from_binary(std::span<const uint8_t> bytes) {
  if (!is_container(bytes)) return read_plan(bytes);
  const Bytes plan = plan_in_container(bytes);
  if (plan.empty()) invalid("the container holds a graph, but no plan");
  return read_plan(plan);
}

Bytes container_of(const Bytes& graph, const Bytes& plan) {
  FlatBufferBuilder builder;
  TableWriter table(builder);
  write_nested(builder, table, container_slot::graph, graph);
  write_nested(builder, table, container_slot::plan, plan);
  return table.finish_as_root(kContainerIdentifier);
}

bool holds_a_plan(std::span<const uint8_t> bytes) {
  return is_container(bytes) && !plan_in_container(bytes).empty();
}

Bytes recipe_to_binary(const Recipe& recipe) {
  FlatBufferBuilder builder;
  std::vector<FlatOffset> kernels;
  for (const auto& [source_hash, binary] : recipe.kernels) {
    TableWriter kernel(builder);
    kernel.scalar(kernel_slot::source_hash, source_hash);
    kernel.scalar(kernel_slot::checksum, fnv1a(binary));
    kernel.string(kernel_slot::binary, binary);
    kernels.push_back(kernel.finish());
  }
  TableWriter table(builder);
  table.scalar(recipe_slot::version, kRecipeVersion);
  write_nested(builder, table, recipe_slot::graph, to_binary(*recipe.graph));
  write_nested(builder, table, recipe_slot::config,
               engine_config_to_binary(recipe.engine_id, recipe.settings));
  table.string(recipe_slot::arch, recipe.arch);
  table.vector(recipe_slot::kernels, kernels);
  return table.finish_as_root(kRecipeIdentifier);
}

Recipe recipe_from_binary(std::span<const uint8_t> bytes) {
  if (!has_identifier(bytes, kRecipeIdentifier))
    invalid("the saved plan's payload is corrupt, or not that of a built-in engine");
  FlatBuffer buffer(bytes);
  const TableReader table = TableReader::root(buffer, "plan payload");
  check_version(table, recipe_slot::version, kRecipeVersion, "the saved plan's payload");
  EngineChoice choice = engine_config_from_binary(table.vector<uint8_t>(recipe_slot::config));
  Recipe recipe{std::make_shared<Graph>(from_binary(table.vector<uint8_t>(recipe_slot::graph))),
                choice.engine_id, std::move(choice.settings), table.string(recipe_slot::arch)};
  size_t damaged = 0;
  table.for_each_table(recipe_slot::kernels, "saved kernel", [&](const TableReader& kernel) {
    std::string binary = kernel.string(kernel_slot::binary);
    if (binary.empty() || kernel.field<uint64_t>(kernel_slot::checksum) != fnv1a(binary)) {
      ++damaged;
    } else {
      recipe.kernels[kernel.scalar<uint64_t>(kernel_slot::source_hash)] = std::move(binary);
    }
  });
  if (damaged > 0)
    log(HIPDNN_SEV_WARN, "the saved plan has damaged kernels, which are left out: ", damaged);
  return recipe;
}

std::string describe(const SavedPlan& plan) {
  nlohmann::json json = {{"engine_id", plan.header.engine_id},
                         {"workspace_size", plan.header.workspace_size}};
  if (has_identifier(plan.payload, kRecipeIdentifier)) {
    const Recipe recipe = recipe_from_binary(plan.payload);
    auto knobs = nlohmann::json::object();
    for (const KnobSetting& knob : recipe.settings)
      std::visit([&](const auto& value) { knobs[knob.name] = value; }, knob.value);
    json.update({{"arch", recipe.arch},
                 {"knobs", knobs},
                 {"kernels", recipe.kernels.size()},
                 {"graph", to_json(*recipe.graph)}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace hipdnn
