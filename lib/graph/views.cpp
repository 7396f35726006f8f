// The rules of views and of concatenation, and the layouts that they imply.
#include "graph/views.hpp"

#include <algorithm>

#include "graph/limits.hpp"
#include "graph/results.hpp"

namespace hipdnn {
namespace {

using Wide = __int128;

// Held at 2^63, which is more than a tensor that can run has.
Wide volume_of(const Numbers& dims) {
  Wide volume = 1;
  for (const int64_t dim : dims) volume = std::min(volume * dim, Wide(INT64_MAX) + 1);
  return volume;
}

// A run of axes can split anew if each steps over the whole of the next.
std::optional<Layout> reshaped(const Numbers& from, const Layout& layout, const Numbers& to) {
  Layout result{Numbers(to.size()), layout.offset};
  size_t source = from.size();  // the axes before this are not yet in a run
  Wide left = 1, stride = 1;    // of the run: the factor that no new axis has, and its stride
  for (size_t axis = to.size(); axis-- > 0;) {
    while (left % to[axis] != 0) {
      if (from[--source] == 1) continue;
      if (left == 1) stride = layout.strides[source];
      if (layout.strides[source] != left * stride) return std::nullopt;
      left *= from[source];
    }
    result.strides[axis] = int64_t(std::clamp<Wide>(stride, -INT64_MAX, INT64_MAX));
    stride *= to[axis];
    left /= to[axis];
  }
  return result;
}

Numbers permuted(const Numbers& values, const Numbers& axes) {
  Numbers result;
  for (const int64_t axis : axes) result.push_back(values[axis < 0 ? axis + values.size() : axis]);
  return result;
}

// The positions that a slice takes of one axis. A step of 0 drops the axis.
struct Range {
  int64_t first, count, step;
};

std::vector<Range> ranges_of(const Node& node) {
  const Tensor& x = *node.get(Slice::x);
  std::vector<Range> ranges;
  for (const int64_t dim : x.dims) ranges.push_back({0, dim, 1});
  const Numbers& axes = node.get(Slice::axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = axis_in(x, axes[i]);
    const int64_t size = x.dims[axis], step = node.get(Slice::step)[i];
    const auto position = [&](Field<Numbers> field) {
      const int64_t given = node.get(field)[i], place = given < 0 ? given + size : given;
      return step == 0 ? place : std::clamp<int64_t>(place, -(step < 0), size - (step < 0));
    };
    const int64_t first = position(Slice::start);
    const Wide distance = (Wide(position(Slice::stop)) - first) * (step < 0 ? -1 : 1);
    const int64_t count = step == 0      ? first >= 0 && first < size
                          : distance > 0 ? int64_t((distance - 1) / step * (step < 0 ? -1 : 1) + 1)
                                         : 0;
    ranges[axis] = {first, count, step};
  }
  return ranges;
}

Layout sliced(const Node& node, const Layout& x) {
  Layout y{{}, x.offset};
  const std::vector<Range> ranges = ranges_of(node);
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    const auto [first, count, step] = ranges[axis];
    y.offset += first * x.strides[axis];
    if (step != 0) y.strides.push_back(x.strides[axis] * (count > 1 ? step : 1));
  }
  if (y.strides.empty()) y.strides = {1};
  return y;
}

// The offsets of the lowest element and of the highest, held within 2^100.
std::pair<Wide, Wide> reach_of(const Numbers& dims, const Numbers& strides, int64_t offset) {
  constexpr Wide kFar = Wide(1) << 100;
  std::pair<Wide, Wide> reach(offset, offset);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Wide span = std::clamp(Wide(dims[axis] - 1) * strides[axis], -kFar, kFar);
    (span < 0 ? reach.first : reach.second) += span;
  }
  return reach;
}

template <class... Parts>
[[noreturn]] void refuse_list(const Node& node, Field<Numbers> field, const Parts&... rule) {
  invalid_node(node, node.name_of(field), " is ", list_text(node.get(field)), ", and must ",
               rule...);
}

