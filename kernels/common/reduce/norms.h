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

namespace hipdnn::sweep {

template <class Value>
struct Moments {
  Value mean, squares;  // the sum of (x - mean)^2
};

template <class Value>
struct Statistics {
  Value mean, inv_variance;

  HIPDNN_INLINE Value normalized(const Value& x) const { return (x - mean) * inv_variance; }
};

// The parts that a split leaves.
enum { kPartSize, kPartMean, kPartSquares };
enum { kPartDy, kPartDyXhat };

// One over a count. A product with it is much quicker than a quotient in each lane.
template <class Piece, class Count>
HIPDNN_INLINE typename Piece::Value share_of(const Piece&, Count count) {
  using Real = typename Piece::Real;
  return Piece::broadcast(Real(1) / Real(count));
}

// From the sums of the distances from a rough mean, and of their squares.
template <class Piece, class Value>
HIPDNN_INLINE Moments<Value> corrected(const Piece& piece, const Value& rough,
                                       const Pack<Value, 2>& sums, const Value& share) {
  if (!piece.device.is_centered()) return {Value{}, sums.at[1]};
  const Value error = sums.at[0] * share;
  return {rough + error, each(Greatest{}, sums.at[1] - error * sums.at[0], Value{})};
}

template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE Moments<Value> measure(const Piece& piece) {
  const auto x = [&](const auto& at) { return Pack<Value, 1>{{load<kX>(piece, at)}}; };
  const auto& sample = piece.sample();
  const Value rough = piece.device.is_centered()
                          ? sample.fold(Add{}, 0, x).at[0] * share_of(piece, sample.size())
                          : Value{};
  const auto distances = [&](const auto& at) {
    const Value distance = load<kX>(piece, at) - rough;
    return Pack<Value, 2>{{distance, distance * distance}};
  };
  return corrected(piece, rough, piece.fold(Add{}, 0, distances), share_of(piece, piece.size()));
}

// The same two passes, over the splits.
template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE Moments<Value> merge_moments(const Piece& piece) {
  const Value share = share_of(piece, piece.group_size());
  const auto sum = [&](i64 split) {
    return Pack<Value, 1>{{piece.part(kPartSize, split) * piece.part(kPartMean, split)}};
  };
  const Value rough = piece.fold_splits(Add{}, 0, sum).at[0] * share;
  const auto distances = [&](i64 split) {
    const Value distance = piece.part(kPartMean, split) - rough;
    const Value weighted = piece.part(kPartSize, split) * distance;
    return Pack<Value, 2>{{weighted, piece.part(kPartSquares, split) + weighted * distance}};
  };
  return corrected(piece, rough, piece.fold_splits(Add{}, 0, distances), share);
}

template <class Piece, class Value>
HIPDNN_INLINE Value inverse_deviation(const Piece& piece, const Value& variance) {
  const Value epsilon = Piece::broadcast(piece.args.epsilon.template as<typename Piece::Real>());
  return Piece::broadcast(1) / piece.device.sqrt(variance + epsilon);
}

// The running variance is the unbiased one.
template <class Piece, class Value>
HIPDNN_INLINE void update_running(const Piece& piece, const Moments<Value>& moments) {
  const auto momentum = piece.args.momentum.template as<typename Piece::Real>();
  const Value old = Piece::broadcast(1 - momentum), fresh = Piece::broadcast(momentum);
  const Value variance = moments.squares / Piece::broadcast(piece.args.grouping.group_size - 1);
  store<kNextMean>(piece, old * load<kPrevMean>(piece) + fresh * moments.mean);
  store<kNextVariance>(piece, old * load<kPrevVariance>(piece) + fresh * variance);
}

// The statistics as given, or as an earlier stage left them, or else measured and then stored.
template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE Statistics<Value> find_statistics(const Piece& piece) {
  const auto& device = piece.device;
  const Stage stage = piece.device.stage();
  if (has<kVariance>(device)) {
    return {load<kMean>(piece), inverse_deviation(piece, load<kVariance>(piece))};
  }
  if (has<kInvVariance>(device)) {
    return {has<kMean>(device) ? load<kMean>(piece) : Value{}, load<kInvVariance>(piece)};
  }
  if (stage > Stage::merge_moments) {
    return {piece.total(kTotalMean), piece.total(kTotalInvVariance)};
  }

  const Moments<Value> moments =
      stage == Stage::merge_moments ? merge_moments(piece) : measure(piece);
  if (stage == Stage::split_moments) {
    piece.set_part(kPartSize, Piece::broadcast(piece.size()));
    piece.set_part(kPartMean, moments.mean);
    piece.set_part(kPartSquares, moments.squares);
    return {};
  }
  const Value share = share_of(piece, piece.group_size());
  const Value inv_variance = inverse_deviation(piece, moments.squares * share);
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
  const Statistics<Value> statistics = find_statistics(piece);
  if (!emits(piece.device.stage())) return;
  if constexpr (kPerChannel) {
    const Value factor = statistics.inv_variance * load<kScale>(piece), bias = load<kBias>(piece);
    piece.emit(
        [&](const auto& at) { return (load<kX>(piece, at) - statistics.mean) * factor + bias; });
  } else {
    piece.emit([&](const auto& at) {
      const Value y = statistics.normalized(load<kX>(piece, at)) * load<kScale>(piece, at);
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
  const auto xhat = [&](const auto& at) { return statistics.normalized(load<kX>(piece, at)); };
  const Pack<Value, 2> sums = find_sums(piece, [&](const auto& at) -> Pack<Value, 2> {
    const Value term = g(at);
    return {{term, term * xhat(at)}};
  });
  if (!emits(stage)) return;

  const Value share = share_of(piece, piece.group_size());
  const Value offset = piece.device.is_centered() ? sums.at[0] * share : Value{};
  const Value slope = sums.at[1] * share;
  const Value factor =
      kPerChannel ? statistics.inv_variance * load<kScale>(piece) : statistics.inv_variance;
  piece.emit([&](const auto& at) { return factor * (g(at) - offset - xhat(at) * slope); });
}

// The terms of a row norm's dbias and dscale.
template <class Piece, class Place, class Value>
HIPDNN_INLINE Pack<Value, 2> parameter_terms(const Piece& piece, const Place& at,
                                             const Statistics<Value>& statistics) {
  const Value dy = load<kDy>(piece, at);
  return {{dy, dy * statistics.normalized(load<kX>(piece, at))}};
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
