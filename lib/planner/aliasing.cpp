// Gives each tensor a place: a layout in its own memory, or in another tensor's.
//
// A view is free in two ways. A virtual y lies in x. Or y needs memory of its own, as an output
// does, and x lies in that, so that x's producer writes y. The parts of a concatenation lie in the
// whole in this second way. What is left is copied.
#include <algorithm>
#include <deque>
#include <utility>

#include "graph/results.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {
namespace {

constexpr int kLongestViewChain = 32;

struct Place {
  int base;
  Layout layout;
};

class Aliaser {
 public:
  explicit Aliaser(Rewriter& out)
      : out_(out), nodes_(std::exchange(out.nodes, {})), slots_(out.graph.tensors.size()) {
    for (const NodePtr& node : nodes_) survey(*node);
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) place_inputs(**node);
    for (const NodePtr& node : nodes_) emit(node);
  }

  // Gives the tensors the strides of their places.
  std::vector<Alias> finish() {
    TensorList& tensors = out_.graph.tensors;
    std::vector<Alias> aliases;
    for (TensorPtr& tensor : tensors) {
      const auto [base, layout] = place_of(*tensor);
      const __int128 bits = __int128(layout.offset) * bits_of(tensor->type);
      if (bits % 8 != 0)
        unsupported(describe(*tensor), " is a view of ", tensor->type,
                    " that begins inside a byte");
      const bool is_own = base == std::ssize(aliases);
      aliases.push_back({base, int64_t(bits / 8)});
      if (is_own && layout.strides == tensor->strides) continue;
      const auto placed = std::make_shared<Tensor>(*tensor);
      placed->strides = layout.strides;
      placed->is_virtual = tensors[base]->is_virtual;
      tensor = placed;
    }
    const auto placed = [&](const TensorPtr& tensor) { return out_.shared(tensor.get()); };
    for (NodePtr& node : out_.nodes) node = with_tensors(*node, placed);
    return aliases;
  }

 private:
  struct Slot {
    const Node* producer = nullptr;
    std::optional<Layout> as_view;  // within x, if that can be when no producer's layout changes
    std::optional<Place> place;     // by default, its own memory and strides
    bool is_read = false;
    bool keeps_strides = false;  // an as_strided counts on them
    bool holds_x = false;        // of the view that makes it
    std::vector<bool> holds_parts{};
    TensorPtr source;  // whose writing completes it: perhaps itself, and null for an input
    bool is_linked = false;
  };

  Slot& at(const Tensor& tensor) {
    slots_.resize(out_.graph.tensors.size());
    return slots_[out_.slot_of(tensor)];
  }

  Place place_of(const Tensor& tensor) {
    return at(tensor).place.value_or(Place{out_.slot_of(tensor), {tensor.strides}});
  }

