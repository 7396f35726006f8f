// The reductions. So are the scales of block quantization, and pooling over large windows.
#pragma once

#include "common/reduce/piece.h"
#include "common/reduce/rescale.h"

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
  return total;
}

// The partial results of a split. Only a floating-point sum has a scale.
enum { kPartTotal, kPartScale };

// Combines the group's terms, or in a merge its splits' totals.
template <class Piece, class Combine, class Term, class Partial>
HIPDNN_INLINE typename Piece::Value combined(const Piece& piece, Combine combine,
                                             typename Piece::Real identity, Term term,
                                             Partial partial) {
  using One = Pack<typename Piece::Value, 1>;
  if (piece.device.stage() == Stage::merge_sums) {
    return piece.fold_splits(combine, identity, [&](i64 split) { return One{{partial(split)}}; })
        .at[0];
  }
  return piece
      .fold(combine, identity, [&](const auto& at) { return One{{term(load<kX>(piece, at))}}; })
      .at[0];
}

// The sum of the terms of x times a scale from rescale.h, and that scale.
template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE Pack<Value, 2> scaled_sum(const Piece& piece) {
  const Fold::Term kind = piece.device.fold().term;
  const bool squares = kind == Fold::Term::square;
  const auto sum = [&](const Piece& piece, const Value& scale) {
    const auto term = [&](const Value& x) { return term_of(kind, x * scale); };
    const auto partial = [&](i64 split) {
      const Value ratio = scale * inverse_of<Piece>(piece.part(kPartScale, split));
      const Value total = piece.part(kPartTotal, split) * ratio;
      return squares ? total * ratio : total;
    };
    return Pack<Value, 2>{{combined(piece, Add{}, 0, term, partial), scale}};
  };
  return in_range<Piece>(piece, sum, [&](const Pack<Value, 2>& plain) {
    const Value &total = plain.at[kPartTotal],
                share = share_of(piece, piece.args.grouping.group_size);
    return piece.per_group(down_if_overflowed<Piece>(
        total, squares ? up_if_underflowed<Piece>(total * share) : Piece::broadcast(1)));
  });
}

template <class Piece, class Value = typename Piece::Value>
HIPDNN_INLINE void reduce(const Piece& piece) {
  using Real = typename Piece::Real;
  constexpr bool kIsInteger = Real(0.5) == 0;
  const Fold fold = piece.device.fold();
  const bool is_split = piece.device.stage() == Stage::split_sums;
  const auto with = [&](auto combine, Real identity) {
    return combined(
        piece, combine, identity, [&](const Value& x) { return term_of(fold.term, x); },
        [&](i64 split) { return piece.part(kPartTotal, split); });
  };

  Value total, scale = Piece::broadcast(1);
  Real highest = Real(0x7fffffffffffffff);
  if constexpr (!kIsInteger) highest = bits_as<float>(0x7f800000u);
  if (fold.combine == Fold::Combine::multiply) {
    total = with(Multiply{}, 1);
  } else if (fold.combine == Fold::Combine::least) {
    total = with(Least{}, highest);
  } else if (fold.combine == Fold::Combine::greatest) {
    total = with(Greatest{}, -highest - 1);
  } else if constexpr (kIsInteger) {
    total = with(Add{}, 0);
  } else {
    const Pack<Value, 2> sum = scaled_sum(piece);
    total = sum.at[kPartTotal], scale = sum.at[kPartScale];
    if (is_split) piece.set_part(kPartScale, scale);
  }

  if (is_split) return piece.set_part(kPartTotal, total);
  if constexpr (!kIsInteger) total = finished(piece, total) * inverse_of<Piece>(scale);
  has<kReduced>(piece.device) ? store<kReduced>(piece, total) : piece.emit_groups(total);
}

}  // namespace hipdnn::sweep
