// Products whose partial results leave the type's range. They are taken again with the exponent
// kept apart from the mantissa. Exponents add exactly up to 2^24.
#pragma once

#include "common/elementary.h"
#include "common/reduce/split.h"

namespace hipdnn::reduce {

// Flushes a subnormal product, so that lost bits show as a result of 0.
template <class Real>
struct MultiplyOrFlush {
  template <class Part>
  HIPDNN_INLINE Part operator()(Part a, Part b) const {
    constexpr Real kLeast = Real(sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022);
    const Part product = a * b;
    return ((product < kLeast) & (product > -kLeast)) ? Part{} : product;
  }
};

// mantissa 2^exponent
template <class Split>
struct WideFloat {
  using Real = typename Split::Real;
  using Value = typename Split::Value;

  Value mantissa, exponent;

  // Brings the mantissa between 1 / sqrt(2) and sqrt(2), so that 256 of them can be multiplied.
  HIPDNN_INLINE void normalize() {
    constexpr int kMostBits = sizeof(Real) == 4 ? 64 : 512;
    Real power = Real(sizeof(Real) == 4 ? 0x1p64 : 0x1p512);
    HIPDNN_NO_UNROLL
    for (int turn = 2 * kMostBits; turn > 0; turn /= 2) {
      const Real bits = lesser(turn, kMostBits), inverse = 1 / power;
      const Real high = power * Real(0.7071067811865476), low = 1 / high;
      const auto shifted = [=](auto m, auto down, auto same, auto up) {
        return ((m >= high) | (m <= -high)) ? down : ((m < low) & (m > -low)) ? up : same;
      };
      exponent = each([=](auto m, auto e) { return shifted(m, e + bits, e, e - bits); }, mantissa,
                      exponent);
      mantissa = each([=](auto m) { return shifted(m, m * inverse, m, m * power); }, mantissa);
      if (turn <= kMostBits) power = Elementary<Real, Real, u64>::sqrt(power);
    }
  }

  HIPDNN_INLINE void multiply(WideFloat factor) {
    factor.normalize();
    *this = {mantissa * factor.mantissa, exponent + factor.exponent};
    normalize();
  }

  // The product of what the lanes and the threads of a team hold for each group.
  HIPDNN_INLINE void reduce_team(const Split& split, bool with_lanes) {
    if (with_lanes) {
      *this = {split.device.reduce_lanes(Multiply{}, mantissa),
               split.device.reduce_lanes(Add{}, exponent)};
      normalize();
    }
    using One = Pack<Value, 1>;
    mantissa = split.device.reduce_team(Multiply{}, One{{mantissa}}).at[0];
    exponent = split.device.reduce_team(Add{}, One{{exponent}}).at[0];
  }
};

}  // namespace hipdnn::reduce
