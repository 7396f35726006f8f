#include "engines/reduce/step.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "support/text.hpp"

namespace hipdnn::reduce {
namespace {

// The bounds on what the knob offers, beyond an engine's own choice.
constexpr i64 kLeastSplitSteps = 256, kMostSplits = 1024;

// More than any memory holds, and far enough from int64's end that no count of packs, tiles or
// blocks can overflow.
constexpr i64 kMostElements = i64{1} << 48;

void require_countable(const Numbers& dims) {
  double elements = 1;
  for (const int64_t size : dims) elements *= double(size);
  if (elements > kMostElements)
    unsupported("its dims are ", list_text(dims),
                ", which hold more elements than the limit of 2^48");
}

// How far apart in memory an axis puts its elements. Broadcast axes go outermost.
u64 reach(int64_t stride) { return stride == 0 ? ~0ull : u64(std::abs(stride)); }

// The kept or the reduced axes of a pass.
struct AxisSet {
  Axes order;              // from the outside in, as x lies in memory
  std::vector<Axis> axes;  // from the inside out, joined where every tensor allows; never empty
  i64 elements = 1;

  AxisSet(const Pass& pass, bool reduced) {
    for (int axis = 0; axis < int(pass.dims.size()); ++axis) {
      if (pass.is_reduced[axis] == reduced && pass.dims[axis] > 1) order.push_back(axis);
    }
    std::ranges::stable_sort(order, std::greater(),
                             [&](int axis) { return reach(pass.views[kX].strides[axis]); });
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) add(axis_of(pass, *axis));
    if (axes.empty()) axes.push_back({.size = 1, .strides = {}});
  }

  static Axis axis_of(const Pass& pass, int index) {
    Axis axis{.size = pass.dims[index], .strides = {}};
    for (int role = 0; role < kRoles; ++role) {
      if (pass.views[role].type != DataType::UNSET) {
        axis.strides[role] = pass.views[role].strides[index];
      }
    }
    return axis;
  }

  void add(const Axis& axis) {
    elements *= axis.size;
    const auto goes_on = [&](i64 inner, i64 outer) {
      return __int128(inner) * axes.back().size == outer;
    };
    if (!axes.empty() && std::ranges::equal(axes.back().strides, axis.strides, goes_on)) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }

  const Axis& inner() const { return axes.front(); }
};

// Packs lie on the axis with the smaller stride, unless it is so short that they would be nearly
// empty.
bool is_better_pack_axis(i64 size, i64 stride, i64 other_size, i64 other_stride, int width) {
  const i64 enough = std::max(2, width / 8);
  if (std::min(size, other_size) < enough && size != other_size) return size > other_size;
  return reach(stride) < reach(other_stride);
}

std::vector<Stage> split_stages(const Pass& pass) {
  const Routine routine = pass.routine;
  const bool normalizes = routine == Routine::normalize_rows ||
                          routine == Routine::normalize_channels || routine == Routine::softmax;
  const bool has_statistics = pass.views[kInvVariance].type != DataType::UNSET ||
                              pass.views[kVariance].type != DataType::UNSET;
  std::vector<Stage> stages;
  if (routine != Routine::reduce && !has_statistics) {
    stages = {Stage::split_moments, Stage::merge_moments};
  }
  if (!normalizes) {
    stages.push_back(Stage::split_sums);
    stages.push_back(Stage::merge_sums);
  }
  if (pass.has_result && routine != Routine::reduce) stages.push_back(Stage::apply);
  return stages;
}

}  // namespace

bool PlannedPass::has_sums() const { return split_stages(*this).size() > 1; }

bool PlannedPass::is_dilated() const {
  return std::ranges::any_of(windows, [](const Window& window) { return window.dilation > 1; });
}

void PlannedPass::set_width(int lanes) {
  width = lanes;
  if (!reduces_groups(routine)) {
    Windowing& windowing = args.windowing;
    windowing.packs = windowing.line_packs =
        ceil_div<i64>(args.axes[windowing.pack_axis].size, width);
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (axis != windowing.pack_axis) windowing.packs *= args.axes[axis].size;
    }
    return;
  }
  Grouping& grouping = args.grouping;
  const i64 kept = args.axes[grouping.reduced_axes].size, reduced = args.axes[0].size;
  grouping.line_tiles = ceil_div<i64>(kept, grouping.across ? width : 1);
  grouping.line_steps = ceil_div<i64>(reduced, grouping.across ? 1 : width);
  grouping.tiles = grouping.groups / kept * grouping.line_tiles;
  grouping.steps = grouping.split_steps = grouping.group_size / reduced * grouping.line_steps;
  grouping.splits = 1;
}

ReduceStep::ReduceStep(const Work& work, int (*pack_width)(const Pass&, DataType)) {
  Problem problem = problem_of(work);
  real_ = problem.real;
  epsilon_ = problem.epsilon;
  momentum_ = problem.momentum;
  for (Pass& pass : problem.passes) {
    require_countable(pass.dims);
    for (View& view : pass.views) {
      view.is_by_value = view.slot >= 0 && work.graph.tensors[view.slot]->is_by_value();
    }
    const int width = pack_width(pass, real_);
    PlannedPass& planned = passes_.emplace_back(PlannedPass{std::move(pass), width});
    if (reduces_groups(planned.routine)) {
      plan_groups(planned, work);
    } else {
      plan_windows(planned, work);
    }
    planned.set_width(width);
  }
}

