// Element types, elementary functions and reductions over lanes, in float and double. AMD kernels
// link no maths library, so what the hardware lacks is written out here.
#pragma once

#include "gpu/target.h"

namespace hipdnn::gpu {

template <bool kCondition, class IfTrue, class IfFalse>
struct Choice {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choice<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool kCondition, class IfTrue, class IfFalse>
using Choose = typename Choice<kCondition, IfTrue, IfFalse>::Type;

template <DataType kType>
constexpr bool kIs16Bit = kType == DataType::HALF || kType == DataType::BFLOAT16;

template <int kBits>
using Unsigned = Choose<kBits == 64, u64, Choose<kBits == 32, u32, Choose<kBits == 16, u16, u8>>>;

// What holds one element in memory.
template <DataType kType>
using Stored = Choose<kType == DataType::FLOAT, float,
                      Choose<kType == DataType::DOUBLE, double, Unsigned<bits_of(kType)>>>;

// What decode() gives, with no branches: the code's fields become a float's, and a multiplication
// corrects the exponent's bias.
template <DataType kType>
HIPDNN_INLINE float unpack_fp8(u8 code) {
  constexpr NarrowFormat kFormat = format_of(kType);
  if (kType == DataType::FP8_E5M2) return unpack_half(u16(code << 8));
  const u32 magnitude = code & 0x7f;
  const u32 bits = u32(code & 0x80) << 24 | magnitude << (23 - kFormat.mantissa_bits);
  const bool is_nan = kFormat.fnuz ? code == 0x80 : magnitude > kFormat.largest;
  return bits_as<float>(is_nan ? 0x7fc00000u : bits) * power_of_two(127 - kFormat.bias);
}

// The nearest FP8 value, saturating. Adding a float whose last place is the format's step at
// `value` makes the hardware round.
template <DataType kType>
HIPDNN_INLINE float round_to_fp8(float value) {
  constexpr NarrowFormat kFormat = format_of(kType);
  const float largest = decode(kFormat.largest, kFormat);
  value = max(-max(-value, -largest), -largest);
  const u32 binade = greater(bits_as<u32>(value) & 0x7f800000u, u32(128 - kFormat.bias) << 23);
  const float anchor = bits_as<float>(binade + ((23 - kFormat.mantissa_bits) << 23 | 1 << 22));
  return (value + anchor) - anchor;
}

template <class Real, DataType kType>
HIPDNN_INLINE Real to_real(Stored<kType> element) {
  if constexpr (kType == DataType::HALF) {
    return unpack_half(element);
  } else if constexpr (is_fp8(kType)) {
    return unpack_fp8<kType>(element);
  } else {
    return load_element<Real>(&element, kType, 0);
  }
}

template <DataType kType, class Real>
HIPDNN_INLINE Stored<kType> from_real(Real value) {
  if constexpr (kIs16Bit<kType>) {
    return u16(pack<kType>(float(value), 0.f));
  } else {
    Stored<kType> element;
    store_element(&element, kType, 0, value);
    return element;
  }
}

template <DataType kTo, DataType kFrom>
HIPDNN_INLINE Stored<kTo> convert(Stored<kFrom> element) {
  if constexpr (kTo == kFrom) {
    return element;
  } else {
    return from_real<kTo>(to_real<Choose<kTo == DataType::DOUBLE, double, float>, kFrom>(element));
  }
}

// Two elements as one word of a 16-bit type.
template <DataType kTo, DataType kFrom>
HIPDNN_INLINE u32 convert_pair(Stored<kFrom> low, Stored<kFrom> high) {
#if defined(HIPDNN_CONVERTS_E4M3)
  if constexpr (kTo == DataType::HALF && kFrom == DataType::FP8_E4M3) {
    return e4m3_to_f16(u16(low | high << 8));
  }
#endif
  return pack<kTo>(to_real<float, kFrom>(low), to_real<float, kFrom>(high));
}

constexpr double kLog2E = 1.4426950408889634, kLn2 = 0.6931471805599453;

HIPDNN_INLINE float infinity() { return bits_as<float>(0x7f800000u); }

HIPDNN_INLINE double max(double a, double b) { return greater(a, b); }
HIPDNN_INLINE double reciprocal(double x) { return 1 / x; }

HIPDNN_INLINE double exp2(double x) {
  if (!(x > -1022 && x < 1023)) return x < 0 ? 0 : x * infinity();
  const int whole = int(x + (x < 0 ? -0.5 : 0.5));
  const double y = (x - whole) * kLn2;
  double series = 1;  // |y| < 0.35, so the first term left out is under 1e-17
  HIPDNN_UNROLL
  for (int n = 13; n > 0; --n) series = 1 + series * (y * (1.0 / n));
  return series * bits_as<double>(u64(whole + 1023) << 52);
}

// For x within float's normal range: two Newton steps from the hardware's estimate.
HIPDNN_INLINE double log2(double x) {
  double y = log2(float(x));
  for (int step = 0; step < 2; ++step) y += (x * exp2(-y) - 1) * kLog2E;
  return y;
}

template <class Real>
HIPDNN_INLINE Real exp(Real x) {
  return exp2(x * Real(kLog2E));
}

template <class Real>
HIPDNN_INLINE Real log(Real x) {
  return log2(x) * Real(kLn2);
}

template <class Real>
HIPDNN_INLINE Real abs(Real x) {
  return max(x, -x);
}

// Applies `move`, which exchanges 32 bits between lanes, to each word of `value`.
template <class T, class Move>
HIPDNN_INLINE T move_words(T value, Move move) {
  if constexpr (sizeof(T) == 4) {
    return bits_as<T>(move(bits_as<u32>(value)));
  } else {
    const u64 bits = bits_as<u64>(value), low = move(u32(bits)), high = move(u32(bits >> 32));
    return bits_as<T>(low | high << 32);
  }
}

template <class T>
HIPDNN_INLINE T shuffle(T value, int lane) {
  return move_words(value, [=](u32 word) { return shuffle_word(word, lane); });
}

template <class T>
HIPDNN_INLINE T shuffle_xor(T value, int mask) {
  return move_words(value, [=](u32 word) { return shuffle_word_xor(word, mask); });
}

// For a value that all lanes share. NVIDIA's compiler then keeps it, and all that follows from it,
// in uniform registers.
HIPDNN_INLINE int uniform(int value) {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
  value = __reduce_max_sync(0xffffffff, value);
#endif
  return value;
}

// Reductions over teams of `lanes` lanes that lie `stride` apart, both powers of two. The whole
// warp calls them, and every lane gets its team's result.
template <class T>
HIPDNN_INLINE T team_sum(T value, int lanes, int stride = 1) {
  for (int step = 1; step < lanes; step *= 2) value += shuffle_xor(value, step * stride);
  return value;
}

template <class T>
HIPDNN_INLINE T team_max(T value, int lanes, int stride = 1) {
  for (int step = 1; step < lanes; step *= 2) value = max(value, shuffle_xor(value, step * stride));
  return value;
}

// Raises `*largest` to the warp's largest `value`. None is negative, so their bits sort as they do.
HIPDNN_INLINE void record_largest(float* largest, float value) {
  value = team_max(value, kLanes);
  if (lane_index() == 0) atomic_max(reinterpret_cast<u32*>(largest), bits_as<u32>(value));
}

}  // namespace hipdnn::gpu
