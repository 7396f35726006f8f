// A tensor as a draft has it.
#pragma once

#include <hipdnn_frontend/detail/Field.hpp>
#include <limits>

namespace hipdnn_frontend::detail {

// Calls `function` with a zero of the C++ type that holds a value. Other 8-bit types are bits.
template <class Function>
void with_value_type(DataType type, const Function& function) {
  if (type == DataType::FLOAT) return function(float{});
  if (type == DataType::DOUBLE) return function(double{});
  if (type == DataType::HALF) return function(half{});
  if (type == DataType::BFLOAT16) return function(bfloat16{});
  if (type == DataType::INT32) return function(int32_t{});
  if (type == DataType::INT64) return function(int64_t{});
  if (type == DataType::BOOLEAN) return function(bool{});
  function(uint8_t{});
}

// The stored value in the tensor's type. A float may round, but an integer must be exact.
template <class T>
T value_as(const graph::TensorAttributes& tensor) {
  if (const std::optional<T> value = tensor.get_pass_by_value<T>()) return *value;
  const auto widen = [](auto value) -> long double {
    if constexpr (std::is_empty_v<decltype(value)>) {
      return 0;
    } else {
      return value;
    }
  };
  const long double number = std::visit(widen, tensor.get_value_variant());
  if constexpr (std::is_integral_v<T>) {
    const auto most = static_cast<long double>(std::numeric_limits<T>::max());
    const bool fits =
        number >= std::numeric_limits<T>::min() && number <= most && T(number) == number;
    if (!fits || tensor.get_data_type() != getDataTypeEnumFromType<T>()) {
      invalid("tensor " + json_string(tensor.get_name()) + ": the value " +
              json_number(double(number)) + " cannot be converted to " +
              to_string(tensor.get_data_type()));
    }
  }
  return T(number);
}

inline std::string tensor_draft(const graph::TensorAttributes& tensor) {
  std::string object;
  put(object, "uid", tensor.get_uid());
  put(object, "name", tensor.get_name());
  put(object, "data_type", tensor.get_data_type());
  put(object, "dims", tensor.get_dim());
  put(object, "strides", tensor.get_stride());
  put(object, "virtual", tensor.get_is_virtual());
  put(object, "is_runtime_pass_by_value", tensor.get_is_runtime_pass_by_value());
  put(object, "alignment", tensor.get_alignment());
  put(object, "ragged_offset_tensor_uid", tensor.get_ragged_offset());
  put(object, "ragged_offset_multiplier", tensor.get_ragged_offset_multiplier());
  if (tensor.get_pass_by_value()) {
    with_value_type(tensor.get_data_type(), [&](auto zero) {
      const auto value = value_as<decltype(zero)>(tensor);
      put(object, "value_bytes", hex_text(&value, sizeof value));
    });
  }
  return '{' + object + '}';
}

// The part that inference fills in.
inline void read_shape(const Json& json, graph::TensorAttributes& tensor) {
  tensor.set_data_type(decode<DataType>(json.find("data_type")))
      .set_dim(decode<std::vector<int64_t>>(json.find("dims")))
      .set_stride(decode<std::vector<int64_t>>(json.find("strides")));
}

inline void read_tensor(const Json& json, const TensorsByUid& tensors) {
  const TensorPtr tensor = decode<TensorPtr>(json.find("uid"), tensors);
  if (const Json* bytes = json.find("value_bytes")) {
    with_value_type(decode<DataType>(json.find("data_type")), [&](auto value) {
      std::memcpy(static_cast<void*>(&value), hex_bytes(bytes->text).data(), sizeof value);
      tensor->set_value(value);
    });
  }
  read_shape(json, *tensor);
  const Json* multiplier = json.find("ragged_offset_multiplier");
  tensor->set_uid(json.find("uid")->number())
      .set_name(json.find("name")->text)
      .set_is_virtual(decode<bool>(json.find("virtual")))
      .set_is_pass_by_value(decode<bool>(json.find("is_runtime_pass_by_value")))
      .set_alignment(json.find("alignment")->number())
      .set_ragged_offset(decode<TensorPtr>(json.find("ragged_offset_tensor_uid"), tensors))
      .set_ragged_offset_multiplier(multiplier ? multiplier->number() : 1);
}

}  // namespace hipdnn_frontend::detail
