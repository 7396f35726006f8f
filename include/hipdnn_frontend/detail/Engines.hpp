// Asks the engines about a finalized graph, has one of them plan it, and runs the plan.
#pragma once

#include <hipdnn_frontend/detail/ScopedHipdnnBackendDescriptor.hpp>
#include <hipdnn_frontend/knob/KnobSetting.hpp>
#include <unordered_map>

namespace hipdnn_frontend::detail {

// The 64-bit FNV-1a hash of the name.
inline int64_t engine_id_of(const std::string& name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char each : name) hash = (hash ^ uint8_t(each)) * 0x100000001b3;
  return int64_t(hash);
}

inline std::vector<int64_t> engine_ids_of(hipdnnHandle_t handle) {
  size_t count = 0, length = 0;
  check(hipdnnGetEngineCount_ext(handle, &count));
  std::vector<int64_t> ids(count);
  for (size_t index = 0; index < count; ++index) {
    check(hipdnnGetEngineInfo_ext(handle, index, &ids[index], nullptr, &length, nullptr, &length,
                                  nullptr, &length, nullptr, &length));
  }
  return ids;
}

// Throws the engine's reason if it refuses the graph.
inline Descriptor engine_of(const Descriptor& graph, int64_t id) {
  Descriptor engine(HIPDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.set(HIPDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
  engine.set(HIPDNN_ATTR_ENGINE_GLOBAL_INDEX, HIPDNN_TYPE_INT64, 1, &id);
  engine.finalize();
  return engine;
}

// The ids of the engines that take the graph, best first.
inline std::vector<int64_t> ranked_engines(const Descriptor& graph) {
  const hipdnnBackendHeurMode_t mode = HIPDNN_HEUR_MODE_FALLBACK;
  const Descriptor heuristic(HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(HIPDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristic.set(HIPDNN_ATTR_ENGINEHEUR_MODE, HIPDNN_TYPE_HEUR_MODE, 1, &mode);
  heuristic.finalize();

  constexpr hipdnnBackendAttributeType_t kDescriptor = HIPDNN_TYPE_BACKEND_DESCRIPTOR;
  std::vector<Descriptor> configs;
  std::vector<hipdnnBackendDescriptor_t> results(
      heuristic.count(HIPDNN_ATTR_ENGINEHEUR_RESULTS, kDescriptor));
  for (auto& each : results) each = configs.emplace_back(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  heuristic.read(HIPDNN_ATTR_ENGINEHEUR_RESULTS, kDescriptor, results.size(), results.data());

  std::vector<int64_t> ids;
  for (const Descriptor& config : configs) {
    config.finalize();
    Descriptor engine;
    config.read(HIPDNN_ATTR_ENGINECFG_ENGINE, kDescriptor, 1, engine.receiver());
    ids.push_back(engine.one(HIPDNN_ATTR_ENGINE_GLOBAL_INDEX));
  }
  return ids;
}

inline Descriptor choice_of(const KnobSetting& setting) {
  constexpr hipdnnBackendAttributeName_t kValue = HIPDNN_ATTR_KNOB_CHOICE_KNOB_VALUE;
  const std::string& id = setting.knobId();
  Descriptor choice(HIPDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
  choice.set(HIPDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, HIPDNN_TYPE_CHAR, id.size(), id.data());
  if (const auto* integer = std::get_if<int64_t>(&setting.value()))
    choice.set(kValue, HIPDNN_TYPE_INT64, 1, integer);
  if (const auto* real = std::get_if<double>(&setting.value()))
    choice.set(kValue, HIPDNN_TYPE_DOUBLE, 1, real);
  if (const auto* text = std::get_if<std::string>(&setting.value()))
    choice.set(kValue, HIPDNN_TYPE_CHAR, text->size(), text->data());
  choice.finalize();
  return choice;
}

inline Descriptor config_of(const Descriptor& engine, const std::vector<KnobSetting>& settings) {
  Descriptor config(HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  config.set(HIPDNN_ATTR_ENGINECFG_ENGINE, engine);
  for (const KnobSetting& setting : settings)
    config.set(HIPDNN_ATTR_ENGINECFG_KNOB_CHOICES, choice_of(setting));
  config.finalize();
  return config;
}

// Compiles the kernels.
inline Descriptor plan_of(const Descriptor& config) {
  Descriptor plan(HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
  plan.finalize();
  return plan;
}

inline Descriptor load_plan(hipdnnHandle_t handle, const Bytes& data) {
  Descriptor plan;
  check(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, plan.receiver(), data.data(),
                                                           data.size()));
  return plan;
}

// It is not finalized.
inline Descriptor variant_pack(const std::unordered_map<int64_t, void*>& buffers, void* workspace) {
  std::vector<int64_t> uids;
  std::vector<void*> pointers;
  for (const auto& [uid, pointer] : buffers) {
    uids.push_back(uid);
    pointers.push_back(pointer);
  }
  if (uids.empty()) invalid("the variant pack is empty");
  Descriptor pack(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
  pack.set(HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS, HIPDNN_TYPE_VOID_PTR, uids.size(), &pointers[0]);
  pack.set(HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, HIPDNN_TYPE_VOID_PTR, 1, &workspace);
  return pack;
}

using Shapes = std::vector<std::vector<int64_t>>;

inline void override_shapes(const Descriptor& pack, const std::vector<int64_t>& uids,
                            const Shapes& dims, const Shapes& strides) {
  if (dims.size() != uids.size() || strides.size() != uids.size())
    invalid("each override uid needs one shape and one list of strides");
  std::vector<int64_t> ranks, all_dims, all_strides;
  for (size_t index = 0; index < uids.size(); ++index) {
    if (dims[index].size() != strides[index].size())
      invalid("the override of uid " + std::to_string(uids[index]) +
              " needs a stride for each dim");
    ranks.push_back(int64_t(dims[index].size()));
    all_dims.insert(all_dims.end(), dims[index].begin(), dims[index].end());
    all_strides.insert(all_strides.end(), strides[index].begin(), strides[index].end());
  }
  pack.set(HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT, uids);
  pack.set(HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_LENGTHS_EXT, ranks);
  pack.set(HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES_EXT, all_dims);
  pack.set(HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES_EXT, all_strides);
}

}  // namespace hipdnn_frontend::detail