void require_sizes(const Node& node, Field<Numbers> field, const Numbers& dims) {
  if (dims.size() > kMaxRank) refuse_list(node, field, "have at most ", kMaxRank, " entries");
  if (std::ranges::min(dims) < 1) refuse_list(node, field, "hold positive sizes");
}

// Each is an axis of x, and none comes twice.
void require_axes(const Node& node, Field<Numbers> field) {
  const Tensor& x = *node.get(View::x);
  const int64_t rank = x.rank();
  std::vector<bool> is_named(rank);
  for (const int64_t axis : node.get(field)) {
    if (axis < -rank || axis >= rank || is_named[axis_in(x, axis)])
      refuse_list(node, field, "name different axes of x, which is ", list_text(x.dims));
    is_named[axis_in(x, axis)] = true;
  }
}

// y leaves no gaps. Its axes nest as they do in x's memory, so its producer need not move them.
void require_result(const Node& node, const Numbers& dims) {
  const Tensor& y = *node.get(View::y);
  if (!has_shape(y) && (y.dims.empty() || y.dims == dims)) {
    infer_dims(y, dims);
    const std::optional<Layout> layout = layout_of_y(node, {node.get(View::x)->strides});
    infer_shape(node, View::y, dims, layout ? axis_order(layout->strides) : AxisOrder{});
  }
  require_shape(node, View::y, dims);
}

}  // namespace

bool is_invertible(const Node& node) {
  return node.schema->kind == OperationKind::reshape || node.schema->kind == OperationKind::permute;
}

bool is_view(const Node& node) {
  const OperationKind kind = node.schema->kind;
  return is_invertible(node) || kind == OperationKind::slice || kind == OperationKind::broadcast ||
         kind == OperationKind::as_strided;
}

bool are_same_strides(const Numbers& dims, const Numbers& first, const Numbers& second) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] > 1 && first[axis] != second[axis]) return false;
  }
  return true;
}

Layout broadcast_layout(const Numbers& from, const Layout& x, const Numbers& to) {
  Layout y{Numbers(to.size()), x.offset};
  for (size_t back = 1; back <= from.size(); ++back) {
    const size_t axis = from.size() - back;
    if (from[axis] == to[to.size() - back]) y.strides[to.size() - back] = x.strides[axis];
  }
  return y;
}

std::optional<Layout> layout_of_y(const Node& view, const Layout& layout) {
  const Tensor &x = *view.get(View::x), &y = *view.get(View::y);
  switch (view.schema->kind) {
    case OperationKind::reshape:
      return reshaped(x.dims, layout, y.dims);
    case OperationKind::permute:
      return Layout{permuted(layout.strides, view.get(Permute::axes)), layout.offset};
    case OperationKind::slice:
      return sliced(view, layout);
    case OperationKind::broadcast:
      return broadcast_layout(x.dims, layout, y.dims);
    default:
      if (!are_same_strides(x.dims, x.strides, layout.strides)) return std::nullopt;
      return Layout{view.get(AsStrided::stride), layout.offset + view.get(AsStrided::offset)};
  }
}

std::optional<Layout> layout_of_x(const Node& view, const Layout& y) {
  if (view.schema->kind == OperationKind::permute)
    return Layout{permuted(y.strides, inverse_axes(view)), y.offset};
  return reshaped(view.get(View::y)->dims, y, view.get(View::x)->dims);
}

Numbers inverse_axes(const Node& permute) {
  const Numbers& axes = permute.get(Permute::axes);
  Numbers inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axis_in(*permute.get(View::x), axes[i])] = i;
  return inverse;
}

