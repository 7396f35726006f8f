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

#include "common/reduce/piece.h"
#include "common/reduce/rescale.h"

namespace hipdnn::sweep {

template <class Value>
struct Moments {
  Value mean;
  Value squares, scale;  // the sum of ((x - mean) scale)^2, for a scale from rescale.h
};

template <class Value>
struct Statistics {
  Value mean, inv_variance;

  // x - mean may overflow, and half of it cannot. The halving joins a fused multiply-add.
  template <class Piece>
  HIPDNN_INLINE Value normalized(const Piece& piece, const Value& x) const {
    const bool halves = piece.device.is_centered();
    const Value half = Piece::broadcast(halves ? 0.5f : 1), two = Piece::broadcast(halves ? 2 : 1);
    return (x * half - mean * half) * (inv_variance * two);
  }
};

// The partial results of a split. Unlike the variance, half the standard deviation cannot overflow.
enum { kPartSize, kPartMean, kPartHalfDeviation };
enum { kPartDy, kPartDyXhat };

// A rough mean, and the sums of the distances from it and of their squares.
template <class Value>
struct RoughMoments {
  Value mean, distances, squares;
};

// Of x times `scale`.
template <class Piece, class Value>
HIPDNN_INLINE RoughMoments<Value> measure(const Piece& piece, const Value& scale) {
  const auto x = [&](const auto& at) { return Pack<Value, 1>{{load<kX>(piece, at) * scale}}; };
  const auto& sample = piece.sample();
  const Value mean = piece.device.is_centered()
                         ? sample.fold(Add{}, 0, x).at[0] * share_of(piece, sample.size())
                         : Value{};
  const Pack<Value, 2> sums = piece.fold(Add{}, 0, [&](const auto& at) {
    const Value distance = x(at).at[0] - mean;
    return Pack<Value, 2>{{distance, distance * distance}};
  });
  return {mean, sums.at[0], sums.at[1]};
}

// The same two passes, over the splits' partial results.
template <class Piece, class Value>
HIPDNN_INLINE RoughMoments<Value> merge_moments(const Piece& piece, const Value& scale) {
  const auto own_mean = [&](i64 split) { return piece.part(kPartMean, split) * scale; };
  const auto sum = [&](i64 split) {
    return Pack<Value, 1>{{piece.part(kPartSize, split) * own_mean(split)}};
  };
  const Value mean = piece.fold_splits(Add{}, 0, sum).at[0] * share_of(piece, piece.group_size());
  const Pack<Value, 2> sums = piece.fold_splits(Add{}, 0, [&](i64 split) {
    const Value size = piece.part(kPartSize, split), distance = own_mean(split) - mean;
    const Value deviation = piece.part(kPartHalfDeviation, split) * (scale + scale);
    return Pack<Value, 2>{{size * distance, size * (deviation * deviation + distance * distance)}};
  });
  return {mean, sums.at[0], sums.at[1]};
}

// `share` is one over the number of elements.
template <class Piece, class Value>
HIPDNN_INLINE Moments<Value> find_moments(const Piece& piece, const Value& share,
                                          const Value& epsilon) {
  const auto corrected = [&](const Piece& piece, const Value& scale) -> Moments<Value> {
    const auto rough = piece.device.stage() == Stage::merge_moments ? merge_moments(piece, scale)
                                                                    : measure(piece, scale);
    if (!piece.device.is_centered()) return {Value{}, rough.squares, scale};
    const Value error = rough.distances * share;
    const Value squares = each(Greatest{}, rough.squares - error * rough.distances, Value{});
    // With no variance only epsilon is left, and a scale would make it underflow.
    const Value kept = each([](auto sum, auto scale, auto one) { return sum == 0 ? one : scale; },
                            squares, scale, Piece::broadcast(1));
    return {(rough.mean + error) * inverse_of<Piece>(scale), squares, kept};
  };
  const auto choose_scale = [&](const Moments<Value>& moments) {
    const Value variance = moments.squares * share + epsilon;
    // Under a large mean a tiny variance is exactly 0, and scaling up would overflow.
    const Value size =
        each([](auto square, auto variance) { return square < 1 ? variance : square; },
             moments.mean * moments.mean, variance);
    return piece.per_group(down_if_overflowed<Piece>(variance, up_if_underflowed<Piece>(size)));
  };
  const auto [mean, squares, scale] = in_range<Piece>(piece, corrected, choose_scale);
  return {piece.per_group(mean), piece.per_group(squares), piece.per_group(scale)};
}

// The running variance is the unbiased one. The next statistics may lie where the previous ones do:
// one thread of one launch stores each element, after it has loaded it.
template <class Piece, class Value>
HIPDNN_INLINE void update_running(const Piece& piece, const Moments<Value>& moments) {
  const auto momentum = piece.args.momentum.template as<typename Piece::Real>();
  const Value old = Piece::broadcast(1 - momentum), fresh = Piece::broadcast(momentum);
  const Value variance = moments.squares / Piece::broadcast(piece.args.grouping.group_size - 1);
  const Value unscale = inverse_of<Piece>(moments.scale);
  store<kNextMean>(piece, old * load<kPrevMean>(piece) + fresh * moments.mean);
  store<kNextVariance>(piece,
                       old * load<kPrevVariance>(piece) + fresh * variance * unscale * unscale);
}

// The statistics as given, or as an earlier stage left them, or else measured and then stored.
template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE Statistics<Value> find_statistics(const Piece& piece) {
  const auto& device = piece.device;
  const Stage stage = piece.device.stage();
  if (has<kInvVariance>(device)) {
    return {has<kMean>(device) ? load<kMean>(piece) : Value{}, load<kInvVariance>(piece)};
  }
  if (stage > Stage::merge_moments && !has<kVariance>(device)) {
    return {piece.total(kTotalMean), piece.total(kTotalInvVariance)};
  }

  const Value epsilon = Piece::broadcast(piece.args.epsilon.template as<typename Piece::Real>());
  const auto inverse_deviation = [&](const Value& variance, const Value& scale) {
    return scale / piece.device.sqrt(variance + epsilon * scale * scale);
  };
  if (has<kVariance>(device)) {
    return {load<kMean>(piece), inverse_deviation(load<kVariance>(piece), Piece::broadcast(1))};
  }
  const Value share =
      share_of(piece, stage == Stage::merge_moments ? piece.group_size() : piece.size());
  const Moments<Value> moments = find_moments(piece, share, epsilon);
  if (stage == Stage::split_moments) {
    piece.set_part(kPartSize, Piece::broadcast(piece.size()));
    piece.set_part(kPartMean, moments.mean);
    const Value half = piece.device.sqrt(moments.squares * share * Piece::broadcast(0.25f));
    piece.set_part(kPartHalfDeviation, half * inverse_of<Piece>(moments.scale));
    return {};
  }
  const Value inv_variance = inverse_deviation(moments.squares * share, moments.scale);
  store<kSavedMean>(piece, moments.mean);
  store<kSavedInvVariance>(piece, inv_variance);
  if (has<kNextMean>(device)) update_running(piece, moments);
  if (stage == Stage::merge_moments || piece.args.leaves_totals) {
    piece.set_total(kTotalMean, moments.mean);
    piece.set_total(kTotalInvVariance, inv_variance);
  }
  return {moments.mean, inv_variance};
}

// The sums of g and of g xhat, whose terms are terms(place): as an earlier stage left them, or else
// computed and then stored.
template <class Piece, class Terms, class Value = typename Piece::Value>
HIPDNN_INLINE Pack<Value, 2> find_sums(const Piece& piece, Terms terms) {
  const Stage stage = piece.device.stage();
  if (stage == Stage::apply) return {{piece.total(kTotalDy), piece.total(kTotalDyXhat)}};

  Pack<Value, 2> sums;
  if (stage == Stage::merge_sums) {
    sums = piece.fold_splits(Add{}, 0, [&](i64 split) {
      return Pack<Value, 2>{{piece.part(kPartDy, split), piece.part(kPartDyXhat, split)}};
    });
    piece.set_total(kTotalDy, sums.at[0]);
    piece.set_total(kTotalDyXhat, sums.at[1]);
  } else {
    sums = piece.fold(Add{}, 0, terms);
  }
  if (stage == Stage::split_sums) {
    piece.set_part(kPartDy, sums.at[0]);
    piece.set_part(kPartDyXhat, sums.at[1]);
  } else {
    store<kDbias>(piece, sums.at[0]);
    store<kDscale>(piece, sums.at[1]);
  }
  return sums;
}

HIPDNN_INLINE constexpr bool emits(Stage stage) {
  return stage == Stage::whole || stage == Stage::apply;
}

template <bool kPerChannel, class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE void normalize(const Piece& piece) {
  const auto [mean, inv_variance] = find_statistics(piece);
  const Statistics<Value> statistics{piece.per_group(mean), piece.per_group(inv_variance)};
  if (!emits(piece.device.stage())) return;
  if constexpr (kPerChannel) {
    // The product of inv_variance and the scale could underflow, so they are applied in turn.
    const Value scale = load<kScale>(piece), bias = load<kBias>(piece);
    piece.emit([&](const auto& at) {
      return statistics.normalized(piece, load<kX>(piece, at)) * scale + bias;
    });
  } else {
    piece.emit([&](const auto& at) {
      const Value y = statistics.normalized(piece, load<kX>(piece, at)) * load<kScale>(piece, at);
      return has<kBias>(piece.device) ? y + load<kBias>(piece, at) : y;
    });
  }
}

// A channel's scale is left out of g until the end, which makes the two sums dbias and dscale.
template <bool kPerChannel, class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE void input_gradient(const Piece& piece, const Statistics<Value>& statistics) {
  const Stage stage = piece.device.stage();
  if (stage == Stage::split_moments || stage == Stage::merge_moments) return;

  const auto g = [&](const auto& at) {
    return kPerChannel ? load<kDy>(piece, at) : load<kDy>(piece, at) * load<kScale>(piece, at);
  };
  const auto xhat = [&](const auto& at) {
    return statistics.normalized(piece, load<kX>(piece, at));
  };
  const Pack<Value, 2> sums = find_sums(piece, [&](const auto& at) -> Pack<Value, 2> {
    const Value term = g(at);
    return {{term, term * xhat(at)}};
  });
  if (!emits(stage)) return;

  const Value share = share_of(piece, piece.group_size());
  const Value offset = piece.device.is_centered() ? sums.at[0] * share : Value{};
  // Sums that have overflowed make dx NaN. An infinity could pass for a result.
  const Value slope = sums.at[1] * share + ((offset - offset) + (sums.at[1] - sums.at[1]));
  const Value factor =
      kPerChannel ? statistics.inv_variance * load<kScale>(piece) : statistics.inv_variance;
  piece.emit([&](const auto& at) { return factor * (g(at) - offset - xhat(at) * slope); });
}

// The terms of a row norm's dbias and dscale.
template <class Piece, class Place, class Value>
HIPDNN_INLINE Pack<Value, 2> parameter_terms(const Piece& piece, const Place& at,
                                             const Statistics<Value>& statistics) {
  const Value dy = load<kDy>(piece, at);
  return {{dy, dy * statistics.normalized(piece, load<kX>(piece, at))}};
}

// dscale and dbias of a row norm. Its groups are the columns, so the statistics vary within one.
template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE void parameter_gradients(const Piece& piece) {
  find_sums(piece, [&](const auto& at) {
    const Statistics<Value> statistics{has<kMean>(piece.device) ? load<kMean>(piece, at) : Value{},
                                       load<kInvVariance>(piece, at)};
    return parameter_terms(piece, at, statistics);
  });
}

}  // namespace hipdnn::sweep
