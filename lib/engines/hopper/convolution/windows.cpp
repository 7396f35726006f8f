#include "engines/hopper/convolution/windows.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "problems/gemm_operands.hpp"
#include "runtime/tensor_map.hpp"

namespace hipdnn::hopper {
namespace {

using gpu::Divisor;

// The limits of a TMA im2col map, by its number of spatial axes. Its corners must lie within half
// of this from the image's, and a tap less than this far into a window.
constexpr int kReach[] = {0, 65535, 255, 31};

// The number of groups that loads the fewest slabs. Each bundle must start on a chunk of x and of
// y.
int groups_in_a_bundle(const ConvolutionProblem& problem) {
  const DataType type = problem.source(problem.args).type;
  const int groups = problem.args.groups, chunk = chunk_of(type);
  int best = 0;
  double least = INFINITY;
  for (int joined = 1; joined <= std::min(groups, kSlab); ++joined) {
    const int depth = joined * problem.source_channels(),
              width = joined * problem.result_channels();
    const bool is_aligned =
        depth % chunk == 0 && width % chunk == 0 && groups * problem.result_channels() % chunk == 0;
    if (joined < groups && !is_aligned) continue;
    const double slabs = double(ceil_div(groups, joined)) * ceil_div(depth, step_depth(type)) *
                         (ceil_div(width, kSlab) + ceil_div(width, 4 * kSlab));
    if (slabs >= least) continue;
    least = slabs;
    best = joined;
  }
  if (best == 0) unsupported("its groups cannot be joined into whole runs of 16 bytes");
  return best;
}

// Whether the filter is one tap that meets no padding. The source can then be read as a smaller
// image, of only the positions that the tap visits.
bool only_samples(const ConvolutionProblem& problem, int axis) {
  const AxisGeometry along = problem.geometry(axis);
  return !problem.is_data_gradient() && along.taps == 1 && along.origin == 0 &&
         along.contains(along.source(along.positions - 1, 0));
}

// Whether the rows of windows lie further apart than TMA can step, and meet no padding.
bool has_far_rows(const ConvolutionProblem& problem) {
  const AxisGeometry along = problem.geometry(1);
  return problem.rank == 4 && !problem.is_data_gradient() && along.stride > kMostStride &&
         along.taps > 1 && along.dilation == 1 && along.origin == 0 &&
         along.contains(along.source(along.positions - 1, along.taps - 1));
}

// The copy's rows, and the windows in them, must start on chunks.
int pitch_if_folded(const ConvolutionProblem& problem) {
  const int chunk = chunk_of(problem.source(problem.args).type);
  return round_up(problem.source_channels(),
                  problem.geometry(2).stride % 2 == 0 ? chunk / 2 : chunk);
}

// Whether the source already lies as that copy would, and no window meets padding along a row.
bool folds_in_place(const ConvolutionProblem& problem, const Images& source) {
  const AxisGeometry row = problem.geometry(2);
  const int pitch = pitch_if_folded(problem);
  return source.is_readable() && source.channels.size == pitch && source.space[2].stride == pitch &&
         row.origin == 0 && row.contains(row.source(row.positions - 1, row.taps - 1));
}

bool is_worth_folding(const ConvolutionProblem& problem, const Images& source) {
  const AxisGeometry row = problem.geometry(2);
  if (problem.args.groups > 1 || problem.phases(2) > 1 || row.dilation != 1) return false;
  const i64 pitch = pitch_if_folded(problem);
  if (row.taps == 1 || row.taps * pitch > kMaxConvolutionSize) return false;
  const int line = step_depth(source.type);
  const i64 saved_in_a_row =
      i64(row.taps) * ceil_div(source.channels.size, line) - ceil_div<i64>(row.taps * pitch, line);
  if (!source.is_readable() || folds_in_place(problem, source)) return saved_in_a_row > 0;

  // On an H100 one step of one pixel takes at least as long as copying four elements.
  double saved = 4.0 * saved_in_a_row * ceil_div(problem.result_channels(), kSlab) / row.stride;
  for (const int axis : {0, 1}) saved *= problem.args.axis[axis].filter;
  for (const int axis : {0, 1}) saved /= problem.geometry(axis).stride;
  return saved > pitch;
}

// Whether a row's taps can be shifts. Operands that a warpgroup rewrites have none.
bool can_shift(const ConvolutionProblem& problem, const Knobs& knobs) {
  constexpr int kMostShifts = 3;
  const AxisGeometry row = problem.geometry(2);
  const bool is_rewritten = problem.source(problem.args).type == DataType::FLOAT &&
                            (!knobs.tf32 || problem.is_data_gradient());
  return !problem.is_filter_gradient() && !is_rewritten && problem.args.groups == 1 &&
         problem.result_channels() <= kSlab && problem.phases(2) == 1 && row.stride == 1 &&
         row.dilation == 1 && row.taps > 1 && row.taps <= kMostShifts;
}

}  // namespace

Windows::Windows(const ConvolutionProblem& problem, const Knobs& knobs, Staging& staging)
    : problem_(problem),
      bundle_groups_(groups_in_a_bundle(problem)),
      images_(images_of(problem.args, problem.is_data_gradient())) {
  unbound_.bundle_channels = bundle_groups_ * problem.source_channels();
  for (int axis = 0; axis < kSpatialAxes; ++axis) {
    const AxisGeometry given = problem.geometry(axis);
    if (only_samples(problem, axis))
      images_.space[axis] = {given.positions, given.stride * images_.space[axis].stride};
  }
  // Folding fills the lines of narrower pixels.
  if (can_shift(problem, knobs) && 2 * channels() >= slab_channels())
    shifts_ = problem.geometry(2).taps;
  if (shifts_ == 1 && is_worth_folding(problem, images_)) {
    fold(staging);
  } else if (!images_.is_readable()) {
    images_ = staging.add(0, images_);
  }
  if (has_far_rows(problem)) {
    const AxisGeometry given = problem.geometry(1);
    images_.space[0] = {given.positions, given.stride * images_.space[1].stride};
    images_.space[1].size = given.taps;
    splits_rows_ = true;
  }
  unbound_.pixels = {problem.args.batch};
  for (int axis = 0; axis < kSpatialAxes; ++axis) plan_walk(axis);
}

void Windows::fold(Staging& staging) {
  const AxisGeometry row = problem_.geometry(2);
  folded_pitch_ = pitch_if_folded(problem_);
  if (!folds_in_place(problem_, images_)) {
    const int columns = round_up((row.positions - 1) * row.stride + row.taps, 2);
    images_ = staging.add(0, images_,
                          {.pitch = folded_pitch_, .columns = columns, .first_column = row.origin});
  }
  images_.channels.size = unbound_.bundle_channels = row.taps * folded_pitch_;
  images_.space[2] = {row.positions, i64(row.stride) * folded_pitch_};
}

AxisGeometry Windows::geometry(int axis, int phase) const {
  AxisGeometry given = problem_.geometry(axis, phase);
  if (splits_rows_ && axis == 0) {
    const int positions = problem_.geometry(1).positions;
    return {positions, 0, 1, 1, 0, 1, 0, 1, 1, positions};
  }
  if (splits_rows_ && axis == 1) given.positions = 1, given.extent = given.taps;
  if (shifts_ > 1 && axis == 2) given.positions += shifts_ - 1, given.taps = 1;
  const bool is_folded = folded_pitch_ != 0 && axis == 2;
  if (!is_folded && !only_samples(problem_, axis)) return given;
  return {given.positions, given.first, given.step, 1, 0, 1, 0, 1, 1, given.positions};
}

void Windows::plan_walk(int axis) {
  // No phase has more positions than the first.
  const int positions = geometry(axis).positions,
            stride = positions > 1 ? geometry(axis).stride : 1;
  if (stride > kMostStride) unsupported("a stride is more than ", kMostStride);
  if (problem_.phases(axis) > kMostPhases) unsupported("a stride is more than ", kMostPhases);

  int lower = INT_MAX, last = INT_MIN;
  unbound_.dilation[axis] = 1;
  for (int phase = 0; phase < problem_.phases(axis); ++phase) {
    const AxisGeometry each = geometry(axis, phase);
    if (each.taps == 0) continue;
    lower = std::min(lower, each.origin);
    last = std::max(last, each.source(0, each.taps - 1));
    unbound_.dilation[axis] = each.dilation;
  }
  if (lower > last) lower = last = 0;
  const i64 upper = lower + i64(positions - 1) * stride + 1 - images_.space[axis].size;
  const int reach = kReach[axes()];
  if (std::max<i64>(std::abs(lower), std::abs(upper)) > reach / 2 || i64(last) - lower >= reach) {
    unsupported("with ", axes(),
                " spatial axes, the padding and the dilated filter must stay within ", reach / 2,
                " positions of the image");
  }

  unbound_.lower[axis] = lower;
  upper_[axis] = int(upper);
  unbound_.stride[axis] = stride;
  unbound_.pixels.sizes[axis] = Divisor::of(positions);
  unbound_.pixels.count =
      limited_size("the batch times the positions", i64(unbound_.pixels.count) * positions);
}

double Windows::rereads() const {
  double count = double(problem_.args.taps()) / shifts_;
  for (int axis = 0; axis < kSpatialAxes; ++axis) count /= problem_.geometry(axis).stride;
  return std::max(1.0, count);
}

WindowMap Windows::map(const void* data, SlabFormat format) const {
  // The filter gradient's depth runs over the pixels.
  const int pixels =
      problem_.is_filter_gradient() ? step_depth(images_.type) : format.lines + shifts_ - 1;
  const u64 bytes = bits_of(images_.type) / 8;
  TensorMapSpec spec{.base = const_cast<void*>(data),
                     .span_bytes = bytes * channels(),
                     .element_bytes = int(bytes),
                     .rank = 1,
                     .extent = {u64(channels())},
                     .box = {u32(line_channels()), u32(pixels)},
                     .swizzle_bytes = kStepBytes,
                     .rounds_to_tf32 = format.rounds_to_tf32};
  const auto add_axis = [&](const Images::Axis& axis) {
    spec.extent[spec.rank] = axis.size;
    spec.stride_bytes[spec.rank] = axis.size == 1 ? 16 : bytes * axis.stride;
    spec.span_bytes += (axis.size - 1) * spec.stride_bytes[spec.rank++];
  };
  PixelWalk walk{};
  for (int index = 0; index < axes(); ++index) {
    const int axis = kSpatialAxes - 1 - index;
    add_axis(images_.space[axis]);
    walk.lower[index] = unbound_.lower[axis];
    walk.upper[index] = upper_[axis];
    walk.step[index] = unbound_.stride[axis];
  }
  add_axis(images_.batch);

  WindowMap bound = unbound_;
  bound.box_bytes = u32(pixels * line_channels() * bytes);
  bound.map = std::bit_cast<SlabMap>(encode_im2col_map(spec, walk));
  return bound;
}

}  // namespace hipdnn::hopper
