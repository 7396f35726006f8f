#include "engines/reduce/step.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "support/text.hpp"

namespace hipdnn::sweep {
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

// The kept or the reduced axes of a sweep.
struct AxisSet {
  Axes order;              // from the outside in, as x lies in memory
  std::vector<Axis> axes;  // from the inside out, joined where every tensor allows; never empty
  i64 elements = 1;

  AxisSet(const Sweep& sweep, bool reduced) {
    for (int axis = 0; axis < int(sweep.dims.size()); ++axis) {
      if (sweep.is_reduced[axis] == reduced && sweep.dims[axis] > 1) order.push_back(axis);
    }
    std::ranges::stable_sort(order, std::greater(),
                             [&](int axis) { return reach(sweep.views[kX].strides[axis]); });
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) add(axis_of(sweep, *axis));
    if (axes.empty()) axes.push_back({.size = 1, .strides = {}});
  }

  static Axis axis_of(const Sweep& sweep, int index) {
    Axis axis{.size = sweep.dims[index], .strides = {}};
    for (int role = 0; role < kRoles; ++role) {
      if (sweep.views[role].type != DataType::UNSET) {
        axis.strides[role] = sweep.views[role].strides[index];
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

// Packs follow memory, unless they would then be nearly empty and the other way fills them better.
bool prefers(i64 size, i64 stride, i64 other_size, i64 other_stride, int width) {
  const i64 enough = std::max(2, width / 8);
  if (std::min(size, other_size) < enough && size != other_size) return size > other_size;
  return reach(stride) < reach(other_stride);
}

std::vector<Stage> split_stages(const Sweep& sweep) {
  const Routine routine = sweep.routine;
  const bool normalizes =
      routine == Routine::normalize_rows || routine == Routine::normalize_channels;
  const bool has_statistics = sweep.views[kInvVariance].type != DataType::UNSET ||
                              sweep.views[kVariance].type != DataType::UNSET;
  std::vector<Stage> stages;
  if (routine != Routine::reduce && !has_statistics) {
    stages = {Stage::split_moments, Stage::merge_moments};
  }
  if (!normalizes) {
    stages.push_back(Stage::split_sums);
    stages.push_back(Stage::merge_sums);
  }
  if (sweep.has_result && routine != Routine::reduce) stages.push_back(Stage::apply);
  return stages;
}

}  // namespace

bool Sweep::has_sums() const { return split_stages(*this).size() > 1; }

void Sweep::add(Role role, const Operand& operand) {
  if (!operand.present()) return;
  views[role] = {operand.type, Numbers(operand.strides, operand.strides + operand.rank),
                 operand.slot, std::nullopt};
}

void Sweep::add(Role role, const Operand& operand, int first, int end) {
  add(role, operand);
  if (!operand.present()) return;
  views[role].strides.assign(dims.size(), 0);
  int own = 0;
  for (int axis = first; axis < end; ++axis) {
    if (dims[axis] == 1) continue;
    while (operand.dims[own] == 1) ++own;
    views[role].strides[axis] = operand.strides[own++];
  }
}

void Planned::set_width(int lanes) {
  width = lanes;
  if (!folds_groups(routine)) {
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

SweepStep::SweepStep(const Work& work, int (*pack_width)(const Sweep&, DataType)) {
  Problem problem = problem_of(work);
  real_ = problem.real;
  epsilon_ = problem.epsilon;
  momentum_ = problem.momentum;
  for (Sweep& sweep : problem.sweeps) {
    require_countable(sweep.dims);
    for (View& view : sweep.views) {
      view.is_by_value = view.slot >= 0 && work.graph.tensors[view.slot]->is_by_value();
    }
    const int width = pack_width(sweep, real_);
    Planned& planned = sweeps_.emplace_back(Planned{std::move(sweep), width});
    if (folds_groups(planned.routine)) {
      plan_groups(planned, work);
    } else {
      plan_windows(planned, work);
    }
    planned.set_width(width);
  }
}

void SweepStep::plan_groups(Planned& sweep, const Work& work) {
  // Totals lie in the order in which the sweep that left them numbers its groups.
  for (View& view : sweep.views) {
    if (!view.total) continue;
    const Axes order = AxisSet(sweeps_.front(), false).order;
    view.strides.assign(sweep.dims.size(), 0);
    int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); stride *= sweep.dims[*axis++]) {
      view.strides[*axis] = stride;
    }
  }

  const AxisSet reduced(sweep, true), kept(sweep, false);
  std::ranges::copy(kept.axes, std::ranges::copy(reduced.axes, sweep.args.axes).out);
  Grouping& grouping = sweep.args.grouping;
  grouping.reduced_axes = int(reduced.axes.size());
  grouping.axes = int(reduced.axes.size() + kept.axes.size());
  grouping.across = prefers(kept.inner().size, kept.inner().strides[kX], reduced.inner().size,
                            reduced.inner().strides[kX], sweep.width);
  grouping.groups = kept.elements;
  grouping.group_size = reduced.elements;
  if (sweep.has_result) {
    const Axes within = sweep.routine == Routine::reduce ? Axes{} : reduced.order;
    sweep.epilogue = grouping.across ? work.fusion->over(within, kept.order)
                                     : work.fusion->over(kept.order, within);
  }
  if (work.prologue) sweep.prologue = work.prologue->over(kept.order, reduced.order);
}

void SweepStep::split(Planned& sweep, i64 splits, const Knobs& knobs) {
  Grouping& grouping = sweep.args.grouping;
  // With nothing to sum, splits only share out the work.
  if (sweep.has_sums()) {
    splits = choices.splits(
        knobs, std::max(splits, std::min(grouping.steps / kLeastSplitSteps, kMostSplits)), splits);
  }
  grouping.split_steps = ceil_div(grouping.steps, splits);
  grouping.splits = ceil_div(grouping.steps, grouping.split_steps);
  const bool has_parts = grouping.splits > 1 || sweep.spread > 1;
  if (has_parts) sweep.stages = split_stages(sweep);
  if (sweep.stages.size() > 1 || sweep.args.leaves_totals) {
    reserve_workspace(sweep, has_parts ? grouping.splits : 0);
  }
}

void SweepStep::sum_columns_with_rows(i64 parts) {
  Planned &rows = sweeps_[0], &columns = sweeps_[1];
  rows.args.leaves_totals = false;
  columns.args.grouping.splits = parts;
  columns.stages = {Stage::merge_sums};
  reserve_workspace(columns, parts);
  rows.workspace_offset = columns.workspace_offset;
}

void SweepStep::reserve_workspace(Planned& sweep, i64 parts) {
  const i64 groups = sweep.args.grouping.groups;
  i64 bytes;
  if (__builtin_mul_overflow(part_plane(0, parts) * i64(element_bytes(real_)), groups, &bytes)) {
    unsupported("its ", groups, " groups need more workspace than can be addressed");
  }
  sweep.workspace_offset = workspace_size_;
  workspace_size_ += round_up(size_t(bytes), 256);
}

void SweepStep::plan_windows(Planned& sweep, const Work& work) {
  const int rank = int(sweep.dims.size()), first = kMaxAxes - rank;
  const Numbers& dims = sweep.dims;
  const Numbers& strides = work.fusion->strides();
  int pack_axis = rank - 1;
  for (int axis = rank - 2; axis >= 0; --axis) {
    if (prefers(dims[axis], strides[axis], dims[pack_axis], strides[pack_axis], sweep.width)) {
      pack_axis = axis;
    }
  }
  Axes rows = axes_from(0, rank);
  std::erase(rows, pack_axis);
  sweep.epilogue = work.fusion->over(rows, {pack_axis});

  Windowing& windowing = sweep.args.windowing;
  windowing.pack_axis = first + pack_axis;
  std::fill_n(sweep.args.axes, first, Axis{.size = 1, .strides = {}});
  std::fill_n(windowing.windows, first, same_index(1));
  for (int axis = 0; axis < rank; ++axis) {
    sweep.args.axes[first + axis] = AxisSet::axis_of(sweep, axis);
    windowing.windows[first + axis] = sweep.windows[axis];
  }
}

void SweepStep::run(const Invocation& invocation) const {
  for (size_t index = 0; index < sweeps_.size(); ++index) {
    const Planned& sweep = sweeps_[index];
    Args args = sweep.args;
    for (int role = 0; role < kRoles; ++role) {
      const View& view = sweep.views[role];
      args.tensors[role].type = view.type;
      if (view.total) {
        const i64 groups = sweeps_.front().args.grouping.groups;
        args.tensors[role].data =
            invocation.workspace + *view.total * groups * element_bytes(real_);
      } else if (view.slot >= 0) {
        args.tensors[role].data = invocation.pointers[view.slot];
      }
      if (view.is_by_value)
        std::memcpy(&args.tensors[role].code, args.tensors[role].data, element_bytes(view.type));
    }
    if (sweep.epilogue) args.epilogue = sweep.epilogue->bind(invocation);
    if (sweep.workspace_offset) args.workspace = invocation.workspace + *sweep.workspace_offset;
    args.epsilon = epsilon_.bind(invocation);
    args.momentum = momentum_.bind(invocation);
    for (const Stage stage : sweep.stages) {
      args.stage = stage;
      launch(index, args, invocation);
    }
  }
}

}  // namespace hipdnn::sweep
