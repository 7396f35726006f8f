// The enums, and the C++ type that stands for each DataType of a scalar.
#pragma once

#include <hipdnn_backend.h>

#include <hipdnn_data_sdk/types.hpp>
#include <hipdnn_frontend/generated/Enums.hpp>
#include <type_traits>
#include <vector>

namespace hipdnn_frontend {

using hipdnn_data_sdk::types::bfloat16;
using hipdnn_data_sdk::types::half;

template <class T>
constexpr DataType getDataTypeEnumFromType() {
  if (std::is_same_v<T, float>) return DataType::FLOAT;
  if (std::is_same_v<T, double>) return DataType::DOUBLE;
  if (std::is_same_v<T, half>) return DataType::HALF;
  if (std::is_same_v<T, bfloat16>) return DataType::BFLOAT16;
  if (std::is_same_v<T, int8_t>) return DataType::INT8;
  if (std::is_same_v<T, uint8_t>) return DataType::UINT8;
  if (std::is_same_v<T, int32_t>) return DataType::INT32;
  if (std::is_same_v<T, int64_t>) return DataType::INT64;
  if (std::is_same_v<T, bool>) return DataType::BOOLEAN;
  return DataType::NOT_SET;
}

using HeurMode_t = HeuristicMode;

namespace detail {
using Modes = std::vector<HeuristicMode>;
}

}  // namespace hipdnn_frontend
