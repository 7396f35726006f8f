// Elementary functions, within a few units in the last place over their whole range, subnormal
// numbers included. AMD kernels link no maths library and the host's has no vectors, so they are
// written out here, once for both: V is a T, or one of the CPU's vectors of them.
#pragma once

#include "common/platform.h"

namespace hipdnn {

HIPDNN_INLINE u64 product_high(u64 a, u64 b) {
  const u64 low = u64(u32(a)) * u32(b), left = (a >> 32) * u32(b) + (low >> 32);
  const u64 right = u64(u32(a)) * (b >> 32) + u32(left);
  return (a >> 32) * (b >> 32) + (left >> 32) + (right >> 32);
}

// An angle, as quarter turns and what is left, within pi / 4.
template <class V, class Bits>
struct Angle {
  Bits quarters;  // only the lowest two bits count
  V rest;
};

// For a finite x >= 1. Its mantissa meets only the bits of 1 / (2 pi) that leave part of a turn.
HIPDNN_INLINE Angle<double, u64> reduce_large_angle(double x) {
  static constexpr u64 kTurnsPerRadian[] = {
      0x0000000000000000, 0x28be60db9391054a, 0x7f09d5f47d4d3770, 0x36d8a5664f10e410,
      0x7f9458eaf7aef158, 0x6dc91b8e909374b8, 0x01924bba82746487, 0x3f877ac72c4a69cf,
      0xba208d7d4baed121, 0x3a671c09ad17df90, 0x4e64758e60d4ce7d, 0x272117e2ef7e4a0e,
      0xc7fe25fff7816603, 0xfbcbc462d6829b47, 0xdb4d9fb3c9f2c26d, 0xd3d18fd9a797fa8b,
      0x5d49eeb1faf97c5e, 0xcf41ce7de294a4ba, 0x9afed7ec47e35742, 0x1580cc11bf1edaea};
  const u64 bits = bits_as<u64>(x), mantissa = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  const int first_bit = int(bits >> 52) - 1075 + 64, shift = first_bit % 64;
  u64 window[3];
  for (int i = 0; i < 3; ++i) {
    const int word = first_bit / 64 + i;
    window[i] = kTurnsPerRadian[word] << shift | kTurnsPerRadian[word + 1] >> 1 >> (63 - shift);
  }
  const u64 middle = mantissa * window[1], low = middle + product_high(mantissa, window[2]);
  const u64 high = mantissa * window[0] + product_high(mantissa, window[1]) + (low < middle);
  const u64 quarters = (high + (1ull << 61)) >> 62;
  const double turns = (double(i64(high - (quarters << 62))) + double(low) * 0x1p-64) * 0x1p-64;
  return {quarters, turns * 6.283185307179586};
}

// Bits is to V what an unsigned integer as wide as T is to T.
template <class T, class V, class Bits>
struct Elementary {
  static constexpr bool kFloat = sizeof(T) == 4;
  static constexpr int kMantissaBits = kFloat ? 23 : 52, kBias = kFloat ? 127 : 1023;
  static constexpr int kCount = sizeof(V) / sizeof(T);
  // From here on every number is whole.
  static constexpr T kWhole = T(1ull << kMantissaBits);
  // Adding this rounds to a whole number, and leaves that in the lowest bits.
  static constexpr T kRounder = T(1.5) * kWhole;
  // The first part is short, so that its product with an exponent is exact.
  static constexpr T kLn2High = T(kFloat ? 0x1.62e8p-1 : 0x1.62e42fefa4p-1);
  static constexpr T kLn2Low = T(kFloat ? -0x1.e8082ep-16 : -0x1.8432a1b0e2634p-43);

  template <class Lane>
  struct Lanes {
    Lane at[kCount];
  };

  static HIPDNN_INLINE V all(double value) { return T(value) - V{}; }
  static HIPDNN_INLINE V infinity() { return all(bits_as<float>(0x7f800000u)); }
  static HIPDNN_INLINE Bits sign_of(V x) { return bits_as<Bits>(x) & bits_as<Bits>(all(-0.0)); }
  static HIPDNN_INLINE V flipped(V x, Bits sign) { return bits_as<V>(bits_as<Bits>(x) ^ sign); }
  static HIPDNN_INLINE V abs(V x) {
#if defined(__CUDACC__)
    if constexpr (kFloat) return ::fabsf(x);  // which the next instruction does for nothing
#endif
    return flipped(x, sign_of(x));
  }
  // NaN stays NaN.
  static HIPDNN_INLINE V clamp(V x, double low, double high) {
    x = x < T(low) ? all(low) : x;
    return x > T(high) ? all(high) : x;
  }

