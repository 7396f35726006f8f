#include "problems/indexing.hpp"

#include <algorithm>

#include "graph/rules.hpp"
#include "graph/views.hpp"

namespace hipdnn::indexing {

Problem::Problem(const Work& work, bool needs_long_runs) {
  const Fusion& fusion = *work.fusion;
  AllAxes axes;
  for (const int64_t size : fusion.dims()) axes.push_back({size, {}, size});
  Axes order = axes_from(0, int(axes.size()));  // from the outside in, as the result is stored
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    return axes[axis].size == 1 ? INT64_MAX : fusion.strides()[axis];
  });

  const OperationKind kind = work.node.schema->kind;
  if (kind == OperationKind::gather) {
    read_gather(work, axes);
  } else if (kind == OperationKind::rotary) {
    read_rotary(work, axes);
    std::stable_partition(order.begin(), order.end(),
                          [&](int axis) { return axis + 1 < std::ssize(axes); });
  } else {
    read_pool(work, axes);
  }

  const auto varies = [&](int axis) {
    return axes[axis].strides[kIndex] != 0 || axes[axis].source_size != axes[axis].size;
  };
  if (needs_long_runs && routine != Routine::rotary && varies(order.back())) {
    std::stable_partition(order.begin(), order.end(),
                          [&](int axis) { return varies(axis) || axes[axis].size == 1; });
  }

  const Args::Axis& columns = axes[order.back()];
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (args.rank == 0 || axes[*axis].size > 1 || axes[*axis].source_size > 1)
      args.axes[args.rank++] = axes[*axis];
  }
  args.rows = fusion.elements() / columns.size;
  if (routine != Routine::rotary) args.period = varies(order.back()) ? 1 : i64{1} << 62;
  epilogue = fusion.over({order.begin(), order.end() - 1}, {order.back()});

  held = held_type(inputs_[kX].type);
  for (int input = 0; input < kInputs; ++input) args.types[input] = inputs_[input].type;
  if (routine == Routine::gather) return;
  const auto is_wide = [](DataType type) { return held_type(type) != DataType::FLOAT; };
  const DataType asked = work.node.compute_type == DataType::UNSET
                             ? work.graph.attributes.compute_type
                             : work.node.compute_type;
  const Tensor& y = *work.node.get(kind == OperationKind::rotary ? Rotary::y : AdaptivePool::y);
  if (asked == DataType::DOUBLE || is_wide(y.type) || std::ranges::any_of(args.types, is_wide))
    held = DataType::DOUBLE;
}

void Problem::read_gather(const Work& work, AllAxes& axes) {
  routine = Routine::gather;
  const Operand& x = inputs_[kX] = work.operand(Gather::x);
  const Operand& index = inputs_[kIndex] = work.operand(Gather::index);
  const int picked = int(axis_in(*work.node.get(Gather::x), work.node.get(Gather::axis)));
  args.entries = x.dims[picked];
  args.entry_stride = x.strides[picked];
  for (int axis = 0; axis < x.rank; ++axis) {
    if (axis != picked)
      axes[axis < picked ? axis : axis + index.rank - 1].strides[kX] = x.strides[axis];
  }
  for (int axis = 0; axis < index.rank; ++axis)
    axes[picked + axis].strides[kIndex] = index.strides[axis];
}

void Problem::read_rotary(const Work& work, AllAxes& axes) {
  routine = Routine::rotary;
  inputs_[kX] = work.operand(Rotary::x);
  inputs_[kCos] = work.operand(Rotary::cos);
  inputs_[kSin] = work.operand(Rotary::sin);
  for (int input = 0; input < kInputs; ++input) {
    const Operand& operand = inputs_[input];
    for (int back = 1; back <= operand.rank; ++back)
      axes[axes.size() - back].strides[input] = operand.strides[operand.rank - back];
  }
  args.pairs = rotary_dim(work.node) / 2;
  args.is_interleaved = work.node.get(Rotary::interleaved);
  args.has_entry_per_pair = work.node.get(Rotary::cos)->dims.back() == args.pairs;
  args.period = args.is_interleaved ? 2 * args.pairs : args.pairs;
}

void Problem::read_pool(const Work& work, AllAxes& axes) {
  const bool is_max = work.node.get(AdaptivePool::mode) == ResampleMode::MAXPOOL;
  routine = is_max ? Routine::max_pool : Routine::average_pool;
  const Operand& x = inputs_[kX] = work.operand(AdaptivePool::x);
  for (int axis = 0; axis < x.rank; ++axis) {
    axes[axis].strides[kX] = x.strides[axis];
    axes[axis].source_size = x.dims[axis];
    if (x.dims[axis] != axes[axis].size && std::max(x.dims[axis], axes[axis].size) > INT32_MAX)
      unsupported("axis ", axis, " is pooled, and is longer than the limit of 2^31 - 1");
  }
}

Args Problem::bind(const Invocation& invocation) const {
  Args bound = args;
  for (int input = 0; input < kInputs; ++input)
    bound.inputs[input] = inputs_[input].pointer(invocation);
  bound.epilogue = epilogue.bind(invocation);
  return bound;
}

}  // namespace hipdnn::indexing
