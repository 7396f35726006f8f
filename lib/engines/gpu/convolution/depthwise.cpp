// Depthwise convolution and its two gradients, where patches.cpp does not take them: see
// gpu/convolution/depthwise_launch.h.
#include <algorithm>

#include "engines/gpu/convolution/convolution.hpp"
#include "gpu/convolution/depthwise_launch.h"

namespace hipdnn::gpu {
namespace {

constexpr int kMostPieceTaps = 8, kMostPieceThreads = 8;
// A block of the filter gradient gives each thread at least this many strips.
constexpr int kLeastThreadStrips = 4;

// Cuts `count` into as few equal blocks of at most `most` as it can, and gives their size.
int even_share(int count, int most) { return ceil_div(count, ceil_div(count, most)); }

class DepthwiseStep final : public GemmStep {
 public:
  DepthwiseStep(const ConvolutionProblem& problem, const Work& work)
      : GemmStep(work.target, problem.accumulator_type), problem_(problem) {
    const bool is_filter_gradient = problem.is_filter_gradient();
    epilogue_ = is_filter_gradient ? work.fusion->over({0}, problem.spatial_axes({1}))
                                   : work.fusion->over(problem.spatial_axes({0}), {1});
    plan_strips();
    plan_threads();
    choose_kernel();
    if (is_filter_gradient) share_strips(work.knobs);
    blocks_for(phase(0), splits_);  // no phase has more strips than the first
  }

  void run(const Invocation& invocation) const override {
    const ConvolutionArgs bound = problem_.bind(invocation);
    for (int number = 0; number < (problem_.is_data_gradient() ? args_.phases() : 1); ++number) {
      DepthwiseLaunch argument = phase(number);
      argument.source = problem_.source(bound);
      argument.other = problem_.other(bound);
      bind(argument, invocation, argument.source.data, argument.other.data);
      const EpilogueArgs& layout = argument.epilogue;
      layout.advance(argument.strip_strides, layout.tensor_count, argument.result.at[strip_axis_],
                     layout.column_axes, layout.axes);
      launch(argument, blocks_for(argument, splits_), invocation.stream);
      reduce_splits(argument, invocation.stream);
    }
  }

 private:
  // A piece has several taps only where a strip's positions then share elements of the source.
  void plan_strips() {
    // Where channels come first, neighbouring threads take neighbouring columns, so strips go down.
    if (!has_channels_last(source_) && problem_.geometry(1).positions > kStrip / 2) strip_axis_ = 1;
    for (int phase = 0; phase < problem_.phases(strip_axis_); ++phase) {
      const AxisGeometry along = problem_.geometry(strip_axis_, phase);
      if (along.taps < 2 || along.dilation > 1 || along.stride > 2) continue;
      piece_ = std::max(piece_, even_share(along.taps, kMostPieceTaps));
      step_ = along.stride;
    }
  }

  void plan_threads() {
    const int wide_run = 128 / bits_of(accumulator_type_);
    if (args_.filters == 1 && has_runs(source_, wide_run)) run_ = wide_run;
    unbound_.channels = args_.groups * problem_.result_channels();
    unbound_.channel_multiplier = Divisor::of(problem_.is_data_gradient() ? 1 : args_.filters);

    const int runs = unbound_.channels / run_;
    const int channel_threads =
        has_channels_last(source_) ? even_share(runs, kMostChannelThreads) : 1;
    unbound_.channel_threads = Divisor::of(channel_threads);
    unbound_.column_tiles = ceil_div(runs, channel_threads);
    if (problem_.is_filter_gradient())
      unbound_.piece_threads = even_share(phase(0).pieces.count, kMostPieceThreads);
    unbound_.strip_threads = Divisor::of(kDirectThreads / channel_threads / unbound_.piece_threads);
  }

