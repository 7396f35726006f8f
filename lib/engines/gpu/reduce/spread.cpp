#include "engines/gpu/reduce/spread.hpp"

#include <algorithm>
#include <climits>

#include "engines/gpu/reduce/batches.hpp"

namespace hipdnn::gpu {
namespace {

using namespace sweep;

// Each position leaves parts of its own, however small the batch.
constexpr i64 kMostPlane = 512;

}  // namespace

std::optional<Planned> spread_channels(const Planned& sweep, const Work& work) {
  if (sweep.routine != Routine::normalize_channels && sweep.routine != Routine::channel_gradients)
    return std::nullopt;
  const Grouping& grouping = sweep.args.grouping;
  const std::optional<BatchLayout> before = batch_layout(sweep);
  const Axis &plane = sweep.args.axes[0], &channels = sweep.args.axes[grouping.reduced_axes];
  const i64 batch = sweep.dims[0], columns = channels.size * plane.size;
  // On an H200, planes of 14 x 14 in packs of four were 1.4 times as fast with no merges to launch.
  const int enough_lanes = sweep.has_sums() ? 4 : sweep.width;
  if (!before || before->width >= enough_lanes || grouping.across ||
      plane.size * batch != grouping.group_size || plane.size > kMostPlane || columns > INT_MAX ||
      (work.knobs.saves_workspace && sweep.has_sums())) {
    return std::nullopt;
  }

  Planned spread = sweep;
  Args& args = spread.args;
  if (grouping.reduced_axes == 1) args.axes[1] = {.size = 1, .strides = {}};
  args.axes[0] = args.axes[1];
  args.axes[1] = channels;
  args.axes[1].size = columns;
  for (const Role role : {kX, kDy}) {
    if (sweep.views[role].type == DataType::UNSET) continue;
    if (plane.strides[role] != 1 || channels.strides[role] != plane.size ||
        args.axes[0].strides[role] != sweep.views[role].strides[0]) {
      return std::nullopt;
    }
    args.axes[1].strides[role] = 1;
  }
  args.grouping = {
      .reduced_axes = 1, .axes = 2, .across = true, .groups = columns, .group_size = batch};
  spread.spread = plane.size;
  spread.set_width(sweep.width);

  Axes order = axes_from(1, int(sweep.dims.size()));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return sweep.views[kX].strides[axis]; });
  spread.epilogue = work.fusion->over({0}, order);
  const std::optional<BatchLayout> after = batch_layout(spread);
  if (!after || after->width <= before->width) return std::nullopt;
  return spread;
}

void join_channels(const Planned& sweep, Args& args) {
  Grouping& grouping = args.grouping;
  args.axes[1].size = grouping.groups /= sweep.spread;
  grouping.tiles = grouping.line_tiles = ceil_div<i64>(grouping.groups, sweep.width);
  grouping.group_size *= sweep.spread;
  grouping.splits *= sweep.spread;
}

}  // namespace hipdnn::gpu
