// Reductions. They also give the scales of block quantization, and pooling over large windows.
#pragma once

#include "common/reduce/product.h"
#include "common/reduce/rescale.h"
#include "common/reduce/split.h"

namespace hipdnn::reduce {

template <class Value>
HIPDNN_INLINE Value term_of(ReduceOp::Term term, const Value& x) {
  switch (term) {
    case ReduceOp::Term::magnitude:
      return each([](auto x) { return x > 0 ? x : 0 - x; }, x);
    case ReduceOp::Term::square:
      return x * x;
    case ReduceOp::Term::one_for_zero:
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

template <class Split, class Value>
HIPDNN_INLINE Value finished(const Split& split, const Value& total) {
  using Real = typename Split::Real;
  const Args& args = split.args;
  switch (split.device.op().finish) {
    case ReduceOp::Finish::mean:
      return total / Split::broadcast(Real(args.grouping.group_size));
    case ReduceOp::Finish::root:
      return split.device.sqrt(total);
    case ReduceOp::Finish::block_scale: {
      const DataType type = split.device.template type<kReduced>();
      return split.device.for_each_group(
          total, [&](Real magnitude) { return scale_for(magnitude, args.largest, type); });
    }
    case ReduceOp::Finish::none:
      break;
  }
  return total;
}

// The partial results of a split. A floating-point sum also has a scale, and a product an exponent.
enum { kPartialTotal, kPartialScale, kPartialExponent };

// Combines the group's terms, or in a merge its splits' totals.
template <class Split, class Combine, class Term, class Partial>
HIPDNN_INLINE typename Split::Value combined(const Split& split, Combine combine,
                                             typename Split::Real identity, Term term,
                                             Partial partial) {
  using One = Pack<typename Split::Value, 1>;
  if (split.device.stage() == Stage::merge_sums) {
    return split
        .reduce_partials(combine, identity,
                         [&](i64 split_index) { return One{{partial(split_index)}}; })
        .at[0];
  }
  return split
      .reduce_elements(combine, identity,
                       [&](const auto& at) { return One{{term(load<kX>(split, at))}}; })
      .at[0];
}

// The sum of the terms of x times a scale from rescale.h. It sets `used_scale` to that scale.
template <class Split, class Value>
HIPDNN_INLINE Value scaled_sum(const Split& split, Value& used_scale) {
  const ReduceOp::Term kind = split.device.op().term;
  const bool squares = kind == ReduceOp::Term::square;
  const auto sum = [&](const Split& split, const Value& scale) HIPDNN_INLINE_LAMBDA {
    const auto term = [&](const Value& x) { return term_of(kind, x * scale); };
    const auto partial = [&](i64 split_index) {
      const Value ratio = scale * inverse_of<Split>(split.partial(kPartialScale, split_index));
      const Value total = split.partial(kPartialTotal, split_index) * ratio;
      return squares ? total * ratio : total;
    };
    used_scale = scale;
    return combined(split, Add{}, 0, term, partial);
  };
  return in_range(split, sum, [&](const Value& total) HIPDNN_INLINE_LAMBDA {
    Value otherwise = Split::broadcast(1);
    if (squares)
      otherwise =
          up_if_underflowed<Split>(total * reciprocal(split, split.args.grouping.group_size));
    return down_if_overflowed<Split>(total, otherwise);
  });
}

// The product of the terms of x, or in a merge that of the splits' products.
template <class Split, class Value = typename Split::Value>
HIPDNN_INLINE WideFloat<Split> wide_product(const Split& split) {
  using Device = typename Split::Device;
  const Value one = Split::broadcast(1);
  const auto term = [&](const Value& x) { return term_of(split.device.op().term, x); };
  WideFloat<Split> product{one, {}};
  if (split.device.stage() == Stage::merge_sums) {
    HIPDNN_NO_UNROLL
    for (i64 index = split.device.member(); index < split.args.grouping.splits;
         index += split.device.team())
      product.multiply(
          {split.partial(kPartialTotal, index), split.partial(kPartialExponent, index)});
    product.reduce_team(split, false);
    return product;
  }

  const auto terms = [&](const auto& at) { return Pack<Value, 1>{{term(load<kX>(split, at))}}; };
  Value plain = split.reduce_elements(MultiplyOrFlush<typename Split::Real>{}, 1, terms).at[0];
  // This is NaN where the product is 0, infinite or NaN, and otherwise 0.
  const auto lost = [](auto total) { return (total - total) / total; };
  if (__builtin_expect(!split.any(each(lost, plain)), true)) return {plain, {}};

  const hipdnn::reduce::Split<Device>& any_layout = split;
  any_layout.for_each([&](const Place& at) {
    product.multiply({Device::between(0, at.count, term(load<kX>(any_layout, at)), one), {}});
  });
  product.reduce_team(split, !split.device.is_across());
  const auto unless_lost = [=](auto total, auto same, auto other) {
    return lost(total) == 0 ? same : other;
  };
  return {each(unless_lost, plain, plain, product.mantissa),
          each(unless_lost, plain, Value{}, product.exponent)};
}

template <class Split, class Value = typename Split::Value>
HIPDNN_INLINE void reduce(const Split& split) {
  using Real = typename Split::Real;
  constexpr bool kIsInteger = Real(0.5) == 0;
  const ReduceOp op = split.device.op();
  const bool is_split = split.device.stage() == Stage::split_sums;
  const auto with = [&](auto combine, Real identity) {
    return combined(
        split, combine, identity, [&](const Value& x) { return term_of(op.term, x); },
        [&](i64 split_index) { return split.partial(kPartialTotal, split_index); });
  };

  Value total, scale = Split::broadcast(1);
  Real highest = Real(0x7fffffffffffffff);
  if constexpr (!kIsInteger) highest = bits_as<float>(0x7f800000u);
  if (op.combine == ReduceOp::Combine::least) {
    total = with(Least{}, highest);
  } else if (op.combine == ReduceOp::Combine::greatest) {
    total = with(Greatest{}, -highest - 1);
  } else if constexpr (kIsInteger) {
    total = op.combine == ReduceOp::Combine::multiply ? with(Multiply{}, 1) : with(Add{}, 0);
  } else if (op.combine == ReduceOp::Combine::multiply) {
    auto [mantissa, exponent] = wide_product(split);
    if (is_split) split.set_partial(kPartialExponent, exponent);
    total = is_split ? mantissa : times_exp2(split.device, mantissa, exponent);
  } else {
    total = split.per_group(scaled_sum(split, scale));
    scale = split.per_group(scale);
    if (is_split) split.set_partial(kPartialScale, scale);
  }

  if (is_split) return split.set_partial(kPartialTotal, total);
  if constexpr (!kIsInteger) total = finished(split, total) * inverse_of<Split>(scale);
  has<kReduced>(split.device) ? store<kReduced>(split, total) : split.emit_groups(total);
}

}  // namespace hipdnn::reduce
