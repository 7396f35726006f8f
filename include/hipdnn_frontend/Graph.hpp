// A graph: add operations, mark the outputs, and then build and execute it, or save it.
#pragma once

#include <hipdnn_frontend/detail/Draft.hpp>
#include <hipdnn_frontend/detail/GraphOperations.hpp>
#include <hipdnn_frontend/knob/Knob.hpp>

namespace hipdnn_frontend::graph {

// Threads may execute one graph at once, each with its own handle and workspace.
class Graph : public detail::GraphOperations {
  template <class Json>
  using IfJson = decltype(Json::parse(""));  // nlohmann::json, without its header

 public:
  GraphAttributes graph_attributes;

  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;
  virtual ~Graph() = default;

  Graph& set_name(const std::string& name) { return set(graph_attributes.name, name); }
  Graph& set_compute_data_type(DataType type) {
    return set(graph_attributes.compute_data_type, type);
  }
  Graph& set_intermediate_data_type(DataType type) {
    return set(graph_attributes.intermediate_data_type, type);
  }
  Graph& set_io_data_type(DataType type) { return set(graph_attributes.io_data_type, type); }
  Graph& set_override_shape_enabled(bool enabled) {
    return set(graph_attributes.is_override_shape_enabled, enabled);
  }
  // The engine to try first. An empty name prefers none.
  Graph& set_preferred_engine_id_ext(std::optional<int64_t> id) {
    return set(graph_attributes.preferred_engine_id, id);
  }
  Graph& set_preferred_engine_id_ext(const std::string& name) {
    return set_preferred_engine_id_ext(name.empty() ? std::nullopt
                                                    : std::optional(detail::engine_id_of(name)));
  }

  const std::string& get_name() const { return graph_attributes.name; }
  DataType get_compute_data_type() const { return graph_attributes.compute_data_type; }
  DataType get_intermediate_data_type() const { return graph_attributes.intermediate_data_type; }
  DataType get_io_data_type() const { return graph_attributes.io_data_type; }
  bool is_override_shape_enabled() const { return graph_attributes.is_override_shape_enabled; }
  std::optional<int64_t> get_preferred_engine_id_ext() const {
    return graph_attributes.preferred_engine_id;
  }

  // Tensors

  static detail::TensorPtr tensor(const TensorAttributes& attributes) {
    return std::make_shared<TensorAttributes>(attributes);
  }
  static detail::TensorPtr tensor_like(const detail::TensorPtr& model,
                                       const std::string& name = "") {
    return tensor(TensorAttributes(*model).clear_uid().set_name(name));
  }

  // All tensors have a uid once the graph is built or saved.
  std::unordered_map<int64_t, detail::TensorPtr> getTensorsByUid() const {
    std::unordered_map<int64_t, detail::TensorPtr> tensors;
    for (const detail::TensorPtr& each : detail::tensors_of(_sub_nodes)) {
      if (each->has_uid()) tensors[each->get_uid()] = each;
    }
    return tensors;
  }
  std::unordered_map<std::string, detail::TensorPtr> getTensorsByName() const {
    std::unordered_map<std::string, detail::TensorPtr> tensors;
    for (const detail::TensorPtr& each : detail::tensors_of(_sub_nodes))
      tensors[each->get_name()] = each;
    return tensors;
  }

  // Checking

  Error checkNoDuplicateTensorIds() const {
    return detail::guarded([&] { detail::Draft{_sub_nodes}; });
  }
  Error topologicallySortGraph() {
    return detail::guarded([&] { _sub_nodes = detail::Draft(_sub_nodes).sorted(); });
  }

  // Sorts the nodes, infers what is unset, and applies every rule. It assigns no uids.
  Error validate() {
    return detail::guarded([&] {
      const auto apply_rules = HIPDNN_FRONTEND_EXTENSION(hipdnnBackendValidateGraph_ext);
      if (_sub_nodes.empty()) return;
      detail::check(apply_rules(sort_and_lower(_sub_nodes, /*keep_uids=*/false).get()));
    });
  }

  // Planning

