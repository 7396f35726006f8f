// Moves rows between the caller's tensors, of any type and stride, and scratch rows of float or
// double. A scratch row is padded to whole vectors; a tensor's row is never touched past its end.
#pragma once

#include "common/data_type.h"
#include "cpu/matrix.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
constexpr DataType kTypeOf = sizeof(T) == 4 ? DataType::FLOAT : DataType::DOUBLE;

// A row of a tensor.
struct TensorRow {
  void* data;  // of the whole tensor
  DataType type;
  i64 offset, stride;  // in elements

  template <class Element>
  Element* begin() const {
    return static_cast<Element*>(data) + offset;
  }
};

template <class T>
__attribute__((noinline)) T read_element(const TensorRow& row, i64 column = 0) {
  return load_element<T>(row.data, row.type, row.offset + column * row.stride);
}

template <class T>
__attribute__((noinline)) void write_element(const TensorRow& row, T value, i64 column = 0) {
  store_element(row.data, row.type, row.offset + column * row.stride, value);
}

// Unsigned 8- or 16-bit codes, one in each lane. GCC 12 splits the portable form into many steps.
template <class Codes, class Code = LaneOf<Codes>>
HIPDNN_INLINE Vector<u32> widen_codes(Codes codes) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Code) == 1) {
    return Vector<u32>(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(codes)));
  } else {
    return Vector<u32>(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(codes)));
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(Code) == 1) {
    return Vector<u32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64(codes))));
  } else {
    return Vector<u32>(_mm256_cvtepu16_epi32(__m128i(codes)));
  }
#elif defined(__aarch64__)
  if constexpr (sizeof(Code) == 1) {
    return Vector<u32>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(u32(codes))))));
  } else {
    return Vector<u32>(vmovl_u16(uint16x4_t(codes)));
  }
#else
  return __builtin_convertvector(codes, Vector<u32>);
#endif
}

template <class Code>
HIPDNN_INLINE Vector<u32> load_codes(const Code* from) {
  return widen_codes(load<Code, kLanes<u32>>(from));
}

// decode() of common/data_type.h, on every lane.
HIPDNN_INLINE Vector<float> decode_lanes(Vector<u32> code, NarrowFormat format) {
  using Floats = Vector<float>;
  const u32 sign_bit = 1u << (format.bits - 1);
  const Vector<int> magnitude = Vector<int>(code & (sign_bit - 1));
  const int largest = int(format.largest);
  const Floats normal =
      Floats((magnitude << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23));
  const Floats subnormal = __builtin_convertvector(magnitude, Floats) *
                           power_of_two(1 - format.bias - format.mantissa_bits);
  const Floats nan = broadcast(__builtin_nanf(""));
  Floats value = magnitude < 1 << format.mantissa_bits ? subnormal : normal;
  value = (format.fnuz ? code == sign_bit : magnitude > largest) ? nan : value;
  if (format.has_infinity) value = magnitude == largest + 1 ? broadcast(kInfinity<float>) : value;
  return Floats(Vector<u32>(value) | (code & sign_bit) << (32 - format.bits));
}

HIPDNN_INLINE Vector<float> load_halves(const u16* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(load<u16, 16>(from)));
#elif defined(__AVX2__) && defined(__F16C__)
  return _mm256_cvtph_ps(__m128i(load<u16, 8>(from)));
#elif defined(__aarch64__)
  return Vector<float>(vcvt_f32_f16(float16x4_t(load<u16, 4>(from))));
#else
  return decode_lanes(load_codes(from), format_of(DataType::HALF));
#endif
}

HIPDNN_INLINE void store_halves(u16* to, Vector<float> value) {
#if defined(__AVX512F__)
  store(to, Vector<u16, 16>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT)));
#elif defined(__AVX2__) && defined(__F16C__)
  store(to, Vector<u16, 8>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT)));
#elif defined(__aarch64__)
  store(to, Vector<u16, 4>(vcvt_f16_f32(float32x4_t(value))));
#else
  for (int c = 0; c < kLanes<float>; ++c) to[c] = u16(encode(value[c], format_of(DataType::HALF)));
#endif
}

HIPDNN_INLINE Vector<float> load_bfloat16s(const u16* from) {
  return Vector<float>(load_codes(from) << 16);
}

