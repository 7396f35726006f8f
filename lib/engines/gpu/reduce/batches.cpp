#include "engines/gpu/reduce/batches.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>

namespace hipdnn::gpu {
namespace {

using namespace reduce;

// A thread counts a group's elements in 32 bits, with room to step past the end.
constexpr i64 kMostGroupSize = 1 << 30;

// A thread holds the strides within a group as ints, in bytes.
constexpr i64 kMostNearStride = INT_MAX / 8;

// The tensors that vary within a group.
std::vector<Role> streamed_roles(Routine routine) {
  switch (routine) {
    case Routine::normalize_rows:
    case Routine::row_gradients:
    case Routine::parameter_gradients:
      return {kX, kDy, kScale, kBias, kMean, kInvVariance};
    default:
      return {kX, kDy};
  }
}

// The most lanes, up to `width`, that leave all of a tensor's packs as well aligned as its first.
// It is 0 unless each is contiguous or repeats one element, and the first `near_axes` strides are
// small.
template <class Stride>
int width_for(int width, int axes, int near_axes, int pack_axis, Stride stride) {
  if (stride(pack_axis) != 0 && stride(pack_axis) != 1) return 0;
  for (int axis = 0; axis < axes; ++axis) {
    if (axis < near_axes && std::abs(stride(axis)) > kMostNearStride) return 0;
    while (stride(pack_axis) == 1 && axis != pack_axis && stride(axis) % width != 0) width /= 2;
  }
  return width;
}

// A bit for each broadcast tensor of the program. Nothing if its tensors do not fill whole packs.
std::optional<unsigned> repeats_of(const Epilogue& program, int near_axes, int width) {
  const auto is_unusual = [](const Instruction& instruction) {
    return instruction.opcode == Opcode::index || is_sub_byte(instruction.type);
  };
  if (std::ranges::any_of(program.program(), is_unusual)) return std::nullopt;
  const EpilogueArgs& own = program.layout();
  unsigned repeats = 0;
  for (int t = 0; t < own.tensor_count; ++t) {
    const auto stride = [&](int axis) { return own.tensors[t].strides[axis]; };
    if (width_for(width, own.axes, near_axes, 0, stride) != width) return std::nullopt;
    repeats |= unsigned(stride(0) == 0) << t;
  }
  return repeats;
}

// Nor can a program take batches if its axes differ from the pass's.
std::optional<unsigned> repeats_of(const std::optional<Epilogue>& program, const Args& args,
                                   int width) {
  if (!program) return std::nullopt;
  if (args.grouping.across) return repeats_across(*program, width);
  const EpilogueArgs& own = program->layout();
  if (own.column_axes != args.grouping.reduced_axes || own.sizes[0] != args.axes[0].size)
    return std::nullopt;
  return repeats_of(*program, own.column_axes, width);
}

}  // namespace

std::optional<unsigned> repeats_across(const Epilogue& program, int width) {
  const EpilogueArgs& own = program.layout();
  return own.column_axes == 1 && own.axes <= 2 ? repeats_of(program, 2, width) : std::nullopt;
}

void describe_across(ConfigText& config, const Epilogue* program, int width) {
  const auto repeats = program ? repeats_across(*program, width) : std::nullopt;
  unsigned row_vectors = 0;
  for (int t = 0; repeats && t < program->layout().tensor_count; ++t)
    row_vectors |= unsigned(program->layout().tensors[t].strides[1] == 0) << t;
  config.set("batches_epilogue", repeats.has_value()).set("repeats", repeats.value_or(0));
  config.set("row_vectors", row_vectors);
}

std::optional<BatchLayout> batch_layout(const PlannedPass& pass) {
  const Args& args = pass.args;
  const Grouping& grouping = args.grouping;
  if (grouping.reduced_axes > (grouping.across ? 1 : 2) || grouping.group_size > kMostGroupSize ||
      std::ranges::any_of(pass.views, [](const View& view) {
        return view.type != DataType::UNSET && is_sub_byte(view.type);
      })) {
    return std::nullopt;
  }

  const int pack_axis = grouping.across ? grouping.reduced_axes : 0;
  BatchLayout layout{pass.width};
  while (args.axes[pack_axis].size % layout.width != 0) layout.width /= 2;
  for (const Role role : streamed_roles(pass.routine)) {
    if (pass.views[role].type == DataType::UNSET) continue;
    const auto stride = [&](int axis) { return args.axes[axis].strides[role]; };
    (stride(pack_axis) == 0 ? layout.repeats : layout.contiguous) |= 1u << role;
    layout.width = width_for(layout.width, grouping.axes, grouping.reduced_axes, pack_axis, stride);
    if (layout.width == 0) return std::nullopt;
  }
  if (pass.routine != Routine::reduce)
    layout.epilogue_repeats = repeats_of(pass.epilogue, args, layout.width);
  layout.prologue_repeats = repeats_of(pass.prologue, args, layout.width);
  if (pass.prologue) layout.contiguous &= ~(1u << kX), layout.repeats &= ~(1u << kX);
  return layout;
}

std::optional<BatchLayout> pooling_layout(const PlannedPass& pass) {
  const Args& args = pass.args;
  const int pack_axis = args.windowing.pack_axis;
  const i64 size = args.axes[pack_axis].size;
  const bool is_whole =
      is_unpooled(args.windowing.windows[pack_axis], size) && size % pass.width == 0;
  BatchLayout layout{is_whole ? pass.width : 1};
  for (const Role role : {kX, kDy, kIndex}) {
    const View& view = pass.views[role];
    if (view.type == DataType::UNSET) continue;
    const auto stride = [&](int axis) { return args.axes[axis].strides[role]; };
    if (is_sub_byte(view.type) || stride(pack_axis) != 1) return std::nullopt;
    if (width_for(layout.width, kMaxAxes, 0, pack_axis, stride) < layout.width) layout.width = 1;
    layout.contiguous |= 1u << role;
  }
  return layout;
}

unsigned unpooled_axes(const PlannedPass& pass) {
  const Args& args = pass.args;
  unsigned axes = 0;
  for (int axis = kMaxAxes - int(pass.windows.size()); axis < kMaxAxes; ++axis)
    axes |= unsigned(is_unpooled(args.windowing.windows[axis], args.axes[axis].size)) << axis;
  return axes;
}

bool has_small_offsets(const Args& args) {
  double reach = double(args.windowing.packs);
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    const Window& window = args.windowing.windows[axis];
    const double size = double(args.axes[axis].size);
    // An index may lie in the padding.
    const double index = std::max(size * double(window.stride), double(window.source_size)) +
                         double(window.size) * double(window.dilation) + double(window.padding);
    i64 stride = window.plane_stride;
    for (const Role role : {kX, kDy, kIndex})
      stride = std::max(stride, std::abs(args.axes[axis].strides[role]));
    reach += index * double(stride);
  }
  return reach < INT_MAX;
}

bool starts_a_pack(const void* data, DataType type, int width) {
  return u64(data) % std::min<u64>(16, element_bytes(type) * width) == 0;
}

bool is_aligned(const EpilogueArgs& args, int width) {
  return std::all_of(args.program, args.program + args.instruction_count, [&](const auto& access) {
    if (access.opcode != Opcode::read && access.opcode != Opcode::write) return true;
    const EpilogueArgs::Tensor& tensor = args.tensors[access.operand];
    return tensor.strides[0] == 0 || starts_a_pack(tensor.data, access.type, width);
  });
}

bool is_aligned(const BatchLayout& layout, const ReduceLaunch& launch) {
  for (int role = 0; role < kRoles; ++role) {
    const Buffer& tensor = launch.args.tensors[role];
    if (layout.contiguous >> role & 1 && !starts_a_pack(tensor.data, tensor.type, layout.width))
      return false;
  }
  // A program that takes no batches checks its own addresses.
  return (!layout.epilogue_repeats || is_aligned(launch.args.epilogue, layout.width)) &&
         (!layout.prologue_repeats || is_aligned(launch.prologue, layout.width));
}

}  // namespace hipdnn::gpu