  Error build(hipdnnHandle_t handle, const detail::Modes& modes = {HeuristicMode::FALLBACK},
              BuildPlanPolicy policy = BuildPlanPolicy::HEURISTICS_CHOICE) {
    HIPDNN_CHECK_ERROR(validate());
    HIPDNN_CHECK_ERROR(build_operation_graph(handle));
    HIPDNN_CHECK_ERROR(create_execution_plans(modes));
    return build_plans(policy);
  }

  // Assigns the missing uids, and gives the graph to the handle's engines. Earlier plans go.
  Error build_operation_graph(hipdnnHandle_t handle) {
    return detail::guarded([&] {
      progress_ = {};
      if (_sub_nodes.empty()) detail::invalid("the graph has no operations");
      detail::Descriptor graph = lower();
      graph.set(HIPDNN_ATTR_OPERATIONGRAPH_HANDLE, HIPDNN_TYPE_HANDLE, 1, &handle);
      graph.finalize();
      progress_.engine_ids = detail::engine_ids_of(handle);
      progress_.graph = std::move(graph);
    });
  }

  // The library has one way to rank engines, which serves every mode.
  Error get_ranked_engine_ids(std::vector<int64_t>& ids, const detail::Modes& = {}) const {
    return detail::guarded([&] { ids = ranked(); });
  }

  Error is_supported_ext(hipdnnHandle_t handle, const detail::Modes& = {}) {
    HIPDNN_CHECK_ERROR(validate());
    HIPDNN_CHECK_ERROR(build_operation_graph(handle));
    return detail::guarded([&] { ranked(); });
  }

  // Chooses the preferred engine if that takes the graph, and otherwise the best.
  Error create_execution_plans(const detail::Modes& = {}) {
    std::vector<int64_t> ids;
    HIPDNN_CHECK_ERROR(get_ranked_engine_ids(ids));
    const std::optional<int64_t> preferred = get_preferred_engine_id_ext();
    if (preferred && std::count(ids.begin(), ids.end(), *preferred))
      return create_execution_plan_ext(*preferred);
    if (preferred) detail::warn("the preferred engine is absent or refuses the graph");
    return create_execution_plan_ext(ids.front());
  }

  // Chooses that engine or none. A knob that it lacks is logged and skipped.
  Error create_execution_plan_ext(int64_t engine, const std::vector<KnobSetting>& settings = {}) {
    progress_.config = {};
    progress_.plan = {};
    std::unordered_map<std::string, Knob> knobs;
    if (!settings.empty()) HIPDNN_CHECK_ERROR(get_knob_lookup_for_engine(engine, knobs));
    std::vector<KnobSetting> known;
    for (const KnobSetting& setting : settings) {
      if (knobs.count(setting.knobId())) {
        known.push_back(setting);
      } else {
        detail::warn("the engine has no knob " + detail::json_string(setting.knobId()));
      }
    }
    return detail::guarded([&] { progress_.config = detail::config_of(engine_of(engine), known); });
  }

  Error check_support() const {
    return detail::guarded([&] { config(); });
  }

  // Compiles the chosen engine's kernels, whatever the policy.
  Error build_plans(BuildPlanPolicy = BuildPlanPolicy::HEURISTICS_CHOICE) {
    return detail::guarded([&] { progress_.plan = detail::plan_of(config()); });
  }

  Error get_knobs_for_engine(int64_t engine, std::vector<Knob>& knobs) const {
    return detail::guarded([&] { knobs = detail::knobs_of(engine_of(engine)); });
  }
  Error get_knob_lookup_for_engine(int64_t engine,
                                   std::unordered_map<std::string, Knob>& knobs) const {
    return detail::guarded([&] {
      knobs.clear();
      for (const Knob& knob : detail::knobs_of(engine_of(engine)))
        knobs.emplace(knob.knobId(), knob);
    });
  }
  Error get_behavior_notes_for_engine(int64_t engine, std::vector<BehaviorNote>& notes) const {
    return detail::guarded([&] {
      notes = engine_of(engine).list<BehaviorNote>(HIPDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                   HIPDNN_TYPE_BEHAVIOR_NOTE);
    });
  }

