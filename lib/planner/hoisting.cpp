// f(view(a), b) becomes view(f(a, inverse_view(b))), so that f can join the epilogue of a. That
// happens only if every view involved is free, in the layouts that the tensors declare.
#include <algorithm>
#include <utility>

#include "engines/family.hpp"
#include "graph/results.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {
namespace {

constexpr size_t kLongestChain = 12;

// The views from a tensor back to the one that holds its memory.
using Chain = std::vector<NodePtr>;

class Hoister {
 public:
  explicit Hoister(Rewriter& out) : out_(out) {}

  void add(const NodePtr& node) {
    if (node->schema->kind != OperationKind::pointwise || !hoist(*node)) out_.nodes.push_back(node);
    for (; recorded_ < out_.nodes.size(); ++recorded_) record(out_.nodes[recorded_]);
  }

 private:
  struct Origin {
    const Tensor* base;  // that holds the memory
    Layout layout;
    NodePtr view = nullptr;  // that makes the tensor, unless it is the base
    size_t made_at = 0;      // one more than the place of the base's producer
    bool has_epilogue = false;
  };

  Origin origin_of(const Tensor& tensor) const {
    const auto found = origins_.find(tensor.uid);
    return found != origins_.end() ? found->second : Origin{&tensor, {tensor.strides}};
  }

  void record(const NodePtr& node) {
    if (is_view(*node) && node->get(View::y)->is_virtual) {
      Origin origin = origin_of(*node->get(View::x));
      if (std::optional<Layout> layout = layout_of_y(*node, origin.layout)) {
        origin.layout = std::move(*layout);
        origin.view = node;
      } else {  // it is copied, and its own strides mean nothing
        origin = {
            node->get(View::y), {packed_strides(node->get(View::y)->dims)}, {}, recorded_ + 1};
      }
      origins_.emplace(node->get(View::y)->uid, std::move(origin));
      return;
    }
    const Family* const family = family_of(*node, cpu::families());
    node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (!field.is_output) return;
      const bool has_epilogue =
          node->schema->kind == OperationKind::pointwise ||
          (family && family->main_result && node->get(*family->main_result) == tensor.get());
      origins_.emplace(tensor->uid,
                       Origin{tensor.get(), {tensor->strides}, {}, recorded_ + 1, has_epilogue});
    });
  }

  // To the input that is made last, among those that are not broadcast. Empty unless it is a view
  // that can be inverted.
  Chain chain_of(const Node& node) const {
    const Numbers& dims = node.get(Pointwise::out_0)->dims;
    std::optional<Origin> last;
    node.for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (field.is_output || tensor->dims != dims) return;
      Origin origin = origin_of(*tensor);
      if (!last || origin.made_at > last->made_at) last = std::move(origin);
    });
    Chain chain;
    if (!last || !last->has_epilogue) return chain;
    for (NodePtr view = last->view; view; view = origin_of(*view->get(View::x)).view) {
      if (!is_invertible(*view) || chain.size() == kLongestChain) return {};
      chain.push_back(view);
    }
    return chain;
  }

  // In the dims of the chain's base, for a tensor that broadcasts to those of its end.
  static std::optional<Layout> pulled_back(const Chain& chain, const Tensor& tensor,
                                           const Layout& own) {
    std::optional<Layout> layout =
        broadcast_layout(tensor.dims, own, chain.front()->get(View::y)->dims);
    for (const NodePtr& view : chain) {
      if (layout) layout = layout_of_x(*view, *layout);
    }
    return layout;
  }

  // Makes the views that pulled_back() describes. A base that needs none is used itself, so that it
  // can stay in registers.
  TensorPtr pull_back(const Node& node, const Chain& chain, TensorPtr tensor) {
    if (tensor->is_by_value()) return tensor;
    const Numbers &dims = node.get(Pointwise::out_0)->dims,
                  &base_dims = chain.back()->get(View::x)->dims;
    const Origin origin = origin_of(*tensor);
    const Layout layout = *pulled_back(chain, *tensor, origin.layout);
    if (origin.base->dims == base_dims && layout.offset == 0 &&
        are_same_strides(base_dims, layout.strides, origin_of(*origin.base).layout.strides))
      return out_.shared(origin.base);
    if (tensor->dims != dims) {
      const TensorPtr x = std::exchange(tensor, out_.temporary(*tensor, dims));
      out_.emit(node, OperationKind::broadcast, {{View::x, x}, {View::y, tensor}});
    }
    for (const NodePtr& view : chain) {
      tensor = view->schema->kind == OperationKind::permute
                   ? out_.permute(node, tensor, inverse_axes(*view))
                   : out_.reshape(node, tensor, view->get(View::x)->dims);
    }
    return tensor;
  }

  bool hoist(const Node& node) {
    const Chain chain = chain_of(node);
    bool is_free = !chain.empty() && node.get(Pointwise::mode) != PointwiseMode::GEN_INDEX;
    node.for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
      if (!is_free || tensor->is_by_value()) return;
      is_free = !tensor->ragged_offsets && pulled_back(chain, *tensor, origin_of(*tensor).layout);
    });
    if (!is_free) return false;

    const TensorPtr result = out_.shared(node.get(Pointwise::out_0));
    TensorPtr value = out_.temporary(*result, chain.back()->get(View::x)->dims,
                                     pulled_back(chain, *result, {result->strides})->strides);
    out_.nodes.push_back(with_tensors(node, [&](const TensorPtr& tensor) {
      return tensor == result ? value : pull_back(node, chain, tensor);
    }));
    for (auto link = chain.rbegin(); link != chain.rend(); ++link) {
      const NodePtr& view = *link;
      const Tensor& y = *view->get(View::y);
      const TensorPtr next = &view == &chain.front() ? result : out_.temporary(*result, y.dims);
      out_.nodes.push_back(with_tensors(
          *view, [&](const TensorPtr& tensor) { return tensor.get() == &y ? next : value; }));
      value = next;
    }
    return true;
  }

  Rewriter& out_;
  UidMap<Origin> origins_;  // of the tensors that nodes make
  size_t recorded_ = 0;
};

}  // namespace

void hoist_pointwise(Rewriter& out) {
  Hoister hoister(out);
  for (const NodePtr& node : std::exchange(out.nodes, {})) hoister.add(node);
}

}  // namespace hipdnn
