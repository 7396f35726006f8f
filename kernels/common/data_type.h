// Element types, and scalar conversions for values that are off the hot path.
#pragma once

#include "common/platform.h"

namespace hipdnn {

// Numbered as in serialized graphs.
enum class DataType : u8 {
  UNSET,
  FLOAT,
  HALF,
  BFLOAT16,
  DOUBLE,
  UINT8,
  INT32,
  INT8,
  FP8_E4M3,
  FP8_E5M2,
  FP8_E8M0,
  FP4_E2M1,
  FP6_E2M3,
  FP6_E3M2,
  INT4,
  INT64,
  BOOLEAN,
  FP8_E4M3_FNUZ,
  FP8_E5M2_FNUZ,
};

HIPDNN_INLINE constexpr int bits_of(DataType type) {
  switch (type) {
    case DataType::UNSET:
      return 0;
    case DataType::DOUBLE:
    case DataType::INT64:
      return 64;
    case DataType::FLOAT:
    case DataType::INT32:
      return 32;
    case DataType::HALF:
    case DataType::BFLOAT16:
      return 16;
    case DataType::FP6_E2M3:
    case DataType::FP6_E3M2:
      return 6;
    case DataType::FP4_E2M1:
    case DataType::INT4:
      return 4;
    default:
      return 8;
  }
}

HIPDNN_INLINE constexpr bool is_fp8(DataType type) {
  return type == DataType::FP8_E4M3 || type == DataType::FP8_E5M2 ||
         type == DataType::FP8_E4M3_FNUZ || type == DataType::FP8_E5M2_FNUZ;
}

// A floating-point format narrower than float32. Codes are written without their sign bit.
struct NarrowFormat {
  int bits, mantissa_bits, bias;
  u32 largest;        // the code of the largest finite value
  bool has_infinity;  // at the code after `largest`
  bool fnuz;          // no negative zero: its code is the only NaN
};

HIPDNN_INLINE constexpr NarrowFormat format_of(DataType type) {
  switch (type) {
    case DataType::FP8_E4M3:
      return {8, 3, 7, 0x7e, false, false};
    case DataType::FP8_E5M2:
      return {8, 2, 15, 0x7b, true, false};
    case DataType::FP8_E4M3_FNUZ:
      return {8, 3, 8, 0x7f, false, true};
    case DataType::FP8_E5M2_FNUZ:
      return {8, 2, 16, 0x7f, false, true};
    default:
      return {16, 10, 15, 0x7bff, true, false};  // HALF
  }
}

HIPDNN_INLINE float power_of_two(int exponent) { return bits_as<float>(u32(exponent + 127) << 23); }

HIPDNN_INLINE float decode(u32 code, NarrowFormat format) {
  const u32 sign_bit = 1u << (format.bits - 1), magnitude = code & (sign_bit - 1);
  const u32 sign = code & sign_bit ? 0x80000000u : 0;
  if (format.has_infinity && magnitude == format.largest + 1)
    return bits_as<float>(sign | 0x7f800000u);
  if (magnitude > format.largest || (format.fnuz && code == sign_bit))
    return bits_as<float>(0x7fc00000u);
  if (magnitude >> format.mantissa_bits == 0) {
    const float subnormal = float(magnitude) * power_of_two(1 - format.bias - format.mantissa_bits);
    return sign ? -subnormal : subnormal;
  }
  return bits_as<float>(
      sign | ((magnitude << (23 - format.mantissa_bits)) + (u32(127 - format.bias) << 23)));
}

// Rounds to nearest even. FP8 saturates; HALF overflows to infinity.
HIPDNN_INLINE u32 encode(float value, NarrowFormat format) {
  const u32 sign_bit = 1u << (format.bits - 1), magnitude = bits_as<u32>(value) & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return format.fnuz ? sign_bit : sign_bit - 1;
  const int dropped = 23 - format.mantissa_bits;
  u32 code;
  if (bits_as<float>(magnitude) < power_of_two(1 - format.bias)) {
    // Adding a float whose last place is the format's smallest step makes the hardware round.
    const float anchor = power_of_two(1 - format.bias + dropped);
    code = bits_as<u32>(bits_as<float>(magnitude) + anchor) - bits_as<u32>(anchor);
  } else {
    const u32 rebiased = magnitude - (u32(127 - format.bias) << 23);
    code = (rebiased + (1u << (dropped - 1)) - 1 + (rebiased >> dropped & 1)) >> dropped;
  }
  code = lesser(code, format.largest + (format.bits == 16));
  return bits_as<u32>(value) >> 31 && !(format.fnuz && code == 0) ? code | sign_bit : code;
}

HIPDNN_INLINE u16 encode_bfloat16(float value) {
  const u32 bits = bits_as<u32>(value);
  return value != value ? u16(0x7fc0) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Element `index` of an array of any whole-byte type but FP8_E8M0. A constant `type` folds the
// switch.
template <class T>
HIPDNN_INLINE T load_element(const void* data, DataType type, i64 index) {
  switch (type) {
    case DataType::FLOAT:
      return T(static_cast<const float*>(data)[index]);
    case DataType::DOUBLE:
      return T(static_cast<const double*>(data)[index]);
    case DataType::HALF:
      return T(decode(static_cast<const u16*>(data)[index], format_of(DataType::HALF)));
    case DataType::BFLOAT16:
      return T(bits_as<float>(u32(static_cast<const u16*>(data)[index]) << 16));
    case DataType::INT32:
      return T(static_cast<const int*>(data)[index]);
    case DataType::INT64:
      return T(static_cast<const i64*>(data)[index]);
    case DataType::INT8:
      return T(static_cast<const signed char*>(data)[index]);
    case DataType::UINT8:
      return T(static_cast<const u8*>(data)[index]);
    case DataType::BOOLEAN:
      return T(static_cast<const u8*>(data)[index] != 0);
    default:
      return T(decode(static_cast<const u8*>(data)[index], format_of(type)));
  }
}

// Stores into an array of FLOAT, DOUBLE, HALF, BFLOAT16 or an FP8 type.
template <class T>
HIPDNN_INLINE void store_element(void* data, DataType type, i64 index, T value) {
  switch (type) {
    case DataType::FLOAT:
      static_cast<float*>(data)[index] = float(value);
      break;
    case DataType::DOUBLE:
      static_cast<double*>(data)[index] = double(value);
      break;
    case DataType::HALF:
      static_cast<u16*>(data)[index] = u16(encode(float(value), format_of(DataType::HALF)));
      break;
    case DataType::BFLOAT16:
      static_cast<u16*>(data)[index] = encode_bfloat16(float(value));
      break;
    default:
      static_cast<u8*>(data)[index] = u8(encode(float(value), format_of(type)));
  }
}

}  // namespace hipdnn