  static HIPDNN_INLINE V floor(V x) {
    const V nearest = flipped(abs(x) + kWhole - kWhole, sign_of(x));
    return abs(x) < kWhole ? (nearest > x ? nearest - 1 : nearest) : x;
  }

  static HIPDNN_INLINE V sqrt(V x) {
    Lanes<T> lanes = bits_as<Lanes<T>>(x);
    HIPDNN_UNROLL
    for (int i = 0; i < kCount; ++i) {
#if defined(__CUDACC__)
      lanes.at[i] = kFloat ? T(::sqrtf(lanes.at[i])) : T(::sqrt(double(lanes.at[i])));
#else
      lanes.at[i] = kFloat ? T(__builtin_sqrtf(lanes.at[i])) : T(__builtin_sqrt(lanes.at[i]));
#endif
    }
    return bits_as<V>(lanes);
  }

  // For a b of at least 1, which spares a GPU the special cases of a division.
  static HIPDNN_INLINE V quotient(V a, V b) {
#if defined(__CUDACC__)
    if constexpr (kFloat) {
      asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
      return a * b;
    }
#endif
    return a / b;
  }

  // a b + c. A scalar is rounded once, whatever the compiler may fuse around it.
  static HIPDNN_INLINE V multiply_add(V a, V b, V c) {
#if defined(__CUDACC__)
    return ::fma(a, b, c);
#else
    if constexpr (kCount > 1) return a * b + c;
    if constexpr (kCount == 1)
      return kFloat ? T(__builtin_fmaf(a, b, c)) : T(__builtin_fma(a, b, c));
#endif
  }

  // The sum over kFirst <= n <= kLast of Term::at(n) * x^(n - kFirst).
  template <class Term, int kFirst, int kLast>
  static HIPDNN_INLINE V series(V x) {
    constexpr double kTerm = Term::at(kFirst);
    if constexpr (kFirst == kLast) {
      return all(kTerm);
    } else {
      return series<Term, kFirst + 1, kLast>(x) * x + T(kTerm);
    }
  }
  struct ExpTerm {
    static HIPDNN_INLINE constexpr double at(int n) {
      double factorial = 1;
      for (int factor = 2; factor <= n; ++factor) factorial *= factor;
      return 1 / factorial;
    }
  };
  template <int kOdd>  // of the cosine, or the sine over x
  struct WaveTerm {
    static HIPDNN_INLINE constexpr double at(int n) {
      return (n % 2 ? -1 : 1) * ExpTerm::at(2 * n + kOdd);
    }
  };
  struct AtanhTerm {
    static HIPDNN_INLINE constexpr double at(int n) { return 1.0 / (2 * n + 1); }
  };
  struct ErfTerm {
    static HIPDNN_INLINE constexpr double at(int n) {
      return (n % 2 ? -1 : 1) * 1.1283791670955126 * ExpTerm::at(n) / (2 * n + 1);
    }
  };

  // 2^n, given n + kRounder.
  static HIPDNN_INLINE V power_of_two(V rounded) {
    return bits_as<V>((bits_as<Bits>(rounded) + kBias) << kMantissaBits);
  }

  // Splits exp(x) as 2^n * (1 + fraction), and returns the fraction.
  static HIPDNN_INLINE V split_exp(V x, V& n) {
    n = x * T(1.4426950408889634) + kRounder - kRounder;
    const V rest = x - n * kLn2High - n * kLn2Low;
    return rest + rest * rest * series<ExpTerm, 2, (kFloat ? 7 : 13)>(rest);
  }

  static HIPDNN_INLINE V exp(V x) {
#if defined(__CUDACC__)
    if constexpr (kFloat) return ::expf(x);  // NVRTC's own, which takes a third of the instructions
#endif
    V n;
    const V fraction = split_exp(clamp(x, kFloat ? -105 : -746, kFloat ? 89 : 710), n);
#if defined(__AVX512F__)
    if constexpr (kFloat && kCount == 16)
      return __builtin_ia32_scalefps512_mask(fraction + 1, n, n, -1, /* the current rounding */ 4);
#endif
    // In two steps, since 2^n itself may be out of range.
    const V half = n * T(0.5) + kRounder;
    return (fraction + 1) * power_of_two(half) * power_of_two(n - (half - kRounder) + kRounder);
  }

  // For a normal result. It is exact for a whole x.
  static HIPDNN_INLINE V exp2(V x) {
    const V rounded = x + kRounder;
    return power_of_two(rounded) * exp((x - (rounded - kRounder)) * T(0.6931471805599453));
  }