  // Executing

  Error get_workspace_size(int64_t& bytes) const {
    return detail::guarded([&] { bytes = plan().one(HIPDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE); });
  }
  Error get_execution_plan_engine_id(int64_t& id) const {
    return detail::guarded(
        [&] { id = plan().one(HIPDNN_ATTR_EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT); });
  }

  // Queues the plan on the handle's stream. After set_override_shape_enabled(true), the last three
  // give some tensors other dims and strides for this run.
  Error execute(hipdnnHandle_t handle, const std::unordered_map<int64_t, void*>& buffers,
                void* workspace, const std::vector<int64_t>& override_uids = {},
                const detail::Shapes& dims = {}, const detail::Shapes& strides = {}) const {
    return detail::guarded([&] {
      const detail::Descriptor pack = detail::variant_pack(buffers, workspace);
      detail::override_shapes(pack, override_uids, dims, strides);
      pack.finalize();
      detail::check(hipdnnBackendExecute(handle, plan().get(), pack.get()));
    });
  }
  Error execute(hipdnnHandle_t handle, const std::unordered_map<detail::TensorPtr, void*>& buffers,
                void* workspace) const {
    std::unordered_map<int64_t, void*> by_uid;
    for (const auto& [key, pointer] : buffers) {
      if (!key || !key->has_uid())
        return {ErrorCode::INVALID_VALUE,
                "the variant pack has a tensor that is null or has no uid"};
      by_uid[key->get_uid()] = pointer;
    }
    return execute(handle, by_uid, workspace);
  }

  // Saving, as bytes or as JSON. It assigns the missing uids.

  Error serialize(detail::Bytes& data) const {
    return detail::guarded([&] { data = detail::to_binary(lower().get()); });
  }
  Error serialize(std::string& json) const {
    return detail::guarded([&] {
      json =
          detail::read_sized<char>(hipdnnBackendGetSerializedJsonGraph_ext, lower().get()).data();
    });
  }
  template <class Json, class = IfJson<Json>>
  Error serialize(Json& json) const {
    const auto [text, error] = to_json();
    if (error.is_good()) json = Json::parse(text);
    return error;
  }
  Error serialize_compiled_plan(detail::Bytes& data) const {
    return detail::guarded([&] {
      data = detail::read_sized<uint8_t>(hipdnnBackendGetSerializedExecutionPlan_ext, plan().get());
    });
  }

  std::pair<detail::Bytes, Error> to_binary() const {
    return saved<detail::Bytes>(&Graph::serialize);
  }
  std::pair<std::string, Error> to_json() const { return saved<std::string>(&Graph::serialize); }
  std::pair<detail::Bytes, Error> to_compiled_plan_binary() const {
    return saved<detail::Bytes>(&Graph::serialize_compiled_plan);
  }

  // Loading. With a handle it also builds the operation graph. A failure changes nothing.

  Error deserialize(hipdnnHandle_t handle, const detail::Bytes& data) {
    return detail::guarded([&] { load(handle, detail::from_binary(data).get()); });
  }
  Error deserialize(hipdnnHandle_t handle, const std::string& json) {
    return detail::guarded([&] {
      detail::Descriptor graph;
      detail::check(hipdnnBackendCreateAndDeserializeJsonGraph_ext(graph.receiver(), json.data(),
                                                                   json.size()));
      load(handle, graph.get());
    });
  }
  template <class Json, class = IfJson<Json>>
  Error deserialize(hipdnnHandle_t handle, const Json& json) {
    return deserialize(handle, json.dump());
  }
  template <class Contents>
  Error deserialize(const Contents& contents) {
    return deserialize(nullptr, contents);
  }

  Error from_binary(hipdnnHandle_t handle, const detail::Bytes& data) {
    return deserialize(handle, data);
  }
  Error from_binary(const detail::Bytes& data) { return deserialize(data); }
  Error from_json(hipdnnHandle_t handle, const std::string& json) {
    return deserialize(handle, json);
  }
  Error from_json(const std::string& json) { return deserialize(json); }

