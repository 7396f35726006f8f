// Cases that check themselves. They run on the CPU, so host memory serves.
#pragma once

#include "support.hpp"

// y = x + addend
struct Sum : Graph {
  explicit Sum(const T& addend = Graph::tensor(1.f)) {
    set_types(*this, DataType::FLOAT);
    y = pointwise(x, addend, PointwiseAttributes().set_mode(PointwiseMode::ADD));
    y->set_output(true);
  }

  // Through `graph`, which may be a copy that was loaded.
  std::vector<float> run(hipdnnHandle_t handle, const Graph& graph, Pack pack = {}) const {
    std::vector<float> input = {1, 2, 3, 4}, output(4);
    pack.insert({{x->get_uid(), input.data()}, {y->get_uid(), output.data()}});
    EXPECT_OK(graph.execute(handle, pack, nullptr));
    return output;
  }

  const T x = packed({4}, DataType::FLOAT, "x");
  T y;
  using Graph::_sub_nodes;
};

inline void steps_out_of_order(const std::string&) {
  const HipdnnHandlePtr handle = new_handle();
  Sum sum;
  int64_t bytes = 0;
  EXPECT_ERROR(sum.create_execution_plans(), INVALID_VALUE, "call build_operation_graph first");
  EXPECT_ERROR(sum.build_operation_graph(nullptr), INVALID_VALUE, "null");
  EXPECT_OK(sum.build_operation_graph(*handle));
  EXPECT_ERROR(sum.check_support(), INVALID_VALUE, "call create_execution_plans first");
  EXPECT_ERROR(sum.build_plans(), INVALID_VALUE, "call create_execution_plans first");
  EXPECT_ERROR(sum.get_workspace_size(bytes), INVALID_VALUE, "build_plans first");
  EXPECT_OK(sum.build(*handle));
  float data[4] = {};
  const Pack only_x = {{sum.x->get_uid(), data}};
  const std::unordered_map<T, void*> stranger = {{packed({4}), data}};
  EXPECT_ERROR(sum.execute(*handle, only_x, nullptr), INVALID_VALUE, "OUT_0");
  EXPECT_ERROR(sum.execute(*handle, Pack(), nullptr), INVALID_VALUE, "empty");
  EXPECT_ERROR(sum.execute(*handle, stranger, nullptr), INVALID_VALUE, "no uid");
  EXPECT_OK(sum.build_operation_graph(*handle));
  EXPECT_ERROR(sum.execute(*handle, only_x, nullptr), INVALID_VALUE, "build_plans first");
}

inline void bad_graphs(const std::string&) {
  EXPECT_OK(Graph().validate());
  EXPECT_ERROR(Graph().build(*new_handle()), INVALID_VALUE, "no operations");
  EXPECT_ERROR(Sum(packed({3})).validate(), INVALID_VALUE, "Pointwise_0");
  EXPECT_ERROR(Sum(packed({})).validate(), ATTRIBUTE_NOT_SET, "Pointwise_0::IN_1\" has no dims");
  EXPECT_ERROR(Sum(packed({4}, DataType(99))).validate(), INVALID_VALUE, "data_type");
  EXPECT_ERROR(Sum().set_compute_data_type(DataType::NOT_SET).validate(), ATTRIBUTE_NOT_SET,
               "compute");
  EXPECT_ERROR(packed({0})->validate(), INVALID_VALUE, "positive");
  EXPECT_OK(packed({1})->validate());

  Sum null_input, null_in_list, latched;
  null_input.matmul(null_input.x, nullptr, {});
  EXPECT_ERROR(null_input.validate(), ATTRIBUTE_NOT_SET, "Matmul_1");
  null_in_list.custom_op({nullptr}, 0, CustomOpAttributes().set_custom_op_id("acme.op"));
  EXPECT_ERROR(null_in_list.validate(), INVALID_VALUE, "null tensor");
  const T t = packed({1, 1, 1, 1});
  latched.sdpa_backward(t, t, t, t, t, t, SdpaBackwardAttributes().set_sink_token(t));
  EXPECT_ERROR(latched.to_binary().second, INVALID_VALUE, "use set_sink");
}

inline void no_engine(const std::string&) {
  Sum sum;
  const T result = sum.custom_op({sum.y}, 1, CustomOpAttributes().set_custom_op_id("acme.op"))[0];
  result->set_dim({4}).set_stride({1}).set_output(true);
  EXPECT_ERROR(sum.is_supported_ext(*new_handle()), GRAPH_NOT_SUPPORTED, "CPU_ENGINE");
  EXPECT_ERROR(sum.create_execution_plans(), GRAPH_NOT_SUPPORTED,
               "acme.op");  // with no handle left
  EXPECT_OK(Sum().is_supported_ext(*new_handle()));
}

