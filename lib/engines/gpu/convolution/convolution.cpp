// Convolution and its two gradients as implicit GEMMs, which copy no windows. A data gradient is
// one launch for each phase of its stride. A filter gradient uses split-K. No tile depends on the
// batch.
#include "engines/gpu/convolution/convolution.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "problems/gemm_operands.hpp"

namespace hipdnn::gpu {
namespace {

Dimensions joined(Dimensions inner, const Dimensions& outer) {
  inner.insert(inner.end(), outer.begin(), outer.end());
  return inner;
}

class ConvolutionStep final : public GemmStep {
 public:
  ConvolutionStep(const ConvolutionProblem& problem, const Work& work)
      : GemmStep(work.target, problem.accumulator_type), problem_(problem) {
    const Fusion& fusion = *work.fusion;
    if (is_filter_gradient()) {
      epilogue_ = fusion.over(
          {0}, channels_last() ? problem.spatial_axes({}, {1}) : problem.spatial_axes({1}));
    } else {
      epilogue_ = fusion.over(problem.spatial_axes({0}), {1});
      unbound_.stores_by_columns = !is_innermost(fusion, {1});
    }

    // No phase has more pixels than the first.
    plan_gemm(phase(0), work.knobs);
    blocks_for(phase(0), copies_);
  }

  void run(const Invocation& invocation) const override {
    const ConvolutionArgs bound = problem_.bind(invocation);
    for (int number = 0; number < (is_data_gradient() ? args_.phases() : 1); ++number) {
      ConvolutionLaunch argument = phase(number);
      argument.source.data = source(bound).data;
      argument.other.data = other(bound).data;
      bind(argument, invocation, argument.source.data, argument.other.data);
      launch(argument, blocks_for(argument, copies_), invocation.stream);
      reduce_splits(argument, invocation.stream);
    }
  }

 private:
  bool is_data_gradient() const { return problem_.is_data_gradient(); }
  bool is_filter_gradient() const { return problem_.is_filter_gradient(); }

  // These are named as in ConvolutionLaunch.
  const ConvolutionTensor& source(const ConvolutionArgs& of) const { return problem_.source(of); }
  const ConvolutionTensor& other(const ConvolutionArgs& of) const { return problem_.other(of); }
  int channels() const { return problem_.source_channels(); }
  int filters() const { return problem_.result_channels(); }

  // The terms are numbered in the order that the source has them.
  bool channels_last() const { return has_channels_last(source(args_)); }

  // The argument of one launch, but for its pointers.
  ConvolutionLaunch phase(int number) const {
    const i64 *from = source(args_).strides, *strides = other(args_).strides;
    ConvolutionLaunch launch = unbound_;
    launch.groups = args_.groups;
    launch.filters = filters();
    launch.pixels = {args_.batch};
    launch.terms = {channels(), Divisor::of(channels())};
    launch.source = {.group_stride = channels() * from[1],
                     .pixel = {.lead = from[0]},
                     .term = {.lead = from[1]}};
    // The axes of w, and of y, that number the result's channels and the depth's leads.
    const int filter_axis = problem_.pass == ConvolutionPass::forward ? 0 : 1;
    launch.other = {.group_stride = args_.filters * strides[is_filter_gradient() ? 1 : 0],
                    .filter_stride = strides[filter_axis],
                    .depth = {.lead = strides[1 - filter_axis]}};

    i64 pitch = 1;  // between the result's rows along this axis
    for (int index = kSpatialAxes - 1; index >= 0; --index) {
      const ConvolutionAxis& axis = args_.axis[index];
      const AxisGeometry along =
          is_data_gradient() ? axis.backward(number % axis.phases()) : axis.forward();
      number /= axis.phases();
      launch.geometry[index] = along;
      launch.pixels.count *= along.positions;
      launch.pixels.sizes[index] = Divisor::of(along.positions);
      launch.terms.count *= along.taps;
      launch.terms.sizes[index] = Divisor::of(std::max(along.taps, 1));

      launch.source.pixel.origin += along.origin * from[2 + index];
      launch.source.pixel.at[index] = along.stride * from[2 + index];
      launch.source.term.at[index] = along.dilation * from[2 + index];
      launch.other.depth.origin += along.first_tap * strides[2 + index];
      launch.other.depth.at[index] = along.tap_step * strides[2 + index];
      launch.result_row.origin += along.first * pitch;
      launch.result_row.at[index] = along.step * pitch;
      pitch *= is_data_gradient() ? axis.input : axis.output;
    }
    launch.result_row.lead = pitch;
    if (!is_filter_gradient()) launch.row_tiles = ceil_div(launch.pixels.count, tile_pixels_);
    return launch;
  }

  ConfigText with_geometry(ConfigText config) const {
    return config.set("axes", problem_.rank == 5 ? 3 : 2).set("channels_last", channels_last());
  }