  // exp(-x^2 / 2). Rounding the square has already lost what exp() would take care to keep. A
  // subnormal result may be 0.
  static HIPDNN_INLINE V gaussian(V x) {
#if defined(__CUDACC__)
    if constexpr (kFloat) {
      x *= x * -0.7213475204444817f;
      asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
      return x;
    }
#endif
    return exp(x * x * T(-0.5));
  }

  // exp(x) - 1, for x <= 0.
  static HIPDNN_INLINE V expm1(V x) {
    V n;
    const V fraction = split_exp(clamp(x, -40, 0), n), power = power_of_two(n + kRounder);
    return power * fraction + (power - 1);
  }

  static HIPDNN_INLINE V log(V x) {
    const auto is_tiny = x < T(kFloat ? 0x1p-126 : 0x1p-1022);
    const Bits bits = bits_as<Bits>(is_tiny ? x * kWhole : x);
    // x = 2^n * m, with m between sqrt(1/2) and sqrt(2).
    const Bits one = bits_as<Bits>(all(1));
    const Bits exponent = (bits + one - bits_as<Bits>(all(0.7071067811865476))) >> kMantissaBits;
    const V n = bits_as<V>(exponent | bits_as<Bits>(all(kWhole))) - kWhole -
                (is_tiny ? all(kBias + kMantissaBits) : all(kBias));
    const V f = bits_as<V>(bits - (exponent << kMantissaBits) + one) - 1;
    // log(m) = 2 atanh(s), and 2 s = f - s f.
    const V s = f / (f + 2), square = s * s;
    const V tail = s * (2 * square * series<AtanhTerm, 1, (kFloat ? 4 : 10)>(square) - f);
    const V finite = n * kLn2High + (f + (tail + n * kLn2Low));
    const V otherwise = x == 0 ? -infinity() : x < 0 ? all(bits_as<float>(0x7fc00000u)) : x;
    return x > 0 ? (x < infinity() ? finite : x) : otherwise;
  }

  // log(1 + x), for 0 <= x <= 1.
  static HIPDNN_INLINE V log1p(V x) {
    const V sum = x + 1;
    return log(sum) + (x - (sum - 1)) / sum;
  }

#if defined(__CUDACC__)
  // Near 0 a difference of exponentials cancels, and a minimax polynomial takes over.
  static HIPDNN_INLINE bool is_small_for_tanh(V y) { return y * y < 0.3025f; }
  static HIPDNN_INLINE V small_scaled_tanh(V x, T inverse) {
    const V y = x * inverse, square = y * y;
    const V series = ((0.016437411f * square - 0.052671727f) * square + 0.13320723f) * square;
    return x * ((series - 0.33332947f) * square + 1);
  }
#endif

  // limit * tanh(x / limit), even where x / limit underflows. `inverse` is 1 / limit.
  static HIPDNN_INLINE V scaled_tanh(V x, T limit, T inverse) {
    const V y = x * inverse, square = y * y;
#if defined(__CUDACC__)
    if constexpr (kFloat) {  // The hardware's tanh.approx is a thousand times less accurate.
      float power = abs(y) * 2.88539008f;
      asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
      const V near = small_scaled_tanh(x, inverse);
      const V far = ::copysignf(limit * (1 - quotient(2, power + 1)), x);
      return is_small_for_tanh(y) ? near : far;
    }
#endif
    const V less_one = expm1(-2 * abs(y));
    const V far = flipped(quotient(abs(less_one), less_one + 2), sign_of(x)) * limit;
    return square < T(0x1p-60) ? x : far;
  }

  static HIPDNN_INLINE V tanh(V x) { return scaled_tanh(x, 1, 1); }

  // A Chebyshev fit, in y = (x - 3) / (x + 3), of (x + 3) exp(x^2) erfc(x), as far as erfc(x) > 0.
  struct ErfcTerm {
    static HIPDNN_INLINE constexpr double at(int n) {
      const double in_float[] = {1.07400691,      -0.883394464,   0.590228447,    -0.310466518,
                                 0.119527078,     -0.0268374257,  -0.00121720932, 0.00307963215,
                                 -0.000497142238, -0.000333150355};
      const double in_double[] = {
          1.0740069070883398,     -0.8833944531698823,    0.5902283571040831,
          -0.3104672619006979,    0.11952776128822296,    -0.026827234620560303,
          -0.0012124166450899108, 0.00303406194586419,    -0.0005483095187659175,
          -0.0002767774064044229, 0.00010756053261749611, 3.0396012123801005e-05,
          -1.746740098281298e-05, -4.742481475850924e-06, 2.7590369870948086e-06,
          9.85208502070279e-07,   -4.006618189420616e-07, -2.1590408605413273e-07,
          4.2208982479564325e-08, 3.705023927592719e-08,  -1.2381049793803848e-09,
          -2.9391522307354264e-09};
      return kFloat ? in_float[n] : in_double[n];
    }
  };

