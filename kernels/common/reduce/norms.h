// Layer, RMS and batch normalization differ only in which elements form a group. With averages over
// the group, and a mean of 0 for RMSNorm:
//
//   xhat = (x - mean) inv_variance     inv_variance = 1 / sqrt(variance + epsilon)
//   y = scale xhat + bias              g = scale dy
//   dx = inv_variance (g - avg(g) - xhat avg(g xhat))
//
// The moments take two passes. The first gives a rough mean, perhaps of only a sample, and the
// second sums the distances from it and their squares, so a large mean costs no precision.
#pragma once

#include "common/reduce/rescale.h"
#include "common/reduce/split.h"

namespace hipdnn::reduce {

template <class Value>
struct Moments {
  Value mean;
  Value squares, scale;  // the sum of ((x - mean) scale)^2, for a scale from rescale.h
};

template <class Value>
struct Statistics {
  Value mean, inv_variance;

  // x - mean may overflow, and half of it cannot. The halving joins a fused multiply-add.
  template <class Split>
  HIPDNN_INLINE Value normalized(const Split& split, const Value& x) const {
    const bool halves = split.device.is_centered();
    const Value half = Split::broadcast(halves ? 0.5f : 1), two = Split::broadcast(halves ? 2 : 1);
    return (x * half - mean * half) * (inv_variance * two);
  }
};

// The partial results of a split. Unlike the variance, half the standard deviation cannot overflow.
enum { kPartialSize, kPartialMean, kPartialHalfDeviation };
enum { kPartialDy, kPartialDyXhat };

// A rough mean, and the sums of the distances from it and of their squares.
template <class Value>
struct RoughMoments {
  Value mean, distances, squares;
};

// Of x times `scale`.
template <class Split, class Value>
HIPDNN_INLINE RoughMoments<Value> measure(const Split& split, const Value& scale) {
  const auto x = [&](const auto& at) { return Pack<Value, 1>{{load<kX>(split, at) * scale}}; };
  const auto& sample = split.sample();
  const Value mean = split.device.is_centered() ? sample.reduce_elements(Add{}, 0, x).at[0] *
                                                      reciprocal(split, sample.size())
                                                : Value{};
  Pack<Value, 2> sums = split.reduce_elements(Add{}, 0, [&](const auto& at) {
    const Value distance = x(at).at[0] - mean;
    return Pack<Value, 2>{{distance, distance * distance}};
  });
  return {mean, sums.at[0], sums.at[1]};
}

// The same two passes, over the splits' partial results.
template <class Split, class Value>
HIPDNN_INLINE RoughMoments<Value> merge_moments(const Split& split, const Value& scale) {
  const auto own_mean = [&](i64 split_index) {
    return split.partial(kPartialMean, split_index) * scale;
  };
  const auto sum = [&](i64 split_index) {
    return Pack<Value, 1>{{split.partial(kPartialSize, split_index) * own_mean(split_index)}};
  };
  const Value mean =
      split.reduce_partials(Add{}, 0, sum).at[0] * reciprocal(split, split.group_size());
  Pack<Value, 2> sums = split.reduce_partials(Add{}, 0, [&](i64 split_index) {
    const Value size = split.partial(kPartialSize, split_index),
                distance = own_mean(split_index) - mean;
    const Value deviation = split.partial(kPartialHalfDeviation, split_index) * (scale + scale);
    return Pack<Value, 2>{{size * distance, size * (deviation * deviation + distance * distance)}};
  });
  return {mean, sums.at[0], sums.at[1]};
}

// `share` is one over the number of elements.
template <class Split, class Value>
HIPDNN_INLINE Moments<Value> find_moments(const Split& split, const Value& share,
                                          const Value& epsilon) {
  const auto corrected = [&](const Split& split, const Value& scale) -> Moments<Value> {
    auto rough = split.device.stage() == Stage::merge_moments ? merge_moments(split, scale)
                                                              : measure(split, scale);
    if (!split.device.is_centered()) return {Value{}, rough.squares, scale};
    const Value error = rough.distances * share;
    const Value squares = each(Greatest{}, rough.squares - error * rough.distances, Value{});
    // With no variance only epsilon is left, and a scale would make it underflow.
    const Value kept = each([](auto sum, auto scale, auto one) { return sum == 0 ? one : scale; },
                            squares, scale, Split::broadcast(1));
    return {(rough.mean + error) * inverse_of<Split>(scale), squares, kept};
  };
  const auto choose_scale = [&](const Moments<Value>& moments) {
    const Value variance = moments.squares * share + epsilon;
    // Under a large mean a tiny variance is exactly 0, and scaling up would overflow.
    const Value size =
        each([](auto square, auto variance) { return square < 1 ? variance : square; },
             moments.mean * moments.mean, variance);
    return down_if_overflowed<Split>(variance, up_if_underflowed<Split>(size));
  };
  auto [mean, squares, scale] = in_range(split, corrected, choose_scale);
  return {split.per_group(mean), split.per_group(squares), split.per_group(scale)};
}

// The running variance is the unbiased one. The next statistics may lie where the previous ones do:
// one thread of one launch stores each element, after it has loaded it.
template <class Split, class Value>
HIPDNN_INLINE void update_running(const Split& split, const Moments<Value>& moments) {
  const auto momentum = split.args.momentum.template as<typename Split::Real>();
  const Value old = Split::broadcast(1 - momentum), fresh = Split::broadcast(momentum);
  const Value variance = moments.squares / Split::broadcast(split.args.grouping.group_size - 1);
  const Value unscale = inverse_of<Split>(moments.scale);
  store<kNextMean>(split, old * load<kPrevMean>(split) + fresh * moments.mean);
  store<kNextVariance>(split,
                       old * load<kPrevVariance>(split) + fresh * variance * unscale * unscale);
}

// The statistics that the node is given, or that an earlier stage stored. Otherwise this measures
// and stores them.
template <class Split, class Value = typename Split::Value>
HIPDNN_INLINE Statistics<Value> find_statistics(const Split& split) {
  const auto& device = split.device;
  const Stage stage = split.device.stage();
  if (has<kInvVariance>(device)) {
    return {has<kMean>(device) ? load<kMean>(split) : Value{}, load<kInvVariance>(split)};
  }
  if (stage > Stage::merge_moments && !has<kVariance>(device)) {
    return {split.total(kTotalMean), split.total(kTotalInvVariance)};
  }

  const Value epsilon = Split::broadcast(split.args.epsilon.template as<typename Split::Real>());
  const auto inverse_deviation = [&](const Value& variance, const Value& scale) {
    return scale / split.device.sqrt(variance + epsilon * scale * scale);
  };
  if (has<kVariance>(device)) {
    return {load<kMean>(split), inverse_deviation(load<kVariance>(split), Split::broadcast(1))};
  }
  const Value share =
      reciprocal(split, stage == Stage::merge_moments ? split.group_size() : split.size());
  Moments<Value> moments = find_moments(split, share, epsilon);
  if (stage == Stage::split_moments) {
    split.set_partial(kPartialSize, Split::broadcast(split.size()));
    split.set_partial(kPartialMean, moments.mean);
    const Value half = split.device.sqrt(moments.squares * share * Split::broadcast(0.25f));
    split.set_partial(kPartialHalfDeviation, half * inverse_of<Split>(moments.scale));
    return {};
  }
  const Value inv_variance = inverse_deviation(moments.squares * share, moments.scale);
  store<kSavedMean>(split, moments.mean);
  store<kSavedInvVariance>(split, inv_variance);
  if (has<kNextMean>(device)) update_running(split, moments);
  if (stage == Stage::merge_moments || split.args.stores_totals) {
    split.set_total(kTotalMean, moments.mean);
    split.set_total(kTotalInvVariance, inv_variance);
  }
  return {moments.mean, inv_variance};
}

// The sums of g and of g xhat that an earlier stage stored. Otherwise this sums terms(place), and
// stores the result.
template <class Split, class Terms, class Value = typename Split::Value>
HIPDNN_INLINE Pack<Value, 2> find_sums(const Split& split, Terms terms) {
  const Stage stage = split.device.stage();
  if (stage == Stage::apply) return {{split.total(kTotalDy), split.total(kTotalDyXhat)}};

  Pack<Value, 2> sums;
  if (stage == Stage::merge_sums) {
    sums = split.reduce_partials(Add{}, 0, [&](i64 split_index) {
      return Pack<Value, 2>{
          {split.partial(kPartialDy, split_index), split.partial(kPartialDyXhat, split_index)}};
    });
    split.set_total(kTotalDy, sums.at[0]);
    split.set_total(kTotalDyXhat, sums.at[1]);
  } else {
    sums = split.reduce_elements(Add{}, 0, terms);
  }
  if (stage == Stage::split_sums) {
    split.set_partial(kPartialDy, sums.at[0]);
    split.set_partial(kPartialDyXhat, sums.at[1]);
  } else {
    store<kDbias>(split, sums.at[0]);
    store<kDscale>(split, sums.at[1]);
  }
  return sums;
}

HIPDNN_INLINE constexpr bool emits(Stage stage) {
  return stage == Stage::whole || stage == Stage::apply;
}

template <bool kPerChannel, class Split, class Value = typename Split::Value>
HIPDNN_INLINE void normalize(const Split& split) {
  auto [mean, inv_variance] = find_statistics(split);
  const Statistics<Value> statistics{split.per_group(mean), split.per_group(inv_variance)};
  if (!emits(split.device.stage()) || !split.device.has_result()) return;
  if constexpr (kPerChannel) {
    // The product of inv_variance and the scale could underflow, so they are applied in turn.
    const Value scale = load<kScale>(split), bias = load<kBias>(split);
    split.emit([&](const auto& at) {
      return statistics.normalized(split, load<kX>(split, at)) * scale + bias;
    });
  } else {
    split.emit([&](const auto& at) {
      Value y = statistics.normalized(split, load<kX>(split, at));
      if (has<kScale>(split.device)) y = y * load<kScale>(split, at);
      return has<kBias>(split.device) ? y + load<kBias>(split, at) : y;
    });
  }
}

// A channel's scale is left out of g until the end, which makes the two sums dbias and dscale.
template <bool kPerChannel, class Split, class Value = typename Split::Value>
HIPDNN_INLINE void input_gradient(const Split& split, const Statistics<Value>& statistics) {
  const Stage stage = split.device.stage();
  if (stage == Stage::split_moments || stage == Stage::merge_moments) return;

  const auto g = [&](const auto& at) {
    return kPerChannel ? load<kDy>(split, at) : load<kDy>(split, at) * load<kScale>(split, at);
  };
  const auto xhat = [&](const auto& at) {
    return statistics.normalized(split, load<kX>(split, at));
  };
  Pack<Value, 2> sums = find_sums(split, [&](const auto& at) -> Pack<Value, 2> {
    const Value term = g(at);
    return {{term, term * xhat(at)}};
  });
  if (!emits(stage)) return;

  const Value share = reciprocal(split, split.group_size());
  const Value offset = split.device.is_centered() ? sums.at[0] * share : Value{};
  // Sums that have overflowed make dx NaN. An infinity could pass for a result.
  const Value slope = sums.at[1] * share + ((offset - offset) + (sums.at[1] - sums.at[1]));
  const Value factor =
      kPerChannel ? statistics.inv_variance * load<kScale>(split) : statistics.inv_variance;
  split.emit([&](const auto& at) { return factor * (g(at) - offset - xhat(at) * slope); });
}

// The terms of a row norm's dbias and dscale.
template <class Split, class Place, class Value>
HIPDNN_INLINE Pack<Value, 2> parameter_terms(const Split& split, const Place& at,
                                             const Statistics<Value>& statistics) {
  const Value dy = load<kDy>(split, at);
  return {{dy, dy * statistics.normalized(split, load<kX>(split, at))}};
}

// dscale and dbias of a row norm. Its groups are the columns, so the statistics vary within one.
template <class Split, class Value = typename Split::Value>
HIPDNN_INLINE void parameter_gradients(const Split& split) {
  find_sums(split, [&](const auto& at) {
    const Statistics<Value> statistics{has<kMean>(split.device) ? load<kMean>(split, at) : Value{},
                                       load<kInvVariance>(split, at)};
    return parameter_terms(split, at, statistics);
  });
}

}  // namespace hipdnn::reduce
