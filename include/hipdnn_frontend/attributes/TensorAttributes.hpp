// The type and layout of a tensor. It holds no data, unless it is a scalar that is passed by value.
#pragma once

#include <hipdnn_frontend/Error.hpp>
#include <hipdnn_frontend/Types.hpp>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

namespace hipdnn_frontend::graph {

enum class ScalarType { RUNTIME_PARAM, COMPILE_TIME_CONST };

// Strides count elements. A virtual tensor is an intermediate, for which the caller gives no
// pointer.
class TensorAttributes {
  using Self = TensorAttributes;

 public:
  using uid_t = int64_t;
  using ValueVariant =
      std::variant<std::monostate, double, float, half, bfloat16, uint8_t, int32_t, int64_t, bool>;
  using pass_by_values_t = ValueVariant;

  // Upstream has returned both a bool and an optional, so this is either.
  struct StoredValue : std::optional<ValueVariant> {
    operator bool() const { return has_value(); }
  };

  TensorAttributes() = default;
  template <class T, class = std::enable_if_t<getDataTypeEnumFromType<T>() != DataType::NOT_SET>>
  TensorAttributes(T scalar, ScalarType type = ScalarType::COMPILE_TIME_CONST) {
    set_value(scalar).set_is_pass_by_value(type == ScalarType::RUNTIME_PARAM);
  }

  Self& set_uid(int64_t uid) { return set(uid_, uid); }
  Self& clear_uid() { return set(uid_, std::nullopt); }
  Self& set_name(const std::string& name) { return set(name_, name); }
  Self& set_data_type(DataType type) { return set(data_type_, type); }
  Self& set_dim(const std::vector<int64_t>& dim) { return set(dim_, dim); }
  Self& set_stride(const std::vector<int64_t>& stride) { return set(stride_, stride); }
  Self& set_is_virtual(bool is_virtual) { return set(is_virtual_, is_virtual); }
  Self& set_output(bool is_output) { return set_is_virtual(!is_output); }
  Self& set_alignment(int64_t bytes) { return set(alignment_, bytes); }
  Self& set_ragged_offset(const std::shared_ptr<Self>& offsets) { return set(offsets_, offsets); }
  Self& set_ragged_offset_multiplier(int64_t factor) { return set(multiplier_, factor); }

  bool has_uid() const { return uid_.has_value(); }
  int64_t get_uid() const { return uid_.value_or(0); }
  const std::string& get_name() const { return name_; }
  DataType get_data_type() const { return data_type_; }
  const std::vector<int64_t>& get_dim() const { return dim_; }
  const std::vector<int64_t>& get_stride() const { return stride_; }
  bool get_is_virtual() const { return is_virtual_; }
  int64_t get_alignment() const { return alignment_; }
  std::shared_ptr<Self> get_ragged_offset() const { return offsets_; }
  int64_t get_ragged_offset_multiplier() const { return multiplier_; }

  int64_t get_volume() const {
    int64_t volume = 1;
    for (const int64_t size : dim_) volume *= size;
    return volume;
  }

  // Makes this a scalar of T's type, whose value is stored in the graph. If another type is set
  // afterwards, the value is converted to it.
  template <class T>
  Self& set_value(T value) {
    value_.emplace<T>(value);
    dim_ = stride_ = {1};
    return set_data_type(getDataTypeEnumFromType<T>()).set_is_pass_by_value(false);
  }
  template <class T>
  Self& set_compile_time_constant(T value) {
    return set_value(value);
  }
  Self& clear_value() { return set(value_, std::monostate()); }

  // Makes this a scalar that each execution reads from a host pointer.
  Self& set_as_runtime_parameter() {
    if (dim_.empty()) dim_ = stride_ = {1};
    return clear_value().set_is_pass_by_value(true);
  }
  Self& set_is_pass_by_value(bool at_run_time) { return set(is_runtime_, at_run_time); }

  const ValueVariant& get_value_variant() const { return value_; }
  StoredValue get_pass_by_value() const {
    return has_value() ? StoredValue{value_} : StoredValue{};
  }
  template <class T>
  std::optional<T> get_pass_by_value() const {
    const T* value = std::get_if<T>(&value_);
    return value ? std::optional(*value) : std::nullopt;
  }
  bool get_is_pass_by_value() const { return is_runtime_ || has_value(); }
  bool get_is_runtime_pass_by_value() const { return is_runtime_; }
  bool get_has_compile_time_constant() const { return !is_runtime_ && has_value(); }

  // Whether it is complete by itself. Graph::validate infers first, and checks more.
  Error validate() const {
    const auto refuse = [&](ErrorCode code, const char* why) {
      return Error(code, "tensor \"" + name_ + "\" " + why);
    };
    if (data_type_ == DataType::NOT_SET) return refuse(ErrorCode::ATTRIBUTE_NOT_SET, "has no type");
    if (dim_.empty()) return refuse(ErrorCode::ATTRIBUTE_NOT_SET, "has no dims");
    if (stride_.size() != dim_.size())
      return refuse(ErrorCode::INVALID_VALUE, "must have as many strides as dims");
    if (*std::min_element(dim_.begin(), dim_.end()) < 1)
      return refuse(ErrorCode::INVALID_VALUE, "must have positive dims");
    if (is_virtual_ && get_is_pass_by_value())
      return refuse(ErrorCode::INVALID_VALUE, "cannot be both virtual and passed by value");
    return {};
  }

 private:
  bool has_value() const { return value_.index() != 0; }

  template <class Member, class Value>
  Self& set(Member& member, const Value& value) {
    member = value;
    return *this;
  }

  std::optional<int64_t> uid_;
  std::string name_;
  DataType data_type_ = DataType::NOT_SET;
  std::vector<int64_t> dim_, stride_;
  bool is_virtual_ = false, is_runtime_ = false;
  ValueVariant value_;
  int64_t alignment_ = 16, multiplier_ = 1;
  std::shared_ptr<Self> offsets_;
};

using Tensor_attributes = TensorAttributes;

}  // namespace hipdnn_frontend::graph

namespace hipdnn_frontend::detail {

using TensorPtr = std::shared_ptr<graph::TensorAttributes>;

}  // namespace hipdnn_frontend::detail
