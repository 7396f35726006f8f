// y = exp(x - max) / sum(exp(x - max)) over each group. A split stores its own maximum and sum, and
// the merge rescales each sum to the maximum of all.
#pragma once

#include "common/reduce/split.h"

namespace hipdnn::reduce {

enum { kPartialMax, kPartialSum };
constexpr Total kTotalMax = kTotalMean, kTotalSum = kTotalInvVariance;

template <class Split, class Value = typename Split::Value>
HIPDNN_INLINE void softmax(const Split& split) {
  using One = Pack<Value, 1>;
  const typename Split::Real lowest = -bits_as<float>(0x7f800000u);
  // Where every x is -inf, the sum is then 0, which another split's may outweigh.
  const auto shift_for = [=](const Value& max) {
    return each([=](auto max) { return max == lowest ? 0 : max; }, max);
  };
  const auto exp = [](const Value& x) HIPDNN_INLINE_LAMBDA { return Split::Device::exp(x); };

  const Stage stage = split.device.stage();
  Value shift, sum;
  if (stage == Stage::apply) {
    shift = split.total(kTotalMax);
    sum = split.total(kTotalSum);
  } else if (stage == Stage::merge_moments) {
    const auto own_max = [&](i64 index) { return One{{split.partial(kPartialMax, index)}}; };
    shift = shift_for(split.reduce_partials(Greatest{}, lowest, own_max).at[0]);
    const auto own_sum = [&](i64 index) {
      return One{{split.partial(kPartialSum, index) * exp(own_max(index).at[0] - shift)}};
    };
    split.set_total(kTotalSum, split.reduce_partials(Add{}, 0, own_sum).at[0]);
    return split.set_total(kTotalMax, shift);
  } else {
    const auto x = [&](const auto& at) { return One{{load<kX>(split, at)}}; };
    const Value max = split.per_group(split.reduce_elements(Greatest{}, lowest, x).at[0]);
    shift = shift_for(max);
    const auto term = [&](const auto& at) { return One{{exp(load<kX>(split, at) - shift)}}; };
    sum = split.reduce_elements(Add{}, 0, term).at[0];
    if (stage == Stage::split_moments) {
      split.set_partial(kPartialMax, max);
      return split.set_partial(kPartialSum, sum);
    }
  }
  shift = split.per_group(shift);
  const Value share = split.per_group(Split::broadcast(1) / sum);
  split.emit([&](const auto& at) { return exp(load<kX>(split, at) - shift) * share; });
}

}  // namespace hipdnn::reduce