inline void uids_and_order(const std::string&) {
  Sum sorted, reversed;
  for (Sum* each : {&sorted, &reversed}) {
    each->y->set_uid(1);
    each->pointwise(each->y, PointwiseAttributes().set_mode(PointwiseMode::NEG))->set_output(true);
  }
  std::swap(reversed._sub_nodes[0], reversed._sub_nodes[1]);
  EXPECT_OK(sorted.validate());
  EXPECT(!sorted.x->has_uid() && sorted.y->get_dim() == Dims{4});
  EXPECT(sorted.to_binary() == reversed.to_binary());
  EXPECT(reversed.x->get_uid() == 0 && reversed.getTensorsByUid().size() == 4);
  EXPECT(reversed.getTensorsByName().at("Pointwise_1::OUT_0")->get_uid() == 3);
  EXPECT_OK(reversed.topologicallySortGraph());
  EXPECT(reversed._sub_nodes[0]->getNodeName() == "Pointwise_0");

  sorted.x->set_uid(1);
  EXPECT_ERROR(sorted.checkNoDuplicateTensorIds(), INVALID_VALUE, "both have uid 1");
  dynamic_cast<PointwiseNode&>(*reversed._sub_nodes[0]).attributes.set_input_0(reversed.y);
  EXPECT_ERROR(reversed.validate(), INVALID_VALUE, "cycle");
}

inline void scalars(const std::string&) {
  const HipdnnHandlePtr handle = new_handle();
  const auto first_of_sum = [&](const T& addend, const Pack& pack = {}) {
    Sum sum(addend);
    EXPECT_OK(sum.build(*handle));
    return sum.run(*handle, sum, pack)[0];
  };
  const auto retyped = [](auto value, DataType type) {
    return Graph::tensor(TensorAttributes(value).set_data_type(type));
  };
  EXPECT(first_of_sum(Graph::tensor(bfloat16(2.5))) == 3.5f);
  EXPECT(first_of_sum(retyped(0.25, DataType::FLOAT)) == 1.25f);
  EXPECT(first_of_sum(retyped(3, DataType::HALF)) == 4.f);
  EXPECT(first_of_sum(retyped(half(-7.0), DataType::INT64)) == -6.f);
  EXPECT_ERROR(Sum(retyped(0.5, DataType::INT32)).validate(), INVALID_VALUE, "0.5 cannot be");
  EXPECT_ERROR(Sum(retyped(1e30, DataType::INT64)).validate(), INVALID_VALUE, "to INT64");
  EXPECT_ERROR(Sum(retyped(2.f, DataType::FP8_E4M3)).validate(), INVALID_VALUE, "to FP8_E4M3");

  float on_the_host = 9;
  const T parameter = Graph::tensor(TensorAttributes().set_uid(7).set_as_runtime_parameter());
  EXPECT(first_of_sum(parameter, {{7, &on_the_host}}) == 10.f);

  const TensorAttributes two(2.f);
  const bool has_value = two.get_pass_by_value();
  EXPECT(has_value && two.get_pass_by_value<float>() == 2.f && !two.get_pass_by_value<double>());
  EXPECT(!packed({1})->get_pass_by_value());
}

// Converts the floats in one file, and every 16-bit pattern, for Python to check.
template <class Narrow>
void convert(const std::string& name) {
  const Bytes given = read_file("floats");
  std::vector<float> floats(given.size() / sizeof(float));
  std::memcpy(floats.data(), given.data(), given.size());
  write_file(name, std::vector<Narrow>(floats.begin(), floats.end()));
  floats.clear();
  for (int bits = 0; bits < 1 << 16; ++bits) floats.push_back(Narrow::from_bits(bits));
  write_file(name + "-widened", floats);
}

inline void narrow_floats(const std::string&) {
  convert<half>("float16");
  convert<bfloat16>("bfloat16");
}