void ReduceStep::plan_groups(PlannedPass& pass, const Work& work) {
  // Totals lie in the order in which the first pass numbers its groups.
  for (View& view : pass.views) {
    if (!view.total) continue;
    const Axes order = AxisSet(passes_.front(), false).order;
    view.strides.assign(pass.dims.size(), 0);
    int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); stride *= pass.dims[*axis++]) {
      view.strides[*axis] = stride;
    }
  }

  const AxisSet reduced(pass, true), kept(pass, false);
  std::ranges::copy(kept.axes, std::ranges::copy(reduced.axes, pass.args.axes).out);
  Grouping& grouping = pass.args.grouping;
  grouping.reduced_axes = int(reduced.axes.size());
  grouping.axes = int(reduced.axes.size() + kept.axes.size());
  grouping.across =
      is_better_pack_axis(kept.inner().size, kept.inner().strides[kX], reduced.inner().size,
                          reduced.inner().strides[kX], pass.width);
  grouping.groups = kept.elements;
  grouping.group_size = reduced.elements;
  if (pass.has_result) {
    const Axes within = pass.routine == Routine::reduce ? Axes{} : reduced.order;
    pass.epilogue = grouping.across ? work.fusion->over(within, kept.order)
                                    : work.fusion->over(kept.order, within);
  }
  if (work.prologue) pass.prologue = work.prologue->over(kept.order, reduced.order);
}

void ReduceStep::split(PlannedPass& pass, i64 splits, const Knobs& knobs) {
  Grouping& grouping = pass.args.grouping;
  // With nothing to sum, splits only share out the work, and the knob does not apply.
  if (pass.has_sums()) {
    splits = choices.splits(
        knobs, std::max(splits, std::min(grouping.steps / kLeastSplitSteps, kMostSplits)), splits);
  }
  grouping.split_steps = ceil_div(grouping.steps, splits);
  grouping.splits = ceil_div(grouping.steps, grouping.split_steps);
  const bool has_partials = grouping.splits > 1 || pass.plane_size > 1;
  if (has_partials) pass.stages = split_stages(pass);
  if (pass.stages.size() > 1 || pass.args.stores_totals) {
    reserve_workspace(pass, has_partials ? grouping.splits : 0);
  }
}

void ReduceStep::sum_columns_with_rows(i64 splits) {
  PlannedPass &rows = passes_[0], &columns = passes_[1];
  rows.args.stores_totals = false;
  columns.args.grouping.splits = splits;
  columns.stages = {Stage::merge_sums};
  reserve_workspace(columns, splits);
  rows.workspace_offset = columns.workspace_offset;
}

void ReduceStep::reserve_workspace(PlannedPass& pass, i64 splits) {
  const i64 groups = pass.args.grouping.groups;
  i64 bytes;
  if (__builtin_mul_overflow(partial_plane(0, splits) * i64(element_bytes(real_)), groups,
                             &bytes)) {
    unsupported("its ", groups, " groups need more workspace than can be addressed");
  }
  reserve_bytes(pass, bytes);
}

void ReduceStep::reserve_bytes(PlannedPass& pass, size_t bytes) {
  pass.workspace_offset = workspace_size_;
  workspace_size_ += round_up(bytes, 256);
}

void ReduceStep::plan_windows(PlannedPass& pass, const Work& work) {
  const int rank = int(pass.dims.size()), first = kMaxAxes - rank;
  const Numbers& dims = pass.dims;
  const Numbers& strides = work.fusion->strides();
  int pack_axis = rank - 1;
  for (int axis = rank - 2; axis >= 0; --axis) {
    if (is_better_pack_axis(dims[axis], strides[axis], dims[pack_axis], strides[pack_axis],
                            pass.width)) {
      pack_axis = axis;
    }
  }
  Axes rows = axes_from(0, rank);
  std::erase(rows, pack_axis);
  pass.epilogue = work.fusion->over(rows, {pack_axis});

  Windowing& windowing = pass.args.windowing;
  windowing.pack_axis = first + pack_axis;
  std::fill_n(pass.args.axes, first, Axis{.size = 1, .strides = {}});
  std::fill_n(windowing.windows, first, same_index(1));
  for (int axis = 0; axis < rank; ++axis) {
    pass.args.axes[first + axis] = AxisSet::axis_of(pass, axis);
    windowing.windows[first + axis] = pass.windows[axis];
  }
}

void ReduceStep::run(const Invocation& invocation) const {
  for (size_t index = 0; index < passes_.size(); ++index) {
    const PlannedPass& pass = passes_[index];
    Args args = pass.args;
    for (int role = 0; role < kRoles; ++role) {
      const View& view = pass.views[role];
      args.tensors[role].type = view.type;
      if (view.total) {
        const i64 groups = passes_.front().args.grouping.groups;
        args.tensors[role].data =
            invocation.workspace + *view.total * groups * element_bytes(real_);
      } else if (view.slot >= 0) {
        args.tensors[role].data = invocation.pointers[view.slot];
      }
      if (view.is_by_value)
        std::memcpy(&args.tensors[role].code, args.tensors[role].data, element_bytes(view.type));
    }
    if (pass.epilogue) args.epilogue = pass.epilogue->bind(invocation);
    if (pass.workspace_offset) args.workspace = invocation.workspace + *pass.workspace_offset;
    args.epsilon = epsilon_.bind(invocation);
    args.momentum = momentum_.bind(invocation);
    for (const Stage stage : pass.stages) {
      args.stage = stage;
      launch(index, args, invocation);
    }
  }
}

}  // namespace hipdnn::reduce
