// Spells out a group norm, in the way that reads x in the order in which it lies.
#include <algorithm>
#include <numeric>

#include "common/pointwise.h"
#include "graph/limits.hpp"
#include "graph/results.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {
namespace {

// With fewer positions, the channels' statistics would be a good part of x's size.
constexpr int64_t kLeastPositions = 64;
// Statistics by channel take five more launches. In bfloat16, [16, 1280, 16, 16] took 39 us by
// channel and 22 by group, and [16, 320, 64, 64] took 83 and 166 (an H200 and an H100).
constexpr int64_t kLeastGpuElements = 1 << 23;

class Expansion {
  using Op = Groupnorm;
  using enum PointwiseMode;

 public:
  Expansion(Rewriter& out, const Node& node) : out_(out), node_(node) {}

  void emit(const Target& target) {
    const bool has_channels_last = x_->rank() > 2 && axis_order(x_->strides).back() == 1;
    const bool is_large =
        target.platform == Platform::cpu || batch_ * channels_ * positions() >= kLeastGpuElements;
    if (has_channels_last && is_large && positions() >= kLeastPositions) return by_channel();
    by_group();
  }

 private:
  // A layer norm of [N, groups, C / groups, ...], with the scale and the bias in its epilogue.
  void by_group() {
    Numbers dims = x_->rank() < kMaxRank ? x_->dims : Numbers{batch_, channels_, positions()};
    dims[1] = channels_ / groups_;
    dims.insert(dims.begin() + 1, groups_);
    const TensorPtr grouped = out_.reshape(node_, x_, dims);
    const std::optional<Layout> layout = layout_of_y(*out_.nodes.back(), {y_->strides});
    const Numbers strides =
        packed_strides(dims, layout ? axis_order(layout->strides) : AxisOrder{});
    const auto result = [&](bool is_last) {
      return temporary(is_last ? y_->type : exact_, dims, strides);
    };
    Numbers term_dims(dims.size() - 1, 1);
    std::copy_n(dims.begin() + 1, 2, term_dims.begin());
    const TensorPtr scale = term(Op::scale, term_dims), bias = term(Op::bias, term_dims);

    TensorPtr y = result(!scale && !bias);
    layernorm(grouped, y, port(Op::mean), port(Op::inv_variance));
    if (scale) y = pointwise(MUL, y, scale, result(!bias));
    if (bias) y = pointwise(ADD, y, bias, result(true));
    out_.emit(node_, OperationKind::reshape, {{View::x, y}, {View::y, y_}});
  }

  // A group is a short run of each position's channels, too short for a vector. So each channel
  // gets its own statistics. A group's variance is then the mean of its channels' variances plus
  // the variance of their means. Those few numbers are doubles.
  void by_channel() {
    Numbers per_channel(x_->rank(), 1);
    std::copy_n(x_->dims.begin(), 2, per_channel.begin());
    const TensorPtr own_mean = temporary(exact_, per_channel);
    const TensorPtr own_inverse = temporary(exact_, per_channel);
    layernorm(x_, nullptr, own_mean, own_inverse);

    const Numbers split{batch_, groups_, channels_ / groups_}, per_group{batch_, groups_, 1};
    const auto wide = [&] { return temporary(DataType::DOUBLE, split); };
    const auto average = [&](const TensorPtr& x) {
      const TensorPtr y = temporary(DataType::DOUBLE, per_group);
      out_.emit(
          node_, OperationKind::reduction,
          {{Reduction::mode, int64_t(ReductionMode::AVG)}, {Reduction::x, x}, {Reduction::y, y}});
      return y;
    };
    const TensorPtr means = out_.reshape(node_, own_mean, split), mean = average(means);
    const TensorPtr deviations =
        pointwise(RECIPROCAL, out_.reshape(node_, own_inverse, split), nullptr, wide());
    const TensorPtr squares = pointwise(MUL, deviations, deviations, wide());
    const TensorPtr distances = pointwise(SUB, means, mean, wide());
    const TensorPtr variance = average(pointwise(ADD_SQUARE, squares, distances, wide()));
    if (node_.get(Op::mean)) {
      pointwise(IDENTITY, out_.reshape(node_, mean, {batch_, groups_}), nullptr, port(Op::mean));
      pointwise(RSQRT, out_.reshape(node_, variance, {batch_, groups_}), nullptr,
                port(Op::inv_variance));
    }

    const TensorPtr shift = pointwise(IDENTITY, mean, nullptr, temporary(exact_, split));
    const TensorPtr scale = term(Op::scale, {groups_, channels_ / groups_});
    TensorPtr factor =
        pointwise(RSQRT, variance, nullptr, scale ? wide() : temporary(exact_, split));
    if (scale) factor = pointwise(MUL, factor, scale, temporary(exact_, split));

    const auto whole = [&] { return temporary(exact_, x_->dims, y_->strides); };
    const TensorPtr bias = term(Op::bias, Numbers(per_channel.begin() + 1, per_channel.end()));
    const TensorPtr centered = pointwise(SUB, x_, out_.reshape(node_, shift, per_channel), whole());
    const TensorPtr y =
        pointwise(MUL, centered, out_.reshape(node_, factor, per_channel), bias ? whole() : y_);
    if (bias) pointwise(ADD, y, bias, y_);
  }

