// Convolution and its two gradients as implicit products.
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

class ConvolutionStep final : public ProductStep {
 public:
  ConvolutionStep(const ConvolutionProblem& problem, const Work& work)
      : ProductStep(work.target, problem.sum_type), problem_(problem) {
    const Fusion& fusion = *work.fusion;
    if (is_filter_gradient()) {
      epilogue_ = fusion.over(
          {0}, channels_last() ? problem.spatial_axes({}, {1}) : problem.spatial_axes({1}));
    } else {
      epilogue_ = fusion.over(problem.spatial_axes({0}), {1});
      unbound_.stores_by_columns = !is_innermost(fusion, {1});
    }

    // No phase has more pixels than the first.
    plan_product(phase(0), work.knobs);
    blocks_for(phase(0), copies_);
  }

  void run(const Invocation& invocation) const override {
    const ConvolutionArgs bound = problem_.bind(invocation);
    for (int number = 0; number < (is_data_gradient() ? args_.phases() : 1); ++number) {
      ConvolutionLaunch argument = phase(number);
      argument.source.data = source(bound).data;
      argument.filtered.data = filtered(bound).data;
      bind(argument, invocation, argument.source.data, argument.filtered.data);
      launch(argument, blocks_for(argument, copies_), invocation.stream);
      sum_parts(argument, invocation.stream);
    }
  }

 private:
  bool is_data_gradient() const { return problem_.is_data_gradient(); }
  bool is_filter_gradient() const { return problem_.is_filter_gradient(); }

  // These four are named as in ConvolutionLaunch.
  const ConvolutionTensor& source(const ConvolutionArgs& of) const { return problem_.source(of); }
  const ConvolutionTensor& filtered(const ConvolutionArgs& of) const { return problem_.other(of); }
  int channels() const { return problem_.source_channels(); }
  int filters() const { return problem_.slid_channels(); }

  // The terms are numbered in the order that the source has them.
  bool channels_last() const { return has_channels_last(source(args_)); }

  // The argument of one launch, but for its pointers.
  ConvolutionLaunch phase(int number) const {
    const i64 *from = source(args_).strides, *other = filtered(args_).strides;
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
    launch.filtered = {.group_stride = args_.filters * other[is_filter_gradient() ? 1 : 0],
                       .filter_stride = other[filter_axis],
                       .depth = {.lead = other[1 - filter_axis]}};

    i64 pitch = 1;  // between the result's rows along this axis
    for (int index = kSpatialAxes - 1; index >= 0; --index) {
      const ConvolutionAxis& axis = args_.axis[index];
      const Sweep sweep =
          is_data_gradient() ? axis.backward(number % axis.phases()) : axis.forward();
      number /= axis.phases();
      launch.sweeps[index] = sweep;
      launch.pixels.count *= sweep.positions;
      launch.pixels.sizes[index] = Divisor::of(sweep.positions);
      launch.terms.count *= sweep.taps;
      launch.terms.sizes[index] = Divisor::of(std::max(sweep.taps, 1));

      launch.source.pixel.origin += sweep.origin * from[2 + index];
      launch.source.pixel.at[index] = sweep.stride * from[2 + index];
      launch.source.term.at[index] = sweep.dilation * from[2 + index];
      launch.filtered.depth.origin += sweep.first_tap * other[2 + index];
      launch.filtered.depth.at[index] = sweep.tap_step * other[2 + index];
      launch.result_row.origin += sweep.first * pitch;
      launch.result_row.at[index] = sweep.step * pitch;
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
      const bool is_plain = axis.filter == 1 && axis.stride == 1 && axis.input == axis.output;
      const int extent = is_data_gradient() ? axis.output : axis.input;
      dimensions.push_back(
          {of_taps ? axis.filter : extent, source(args_).strides[2 + index], !is_plain});
    }
    return dimensions;
  }

  // The other factor's. A phase of the data gradient skips some of the taps.
  Dimensions filtered_axes() const {
    Dimensions dimensions;
    for (int index = kSpatialAxes - 1; index >= 0; --index) {
      const ConvolutionAxis& axis = args_.axis[index];
      dimensions.push_back({is_filter_gradient() ? axis.output : axis.filter,
                            filtered(args_).strides[2 + index],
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

  Dimensions filtered_depth(const ConvolutionLaunch& first) const {
    const i64 lead = first.filtered.depth.lead;
    return is_filter_gradient() ? joined(filtered_axes(), {{args_.batch, lead}})
                                : terms({channels(), lead}, filtered_axes());
  }

  void plan_product(const ConvolutionLaunch& first, Knobs knobs) {
    FactorLayout windows{source(args_).type,
                         source_pixels(),
                         terms({channels(), first.source.term.lead}, source_axes(true)),
                         {{args_.groups, first.source.group_stride}}};
    windows.has_large_places = problem_.rank == 5;
    const FactorLayout other{filtered(args_).type,
                             {{filters(), first.filtered.filter_stride}},
                             filtered_depth(first),
                             {{args_.groups, first.filtered.group_stride}}};
    copies_ = args_.groups;

    if (!is_filter_gradient()) {
      const Gemm gemm(windows, other, sum_type_, kAnyRows, filters(), target_);
      use_kernel("convolution/convolution", gemm, with_geometry(gemm.config()));
      tile_pixels_ = gemm.block_m;
      unbound_.column_tiles = ceil_div(filters(), gemm.block_n);
      return;
    }

    // The depth grows with the batch, so even a single part goes through the workspace.
    std::swap(windows.outer, windows.depth);
    const GemmShape shape{args_.groups, filters(), first.terms.count, first.pixels.count};
    Gemm gemm(other, windows, sum_type_, shape.rows, shape.columns, target_);
    gemm.in_parts = true;
    knobs.split_cap = std::min<i64>(
        knobs.split_cap, most_parts(problem_, shape.products * shape.rows, shape.columns));
    const Parts parts = gemm.parts_for(shape, target_, knobs, choices);
    use_parts(parts);
    use_kernel("convolution/filter_gradient", gemm, with_geometry(gemm.config()));
    unbound_.row_tiles = ceil_div(shape.rows, gemm.block_m);
    unbound_.column_tiles = ceil_div(shape.columns, gemm.block_n);
    copies_ *= parts.count;
  }

  const ConvolutionProblem problem_;
  const ConvolutionArgs& args_ = problem_.args;
  ConvolutionLaunch unbound_{};  // what every phase shares
  int tile_pixels_ = 1;          // of a block, when pixels are the rows
  i64 copies_ = 1;               // of the tiles in a grid
};

}  // namespace

int most_parts(const ConvolutionProblem& problem, i64 rows, int columns) {
  const Parts parts{.rows = rows, .columns = columns};
  const size_t bytes = parts.offset(1, 0, 0) * (bits_of(real_type(problem.sum_type)) / 8);
  return int(clamped<size_t>(problem.workspace_budget() / bytes, 1, INT_MAX));
}

std::unique_ptr<Step> plan_convolution(const Work& work) {
  const ConvolutionProblem problem(work);
  const ConvolutionArgs& args = problem.args;
  const int positions =
      problem.is_data_gradient() ? args.input_positions() : args.output_positions();
  limited_size("the batch times the positions", i64(args.batch) * positions);
  if (is_depthwise(args)) return plan_depthwise(problem, work);
  return std::make_unique<ConvolutionStep>(problem, work);
}

}  // namespace hipdnn::gpu
