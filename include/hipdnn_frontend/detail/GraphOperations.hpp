// The methods of Graph that add an operation. Each returns its results, which are virtual until
// set_output(true). The generated ones take the inputs and the attributes, and give the required
// results. Those here have other arguments, or results that may be null.
#pragma once

#include <hipdnn_frontend/generated/Operations.hpp>

namespace hipdnn_frontend::detail {

class GraphOperations : public GeneratedOperations {
 public:
  TensorPtr pointwise(TensorPtr a, graph::PointwiseAttributes attributes) {
    return GeneratedOperations::pointwise(a, attributes);
  }
  TensorPtr pointwise(TensorPtr a, TensorPtr b, graph::PointwiseAttributes attributes) {
    return pointwise(a, b ? attributes.set_input_1(b) : attributes);
  }
  TensorPtr pointwise(TensorPtr a, TensorPtr b, TensorPtr c,
                      graph::PointwiseAttributes attributes) {
    return pointwise(a, b, c ? attributes.set_input_2(c) : attributes);
  }

  using GeneratedOperations::reduction;
  TensorPtr reduction(TensorPtr x, graph::ReductionAttributes attributes) {
    return reduction(x, nullptr, attributes);
  }

  // y, mean, inv_variance and, if the previous ones are given, the next running mean and variance.
  std::array<TensorPtr, 5> batchnorm(TensorPtr x, TensorPtr scale, TensorPtr bias,
                                     graph::BatchnormAttributes attributes) {
    const bool runs =
        attributes.prev_running_mean && attributes.prev_running_variance && attributes.momentum;
    const TensorPtr mean = result(attributes.mean), inv_variance = result(attributes.inv_variance);
    const TensorPtr next_mean = result(attributes.next_running_mean, runs);
    const TensorPtr next_variance = result(attributes.next_running_variance, runs);
    return {GeneratedOperations::batchnorm(x, scale, bias, attributes), mean, inv_variance,
            next_mean, next_variance};
  }

  // y and, in TRAINING, mean and inv_variance.
  std::array<TensorPtr, 3> layernorm(TensorPtr x, TensorPtr scale, TensorPtr bias,
                                     graph::LayernormAttributes attributes) {
    const bool trains = attributes.forward_phase == NormFwdPhase::TRAINING;
    const TensorPtr mean = result(attributes.mean, trains);
    const TensorPtr inv_variance = result(attributes.inv_variance, trains);
    return {GeneratedOperations::layernorm(x, scale, bias, attributes), mean, inv_variance};
  }

  // y and, in TRAINING, inv_rms.
  std::array<TensorPtr, 2> rmsnorm(TensorPtr x, TensorPtr scale,
                                   graph::RMSNormAttributes attributes) {
    const TensorPtr inv_rms =
        result(attributes.inv_rms, attributes.forward_phase == NormFwdPhase::TRAINING);
    return {GeneratedOperations::rmsnorm(x, scale, attributes), inv_rms};
  }

  // dx, dscale and, after set_compute_dbias(true), dbias.
  std::array<TensorPtr, 3> rmsnorm_backward(TensorPtr dy, TensorPtr x, TensorPtr scale,
                                            TensorPtr inv_rms,
                                            graph::RMSNormBackwardAttributes attributes) {
    const TensorPtr dbias = result(attributes.dbias, attributes.get_compute_dbias());
    const auto [dx, dscale] =
        GeneratedOperations::rmsnorm_backward(dy, x, scale, inv_rms, attributes);
    return {dx, dscale, dbias};
  }

  // y and, for max pooling after set_generate_index(true), the winners' index.
  std::array<TensorPtr, 2> resample(TensorPtr x, graph::ResampleFwdAttributes attributes) {
    const bool is_max = attributes.resample_mode == ResampleMode::MAXPOOL;
    const TensorPtr index =
        result(attributes.index, is_max && attributes.generate_index.value_or(false));
    return {GeneratedOperations::resample_fwd(x, attributes), index};
  }
  TensorPtr resample_fwd(TensorPtr x, graph::ResampleFwdAttributes attributes) {
    return resample(x, attributes)[0];
  }

  TensorPtr resample_bwd(TensorPtr dy, graph::ResampleBwdAttributes attributes,
                         TensorPtr index = nullptr) {
    return GeneratedOperations::resample_bwd(dy, index ? attributes.set_index(index) : attributes);
  }

  // o and, after set_generate_stats(true), stats.
  std::array<TensorPtr, 2> sdpa(TensorPtr q, TensorPtr k, TensorPtr v,
                                graph::SdpaAttributes attributes) {
    const TensorPtr stats = result(attributes.stats, attributes.generate_stats.value_or(false));
    return {GeneratedOperations::sdpa(q, k, v, attributes), stats};
  }

  // The caller sets the outputs' dims and strides.
  std::vector<TensorPtr> custom_op(std::vector<TensorPtr> inputs, size_t outputs,
                                   graph::CustomOpAttributes attributes) {
    attributes.outputs.assign(outputs, nullptr);
    for (TensorPtr& output : attributes.outputs) result(output);
    GeneratedOperations::custom_op(inputs, attributes);
    return attributes.outputs;
  }
};

}  // namespace hipdnn_frontend::detail