  void survey(const Node& node) {
    node.for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (!field.is_output) return;
      at(*tensor).producer = &node;
      at(*tensor).source = tensor;
    });
    if (!is_view(node)) return;
    const Tensor &x = *node.get(View::x), &y = *node.get(View::y);
    at(x).keeps_strides |= node.schema->kind == OperationKind::as_strided;
    if (y.is_virtual) at(y).as_view = layout_of_y(node, at(x).as_view.value_or(Layout{x.strides}));
  }

  bool allows(const Tensor& tensor, const Layout& layout) {
    return !at(tensor).keeps_strides ||
           are_same_strides(tensor.dims, tensor.strides, layout.strides);
  }

  // Moves a virtual tensor to `place`, with all back to the one that is written. False if it
  // cannot.
  bool sink(const Tensor& tensor, const Place& place, int depth = 0) {
    const Slot& slot = at(tensor);
    if (!tensor.is_virtual || slot.place || !allows(tensor, place.layout)) return false;
    const Node& producer = *slot.producer;
    if (slot.as_view && !sink_x(producer, place, depth + 1)) return false;
    // Attention's fast kernels write whole rows, which saves more than a copy costs.
    const OperationKind kind = producer.schema->kind;
    if ((kind == OperationKind::sdpa || kind == OperationKind::sdpa_backward) &&
        tensor.dims.back() > 1 && place.layout.strides.back() != tensor.strides.back())
      return false;
    at(tensor).place = place;
    return true;
  }

  bool sink_x(const Node& view, const Place& y, int depth) {
    if (!is_invertible(view) || depth > kLongestViewChain) return false;
    const std::optional<Layout> layout = layout_of_x(view, y.layout);
    const bool is_sunk = layout && sink(*view.get(View::x), {y.base, *layout}, depth);
    return at(*view.get(View::y)).holds_x = is_sunk;
  }

  template <class Visit>
  void for_each_part(const Node& node, Visit visit) {
    const Tensor& whole = *node.get(Concatenate::y);
    const size_t axis = axis_in(whole, node.get(Concatenate::axis));
    Place place = place_of(whole);
    const int64_t first = place.layout.offset;
    int64_t position = 0;
    for (const TensorPtr& part : node.get(Concatenate::inputs)) {
      place.layout.offset = first + position * place.layout.strides[axis];
      visit(part, place);
      position += part->dims[axis];
    }
  }

  bool is_dead(const Node& node) {
    return is_view(node) && node.get(View::y)->is_virtual && !at(*node.get(View::y)).is_read;
  }

  // Every later node has had its turn.
  void place_inputs(const Node& node) {
    if (is_dead(node)) return;
    node.for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      at(*tensor).is_read |= !field.is_output;
    });
    if (is_view(node)) {
      const Tensor& y = *node.get(View::y);
      if (at(y).as_view) return;
      if (!at(y).place) at(y).place = own_place(node);
      sink_x(node, place_of(y), 0);
    } else if (node.schema->kind == OperationKind::concatenate) {
      const Tensor& whole = *node.get(Concatenate::y);
      for_each_part(node, [&](const TensorPtr& part, const Place& place) {
        const bool is_sunk = part->type == whole.type && sink(*part, place);
        at(whole).holds_parts.push_back(is_sunk);
      });
    }
  }

  // For a view that does not lie in x. Any reshape of a row-major tensor is free.
  Place own_place(const Node& view) {
    const Tensor& y = *view.get(View::y);
    const bool is_free = y.is_virtual && !at(y).keeps_strides;
    if (!is_free && !has_distinct_elements(y, 0)) {
      invalid_node(view,
                   "y has to be copied, so its strides must be positive and not overlap, but ",
                   "they are ", list_text(y.strides));
    }
    return {out_.slot_of(y), {is_free ? packed_strides(y.dims) : y.strides}};
  }

  // A new tensor in that place.
  TensorPtr alias(const Tensor& like, const Numbers& dims, Place place) {
    const TensorPtr tensor = out_.temporary(like, dims, place.layout.strides);
    at(*tensor).place = std::move(place);
    return tensor;
  }

  // Links come as late as they can, so that they hold back no fusion.
  void before_reading(const Node& reader, const TensorPtr& tensor) {
    Slot& slot = at(*tensor);
    if (slot.source && slot.source != tensor && !std::exchange(slot.is_linked, true))
      link(reader, {slot.source}, tensor);
  }

  void link(const Node& origin, TensorList sources, const TensorPtr& tensor) {
    out_.emit(origin, OperationKind::concatenate,
              {{Concatenate::inputs, std::move(sources)}, {Concatenate::y, tensor}});
  }

  // Copies `from` to a place for its dims. Returns the tensor that is written.
  TensorPtr copy(const Node& origin, const TensorPtr& from, const Tensor& like, const Place& to) {
    const TensorPtr written = alias(like, from->dims, to);
    before_reading(origin, from);
    out_.copy(origin, from, written);
    return written;
  }

  void emit_view(const Node& node) {
    const Tensor &x = *node.get(View::x), &y = *node.get(View::y);
    Slot& slot = at(y);
    slot.source = at(x).source;
    if (slot.holds_x) return;
    const Place from = place_of(x);
    const std::optional<Layout> layout = layout_of_y(node, from.layout);
    if (!slot.place && layout && allows(y, *layout)) {
      slot.place = {from.base, *layout};
      return;
    }
    if (!slot.place) slot.place = own_place(node);
    slot.source = copy_view(node, out_.shared(&x), *slot.place);
  }

  // A copy in x's dims comes first, since it can join x's epilogue.
  TensorPtr copy_view(const Node& node, TensorPtr x, const Place& to) {
    const Tensor& y = *node.get(View::y);
    if (const auto layout = is_invertible(node) ? layout_of_x(node, to.layout) : std::nullopt)
      return copy(node, x, y, {to.base, *layout});
    if (!layout_of_y(node, place_of(*x).layout)) {  // a reshape that neither side can express
      const TensorPtr packed = out_.temporary(*x, x->dims);
      before_reading(node, x);
      out_.copy(node, x, packed);
      x = at(*packed).source = packed;
    }
    const Place from = place_of(*x);
    const TensorPtr viewed = alias(*x, y.dims, {from.base, *layout_of_y(node, from.layout)});
    at(*viewed).source = at(*x).source;
    return copy(node, viewed, y, to);
  }

  void emit_concatenate(const Node& node) {
    const TensorPtr whole = out_.shared(node.get(Concatenate::y));
    TensorList sources;
    for_each_part(node, [&](const TensorPtr& part, const Place& place) {
      const bool is_sunk = at(*whole).holds_parts[sources.size()];
      sources.push_back(is_sunk ? at(*part).source : copy(node, part, *whole, place));
    });
    link(node, std::move(sources), whole);
  }

  void emit(const NodePtr& node) {
    if (is_view(*node)) return is_dead(*node) ? void() : emit_view(*node);
    if (node->schema->kind == OperationKind::concatenate) return emit_concatenate(*node);
    node->for_each_tensor([&](const FieldSchema&, const TensorPtr& tensor) {
      before_reading(*node, tensor);
      if (tensor->ragged_offsets) before_reading(*node, tensor->ragged_offsets);
    });
    out_.nodes.push_back(node);
  }

  Rewriter& out_;
  const std::vector<NodePtr> nodes_;
  std::deque<Slot> slots_;  // which stay where they are as it grows
};

}  // namespace

std::vector<Alias> resolve_views(Rewriter& out) { return Aliaser(out).finish(); }

}  // namespace hipdnn