HIPDNN_INLINE void store_bfloat16s(u16* to, Vector<float> value) {
  const Vector<u32> bits = Vector<u32>(value);
#if defined(__AVX512F__)
  const __mmask16 is_odd = _mm512_test_epi32_mask(__m512i(bits), __m512i(broadcast(0x10000u)));
  const Vector<u32> sums = Vector<u32>(_mm512_mask_add_epi32(
      __m512i(bits + 0x7fff), is_odd, __m512i(bits), __m512i(broadcast(0x8000u))));
  const Vector<u16> halves = Vector<u16>(value == value ? sums : broadcast(0x7fc00000u));
  store(to, __builtin_shufflevector(halves, halves, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25,
                                    27, 29, 31));
#else
  const Vector<u32> rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  const Vector<u32> codes = value == value ? rounded : broadcast(0x7fc0u);
#if defined(__AVX2__)
  store(to, Vector<u16, 8>(_mm_packus_epi32(_mm256_castsi256_si128(__m256i(codes)),
                                            _mm256_extracti128_si256(__m256i(codes), 1))));
#else
  store(to, __builtin_convertvector(codes, Vector<u16, kLanes<u32>>));
#endif
#endif
}

// For HALF or BFLOAT16, calls use(widen, narrow): widen(codes) loads a vector of floats, and
// narrow(codes, vector) stores one.
template <class Use>
HIPDNN_INLINE void with_16_bits(DataType type, const Use& use) {
  if (type == DataType::HALF) {
    use([](const u16* from) { return load_halves(from); },
        [](u16* to, Vector<float> value) { store_halves(to, value); });
  } else {
    use([](const u16* from) { return load_bfloat16s(from); },
        [](u16* to, Vector<float> value) { store_bfloat16s(to, value); });
  }
}

// To the 16-bit type of with_16_bits().
HIPDNN_INLINE Vector<float> rounded(Vector<float> value, auto widen, auto narrow) {
  u16 codes[kLanes<float>];
  narrow(codes, value);
  return widen(codes);
}

HIPDNN_INLINE bool has_16_bits(DataType type) {
  return type == DataType::HALF || type == DataType::BFLOAT16;
}

template <class T>
struct ReadNative {
  Vector<T> operator()(const T* from) const { return load(from); }
};

// For the common types, calls use(element, read) and returns true. `element` is a null pointer to
// the type's storage, and read(pointer) gives the Vector<T> that starts there.
template <class T, class Use>
HIPDNN_INLINE bool with_reader(DataType type, const Use& use) {
  if (type == kTypeOf<T>) {
    use(static_cast<const T*>(nullptr), ReadNative<T>());
    return true;
  }
  if constexpr (kTypeOf<T> == DataType::FLOAT) {
    if (has_16_bits(type)) {
      with_16_bits(type, [&](auto widen, auto) { use(static_cast<const u16*>(nullptr), widen); });
      return true;
    }
  }
  return false;
}

// Reads the whole vectors of a contiguous row, if its type has a vector form. Returns how many
// elements that was.
template <class T>
HIPDNN_INLINE int read_vectors(T* to, const TensorRow row, int count) {
  int c = 0;
  const auto convert = [&]<class Element>(const Element*, auto read) {
    for (; c + kLanes<T> <= count; c += kLanes<T>) store(to + c, read(row.begin<Element>() + c));
  };
  if (with_reader<T>(row.type, convert)) return c;
  if constexpr (kTypeOf<T> == DataType::FLOAT) {
    constexpr const u8* kBytes = nullptr;
    if (row.type == DataType::BOOLEAN) {
      convert(kBytes, [](const u8* from) {
        return load_codes(from) != 0 ? broadcast(1.f) : broadcast(0.f);
      });
    } else if (is_fp8(row.type)) {
      const NarrowFormat format = format_of(row.type);
      convert(kBytes, [&](const u8* from) { return decode_lanes(load_codes(from), format); });
    }
  }
  return c;
}

template <class T>
__attribute__((noinline)) void read_any_row(T* to, const TensorRow& row, int count) {
  int c = row.stride == 1 ? read_vectors(to, row, count) : 0;
  if (c == count) return;
  store(to + (count - 1) / kLanes<T> * kLanes<T>, Vector<T>{});
  const auto gather = [&](const auto* from, i64 stride) {
    for (; c < count; ++c) to[c] = T(from[c * stride]);
  };
  if (row.stride == 0) {
    const T value = read_element<T>(row);
    gather(&value, 0);
  } else if (row.type == DataType::FLOAT) {
    gather(row.begin<float>(), row.stride);
  } else if (row.type == DataType::DOUBLE) {
    gather(row.begin<double>(), row.stride);
  } else if (row.type == DataType::UINT8) {
    gather(row.begin<u8>(), row.stride);
  } else {
    for (; c < count; ++c) to[c] = read_element<T>(row, c);
  }
}