  void choose_kernel() {
    const ConvolutionTensor& other = problem_.other(args_);
    ConfigText config;
    config.set("accumulator_type", accumulator_type_)
        .set("source_type", source_.type)
        .set("other_type", other.type);
    config.set("axes", problem_.rank == 5 ? 3 : 2).set("strip_axis", strip_axis_);
    config.set("piece", piece_).set("step", step_).set("run", run_);
    // Two blocks fit on a multiprocessor if their lines leave enough of 128 registers.
    const int line_registers = ((kStrip - 1) * step_ + piece_) * run_ * bits_of(source_.type) / 32;
    config.set("resident_blocks", line_registers <= 40 ? 2 : 1);

    const int run_bytes = run_ * bits_of(accumulator_type_) / 8;
    if (problem_.is_filter_gradient()) {
      const int bytes = piece_ * kDirectThreads * run_bytes;
      config.set("shared_bytes", bytes).set("other_in_words", run_ > 1 && has_runs(other, run_));
      return use_kernel("convolution/depthwise_filter_gradient", config, kDirectThreads, bytes);
    }
    bool has_short_pieces = false;
    for (int phase = 0; phase < problem_.phases(strip_axis_); ++phase)
      has_short_pieces |= problem_.geometry(strip_axis_, phase).taps % piece_ != 0;
    const int bytes = kHeldTaps * kMostChannelThreads * run_bytes;
    config.set("shared_bytes", bytes).set("has_short_pieces", has_short_pieces);
    use_kernel("convolution/depthwise", config.set("loads_ahead", line_registers <= 24),
               kDirectThreads, bytes);
  }

  bool has_runs(const ConvolutionTensor& images, int length) const {
    Dimensions others;
    for (const int axis : {0, 2, 3, 4}) others.push_back({2, images.strides[axis]});
    return has_aligned_runs(images.type, length, {{args_.groups, images.strides[1]}}, others);
  }

  // The argument of one launch, but for its tensors.
  DepthwiseLaunch phase(int number) const {
    DepthwiseLaunch launch = unbound_;
    launch.strips = {args_.batch};
    launch.pieces = {problem_.source_channels(), Divisor::of(problem_.source_channels())};
    i64 pitch = 1;  // between the result's rows, or columns, along this axis
    for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
      const AxisGeometry along = launch.geometry[axis] =
          problem_.geometry(axis, number % problem_.phases(axis));
      number /= problem_.phases(axis);
      const int strips = ceil_div(along.positions, axis == strip_axis_ ? kStrip : 1);
      const int pieces = ceil_div(along.taps, axis == strip_axis_ ? piece_ : 1);
      launch.strips.count *= strips;
      launch.strips.sizes[axis] = Divisor::of(strips);
      launch.pieces.count *= pieces;
      launch.pieces.sizes[axis] = Divisor::of(std::max(pieces, 1));

      const bool of_taps = problem_.is_filter_gradient();
      launch.result.origin += (of_taps ? along.first_tap : along.first) * pitch;
      launch.result.at[axis] = (of_taps ? along.tap_step : along.step) * pitch;
      pitch *= of_taps ? along.taps : problem_.result_positions(axis);
    }
    launch.result.lead = pitch;
    launch.row_tiles = problem_.is_filter_gradient()
                           ? ceil_div(launch.pieces.count, launch.piece_threads)
                           : ceil_div(u32(launch.strips.count), launch.strip_threads.value);
    return launch;
  }

  void share_strips(const Knobs& knobs) {
    const DepthwiseLaunch only = phase(0);
    const int strips = only.strips.count;
    const int room = 4 * target_.multiprocessors / only.row_tiles / only.column_tiles;
    const int most = std::min<int>(strips / (only.strip_threads.value * kLeastThreadStrips),
                                   most_splits(problem_, only.channels, args_.taps()));
    const int share = ceil_div(strips, choices.splits(knobs, most, clamped(room, 1, most)));
    splits_ = (strips - 1) / share + 1;
    use_split_k({.count = splits_, .depth = share, .rows = only.channels, .columns = args_.taps()});
  }

  const ConvolutionProblem problem_;
  const ConvolutionArgs& args_ = problem_.args;
  const ConvolutionTensor& source_ = problem_.source(args_);
  int strip_axis_ = kSpatialAxes - 1, piece_ = 1, step_ = 1, run_ = 1;  // see strips.h
  int splits_ = 1;
  DepthwiseLaunch unbound_{};  // what every phase shares
};

}  // namespace

std::unique_ptr<Step> plan_depthwise(const ConvolutionProblem& problem, const Work& work) {
  return std::make_unique<DepthwiseStep>(problem, work);
}

}  // namespace hipdnn::gpu
