// The bases of the generated attribute classes, with the setters that do more than store one field.
// A class derives from the XSetters that is named after it, or after its base in Python.
#pragma once

#include <hipdnn_frontend/detail/Field.hpp>

namespace hipdnn_frontend::detail {

struct CommonAttributes {
  std::string name;
  DataType compute_data_type = DataType::NOT_SET;

  const std::string& get_name() const { return name; }
  DataType get_compute_data_type() const { return compute_data_type; }

  // Some setters exist only so that code for cuDNN compiles. They make lowering fail.
  bool hasUnsupportedUsage() const { return !unsupported_reason_.empty(); }
  const std::string& getUnsupportedReason() const { return unsupported_reason_; }

 protected:
  std::string unsupported_reason_;
};

template <class Self>
struct OperationSetters : CommonAttributes {
  Self& set_name(std::string value) {
    name = std::move(value);
    return self();
  }
  Self& set_compute_data_type(DataType type) {
    compute_data_type = type;
    return self();
  }

 protected:
  Self& self() { return static_cast<Self&>(*this); }

  Self& latch_unsupported(const char* reason) {
    if (unsupported_reason_.empty()) unsupported_reason_ = reason;
    return self();
  }
};

template <class Self>
struct ConvolutionSetters : OperationSetters<Self> {
  Self& set_padding(const std::vector<int64_t>& padding) {
    return this->self().set_pre_padding(padding).set_post_padding(padding);
  }
};

template <class Self>
struct ResampleSetters : ConvolutionSetters<Self> {};

template <class Self>
struct BatchnormSetters : OperationSetters<Self> {
  Self& set_previous_running_stats(TensorPtr mean, TensorPtr variance, TensorPtr momentum) {
    this->self().set_prev_running_mean(mean).set_prev_running_variance(variance);
    return this->self().set_momentum(momentum);
  }
};

template <class Self>
struct BatchnormBackwardSetters : OperationSetters<Self> {
  Self& set_saved_mean_and_inv_variance(TensorPtr mean, TensorPtr inv_variance) {
    return this->self().set_mean(mean).set_inv_variance(inv_variance);
  }
};

template <class Self>
struct LayernormBackwardSetters : BatchnormBackwardSetters<Self> {};

template <class Self>
struct RMSNormBackwardSetters : OperationSetters<Self> {
  Self& set_compute_dbias(bool compute) {
    compute_dbias_ = compute;
    return this->self();
  }
  bool get_compute_dbias() const { return compute_dbias_ || static_cast<const Self&>(*this).dbias; }

 private:
  bool compute_dbias_ = false;
};

template <class Self>
struct SdpaCommonSetters : OperationSetters<Self> {
  // The tensor wins over the value.
  Self& set_attn_scale(float value) { return this->self().set_attn_scale_value(value); }
  Self& set_attn_scale(TensorPtr tensor) {
    this->self().scale = std::move(tensor);
    return this->self();
  }
  TensorPtr get_attn_scale() const { return static_cast<const Self&>(*this).scale; }

  Self& set_sliding_window_length(int64_t length) {
    return this->self().set_diagonal_band_left_bound(length);
  }
  Self& set_dropout(float probability, TensorPtr seed, TensorPtr offset) {
    return this->self().set_dropout_probability(probability).set_seed(seed).set_offset(offset);
  }
};

template <class Self>
struct SdpaSetters : SdpaCommonSetters<Self> {
  using SdpaCommonSetters<Self>::set_dropout;
  Self& set_dropout(TensorPtr mask, TensorPtr scale) {
    return this->self().set_dropout_mask(mask).set_dropout_scale(scale);
  }

  Self& set_paged_attention_k_table(TensorPtr ids) { return this->self().set_page_table_k(ids); }
  Self& set_paged_attention_v_table(TensorPtr ids) { return this->self().set_page_table_v(ids); }
  Self& set_logit_max(TensorPtr max) { return this->self().set_max(max); }
  Self& set_score_sum_exp(TensorPtr sum) { return this->self().set_sum_exp(sum); }
};

template <class Self>
struct SdpaBackwardSetters : SdpaCommonSetters<Self> {
  using SdpaCommonSetters<Self>::set_dropout;
  Self& set_dropout(TensorPtr mask, TensorPtr scale, TensorPtr scale_inv) {
    this->self().set_dropout_mask(mask).set_dropout_scale(scale);
    return this->self().set_dropout_scale_inv(scale_inv);
  }

  Self& set_deterministic_algorithm(bool deterministic) {
    if (!deterministic) return this->self();
    return this->latch_unsupported(
        "Deterministic gradients are a choice of the plan, not of the node: give "
        "create_execution_plan_ext the knob \"deterministic\"");
  }
};

}  // namespace hipdnn_frontend::detail
