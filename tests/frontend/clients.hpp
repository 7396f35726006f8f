// The calls that two clients of AMD's hipDNN make. A tensor's buffer is the file of its name: it is
// read before a run and written back after it. test_clients.py makes the files and checks them.
#pragma once

#include "support.hpp"

// A tensor called "x=y" shares the buffer of y.
inline void run_on_files(hipdnnHandle_t handle, const Graph& graph) {
  std::unordered_map<std::string, Buffer> buffers;
  Pack pack;
  for (const auto& [uid, tensor] : graph.getTensorsByUid()) {
    if (tensor->get_is_virtual() || tensor->get_pass_by_value()) continue;
    const std::string name = tensor->get_name().substr(tensor->get_name().find('=') + 1);
    pack[uid] = buffers.try_emplace(name, handle, read_file(name)).first->second.get();
  }
  int64_t workspace_bytes = -1;
  EXPECT_OK(graph.get_workspace_size(workspace_bytes));
  const Buffer workspace(handle, Bytes(workspace_bytes, 0xff));
  EXPECT_OK(graph.execute(handle, pack, workspace.get()));
  for (const auto& [name, buffer] : buffers) write_file(name, buffer.read());
}

inline DataType type_named(const std::string& name) {
  return name == "float16" ? DataType::HALF : DataType::FLOAT;
}

// hipDNNEP, the execution provider for ONNX Runtime. It numbers its tensors from 1, gives all three
// types of the graph the first input's, shapes each result itself, and takes the steps one by one.
class Provider {
 public:
  explicit Provider(const std::string& type_name) : type(type_named(type_name)) {
    set_types(*graph, type, type);
  }

  T input(const std::string& name, const Dims& dims) {
    const T tensor = packed(dims, type, name);
    tensor->set_uid(next_uid_++).set_is_virtual(false);
    return tensor;
  }

  template <class Value>
  T constant(Value value) {
    const auto tensor = std::make_shared<TensorAttributes>();
    tensor->set_value(value).set_uid(next_uid_++).set_name("constant");
    EXPECT(tensor->get_pass_by_value());
    return tensor;
  }

  T pointwise(PointwiseMode mode, const T& a, const T& b) {
    PointwiseAttributes attributes;
    attributes.set_mode(mode).set_compute_data_type(DataType::FLOAT);
    if (a->get_is_virtual()) a->set_data_type(DataType::FLOAT);
    return graph->pointwise(a, b, attributes);
  }

  void run(const T& y, const Dims& dims, const Dims& strides) {
    y->set_uid(next_uid_++).set_name("y").set_data_type(type).set_is_virtual(false);
    y->set_dim(dims).set_stride(strides);
    const HipdnnHandlePtr handle = new_handle();
    graph->set_preferred_engine_id_ext("FUSILLI_ENGINE");
    EXPECT_OK(graph->validate());
    EXPECT_OK(graph->build_operation_graph(*handle));
    EXPECT_OK(graph->create_execution_plans({HeuristicMode::FALLBACK}));
    EXPECT_OK(graph->check_support());
    EXPECT_OK(graph->build_plans());
    run_on_files(*handle, *graph);
  }
  void run(const T& y, const Dims& dims) { run(y, dims, row_major(dims)); }

  const DataType type;
  const std::unique_ptr<Graph> graph = std::make_unique<Graph>();

 private:
  int64_t next_uid_ = 1;
};

// Channels-last images, with filters that are not.
inline void ep_convolution(const std::string& type) {
  Provider provider(type);
  const T x = provider.input("x", {2, 8, 9, 9}), w = provider.input("w", {16, 8, 3, 3});
  const T bias = provider.input("bias", {16});
  x->set_stride(channels_last(x->get_dim()));
  bias->set_dim({1, 16, 1, 1}).set_stride(channels_last({1, 16, 1, 1}));
  ConvFpropAttributes attributes;
  attributes.set_padding({1, 1})
      .set_stride({2, 2})
      .set_dilation({1, 1})
      .set_convolution_mode(ConvolutionMode::CROSS_CORRELATION)
      .set_compute_data_type(DataType::FLOAT);
  const T y = provider.graph->conv_fprop(x, w, attributes);
  provider.run(provider.pointwise(PointwiseMode::ADD, y, bias), {2, 16, 5, 5},
               channels_last({2, 16, 5, 5}));
}

