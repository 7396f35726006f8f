// Many narrow groups run depthwise, with a group in each lane, and thin groups with channels last
// have a kernel of their own. All else is an implicit GEMM, which reads channels-last data in
// place. The knob `approximate` also allows Winograd's algorithm.
#include "engines/cpu/convolution/step.hpp"

#include <numeric>

#include "engines/cpu/convolution/tiling.hpp"
#include "engines/cpu/gemm/steps.hpp"
#include "engines/cpu/isa.hpp"
#include "problems/convolution.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

constexpr int kMostBlockedTaps = 9, kLeastPlanarPixels = 32;
// The b of a filter gradient is narrow, and most often has to be copied anyway.
constexpr int kMostGemvFilters = 4;

// A filter of one tap that neither strides nor pads can take several lines as one, which makes for
// longer copies.
void join_lines(ConvolutionArgs& args) {
  ConvolutionAxis &height = args.axis[1], &width = args.axis[2];
  const auto is_dense = [&](const ConvolutionTensor& tensor) {
    return tensor.strides[3] == width.input * tensor.strides[4];
  };
  if (!height.is_pointwise() || !width.is_pointwise() || !is_dense(args.x) || !is_dense(args.y))
    return;
  width.input = width.output = height.input * width.input;
  height.input = height.output = 1;
}

// See ConvolutionLayout. Returns whether that applies.
bool block_channels(ConvolutionArgs& args) {
  ConvolutionAxis& depth = args.axis[0];
  const i64* const w = args.w.strides;
  const bool is_packed = w[4] == 1 && w[3] == args.axis[2].filter && w[1] == args.taps() &&
                         w[0] == args.channels * w[1];
  if (!is_packed || args.taps() > kMostBlockedTaps || args.groups > 1 ||
      args.channels % kChannelBlock != 0 || depth.input > 1 || !depth.is_pointwise() ||
      depth.origin != 0)
    return false;
  depth.input = depth.filter = args.channels / kChannelBlock;
  depth.dilation = 1;
  args.channels = kChannelBlock;
  for (ConvolutionTensor* tensor : {&args.x, &args.w})
    tensor->strides[2] = kChannelBlock * tensor->strides[1];
  return true;
}

GemmBatch shape_of(const ConvolutionArgs& args, ConvolutionPass pass) {
  const i64 pixels = i64(args.batch) * args.output_positions();
  const int terms = args.channels * args.taps();
  if (pass == ConvolutionPass::forward) return {args.groups, pixels, terms, args.filters};
  if (pass == ConvolutionPass::filter_gradient) {
    return {.gemms = args.groups,
            .rows = args.filters,
            .depth = pixels,
            .columns = terms,
            .gemv_rows = kMostGemvFilters};
  }
  GemmBatch shape{i64(args.groups) * args.phases(), args.batch, args.filters, args.channels};
  for (const ConvolutionAxis& axis : args.axis) {
    const AxisGeometry along = axis.backward(0);
    shape.rows *= along.positions;
    shape.depth *= ceil_div(axis.filter, axis.stride / std::gcd(axis.stride, axis.dilation));
  }
  return shape;
}

// The job as a PlanarGemm, whose vectors lie along the pixels. Fusion may change the result's
// layout, but no bit of it, so both must sum in one order: a GEMV or a split depth would not.
std::optional<ConvolutionJob> planar_job(const ConvolutionJob& job,
                                         const TypedGemmKernels& kernels) {
  const GemmBatch& plain = job.shape;
  if (job.layout.source_channels_last || job.layout.result_channels_last ||
      plain.gemms != job.args.groups || plain.rows < kLeastPlanarPixels ||
      plain.rows > kMaxConvolutionSize)
    return std::nullopt;
  const GemmJob planar = job_for({.gemms = plain.gemms,
                                  .rows = plain.columns,
                                  .depth = plain.depth,
                                  .columns = int(plain.rows),
                                  .b_along_depth = false,
                                  .copies_a = job.pass == ConvolutionPass::data_gradient,
                                  .in_pairs = plain.in_pairs},
                                 kernels);
  const i64 last_rows = (plain.columns - 1) % planar.tiling.block_rows + 1;
  if (job.tiling.splits > 1 || planar.tiling.splits > 1 || last_rows <= kGemvRows)
    return std::nullopt;
  return ConvolutionJob{planar, job.args, job.pass, job.layout};
}

}  // namespace