void check_reshape(const Node& node, Strictness) {
  const Numbers& x = node.get(Reshape::x)->dims;
  const Wide volume = volume_of(x);
  if (volume > INT64_MAX) refuse_dims(node, Reshape::x, "hold fewer than 2^63 elements");
  const std::string rule = concat("hold the ", int64_t(volume), " elements of x, ", list_text(x));
  Numbers dims = node.get(Reshape::shape);
  if (dims.empty()) {
    dims = node.get(Reshape::y)->dims;
    if (dims.empty()) invalid_node(node, "shape is not set, and nor are y's dims");
    if (std::ranges::min(dims) < 1 || dims.size() > kMaxRank || volume_of(dims) != volume)
      refuse_dims(node, Reshape::y, rule);
    return require_result(node, dims);
  }
  const auto open = std::ranges::find(dims, -1);
  if (open != dims.end()) *open = 1;
  require_sizes(node, Reshape::shape, dims);
  if (open != dims.end()) *open = int64_t(volume / volume_of(dims));
  if (volume_of(dims) != volume) refuse_list(node, Reshape::shape, rule);
  require_result(node, dims);
}

void check_permute(const Node& node, Strictness) {
  const Numbers &x = node.get(Permute::x)->dims, &axes = node.get(Permute::axes);
  require_axes(node, Permute::axes);
  if (axes.size() != x.size()) refuse_list(node, Permute::axes, "name all ", x.size(), " of x's");
  require_result(node, permuted(x, axes));
}

void check_slice(const Node& node, Strictness) {
  require_axes(node, Slice::axes);
  for (const Field<Numbers> field : {Slice::start, Slice::stop, Slice::step}) {
    if (node.get(field).size() != node.get(Slice::axes).size())
      refuse_list(node, field, "have an entry for each of axes");
  }
  Numbers dims;
  int axis = 0;
  for (const auto [first, count, step] : ranges_of(node)) {
    if (count == 0) {
      invalid_node(node, "it takes no element on axis ", axis, " of x, which is ",
                   list_text(node.get(Slice::x)->dims));
    }
    if (step != 0) dims.push_back(count);
    ++axis;
  }
  require_result(node, dims.empty() ? Numbers{1} : dims);
}

void check_broadcast(const Node& node, Strictness) {
  const Numbers& dims = node.get(Broadcast::shape);
  require_sizes(node, Broadcast::shape, dims);
  require_broadcast(node, Broadcast::x, dims);
  require_result(node, dims);
}

void check_as_strided(const Node& node, Strictness) {
  const Tensor& x = *node.get(AsStrided::x);
  const Numbers &dims = node.get(AsStrided::shape), &strides = node.get(AsStrided::stride);
  require_sizes(node, AsStrided::shape, dims);
  if (strides.size() != dims.size())
    refuse_list(node, AsStrided::stride, "have an entry for each of shape");
  const auto [lowest, highest] = reach_of(x.dims, x.strides, 0);
  const auto [first, last] = reach_of(dims, strides, node.get(AsStrided::offset));
  if (first < lowest || last > highest) {
    invalid_node(node, "shape ", list_text(dims), " with stride ", list_text(strides),
                 " and offset ", node.get(AsStrided::offset), " reaches outside x, whose dims ",
                 list_text(x.dims), " have strides ", list_text(x.strides));
  }
  require_result(node, dims);
}

void check_concatenate(const Node& node, Strictness) {
  const TensorList& inputs = node.get(Concatenate::inputs);
  const Tensor& first = *inputs.front();
  const size_t axis = checked_axis(node, node.get(Concatenate::axis), first, "the first input");
  const Tensor* longest = &first;
  Wide size = 0;
  for (const TensorPtr& input : inputs) {
    Numbers dims = first.dims;
    if (input->rank() == dims.size()) dims[axis] = input->dims[axis];
    if (input->dims != dims) {
      invalid_node(node, describe(*input), " is ", list_text(input->dims), ", and may differ from ",
                   list_text(first.dims), ", the first input, only on axis ", axis);
    }
    size += dims[axis];
    if (dims[axis] > longest->dims[axis]) longest = input.get();
  }
  if (size > INT64_MAX) invalid_node(node, "axis ", axis, " is longer than the limit of int64");
  Numbers dims = first.dims;
  dims[axis] = int64_t(size);
  require_shape(node, Concatenate::y, dims, axis_order(longest->strides));
}

}  // namespace hipdnn