  // exp(x^2) erfc(x), for x >= 0. It stays level from where erfc(x) is 0.
  static HIPDNN_INLINE V scaled_erfc(V x) {
    constexpr T kLimit = T(kFloat ? 10.5 : 27.5);
    x = x > kLimit ? all(kLimit) : x;
    const V inverse = quotient(all(1), x + 3);
    return series<ErfcTerm, 0, (kFloat ? 9 : 21)>((x - 3) * inverse) * inverse;
  }

  // A minimax fit in 1 / (|x| + 2.5), whose error grows no faster than that of gaussian(x).
  struct TailTerm {
    static HIPDNN_INLINE constexpr double at(int n) {
      const double terms[] = {0.399184376, 0.98493439, 2.35729074, 0.244271398,
                              21.7784233,  -85.11763,  114.928001, -56.5345955};
      return terms[n];
    }
  };

  // The standard normal distribution at -|x|.
  static HIPDNN_INLINE V normal_tail(V x) {
    if constexpr (!kFloat)
      return scaled_erfc(abs(x) * T(0.7071067811865476)) * T(0.5) * gaussian(x);
    const V inverse = quotient(all(1), abs(x) + T(2.5));
    return series<TailTerm, 0, 7>(inverse) * inverse * gaussian(x);
  }

  static HIPDNN_INLINE V erf(V x) {
    const V near_zero = x * series<ErfTerm, 0, (kFloat ? 8 : 15)>(x * x);
    const V erfc = scaled_erfc(abs(x)) * exp(-x * x);
    return abs(x) < T(0.75) ? near_zero : flipped(1 - erfc, sign_of(x));
  }

  // For x >= 0.
  static HIPDNN_INLINE Angle<V, Bits> reduce_angle(V x) {
    // pi / 2 in parts, whose products with the quarters of an x below the limit are exact.
    constexpr T kLimit = T(kFloat ? 0x1p13 : 0x1p20);
    const V rounded = x * T(0.6366197723675814) + kRounder, n = rounded - kRounder;
    const V rest = x - n * T(kFloat ? 0x1.92p0 : 0x1.921fb544p0) -
                   n * T(kFloat ? 0x1.fb4p-12 : 0x1.0b4611a6p-34) -
                   n * T(kFloat ? 0x1.444p-24 : 0x1.3198a2ep-69) -
                   n * T(kFloat ? 0x1.68c234p-39 : 0x1.b839a252049c1p-104);
    // The quarters stay in their float, so that one type of lane serves.
    Lanes<T> rests = bits_as<Lanes<T>>(rest), quarters = bits_as<Lanes<T>>(rounded);
    const Lanes<T> angles = bits_as<Lanes<T>>(x);
    for (int i = 0; i < kCount; ++i) {
      if (angles.at[i] > kLimit && angles.at[i] - angles.at[i] == 0) {
        const Angle<double, u64> angle = reduce_large_angle(angles.at[i]);
        quarters.at[i] = T(angle.quarters) + kRounder;
        rests.at[i] = T(angle.rest);
      }
    }
    return {bits_as<Bits>(quarters), bits_as<V>(rests)};
  }

  // These two are for |x| <= pi / 4.
  static HIPDNN_INLINE V small_sin(V x) {
    return x + x * (x * x) * series<WaveTerm<1>, 1, (kFloat ? 4 : 8)>(x * x);
  }
  static HIPDNN_INLINE V small_cos(V x) { return series<WaveTerm<0>, 0, (kFloat ? 5 : 8)>(x * x); }

  static HIPDNN_INLINE V sin(V x) {
    const Angle<V, Bits> angle = reduce_angle(abs(x));
    const V wave = (angle.quarters & 1) == 0 ? small_sin(angle.rest) : small_cos(angle.rest);
    return flipped((angle.quarters & 2) == 0 ? wave : -wave, sign_of(x));
  }

  static HIPDNN_INLINE V tan(V x) {
    const Angle<V, Bits> angle = reduce_angle(abs(x));
    const V sine = small_sin(angle.rest), cosine = small_cos(angle.rest);
    const auto is_even = (angle.quarters & 1) == 0;
    return flipped((is_even ? sine : -cosine) / (is_even ? cosine : sine), sign_of(x));
  }
};

}  // namespace hipdnn