std::unique_ptr<Step> plan_convolution(const Work& work) {
  ConvolutionProblem problem(work);
  join_lines(problem.args);
  const ConvolutionArgs& args = problem.args;
  const ConvolutionPass pass = problem.pass;
  const Fusion& fusion = *work.fusion;
  const TypedGemmKernels& kernels = kernels_for(problem.accumulator_type);

  const bool backward = pass == ConvolutionPass::data_gradient;
  const ConvolutionLayout layout{
      .source_channels_last = has_channels_last(backward ? args.y : args.x) &&
                              (backward ? args.filters : args.channels) > 1,
      .result_channels_last = is_inner_axis(fusion, 1, problem.spatial_axes()),
  };
  const std::optional<DepthwiseTiling> depthwise =
      choose_depthwise_tiling(args, pass, layout, kernels, thread_count());
  const auto depthwise_job = [&] { return DepthwiseJob{args, pass, layout, *depthwise}; };
  const bool in_pairs =
      takes_pairs((backward ? args.y : args.x).type,
                  (pass == ConvolutionPass::filter_gradient ? args.y : args.w).type, kernels);
  const GemmKernels& in_float = *best_kernels().gemms;
  const std::optional<ThinTiling> thin =
      in_float.thin.run && problem.accumulator_type == DataType::FLOAT
          ? choose_thin_tiling({args, pass, layout, in_pairs}, kernels, thread_count())
          : std::nullopt;
  const auto thin_job = [&] { return ThinJob{args, pass, layout, in_pairs, *thin}; };
  const auto gemm_job = [&] {
    GemmBatch shape = shape_of(args, pass);
    shape.copies_a = pass == ConvolutionPass::filter_gradient || !layout.source_channels_last ||
                     (backward ? args.y : args.x).type != problem.accumulator_type;
    shape.in_pairs = in_pairs;
    return ConvolutionJob{job_for(shape, kernels), args, pass, layout};
  };

  if (pass != ConvolutionPass::filter_gradient) {
    const Epilogue epilogue = layout.result_channels_last
                                  ? fusion.over(problem.spatial_axes({0}), {1})
                                  : fusion.over({0, 1}, problem.spatial_axes());
    if (thin) return make_step(problem, thin_job(), in_float.thin, epilogue);
    if (depthwise) return make_step(problem, depthwise_job(), kernels.depthwise, epilogue);
    ConvolutionJob direct = gemm_job();
    const std::optional<WinogradJob> winograd = choose_winograd_tiling(direct, kernels);
    Choices choices;
    // Tile 1 is the direct GEMM. Tile 2 is Winograd's algorithm if `approximate` allows it.
    const bool prefers_winograd = winograd && is_faster(*winograd) && !work.knobs.saves_workspace;
    std::unique_ptr<Step> step;
    if (winograd && choices.tile(work.knobs, 2, prefers_winograd) == 1 && work.knobs.approximate) {
      step = make_step(problem, *winograd, in_float.winograd, epilogue);
    } else if (const std::optional<ConvolutionJob> planar = planar_job(direct, kernels)) {
      step = make_step(problem, *planar, kernels.planar_convolution, epilogue);
    } else {
      const int taps = args.taps();
      direct.layout.has_channel_blocks =
          !backward && layout.source_channels_last && block_channels(problem.args);
      if (direct.layout.has_channel_blocks) direct.tiling.block_depth = kChannelBlock * taps;
      direct.tiling.staged_elements = choose_staged_elements(direct, kernels);
      step = make_step(problem, direct, kernels.convolution, epilogue);
    }
    step->choices = choices;
    return step;
  }
  if (thin) {
    ThinJob job = thin_job();
    Choices choices;
    job.tiling.splits = choices.splits(work.knobs, job.tiles(), job.tiling.splits);
    std::unique_ptr<Step> step = make_step(problem, job, in_float.thin_filter_gradient,
                                           fusion.over({0}, problem.spatial_axes({}, {1})));
    step->choices = choices;
    return step;
  }
  if (depthwise) {
    return make_step(problem, depthwise_job(), kernels.depthwise_filter_gradient,
                     fusion.over(problem.spatial_axes({1}), {0}));
  }
  const Axes terms =
      layout.source_channels_last ? problem.spatial_axes({}, {1}) : problem.spatial_axes({1});
  return make_split_step(problem, gemm_job(), kernels.filter_gradient, fusion.over({0}, terms),
                         work.knobs);
}

}  // namespace hipdnn::cpu
