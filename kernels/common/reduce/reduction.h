// The reductions. So are the scales of block quantization, and pooling over large windows.
#pragma once

#include "common/reduce/piece.h"

namespace hipdnn::sweep {

template <class Value>
HIPDNN_INLINE Value term_of(Fold::Term term, const Value& x) {
  switch (term) {
    case Fold::Term::magnitude:
      return each([](auto x) { return x > 0 ? x : 0 - x; }, x);
    case Fold::Term::square:
      return x * x;
    case Fold::Term::one_for_zero:
      return each([](auto x) { return x == 0 ? x + 1 : x; }, x);
    default:
      return x;
  }
}

// The least value of `type` that brings `magnitude` down to `largest`, or the type's largest.
template <class Real>
HIPDNN_INLINE Real scale_for(Real magnitude, double largest, DataType type) {
  const u64 code = code_of(double(magnitude) / largest, type);
  const Real nearest = value_of<Real>(code, type);
  if (!(double(nearest) * largest < double(magnitude))) return nearest;
  const Real next = value_of<Real>(code + 1, type);
  return next > nearest && next - next == 0 ? next : nearest;
}

template <class Piece, class Value>
HIPDNN_INLINE Value finished(const Piece& piece, const Value& total) {
  using Real = typename Piece::Real;
  const Args& args = piece.args;
  if constexpr (Real(0.5) != 0) {
    switch (piece.device.fold().finish) {
      case Fold::Finish::mean:
        return total / Piece::broadcast(Real(args.grouping.group_size));
      case Fold::Finish::root:
        return piece.device.sqrt(total);
      case Fold::Finish::block_scale: {
        const DataType type = piece.device.template type<kReduced>();
        return piece.device.for_each_group(
            total, [&](Real magnitude) { return scale_for(magnitude, args.largest, type); });
      }
      case Fold::Finish::none:
        break;
    }
  }
  return total;
}

template <class Piece, class Combine>
HIPDNN_INLINE typename Piece::Value combined(const Piece& piece, Combine combine,
                                             typename Piece::Real identity) {
  using One = Pack<typename Piece::Value, 1>;
  if (piece.device.stage() == Stage::merge_sums) {
    const auto part = [&](i64 split) { return One{{piece.part(0, split)}}; };
    return piece.fold_splits(combine, identity, part).at[0];
  }
  const auto term = [&](const auto& place) {
    return One{{term_of(piece.device.fold().term, load<kX>(piece, place))}};
  };
  return piece.fold(combine, identity, term).at[0];
}

template <class Piece>
HIPDNN_INLINE void reduce(const Piece& piece) {
  using Real = typename Piece::Real;
  Real lowest, highest;
  if constexpr (Real(0.5) == 0) {
    highest = 0x7fffffffffffffff;
    lowest = -highest - 1;
  } else {
    highest = bits_as<float>(0x7f800000u);
    lowest = -highest;
  }

  const Fold::Combine combine = piece.device.fold().combine;
  const auto total = combine == Fold::Combine::add        ? combined(piece, Add{}, 0)
                     : combine == Fold::Combine::multiply ? combined(piece, Multiply{}, 1)
                     : combine == Fold::Combine::least    ? combined(piece, Least{}, highest)
                                                          : combined(piece, Greatest{}, lowest);
  if (piece.device.stage() == Stage::split_sums) {
    piece.set_part(0, total);
  } else {
    const auto result = finished(piece, total);
    has<kReduced>(piece.device) ? store<kReduced>(piece, result) : piece.emit_groups(result);
  }
}

}  // namespace hipdnn::sweep
