// Convolution and its two gradients: an implicit product, or a direct kernel when depthwise.
#include "engines/products/convolution.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "engines/gpu/products/step.hpp"
#include "engines/products/operands.hpp"

namespace hipdnn::gpu {
namespace {

// A block of the depthwise filter gradient gives each thread at least this many pixels.
constexpr int kLeastThreadPixels = 16;

Dimensions joined(Dimensions inner, const Dimensions& outer) {
  inner.insert(inner.end(), outer.begin(), outer.end());
  return inner;
}

class ConvolutionStep final : public ProductStep {
 public:
  ConvolutionStep(const ConvolutionProblem& problem, const Work& work)
      : ProductStep(work.target, problem.sum_type), problem_(problem) {
    const int positions = is_data_gradient() ? args_.input_positions() : args_.output_positions();
    limited_size("the batch times the positions", i64(args_.batch) * positions);

    const Fusion& fusion = *work.fusion;
    if (is_filter_gradient()) {
      epilogue_ = fusion.over(
          {0}, channels_last() ? problem.spatial_axes({}, {1}) : problem.spatial_axes({1}));
    } else {
      epilogue_ = fusion.over(problem.spatial_axes({0}), {1});
      unbound_.stores_by_columns = !is_innermost(fusion, {1});
    }

    // No phase has more pixels than the first.
    const ConvolutionLaunch first = phase(0);
    if (args_.channels == 1 && args_.groups > 1) {
      plan_depthwise(first);
    } else {
      plan_product(first, work.knobs);
    }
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
  bool is_data_gradient() const { return problem_.pass == ConvolutionPass::data_gradient; }
  bool is_filter_gradient() const { return problem_.pass == ConvolutionPass::filter_gradient; }

  // These four are named as in ConvolutionLaunch.
  const ConvolutionTensor& source(const ConvolutionArgs& args) const {
    return is_data_gradient() ? args.y : args.x;
  }
  const ConvolutionTensor& filtered(const ConvolutionArgs& args) const {
    return is_filter_gradient() ? args.y : args.w;
  }
  int channels() const { return is_data_gradient() ? args_.filters : args_.channels; }
  int filters() const { return is_data_gradient() ? args_.channels : args_.filters; }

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

  void plan_product(const ConvolutionLaunch& first, const Knobs& knobs) {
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
      use_kernel("convolution", gemm, with_geometry(gemm.config()));
      tile_pixels_ = gemm.block_m;
      unbound_.column_tiles = ceil_div(filters(), gemm.block_n);
      return;
    }

    // The depth grows with the batch, so even a single part goes through the workspace.
    std::swap(windows.outer, windows.depth);
    const GemmShape shape{args_.groups, filters(), first.terms.count, first.pixels.count};
    Gemm gemm(other, windows, sum_type_, shape.rows, shape.columns, target_);
    gemm.in_parts = true;
    const Parts parts = gemm.parts_for(shape, target_, knobs, choices);
    use_parts(parts);
    use_kernel("filter_gradient", gemm, with_geometry(gemm.config()));
    unbound_.row_tiles = ceil_div(shape.rows, gemm.block_m);
    unbound_.column_tiles = ceil_div(shape.columns, gemm.block_n);
    copies_ *= parts.count;
  }

  void plan_depthwise(const ConvolutionLaunch& first) {
    const DataType source_type = source(args_).type, filtered_type = filtered(args_).type;
    const int wide_run = sum_type_ == DataType::DOUBLE ? kResultRun / 2 : kResultRun;
    const bool in_runs =
        args_.filters == 1 &&
        has_aligned_runs(source_type, wide_run, {{args_.groups, first.source.group_stride}},
                         source_pixels());
    const bool filtered_in_chunks =
        in_runs &&
        has_aligned_runs(filtered_type, wide_run, {{args_.groups, first.filtered.group_stride}},
                         filtered_depth(first));
    const int run = in_runs ? wide_run : 1, runs = args_.groups * filters() / run;

    // Few threads span the channels, so that a warp's weights lie in few cache lines.
    const int channel_threads =
        channels_last() ? int(std::bit_ceil(u32(std::min(runs, 32 / run)))) : 1;
    const int channel_tiles = ceil_div(runs, channel_threads);
    const int pixel_threads = kDirectThreads / channel_threads;
    unbound_.channel_threads = channel_threads;

    ConfigText config;
    config.set("sum_type", sum_type_)
        .set("source_type", source_type)
        .set("filtered_type", filtered_type);
    config.set("run", run).set("filtered_in_chunks", filtered_in_chunks);
    use_kernel(is_filter_gradient() ? "depthwise_filter_gradient" : "depthwise",
               with_geometry(config), kDirectThreads);
    if (!is_filter_gradient()) {
      tile_pixels_ = pixel_threads * kDepthwiseSums;
      unbound_.column_tiles = channel_tiles;
      return;
    }

    const int pixels = first.pixels.count, taps = first.terms.count;
    unbound_.row_tiles = channel_tiles;
    unbound_.column_tiles = ceil_div(taps, kDepthwiseSums);
    const int room = 8 * target_.multiprocessors / unbound_.row_tiles / unbound_.column_tiles;
    const int share =
        ceil_div(pixels, clamped(room, 1, pixels / (pixel_threads * kLeastThreadPixels)));
    copies_ = (pixels - 1) / share + 1;
    use_parts({.count = int(copies_) * (kDirectThreads / target_.lanes),
               .depth = share,
               .rows = args_.groups * filters(),
               .columns = taps});
  }

  const ConvolutionProblem problem_;
  const ConvolutionArgs& args_ = problem_.args;
  ConvolutionLaunch unbound_{};  // what every phase shares
  int tile_pixels_ = 1;          // of a block, when pixels are the rows
  i64 copies_ = 1;               // of the tiles in a grid
};

}  // namespace

std::unique_ptr<Step> plan_convolution(const Work& work) {
  return std::make_unique<ConvolutionStep>(ConvolutionProblem(work), work);
}

}  // namespace hipdnn::gpu
