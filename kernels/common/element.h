// Single elements of every type, the sub-byte ones included. Those are packed densely, the first in
// the lowest bits. A constant `type` folds each switch.
#pragma once

#include "common/data_type.h"

namespace hipdnn {

// BOOLEAN counts.
HIPDNN_INLINE constexpr bool is_integer(DataType type) {
  return type == DataType::INT4 || type == DataType::INT8 || type == DataType::UINT8 ||
         type == DataType::INT32 || type == DataType::INT64 || type == DataType::BOOLEAN;
}

HIPDNN_INLINE constexpr bool is_sub_byte(DataType type) { return bits_of(type) < 8; }

// format_of(), with FP4 and FP6. Those have no NaN, and encode it as their largest value.
HIPDNN_INLINE constexpr NarrowFormat any_format_of(DataType type) {
  switch (type) {
    case DataType::FP4_E2M1:
      return {4, 1, 1, 0x07, false, false};
    case DataType::FP6_E2M3:
      return {6, 3, 1, 0x1f, false, false};
    case DataType::FP6_E3M2:
      return {6, 2, 3, 0x1f, false, false};
    default:
      return format_of(type);
  }
}

// An integer as it is. A float is cut towards zero and held within low..high, and NaN gives 0.
template <class T>
HIPDNN_INLINE i64 to_integer(T value, i64 low = -0x7fffffffffffffff - 1,
                             i64 high = 0x7fffffffffffffff) {
  if constexpr (T(0.5) == T(0)) {
    return i64(value);
  } else {
    return value != value ? 0 : value <= T(low) ? low : value >= T(high) ? high : i64(value);
  }
}

// The value of an element whose bits are `code`. Read a floating-point type only as a float or a
// double.
template <class T>
HIPDNN_INLINE T value_of(u64 code, DataType type) {
  switch (type) {
    case DataType::FLOAT:
      return T(bits_as<float>(u32(code)));
    case DataType::DOUBLE:
      return T(bits_as<double>(code));
    case DataType::BFLOAT16:
      return T(bits_as<float>(u32(code) << 16));
    case DataType::FP8_E8M0:  // 2^(code - 127)
      return T(bits_as<float>(code == 0 ? 1u << 22 : code == 255 ? 0x7fc00000u : u32(code) << 23));
    case DataType::INT64:
      return T(i64(code));
    case DataType::INT32:
      return T(int(code));
    case DataType::INT8:
      return T(static_cast<signed char>(code));
    case DataType::INT4:
      return T(int(code ^ 8) - 8);
    case DataType::UINT8:
      return T(u8(code));
    case DataType::BOOLEAN:
      return T(code != 0);
    default:
      return T(decode(u32(code), any_format_of(type)));
  }
}

// The bits of the element nearest to `value`. Into an integer type a float goes as to_integer()
// says, and an integer wraps.
template <class T>
HIPDNN_INLINE u64 code_of(T value, DataType type) {
  switch (type) {
    case DataType::FLOAT:
      return bits_as<u32>(float(value));
    case DataType::DOUBLE:
      return bits_as<u64>(double(value));
    case DataType::BFLOAT16:
      return encode_bfloat16(float(value));
    case DataType::FP8_E8M0: {  // of the magnitude; halfway rounds up
      const u32 bits = bits_as<u32>(float(value)) & 0x7fffffffu;
      return value != value ? 255 : lesser((bits + (bits < 3u << 21 ? 0 : 1u << 22)) >> 23, 254u);
    }
    case DataType::INT64:
      return u64(to_integer(value));
    case DataType::INT32:
      return u32(to_integer(value, -0x80000000ll, 0x7fffffff));
    case DataType::INT8:
      return u8(to_integer(value, -128, 127));
    case DataType::INT4:
      return u64(to_integer(value, -8, 7) & 15);
    case DataType::UINT8:
      return u8(to_integer(value, 0, 255));
    case DataType::BOOLEAN:
      return value != 0;
    default:
      return encode(float(value), any_format_of(type));
  }
}

HIPDNN_INLINE u64 load_code(const void* data, DataType type, i64 index) {
  const int bits = bits_of(type);
  if (bits == 64) return static_cast<const u64*>(data)[index];
  if (bits == 32) return static_cast<const u32*>(data)[index];
  if (bits == 16) return static_cast<const u16*>(data)[index];
  if (bits == 8) return static_cast<const u8*>(data)[index];
  const u8* const bytes = static_cast<const u8*>(data) + (index * bits >> 3);
  const int shift = int(index * bits & 7);
  return (bytes[0] | (shift + bits > 8 ? bytes[1] << 8 : 0)) >> shift & ((1 << bits) - 1);
}

// A sub-byte store rewrites the bytes that it shares, so one thread must own all of their elements.
HIPDNN_INLINE void store_code(void* data, DataType type, i64 index, u64 code) {
  const int bits = bits_of(type);
  if (bits == 64) {
    static_cast<u64*>(data)[index] = code;
  } else if (bits == 32) {
    static_cast<u32*>(data)[index] = u32(code);
  } else if (bits == 16) {
    static_cast<u16*>(data)[index] = u16(code);
  } else if (bits == 8) {
    static_cast<u8*>(data)[index] = u8(code);
  } else {
    u8* const bytes = static_cast<u8*>(data) + (index * bits >> 3);
    const int shift = int(index * bits & 7), mask = ((1 << bits) - 1) << shift;
    bytes[0] = u8((bytes[0] & ~mask) | code << shift);
    if (shift + bits > 8) bytes[1] = u8((bytes[1] & ~(mask >> 8)) | code >> (8 - shift));
  }
}

// store_code() for a sub-byte element whose neighbours other threads may be storing. It calls
// flip(byte, bits), which must toggle those bits atomically.
template <class Flip>
HIPDNN_INLINE void store_shared_code(void* data, DataType type, i64 index, u64 code, Flip flip) {
  u8* const bytes = static_cast<u8*>(data) + (index * bits_of(type) >> 3);
  const u32 changes = u32(code ^ load_code(data, type, index)) << (index * bits_of(type) & 7);
  if (changes & 255) flip(bytes, u8(changes));
  if (changes >> 8) flip(bytes + 1, u8(changes >> 8));
}

template <class T>
HIPDNN_INLINE T load_any(const void* data, DataType type, i64 index) {
  return value_of<T>(load_code(data, type, index), type);
}

template <class T>
HIPDNN_INLINE void store_any(void* data, DataType type, i64 index, T value) {
  store_code(data, type, index, code_of(value, type));
}

}  // namespace hipdnn