  int64_t positions() const {
    return std::accumulate(x_->dims.begin() + 2, x_->dims.end(), int64_t{1}, std::multiplies());
  }

  TensorPtr port(TensorField field) const { return out_.shared(node_.get(field)); }

  // The scale or the bias, in those dims. Null if there is none.
  TensorPtr term(TensorField field, Numbers dims) {
    const TensorPtr tensor = port(field);
    return !tensor || tensor->is_by_value() ? tensor : out_.reshape(node_, tensor, std::move(dims));
  }

  TensorPtr temporary(DataType type, Numbers dims, Numbers strides = {}) {
    return out_.temporary({.name = y_->name, .type = type}, std::move(dims), std::move(strides));
  }

  static Value optional(const TensorPtr& tensor) { return tensor ? Value(tensor) : Unset{}; }

  // Over all but the first two axes, with no scale and no bias.
  void layernorm(const TensorPtr& x, const TensorPtr& y, const TensorPtr& mean,
                 const TensorPtr& inv_variance) {
    out_.emit(node_, OperationKind::layernorm,
              {{Layernorm::x, x},
               {Layernorm::epsilon, port(Op::epsilon)},
               {Layernorm::y, optional(y)},
               {Layernorm::mean, optional(mean)},
               {Layernorm::inv_variance, optional(inv_variance)},
               {Layernorm::normalized_dim_count, std::ssize(x->dims) - 2}});
  }

  TensorPtr pointwise(PointwiseMode mode, const TensorPtr& a, const TensorPtr& b, TensorPtr out) {
    out_.emit(node_, OperationKind::pointwise,
              {{Pointwise::mode, int64_t(mode)},
               {Pointwise::in_0, a},
               {Pointwise::in_1, optional(b)},
               {Pointwise::out_0, out}});
    return out;
  }

  Rewriter& out_;
  const Node& node_;
  const TensorPtr x_ = port(Op::x), y_ = port(Op::y);
  const int64_t batch_ = x_->dims[0], channels_ = x_->dims[1], groups_ = node_.get(Op::groups);
  // Of what lies between x and y, so that only y is rounded to its type.
  const DataType exact_ = node_.compute_type == DataType::DOUBLE ||
                                  held_type(x_->type) != DataType::FLOAT ||
                                  held_type(y_->type) != DataType::FLOAT
                              ? DataType::DOUBLE
                              : DataType::FLOAT;
};

}  // namespace

void expand_groupnorm(Rewriter& out, const Node& node, const Target& target) {
  Expansion(out, node).emit(target);
}

}  // namespace hipdnn