inline void knobs(const std::string&) {
  const HipdnnHandlePtr handle = new_handle();
  Sum sum;
  std::vector<int64_t> engines;
  EXPECT_OK(sum.build_operation_graph(*handle));
  EXPECT_OK(sum.get_ranked_engine_ids(engines));
  EXPECT(engines ==
         Dims{*sum.set_preferred_engine_id_ext("CPU_ENGINE").get_preferred_engine_id_ext()});
  EXPECT(!sum.set_preferred_engine_id_ext("").get_preferred_engine_id_ext());

  std::unordered_map<std::string, Knob> lookup;
  EXPECT_OK(sum.get_knob_lookup_for_engine(engines[0], lookup));
  const Knob& fuse = lookup.at("fuse");
  const auto& range = dynamic_cast<const IntConstraint&>(*fuse.constraint());
  EXPECT(fuse.valueType() == KnobValueType::INT64 && std::get<int64_t>(fuse.defaultValue()) == 1);
  EXPECT(range.getMinValue() == 0 && range.getMaxValue() == 1 && range.getStep() == 1);
  EXPECT_OK(fuse.validate({"fuse", 0}));
  EXPECT(fuse.validate({"fuse", 2}).is_bad() && fuse.validate({"fuse", "no"}).is_bad());

  std::vector<BehaviorNote> notes;
  EXPECT_OK(sum.get_behavior_notes_for_engine(engines[0], notes));
  EXPECT(notes == std::vector{BehaviorNote::SUPPORTS_EXECUTION_PLAN_SERIALIZATION});

  // Unfused, the virtual sum needs a workspace.
  sum.pointwise(sum.y, PointwiseAttributes().set_mode(PointwiseMode::NEG))->set_output(true);
  sum.y->set_output(false);
  EXPECT_OK(sum.build_operation_graph(*handle));
  for (const int64_t fused : {0, 1}) {
    int64_t bytes = -1, engine = 0;
    EXPECT_OK(sum.create_execution_plan_ext(engines[0], {{"acme.unknown", 0.5}, {"fuse", fused}}));
    EXPECT_OK(sum.build_plans());
    EXPECT_OK(sum.get_workspace_size(bytes));
    EXPECT_OK(sum.get_execution_plan_engine_id(engine));
    EXPECT((bytes == 0) == bool(fused) && engine == engines[0]);
  }
  EXPECT_ERROR(sum.create_execution_plan_ext(123), INVALID_VALUE, "no engine has id 123");
  EXPECT(sum.build_plans().is_bad());
}

// What the frontend uses of nlohmann::json.
struct JsonLike {
  static JsonLike parse(const std::string& text) { return {text}; }
  std::string dump() const { return text; }

  std::string text;
};

inline void saving(const std::string&) {
  const HipdnnHandlePtr handle = new_handle();
  const std::vector<float> expected = {2, 3, 4, 5};
  Sum sum;
  JsonLike json;
  EXPECT_OK(sum.serialize(json));
  Graph loaded;
  EXPECT_OK(loaded.deserialize(*handle, json));
  EXPECT_OK(loaded.create_execution_plans());
  EXPECT_OK(loaded.build_plans());

  EXPECT_ERROR(loaded.from_binary(*handle, {1, 2, 3, 4, 5, 6, 7, 8}), INVALID_VALUE, "");
  EXPECT_ERROR(loaded.from_json("{"), INVALID_VALUE, "JSON");
  EXPECT(loaded.from_binary(Bytes()).is_bad() && loaded.from_json("").is_bad());
  EXPECT(sum.run(*handle, loaded) == expected && loaded.to_binary() == sum.to_binary());

  Graph planned;
  EXPECT_OK(planned.from_compiled_plan_binary(*handle, loaded.to_compiled_plan_binary().first));
  const Graph moved = std::move(planned);
  EXPECT(sum.run(*handle, moved) == expected);

  const std::string id = "\"id\":\"01234567-89ab-cdef-0123-456789abcdef\"";
  EXPECT_OK(loaded.from_json("{" + id + "," + json.text.substr(1)));
  EXPECT_OK(loaded.validate());
  EXPECT(loaded.to_json().first.find(id) != std::string::npos);
  EXPECT(loaded.set_name("changed").to_json().first.find(id) == std::string::npos);
}

inline void overrides(const std::string&) {
  const HipdnnHandlePtr handle = new_handle();
  Sum sum;
  EXPECT_OK(sum.set_override_shape_enabled(true).build(*handle));
  std::vector<float> x = {1, 2, 3, 4}, y(4);
  const Dims uids = {sum.x->get_uid(), sum.y->get_uid()};
  const Pack pack = {{uids[0], x.data()}, {uids[1], y.data()}};
  EXPECT_OK(sum.execute(*handle, pack, nullptr, uids, {{2}, {2}}, {{2}, {1}}));
  EXPECT(y == std::vector<float>{2, 4, 0, 0});
  EXPECT_ERROR(sum.execute(*handle, pack, nullptr, uids, {{2}}, {{1}}), INVALID_VALUE, "one shape");
}

inline void handles(const std::string&) {
  int marker = 0;  // A handle on the CPU only stores its stream.
  const auto stream = reinterpret_cast<hipStream_t>(&marker);
  hipStream_t found = nullptr;
  const auto [handle, error] = create_hipdnn_handle(stream);
  EXPECT_OK(get_hipdnn_handle_stream(handle, &found));
  EXPECT(error.is_good() && found == stream);
  EXPECT_ERROR(setHipdnnHandleStream(nullptr, stream), INVALID_VALUE, "null");

  setenv("HIPDNN_DEVICE", "abacus", 1);
  const auto [none, refusal] = createHipdnnHandle();
  EXPECT(!none && refusal.is_bad() && refusal.get_message().find("abacus") != std::string::npos);
}
