// The operations that are made of others.
#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/results.hpp"
#include "planner/rewriting.hpp"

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

void expand_operations(Rewriter& out, const Target& target) {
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
      expand_groupnorm(out, *node, target);
    } else if (kind != OperationKind::adaptive_pool || !expand_adaptive_pool(out, *node)) {
      out.nodes.push_back(node);
    }
  }
}

}  // namespace hipdnn
