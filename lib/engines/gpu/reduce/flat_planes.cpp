#include "engines/gpu/reduce/flat_planes.hpp"

#include <algorithm>
#include <climits>

#include "engines/gpu/reduce/batches.hpp"

namespace hipdnn::gpu {
namespace {

using namespace reduce;

// Every position of a plane stores partial results, even for a batch of one. For larger planes that
// costs more than wide loads save.
constexpr i64 kMostPlane = 512;

}  // namespace

std::optional<PlannedPass> flatten_planes(const PlannedPass& pass, const Work& work) {
  if (pass.routine != Routine::normalize_channels && pass.routine != Routine::channel_gradients)
    return std::nullopt;
  const Grouping& grouping = pass.args.grouping;
  const std::optional<BatchLayout> before = batch_layout(pass);
  const Axis &plane = pass.args.axes[0], &channels = pass.args.axes[grouping.reduced_axes];
  const i64 batch = pass.dims[0], columns = channels.size * plane.size;
  // On an H200, planes of 14 x 14 in packs of four were 1.4 times as fast with no merges to launch.
  const int enough_lanes = pass.has_sums() ? 4 : pass.width;
  if (!before || before->width >= enough_lanes || grouping.across ||
      plane.size * batch != grouping.group_size || plane.size > kMostPlane || columns > INT_MAX ||
      (work.knobs.saves_workspace && pass.has_sums())) {
    return std::nullopt;
  }

  PlannedPass flat = pass;
  Args& args = flat.args;
  if (grouping.reduced_axes == 1) args.axes[1] = {.size = 1, .strides = {}};
  args.axes[0] = args.axes[1];
  args.axes[1] = channels;
  args.axes[1].size = columns;
  for (const Role role : {kX, kDy}) {
    if (pass.views[role].type == DataType::UNSET) continue;
    if (plane.strides[role] != 1 || channels.strides[role] != plane.size ||
        args.axes[0].strides[role] != pass.views[role].strides[0]) {
      return std::nullopt;
    }
    args.axes[1].strides[role] = 1;
  }
  args.grouping = {
      .reduced_axes = 1, .axes = 2, .across = true, .groups = columns, .group_size = batch};
  flat.plane_size = plane.size;
  flat.set_width(pass.width);

  Axes order = axes_from(1, int(pass.dims.size()));
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return pass.views[kX].strides[axis]; });
  flat.epilogue = work.fusion->over({0}, order);
  const std::optional<BatchLayout> after = batch_layout(flat);
  if (!after || after->width <= before->width) return std::nullopt;
  return flat;
}

void join_channels(const PlannedPass& pass, Args& args) {
  Grouping& grouping = args.grouping;
  args.axes[1].size = grouping.groups /= pass.plane_size;
  grouping.tiles = grouping.line_tiles = ceil_div<i64>(grouping.groups, pass.width);
  grouping.group_size *= pass.plane_size;
  grouping.splits *= pass.plane_size;
}

}  // namespace hipdnn::gpu
