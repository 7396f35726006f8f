// The 16-bit floats of AMD's data SDK, which the frontend takes as scalars.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace hipdnn_data_sdk::types {

// Converting to it rounds to nearest even. Arithmetic goes through float.
template <int kMantissaBits>
class Float16 {
 public:
  Float16() = default;

  explicit Float16(double value) : bits_(std::signbit(value) ? kSign : 0) {
    if (!std::isfinite(value)) {
      bits_ |= kInfinity | (std::isnan(value) ? kOne / 2 : 0);
      return;
    }
    const int exponent = std::max(std::ilogb(value), 1 - kBias);
    const double steps = std::nearbyint(std::ldexp(std::fabs(value), kMantissaBits - exponent));
    bits_ |= std::min((exponent + kBias - 1) * kOne + int(steps), kInfinity);
  }

  static Float16 from_bits(uint16_t bits) {
    Float16 value;
    value.bits_ = bits;
    return value;
  }

  operator float() const {
    const int magnitude = bits_ & ~kSign, exponent = std::max(magnitude / kOne, 1);
    const int steps = magnitude - (exponent - 1) * kOne;
    float value = std::ldexp(float(steps), exponent - kBias - kMantissaBits);
    if (magnitude >= kInfinity) value = magnitude == kInfinity ? INFINITY : NAN;
    return bits_ & kSign ? -value : value;
  }

 private:
  static constexpr int kSign = 0x8000;
  static constexpr int kOne = 1 << kMantissaBits;  // of the exponent field
  static constexpr int kInfinity = kSign - kOne;
  static constexpr int kBias = kInfinity / kOne / 2;

  uint16_t bits_ = 0;
};

using half = Float16<10>;
using bfloat16 = Float16<7>;

}  // namespace hipdnn_data_sdk::types