// 0.5 a b^T + 2 c
inline void ep_gemm(const std::string& type) {
  Provider provider(type);
  const T a = provider.input("a", {24, 32}), b = provider.input("b", {40, 32});
  b->set_dim({32, 40}).set_stride({1, 32});
  T y = provider.graph->matmul(a, b, MatmulAttributes().set_compute_data_type(DataType::FLOAT));
  y = provider.pointwise(PointwiseMode::MUL, y, provider.constant(0.5f));
  const T c =
      provider.pointwise(PointwiseMode::MUL, provider.input("c", {40}), provider.constant(2.f));
  c->set_data_type(DataType::FLOAT);
  provider.run(provider.pointwise(PointwiseMode::ADD, y, c), {24, 40});
}

// sigmoid((x - 1.5) / 3), with constants of the model's own types
inline void ep_pointwise(const std::string& type) {
  Provider provider(type);
  const T one_and_a_half = provider.constant(hipdnn_data_sdk::types::half::from_bits(0x3e00));
  T y = provider.pointwise(PointwiseMode::SUB, provider.input("x", {5, 7}), one_and_a_half);
  y = provider.pointwise(PointwiseMode::DIV, y, provider.constant(int32_t{3}));
  y = provider.graph->pointwise(y, PointwiseAttributes().set_mode(PointwiseMode::SIGMOID_FWD));
  provider.run(y, {5, 7});
}

inline void ep_rmsnorm(const std::string& type) {
  Provider provider(type);
  RMSNormAttributes attributes;
  attributes.set_epsilon(provider.constant(1e-5f))
      .set_forward_phase(NormFwdPhase::INFERENCE)
      .set_compute_data_type(DataType::FLOAT);
  const T x = provider.input("x", {6, 32, 1, 1}), scale = provider.input("scale", {1, 32, 1, 1});
  const auto [y, inv_rms] = provider.graph->rmsnorm(x, scale, attributes);
  EXPECT(!inv_rms);
  provider.run(y, x->get_dim());
}

// Grouped-query attention on [batch, tokens, heads * 64], which strides turn into heads.
inline void ep_attention(const std::string& type) {
  Provider provider(type);
  const auto input = [&](const char* name, int64_t heads) {
    const T tensor = provider.input(name, {2, 33, heads * 64});
    tensor->set_dim({2, heads, 33, 64}).set_stride({33 * heads * 64, 64, heads * 64, 1});
    return tensor;
  };
  const T q = input("q", 4), k = input("k", 2), v = input("v", 2);
  SdpaAttributes attributes;
  attributes.set_compute_data_type(DataType::FLOAT);
  attributes.attn_scale_value = 0.2f;
  attributes.causal_mask = true;
  const auto [o, stats] = provider.graph->sdpa(q, k, v, attributes);
  provider.run(o, q->get_dim(), q->get_stride());
}

// With the example plugin.
inline void ep_custom_op(const std::string& plugin) {
  EXPECT_OK(setEnginePluginPaths({plugin}, PluginLoadingMode::ADDITIVE));
  std::vector<std::string> loaded;
  EXPECT_OK(getLoadedEnginePluginPaths(*new_handle(), loaded));
  EXPECT(loaded == std::vector{plugin});

  Provider provider("float32");
  CustomOpAttributes attributes;
  attributes.set_custom_op_id("example.cumsum").set_data({'r', 'e', 'v', 'e', 'r', 's', 'e'});
  provider.run(provider.graph->custom_op({provider.input("x", {3, 5})}, 1, attributes)[0], {3, 5});
}

// PyTorch's branches. They leave the uids to the frontend, and build in one call.

inline void build_and_run(Graph& graph) {
  const HipdnnHandlePtr handle = new_handle();
  EXPECT_OK(graph.build(*handle));
  run_on_files(*handle, graph);
}

