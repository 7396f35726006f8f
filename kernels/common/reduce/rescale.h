// A sum can overflow, or its terms can underflow, although the result that it leads to is in range.
// Such a sum is taken a second time, of inputs that are multiplied by a power of two. That is
// exact, and the usual inputs pay only for a check of the total.
#pragma once

#include "common/reduce/pack.h"

namespace hipdnn::reduce {

template <class Real>
struct Scales {
  // After either scale, the sum of up to 2^48 squares is a normal number.
  static constexpr Real kUp = Real(sizeof(Real) == 4 ? 0x1p90 : 0x1p600), kDown = 1 / kUp;
  // A mean square below this may have lost bits to underflow.
  static constexpr Real kTiny = Real(sizeof(Real) == 4 ? 0x1p-120 : 0x1p-1016);
};

// kDown where the total is infinite or NaN, and `otherwise` in the other lanes.
template <class Device, class Value>
HIPDNN_INLINE Value down_if_overflowed(const Value& total, const Value& otherwise) {
  return each([](auto total, auto down, auto other) { return total - total == 0 ? other : down; },
              total, Device::broadcast(Scales<typename Device::Real>::kDown), otherwise);
}

// kUp where the mean square is tiny, and 1 in the other lanes.
template <class Device, class Value>
HIPDNN_INLINE Value up_if_underflowed(const Value& mean_square) {
  using S = Scales<typename Device::Real>;
  return each([](auto square, auto up, auto one) { return square < S::kTiny ? up : one; },
              mean_square, Device::broadcast(S::kUp), Device::broadcast(1));
}

// One over a scale, with no division.
template <class Device, class Value>
HIPDNN_INLINE Value inverse_of(const Value& scale) {
  using S = Scales<typename Device::Real>;
  return each(
      [](auto scale, auto up, auto down) { return scale < 1   ? up
                                                  : scale > 1 ? down
                                                              : scale; },
      scale, Device::broadcast(S::kUp), Device::broadcast(S::kDown));
}

// x 2^exponent. The power may be out of range where the result is not, so it takes up to three
// steps.
template <class Device, class Value>
HIPDNN_INLINE Value times_exp2(Device& device, Value x, Value exponent) {
  const Value limit = Device::broadcast(sizeof(typename Device::Real) == 4 ? 126 : 1021);
  HIPDNN_NO_UNROLL
  for (int turn = 0; turn < 3 && Device::any(exponent); ++turn) {
    const Value step = each(Greatest{}, each(Least{}, exponent, limit), Value{} - limit);
    x = x * device.exp2(step);
    exponent = exponent - step;
  }
  return x;
}

// Returns compute(split, 1), if choose_scale(that result) is 1 in every lane. Otherwise it computes
// again with those scales. Lanes whose scale is 1 repeat their sums in the same order.
//
// Packs that are set on two paths are not const: GCC 12 would then keep them in memory.
template <class Split, class Compute, class ChooseScale>
HIPDNN_INLINE auto in_range(const Split& split, Compute compute, ChooseScale choose_scale) {
  auto one = Split::broadcast(1);
  auto result = compute(split, one);
  auto scale = split.per_group(choose_scale(result));
  if (__builtin_expect(split.any(scale - one), false)) return compute(split.for_retry(), scale);
  return result;
}

// Likewise for compute(scale), an average that one thread takes by itself.
template <class Device, class Compute>
HIPDNN_INLINE auto without_overflow(Compute compute, bool may_overflow) {
  auto one = Device::broadcast(1);
  auto result = compute(one);
  if (__builtin_expect(may_overflow && Device::any(result - result), false))
    return compute(down_if_overflowed<Device>(result, one));
  return result;
}

}  // namespace hipdnn::reduce
