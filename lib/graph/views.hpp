// What the nodes that only rearrange elements do to strides. Each has passed its rule.
#pragma once

#include <optional>

#include "graph/operations.hpp"

namespace hipdnn {

// Where a tensor's elements lie in some memory, counted in elements.
struct Layout {
  Numbers strides;
  int64_t offset = 0;
};

// Every view has these two ports.
struct View {
  static constexpr Field<const Tensor*> x = Reshape::x, y = Reshape::y;
};

// reshape, permute, slice, broadcast or as_strided
bool is_view(const Node& node);
// Whether y has each element of x once: a reshape or a permute.
bool is_invertible(const Node& node);

// y's layout, for one of x. Nothing if no strides express it.
std::optional<Layout> layout_of_y(const Node& view, const Layout& x);
// The reverse, for an invertible view.
std::optional<Layout> layout_of_x(const Node& view, const Layout& y);

// For a tensor with the dims `from` that is repeated to the dims `to`.
Layout broadcast_layout(const Numbers& from, const Layout& layout, const Numbers& to);

// The axes that undo those of a permute node.
Numbers inverse_axes(const Node& permute);

// Whether the two agree on every axis longer than 1.
bool are_same_strides(const Numbers& dims, const Numbers& first, const Numbers& second);

// An axis that may count from the last, and is in range.
inline size_t axis_in(const Tensor& tensor, int64_t axis) {
  return size_t(axis < 0 ? axis + int64_t(tensor.rank()) : axis);
}

}  // namespace hipdnn
