// A filter of one tap over channels-first images: see kernels/hopper/convolution/planes.cuh.
#include <algorithm>

#include "engines/gpu/convolution/convolution.hpp"
#include "engines/hopper/convolution/step.hpp"

namespace hipdnn::hopper {
namespace {

// Null unless each channel's pixels are contiguous, and start on a chunk.
std::optional<SlabLayout> planes_of(const Images& images, DataType type, bool depth_is_pixels) {
  const std::optional<Images::Axis> plane = images.pixels(false);
  if (!plane || plane->stride != 1 || !images.is_steppable(images.channels) ||
      !images.is_steppable(images.batch))
    return std::nullopt;
  const SlabLayout::Axis pixels{plane->size, 1},
      channels{images.channels.size, images.channels.stride};
  SlabLayout layout = depth_is_pixels ? SlabLayout::of_matrix(type, channels, pixels)
                                      : SlabLayout::of_matrix(type, pixels, channels);
  layout.axes[2] = {images.batch.size, images.batch.stride};
  return layout;
}

// Null unless TMA can read it as it lies.
std::optional<SlabLayout> matrix_of_weights(const ConvolutionProblem& problem) {
  const Images weights = weights_of(problem.args);
  if (!weights.is_readable()) return std::nullopt;
  const SlabLayout::Axis filters{weights.batch.size, weights.batch.stride};
  const SlabLayout::Axis channels{weights.channels.size, 1};
  const DataType type = problem.args.w.type;
  return problem.is_data_gradient() ? SlabLayout::of_matrix(type, channels, filters)
                                    : SlabLayout::of_matrix(type, filters, channels);
}

// `a` is the other operand, and `b` the source.
class PlanesStep final : public StepWithFallback {
 public:
  PlanesStep(const ConvolutionProblem& problem, const SlabLayout& a, const SlabLayout& b,
             const Work& work)
      : StepWithFallback(gpu::plan_convolution, work),
        problem_(problem),
        a_(a),
        b_(b),
        gemm_(gemm_problem(*work.fusion), work, choices) {}

 private:
  int image_steps() const {
    const int pixels = problem_.args.input_positions();
    return ceil_div(problem_.is_filter_gradient() ? pixels : problem_.source_channels(),
                    step_depth(b_.type));
  }

  GemmShape shape() const {
    const ConvolutionArgs& args = problem_.args;
    GemmShape shape = problem_.is_filter_gradient()
                          ? GemmShape{1, args.filters, args.channels, args.batch * image_steps()}
                          : GemmShape{args.batch, problem_.result_channels(),
                                      args.input_positions(), image_steps()};
    shape.batch = GemmShape::Batch::steps;
    shape.workspace_limit = problem_.workspace_budget();
    return shape;
  }

  GemmProblem gemm_problem(const Fusion& fusion) const {
    const bool of_weights = problem_.is_filter_gradient();
    return {.name = "convolution/planes",
            .config = ConfigText().set("a_is_images", of_weights),
            .a_type = a_.type,
            .b_type = b_.type,
            .a_along_depth = a_.along_depth,
            .b_along_depth = b_.along_depth,
            .shape = shape(),
            .epilogue =
                of_weights ? fusion.over({0}, {1}) : fusion.over({0, 1}, problem_.spatial_axes()),
            .result_rows = shape().gemms * shape().rows,
            .result_columns = shape().columns};
  }

  size_t own_workspace_size() const override { return gemm_.workspace_size(); }
  std::vector<KernelSource> own_sources() const override { return gemm_.sources(); }
  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override { gemm_.load(gpu, kernels); }

  bool try_to_run(const Invocation& invocation) const override {
    const ConvolutionArgs bound = problem_.bind(invocation);
    const void *a = problem_.other(bound).data, *b = problem_.source(bound).data;
    if (!are_aligned(a, b) || !gemm_.accepts(invocation)) return false;
    const GemmShape sizes = shape();
    PlanesLaunch argument{{},
                          a_.map(a, gemm_.slabs_of_a()),
                          b_.map(b, gemm_.slabs_of_b()),
                          gpu::Divisor::of(image_steps()),
                          sizes.rows,
                          sizes.columns,
                          sizes.steps};
    gemm_.launch(argument, invocation, invocation.workspace);
    return true;
  }

  const ConvolutionProblem problem_;
  const SlabLayout a_, b_;
  Gemm gemm_;
};

}  // namespace

std::unique_ptr<Step> try_planes(const ConvolutionProblem& problem, const Work& work) {
  const ConvolutionArgs& args = problem.args;
  const bool of_weights = problem.is_filter_gradient();
  if (args.groups > 1 || !std::ranges::all_of(args.axis, &ConvolutionAxis::is_pointwise))
    return nullptr;
  if (!of_weights && !gpu::is_innermost(*work.fusion, problem.spatial_axes())) return nullptr;

  const DataType type = problem.source(args).type;
  const std::optional<SlabLayout> a =
      of_weights ? planes_of(images_of(args, true), type, true) : matrix_of_weights(problem);
  const std::optional<SlabLayout> b =
      planes_of(images_of(args, problem.is_data_gradient()), type, of_weights);
  return a && b ? std::make_unique<PlanesStep>(problem, *a, *b, work) : nullptr;
}

}  // namespace hipdnn::hopper