// Whether vector code can work on the row where it lies.
template <class T>
HIPDNN_INLINE bool is_native(const TensorRow& row, int count) {
  return row.type == kTypeOf<T> && row.stride == 1 && count % kLanes<T> == 0;
}

// Fills a scratch row with a tensor's row times `factor`, and zeroes its padding.
template <class T>
HIPDNN_INLINE void read_row(T* to, const TensorRow row, int count, T factor = 1) {
  const T* from = to;
  if (is_native<T>(row, count)) {
    from = row.begin<T>();
  } else {
    read_any_row(to, row, count);
    if (factor == 1) return;
  }
  for (int c = 0; c < count; c += kLanes<T>) store(to + c, load(from + c) * factor);
}

// How far ahead a loop over rows prefetches. The hardware does not follow rows from page to page.
constexpr int kRowsAhead = 16;

HIPDNN_INLINE void prefetch_row(const TensorRow row, int count) {
  if (row.stride != 1) return;
  const int element_bytes = bits_of(row.type) / 8;
  const char* const begin = static_cast<const char*>(row.data) + row.offset * element_bytes;
  for (int byte = 0; byte < count * element_bytes; byte += kCacheLineBytes) prefetch(begin + byte);
}

template <class T>
void write_row(const TensorRow row, const T* from, int count) {
  int c = 0;
  const auto convert = [&](auto* to, auto write) {
    for (; row.stride == 1 && c + kLanes<T> <= count; c += kLanes<T>) write(to + c, load(from + c));
  };
  if constexpr (kTypeOf<T> == DataType::FLOAT) {
    if (has_16_bits(row.type))
      with_16_bits(row.type, [&](auto, auto narrow) { convert(row.begin<u16>(), narrow); });
  }
  if (row.type == kTypeOf<T>) {
    convert(row.begin<T>(), [](T* to, Vector<T> value) { store(to, value); });
    for (; c < count; ++c) row.begin<T>()[c * row.stride] = from[c];
  } else {
    for (; c < count; ++c) write_element(row, from[c], c);
  }
}

// row += factor * from, for a row whose type is T.
template <class T>
HIPDNN_INLINE void add_to_row(const TensorRow row, const T* from, int count, T factor) {
  const int whole = row.stride == 1 ? count - count % kLanes<T> : 0;
  add_row(row.begin<T>(), from, whole, factor);
  for (int c = whole; c < count; ++c) row.begin<T>()[c * row.stride] += from[c] * factor;
}

// Writes row_at(0) to row_at(rows - 1) as the columns of `to`, whose padding columns become 0.
// `to` has `columns` rows, rounded up to whole vectors; `staging` has a row for each lane.
template <class T, class RowAt>
void read_transposed(Matrix<T> to, int rows, int columns, Matrix<T> staging, const RowAt& row_at) {
  for (int first = 0; first < rows; first += kLanes<T>) {
    const T* source[kLanes<T>];
    for (int r = 0; r < kLanes<T>; ++r) {
      source[r] = staging[r];
      if (first + r + kRowsAhead < rows) prefetch_row(row_at(first + r + kRowsAhead), columns);
      if (first + r >= rows) {
        fill_row(staging[r], columns, T(0));
      } else if (const TensorRow row = row_at(first + r); is_native<T>(row, columns)) {
        source[r] = row.begin<T>();
      } else {
        read_row(staging[r], row, columns);
      }
    }
    for (int c = 0; c < columns; c += kLanes<T>) {
      Vector<T> square[kLanes<T>];
      HIPDNN_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) square[r] = load(source[r] + c);
      transpose(square);
      HIPDNN_UNROLL
      for (int r = 0; r < kLanes<T>; ++r) store(to[c + r] + first, square[r]);
    }
  }
}

// Rounds a row of values that are not negative to an FP8 format: to nearest even, and saturating.
template <class T>
void round_row(T* row, int count, NarrowFormat format) {
  using Bits = Vector<BitsOf<T>>;
  const Vector<T> largest = broadcast(T(decode(format.largest, format)));
  const Vector<T> smallest_normal = broadcast(T(power_of_two(1 - format.bias)));
  const T spread = T(1ull << ((sizeof(T) == 4 ? 23 : 52) - format.mantissa_bits));
  for (int c = 0; c < count; c += kLanes<T>) {
    const Vector<T> value = min(largest, load(row + c));
    const Vector<T> binade = Vector<T>(Bits(value) & Bits(broadcast(kInfinity<T>)));
    // The anchor's last place is the format's step at this value, so adding it rounds.
    const Vector<T> anchor = max(smallest_normal, binade) * spread;
    store(row + c, value + anchor - anchor);
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
