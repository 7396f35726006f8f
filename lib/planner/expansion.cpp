// The operations that are made of others.
#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/limits.hpp"
#include "graph/results.hpp"
#include "planner/rewriting.hpp"
#include "program/epilogue.hpp"

namespace hipdnn {
namespace {

int64_t volume_of(DimsView dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies());
}

// The axes from the outermost in memory, if the elements fill it with no gap.
std::optional<Numbers> dense_order(const Numbers& dims, const Numbers& strides) {
  AxisOrder order(dims.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t axis) { return strides[axis]; });
  if (!are_same_strides(dims, strides, packed_strides(dims, order))) return std::nullopt;
  return Numbers(order.begin(), order.end());
}

// An as_strided that takes each element once is a reshape between two permutes. Those hold for any
// layout of x, and can be inverted. False for any other.
bool expand_as_strided(Rewriter& out, const Node& node, const TensorPtr& x, const TensorPtr& y) {
  const auto from = dense_order(x->dims, x->strides);
  const auto to = dense_order(y->dims, node.get(AsStrided::stride));
  if (!from || !to || volume_of(x->dims) != volume_of(y->dims)) return false;
  Numbers dims, axes(to->size());
  for (const int64_t axis : *to) {
    axes[axis] = dims.size();
    dims.push_back(y->dims[axis]);
  }
  const TensorPtr nested = out.reshape(node, out.permute(node, x, *from), dims);
  out.emit(node, OperationKind::permute, {{View::x, nested}, {View::y, y}, {Permute::axes, axes}});
  return true;
}

void expand_view(Rewriter& out, const NodePtr& node) {
  const TensorPtr x = out.shared(node->get(View::x)), y = out.shared(node->get(View::y));
  if (x->is_by_value()) return out.copy(*node, x, y);
  const TensorPtr view = x->type == y->type ? y : out.temporary(*x, y->dims);
  if (node->schema->kind != OperationKind::as_strided || !expand_as_strided(out, *node, x, view)) {
    const auto replace = [&](const TensorPtr& tensor) { return tensor == y ? view : tensor; };
    out.nodes.push_back(view == y ? node : with_tensors(*node, replace));
  }
  if (view != y) out.copy(*node, view, y);
}

// A layer norm over [N, groups, C / groups, ...], and then the scale and the bias.
void expand_groupnorm(Rewriter& out, const Node& node) {
  using Op = Groupnorm;
  const TensorPtr x = out.shared(node.get(Op::x)), y = out.shared(node.get(Op::y));
  const int64_t groups = node.get(Op::groups), channels = x->dims[1];
  Numbers dims = x->dims;
  if (dims.size() == kMaxRank) dims = {dims[0], channels, volume_of(DimsView(dims).subspan(2))};
  dims[1] = channels / groups;
  dims.insert(dims.begin() + 1, groups);

  Tensor exact{.name = y->name, .type = DataType::FLOAT};
  if (node.compute_type == DataType::DOUBLE || held_type(x->type) != DataType::FLOAT ||
      held_type(y->type) != DataType::FLOAT)
    exact.type = DataType::DOUBLE;
  Tensor one{.type = DataType::FLOAT,
             .dims = Numbers(dims.begin() + 2, dims.end()),
             .strides = Numbers(dims.size() - 2),
             .value = Element{}};
  store_element(&*one.value, one.type, 0, 1.f);

  const TensorPtr grouped = out.reshape(node, x, dims);
  const std::optional<Layout> layout = layout_of_y(*out.nodes.back(), {y->strides});
  const Numbers strides = packed_strides(dims, layout ? axis_order(layout->strides) : AxisOrder{});
  std::vector<std::pair<TensorPtr, PointwiseMode>> terms;
  for (const auto& [port, mode] :
       {std::pair(Op::scale, PointwiseMode::MUL), std::pair(Op::bias, PointwiseMode::ADD)}) {
    TensorPtr term = out.shared(node.get(port));
    if (!term) continue;
    Numbers term_dims(dims.size() - 1, 1);
    std::copy_n(dims.begin() + 1, 2, term_dims.begin());
    terms.emplace_back(term->is_by_value() ? term : out.reshape(node, term, term_dims), mode);
  }
  // Only the last result is rounded to y's type.
  const auto result = [&](size_t step) {
    return out.temporary(step == terms.size() ? *y : exact, dims, strides);
  };
  const auto statistic = [&](TensorField port) {
    return node.get(port) ? Value(out.shared(node.get(port))) : Unset{};
  };
  TensorPtr value = result(0);
  out.emit(node, OperationKind::layernorm,
           {{Layernorm::x, grouped},
            {Layernorm::scale, out.add(std::move(one))},
            {Layernorm::epsilon, out.shared(node.get(Op::epsilon))},
            {Layernorm::y, value},
            {Layernorm::mean, statistic(Op::mean)},
            {Layernorm::inv_variance, statistic(Op::inv_variance)},
            {Layernorm::normalized_dim_count, std::ssize(dims) - 2}});
  for (size_t step = 0; step < terms.size(); ++step) {
    const TensorPtr before = std::exchange(value, result(step + 1));
    out.emit(node, OperationKind::pointwise,
             {{Pointwise::mode, int64_t(terms[step].second)},
              {Pointwise::in_0, before},
              {Pointwise::in_1, terms[step].first},
              {Pointwise::out_0, value}});
  }
  out.emit(node, OperationKind::reshape, {{View::x, value}, {View::y, y}});
}

// Windows of one size at one spacing are plain pooling. False for any others.
bool expand_adaptive_pool(Rewriter& out, const Node& node) {
  using Op = AdaptivePool;
  const TensorPtr x = out.shared(node.get(Op::x)), y = out.shared(node.get(Op::y));
  Numbers window, stride;
  for (size_t axis = 2; axis < x->rank(); ++axis) {
    const int64_t size = x->dims[axis], count = y->dims[axis];
    if (size < count || size % count > 1) return false;
    stride.push_back(size / count);
    window.push_back(size / count + size % count);
  }
  const bool is_max = node.get(Op::mode) == ResampleMode::MAXPOOL;
  out.emit(node, OperationKind::resample_fwd,
           {{ResampleFwd::x, x},
            {ResampleFwd::y, y},
            {ResampleFwd::pre_padding, Numbers(window.size())},
            {ResampleFwd::post_padding, Numbers(window.size())},
            {ResampleFwd::stride, stride},
            {ResampleFwd::window, window},
            {ResampleFwd::resample_mode,
             int64_t(is_max ? ResampleMode::MAXPOOL : ResampleMode::AVGPOOL_INCLUDE_PADDING)},
            {ResampleFwd::padding_mode, int64_t(PaddingMode::NEG_INF_PAD)}});
  return true;
}

}  // namespace

void expand_operations(Rewriter& out) {
  for (const NodePtr& node : std::exchange(out.nodes, {})) {
    if (node->schema->is_own) {
      node->for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
        if (tensor->ragged_offsets)
          unsupported(describe(*node), ": ", describe(*tensor), " has ragged offsets");
      });
    }
    const OperationKind kind = node->schema->kind;
    if (is_view(*node)) {
      expand_view(out, node);
    } else if (kind == OperationKind::groupnorm) {
      expand_groupnorm(out, *node);
    } else if (kind != OperationKind::adaptive_pool || !expand_adaptive_pool(out, *node)) {
      out.nodes.push_back(node);
    }
  }
}

}  // namespace hipdnn