  // The source's spatial axes, as its pixels or its taps run over them. Only where the filter is a
  // single tap that visits every position do they leave a chunk whole.
  Dimensions source_axes(bool of_taps) const {
    Dimensions dimensions;
    for (int index = kSpatialAxes - 1; index >= 0; --index) {
      const ConvolutionAxis& axis = args_.axis[index];
      const int extent = is_data_gradient() ? axis.output : axis.input;
      dimensions.push_back(
          {of_taps ? axis.filter : extent, source(args_).strides[2 + index], !axis.is_pointwise()});
    }
    return dimensions;
  }

  // The other operand's. A phase of the data gradient skips some of the taps.
  Dimensions other_axes() const {
    Dimensions dimensions;
    for (int index = kSpatialAxes - 1; index >= 0; --index) {
      const ConvolutionAxis& axis = args_.axis[index];
      dimensions.push_back({is_filter_gradient() ? axis.output : axis.filter,
                            other(args_).strides[2 + index],
                            is_data_gradient() && axis.filter > 1});
    }
    return dimensions;
  }

  Dimensions source_pixels() const {
    return joined(source_axes(false), {{args_.batch, source(args_).strides[0]}});
  }

  Dimensions terms(Dimension channel, const Dimensions& taps) const {
    return channels_last() ? joined({channel}, taps) : joined(taps, {channel});
  }

  Dimensions other_depth(const ConvolutionLaunch& first) const {
    const i64 lead = first.other.depth.lead;
    return is_filter_gradient() ? joined(other_axes(), {{args_.batch, lead}})
                                : terms({channels(), lead}, other_axes());
  }

  void plan_gemm(const ConvolutionLaunch& first, Knobs knobs) {
    OperandLayout windows{source(args_).type,
                          source_pixels(),
                          terms({channels(), first.source.term.lead}, source_axes(true)),
                          {{args_.groups, first.source.group_stride}}};
    windows.has_large_places = problem_.rank == 5;
    const OperandLayout filters_layout{other(args_).type,
                                       {{filters(), first.other.filter_stride}},
                                       other_depth(first),
                                       {{args_.groups, first.other.group_stride}}};
    copies_ = args_.groups;

    if (!is_filter_gradient()) {
      const Gemm gemm(windows, filters_layout, accumulator_type_, kAnyRows, filters(), target_,
                      knobs);
      use_kernel("convolution/convolution", gemm, with_geometry(gemm.config()));
      tile_pixels_ = gemm.block_m;
      unbound_.column_tiles = ceil_div(filters(), gemm.block_n);
      return;
    }

    // A single split goes through the workspace too, so that no batch size needs another kernel.
    std::swap(windows.outer, windows.depth);
    const GemmShape shape{args_.groups, filters(), first.terms.count, first.pixels.count};
    Gemm gemm(filters_layout, windows, accumulator_type_, shape.rows, shape.columns, target_,
              knobs);
    gemm.always_splits = true;
    knobs.split_cap = std::min<i64>(knobs.split_cap,
                                    most_splits(problem_, shape.gemms * shape.rows, shape.columns));
    const SplitK split_k = gemm.split_k_for(shape, target_, knobs, choices);
    use_split_k(split_k);
    use_kernel("convolution/filter_gradient", gemm, with_geometry(gemm.config()));
    unbound_.row_tiles = ceil_div(shape.rows, gemm.block_m);
    unbound_.column_tiles = ceil_div(shape.columns, gemm.block_n);
    copies_ *= split_k.count;
  }

  const ConvolutionProblem problem_;
  const ConvolutionArgs& args_ = problem_.args;
  ConvolutionLaunch unbound_{};  // what every phase shares
  int tile_pixels_ = 1;          // of a block, when pixels are the rows
  i64 copies_ = 1;               // of the tiles in a grid
};

}  // namespace

int most_splits(const ConvolutionProblem& problem, i64 rows, int columns) {
  const SplitK split_k{.rows = rows, .columns = columns};
  const size_t bytes = split_k.offset(1, 0, 0) * (bits_of(real_type(problem.accumulator_type)) / 8);
  return int(clamped<size_t>(problem.workspace_budget() / bytes, 1, INT_MAX));
}

std::unique_ptr<Step> plan_convolution(const Work& work) {
  const ConvolutionProblem problem(work);
  const ConvolutionArgs& args = problem.args;
  const int positions =
      problem.is_data_gradient() ? args.input_positions() : args.output_positions();
  limited_size("the batch times the positions", i64(args.batch) * positions);
  if (std::unique_ptr<Step> step = try_patches(problem, work)) return step;
  if (std::unique_ptr<Step> step = try_shallow(problem, work)) return step;
  if (is_depthwise(args)) return plan_depthwise(problem, work);
  return std::make_unique<ConvolutionStep>(problem, work);
}

}  // namespace hipdnn::gpu