inline void torch_convolution(const std::string& type_name) {
  const DataType type = type_named(type_name);
  const Dims x = {2, 8, 9, 9}, w = {16, 8, 3, 3}, y = {2, 16, 5, 5};
  const auto geometry = [](auto attributes) {
    return attributes.set_padding({1, 1}).set_stride({2, 2}).set_dilation({1, 1});
  };

  Graph forward;
  set_types(forward, type);
  const T sum = forward.conv_fprop(packed(x, type, "x"), packed(w, type, "w"),
                                   geometry(Conv_fprop_attributes()));
  sum->set_dim(y).set_stride(row_major(y));
  const auto add =
      Pointwise_attributes().set_mode(PointwiseMode_t::ADD).set_compute_data_type(type);
  forward.pointwise(sum, packed({1, 16, 1, 1}, type, "bias"), add)->set_output(true).set_name("y");
  build_and_run(forward);

  Graph data;
  set_types(data, type);
  const T dx = data.conv_dgrad(packed(y, type, "dy"), packed(w, type, "w"),
                               geometry(Conv_dgrad_attributes()));
  dx->set_dim(x).set_output(true).set_name("dx");
  build_and_run(data);

  Graph filter;
  filter.set_io_data_type(type).set_compute_data_type(DataType_t::FLOAT);
  const T dw = filter.conv_wgrad(packed(y, type, "dy"), packed(x, type, "x"),
                                 geometry(Conv_wgrad_attributes()));
  dw->set_dim(w).set_output(true).set_name("dw");
  build_and_run(filter);
}

inline void torch_batchnorm(const std::string& type_name) {
  const DataType type = type_named(type_name);
  const auto image = [&](const char* name) { return packed({4, 8, 5, 5}, type, name); };
  const auto channels = [](const char* name) {
    return packed({1, 8, 1, 1}, DataType::FLOAT, name);
  };
  const auto number = [](double value) { return std::make_shared<Tensor_attributes>(value); };
  const auto output = [](const T& tensor, const char* name) {
    tensor->set_output(true).set_data_type(DataType::FLOAT).set_name(name);
  };

  Graph training;
  set_types(training, type);
  Batchnorm_attributes attributes;
  attributes.set_epsilon(number(1e-3))
      .set_previous_running_stats(channels("running_mean"), channels("running_variance"),
                                  number(0.1));
  const auto [y, mean, inv_variance, next_mean, next_variance] =
      training.batchnorm(image("x"), channels("scale"), channels("bias"), attributes);
  y->set_output(true).set_name("y");
  output(mean, "mean");
  output(inv_variance, "inv_variance");
  output(next_mean, "next=running_mean");
  output(next_variance, "next=running_variance");
  build_and_run(training);
  EXPECT(y->has_uid() && training.getTensorsByUid().at(y->get_uid()) == y);

  Graph backward;
  set_types(backward, type);
  Batchnorm_backward_attributes saved;
  saved.set_saved_mean_and_inv_variance(channels("mean"), channels("inv_variance"));
  const auto [dx, dscale, dbias] =
      backward.batchnorm_backward(image("dy"), image("x"), channels("scale"), saved);
  dx->set_output(true).set_name("dx");
  output(dscale, "dscale");
  output(dbias, "dbias");
  build_and_run(backward);

  Graph inference;
  set_types(inference, type);
  const T inferred = inference.batchnorm_inference_variance_ext(
      image("x"), channels("running_mean"), channels("running_variance"), channels("scale"),
      channels("bias"), number(1e-3), BatchnormInferenceAttributesVarianceExt());
  inferred->set_output(true).set_name("inferred");
  build_and_run(inference);
}

class AttentionGraph : public Graph {
 public:
  explicit AttentionGraph(DataType_t type) { set_types(*this, type); }

  T input(const char* name, const Dims& dims = {2, 2, 33, 64}) {
    return packed(dims, DataType_t::NOT_SET, name);
  }
};

inline void torch_attention(const std::string& type) {
  AttentionGraph forward(type_named(type)), backward(type_named(type));
  const T scale = std::make_shared<Tensor_attributes>(0.2f);
  const auto [o, stats] = forward.sdpa(
      forward.input("q"), forward.input("k"), forward.input("v"),
      SDPA_attributes().set_generate_stats(true).set_causal_mask(true).set_attn_scale(scale));
  o->set_output(true).set_name("o");
  stats->set_output(true).set_name("stats");
  build_and_run(forward);

  const auto [dq, dk, dv] = backward.sdpa_backward(
      backward.input("q"), backward.input("k"), backward.input("v"), Graph::tensor_like(o, "o"),
      backward.input("do"), Graph::tensor_like(stats, "stats"),
      SDPA_backward_attributes().set_causal_mask(true).set_attn_scale(0.2f));
  dq->set_output(true).set_name("dq");
  dk->set_output(true).set_name("dk");
  dv->set_output(true).set_name("dv");
  build_and_run(backward);
}