  // Takes a saved plan, bare or in a container, to execute by uid. The nodes are not changed.
  Error deserialize_compiled_plan(hipdnnHandle_t handle, const detail::Bytes& data) {
    return detail::guarded([&] { progress_.plan = detail::load_plan(handle, data); });
  }
  Error from_compiled_plan_binary(hipdnnHandle_t handle, const detail::Bytes& data) {
    return deserialize_compiled_plan(handle, data);
  }

 protected:
  Error build_operation_graph_via_descriptors(hipdnnHandle_t handle) {
    return build_operation_graph(handle);
  }
  // Null before build_operation_graph. The graph owns it.
  hipdnnBackendDescriptor_t get_raw_graph_descriptor() const { return progress_.graph.get(); }

  Error fromBackendDescriptor(hipdnnBackendDescriptor_t graph) {
    return detail::guarded([&] { load(nullptr, graph); });
  }

 private:
  template <class Member>
  Graph& set(Member& member, const Member& value) {
    member = value;
    return *this;
  }

  template <class Contents>
  std::pair<Contents, Error> saved(Error (Graph::*save)(Contents&) const) const {
    std::pair<Contents, Error> outcome;
    outcome.second = (this->*save)(outcome.first);
    return outcome;
  }

  detail::Descriptor sort_and_lower(detail::Nodes& nodes, bool keep_uids) const {
    for (;;) {  // twice if the order changes, so that the uids follow the order that is saved
      detail::Draft draft(nodes);
      const std::string text = draft.text(graph_attributes);
      if (text == loaded_draft_) return detail::from_binary(loaded_bytes_);
      auto [graph, sorted] = draft.infer(text);
      if (std::exchange(nodes, sorted) != sorted) continue;
      if (keep_uids) draft.keep_uids();
      return std::move(graph);
    }
  }
  detail::Descriptor lower() const {
    detail::Nodes nodes = _sub_nodes;
    return sort_and_lower(nodes, /*keep_uids=*/true);
  }

  void load(hipdnnHandle_t handle, hipdnnBackendDescriptor_t descriptor) {
    Graph graph;
    graph._sub_nodes = detail::lift(descriptor, graph.graph_attributes);
    graph.loaded_bytes_ = detail::to_binary(descriptor);
    graph.loaded_draft_ = detail::Draft(graph._sub_nodes).text(graph.graph_attributes);
    if (handle) {
      if (const Error error = graph.build_operation_graph(handle); error.is_bad()) throw error;
    }
    *this = std::move(graph);
  }

  static const detail::Descriptor& after(const char* step, const detail::Descriptor& made) {
    if (!made.valid()) detail::invalid(std::string("call ") + step + " first");
    return made;
  }
  const detail::Descriptor& finalized() const {
    return after("build_operation_graph", progress_.graph);
  }
  const detail::Descriptor& config() const {
    return after("create_execution_plans", progress_.config);
  }
  const detail::Descriptor& plan() const { return after("build or build_plans", progress_.plan); }
  detail::Descriptor engine_of(int64_t id) const { return detail::engine_of(finalized(), id); }

  // If no engine takes the graph, it throws the reason of each.
  std::vector<int64_t> ranked() const {
    std::vector<int64_t> ids = detail::ranked_engines(finalized());
    if (!ids.empty()) return ids;
    std::string message = "no engine runs this graph:";
    for (const int64_t id : progress_.engine_ids)
      message += "\n  " + detail::guarded([&] { engine_of(id); }).err_msg;
    throw Error(ErrorCode::GRAPH_NOT_SUPPORTED, message);
  }

  struct {
    std::vector<int64_t> engine_ids;  // all of the handle's
    detail::Descriptor graph, config, plan;
  } progress_;

  // Until a loaded graph changes, its bytes stand for it. They hold what a draft would lose: an id,
  // an unset compute type, or the digits of a scale that Python gave as a double.
  std::string loaded_draft_;
  detail::Bytes loaded_bytes_;
};

}  // namespace hipdnn_frontend::graph
