#include "engines/cpu/gemm/steps.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "engines/cpu/gemm/tiling.hpp"
#include "engines/cpu/isa.hpp"
#include "problems/convolution.hpp"
#include "problems/matmul.hpp"
#include "problems/moe.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

template <class Problem, class Job>
class ProductStep : public Step {
 public:
  // The job is complete but for its arguments and its result.
  ProductStep(const Problem& problem, const Job& job, ProductKernel<Job> kernel, Epilogue epilogue)
      : problem_(problem), job_(job), kernel_(kernel), epilogue_(std::move(epilogue)) {
    job_.args = problem.args;
  }

  size_t workspace_size() const override {
    const WorkspaceBytes bytes = kernel_.measure(job_);
    return bytes.shared + job_.tiling.workers * bytes.per_worker;
  }

  void run(const Invocation& invocation) const override {
    Job job = job_;
    job.args = problem_.bind(invocation);
    job.result = epilogue_.bind(invocation);
    kernel_.run(job, invocation.workspace);
  }

 private:
  Problem problem_;
  Job job_;
  ProductKernel<Job> kernel_;
  Epilogue epilogue_;
};

template <class Problem, class Job>
std::unique_ptr<Step> make_step(const Problem& problem, const Job& job, ProductKernel<Job> kernel,
                                Epilogue epilogue) {
  return std::make_unique<ProductStep<Problem, Job>>(problem, job, kernel, std::move(epilogue));
}

// For a product whose sum may be long, so that the knob has a say in its splits.
template <class Problem, class Job>
std::unique_ptr<Step> make_split_step(const Problem& problem, Job job, ProductKernel<Job> kernel,
                                      Epilogue epilogue, const Knobs& knobs) {
  // Within these, no part is empty once the parts are rounded up to whole vectors.
  constexpr i64 kLeastPartDepth = 256, kMostParts = 16;
  const i64 most = std::min<i64>(job.shape.depth / kLeastPartDepth, kMostParts);
  Choices choices;
  int& splits = job.tiling.splits;
  splits = choices.splits(knobs, std::max<i64>(most, splits), splits);
  std::unique_ptr<Step> step = make_step(problem, job, kernel, std::move(epilogue));
  step->choices = choices;
  return step;
}

// Doubles hold every INT32 sum exactly.
const TypedProductKernels& kernels_for(DataType sum_type) {
  const ProductKernels& kernels = *best_kernels().products;
  return sum_type == DataType::FLOAT ? kernels.in_float : kernels.in_double;
}

ProductJob job_for(const ProductShape& shape, const TypedProductKernels& kernels) {
  return {shape, choose_product_tiling(shape, shape, kernels, thread_count())};
}

// Whether the result lies closer together along `axis` than along the last of `others` that has
// more than one position.
bool is_inner_axis(const Fusion& fusion, int axis, const Axes& others) {
  const Numbers& strides = fusion.strides();
  if (fusion.dims()[axis] == 1) return false;
  for (auto other = others.rbegin(); other != others.rend(); ++other) {
    if (fusion.dims()[*other] > 1) return std::abs(strides[axis]) < std::abs(strides[*other]);
  }
  return true;
}

// A filter of one tap that neither strides nor pads can take several lines as one, which makes for
// longer copies.
void join_lines(ConvolutionArgs& args) {
  const auto is_pointwise = [](const ConvolutionAxis& axis) {
    return axis.filter == 1 && axis.stride == 1 && axis.input == axis.output;
  };
  ConvolutionAxis &height = args.axis[1], &width = args.axis[2];
  const auto is_dense = [&](const ConvolutionTensor& tensor) {
    return tensor.strides[3] == width.input * tensor.strides[4];
  };
  if (!is_pointwise(height) || !is_pointwise(width) || !is_dense(args.x) || !is_dense(args.y))
    return;
  width.input = width.output = height.input * width.input;
  height.input = height.output = 1;
}

ProductShape shape_of(const ConvolutionArgs& args, ConvolutionPass pass) {
  const i64 pixels = i64(args.batch) * args.output_positions();
  const int terms = args.channels * args.taps();
  if (pass == ConvolutionPass::forward) return {args.groups, pixels, terms, args.filters};
  if (pass == ConvolutionPass::filter_gradient) return {args.groups, args.filters, pixels, terms};
  ProductShape shape{i64(args.groups) * args.phases(), args.batch, args.filters, args.channels};
  for (const ConvolutionAxis& axis : args.axis) {
    const Sweep sweep = axis.backward(0);
    shape.rows *= sweep.positions;
    shape.depth *= ceil_div(axis.filter, axis.stride / std::gcd(axis.stride, axis.dilation));
  }
  return shape;
}

}  // namespace

std::unique_ptr<Step> plan_matmul(const Work& work) {
  MatmulProblem problem(work);
  const MatmulArgs& args = problem.args;
  // Vectors run along the columns, and only the rows can be thin.
  const bool has_thin_side = lesser(args.rows, args.columns) <= kThinRows / 2;
  if (has_thin_side ? args.columns < args.rows && args.rows > kThinRows
                    : !is_inner_axis(*work.fusion, problem.column_axes[0], problem.row_axes)) {
    problem.transpose();
  }
  const TypedProductKernels& kernels = kernels_for(problem.sum_type);
  const MatmulJob job{job_for({args.batch, args.rows, args.depth, args.columns}, kernels)};
  return make_split_step(problem, job, kernels.matmul,
                         work.fusion->over(problem.row_axes, problem.column_axes), work.knobs);
}

std::unique_ptr<Step> plan_convolution(const Work& work) {
  ConvolutionProblem problem(work);
  join_lines(problem.args);
  const ConvolutionArgs& args = problem.args;
  const ConvolutionPass pass = problem.pass;
  const Fusion& fusion = *work.fusion;
  const TypedProductKernels& kernels = kernels_for(problem.sum_type);

  const bool backward = pass == ConvolutionPass::data_gradient;
  const ConvolutionLayout layout{
      .source_channels_last = has_channels_last(backward ? args.y : args.x) &&
                              (backward ? args.filters : args.channels) > 1,
      .result_channels_last = is_inner_axis(fusion, 1, problem.spatial_axes()),
  };
  const std::optional<DepthwiseTiling> depthwise =
      choose_depthwise_tiling(args, pass, kernels, thread_count());
  const auto depthwise_job = [&] { return DepthwiseJob{args, pass, layout, *depthwise}; };
  const auto product_job = [&] {
    return ConvolutionJob{job_for(shape_of(args, pass), kernels), args, pass, layout};
  };

  if (pass != ConvolutionPass::filter_gradient) {
    const Epilogue epilogue = layout.result_channels_last
                                  ? fusion.over(problem.spatial_axes({0}), {1})
                                  : fusion.over({0, 1}, problem.spatial_axes());
    if (depthwise) return make_step(problem, depthwise_job(), kernels.depthwise, epilogue);
    const ConvolutionJob direct = product_job();
    const std::optional<WinogradJob> winograd = choose_winograd_tiling(direct, kernels);
    Choices choices;
    // Tile 1 is the direct GEMM. Tile 2 is Winograd's algorithm if `approximate` allows it.
    const bool prefers_winograd = winograd && is_faster(*winograd) && !work.knobs.saves_workspace;
    std::unique_ptr<Step> step =
        winograd && choices.tile(work.knobs, 2, prefers_winograd) == 1 && work.knobs.approximate
            ? make_step(problem, *winograd, best_kernels().products->winograd, epilogue)
            : make_step(problem, direct, kernels.convolution, epilogue);
    step->choices = choices;
    return step;
  }
  if (depthwise) {
    return make_step(problem, depthwise_job(), kernels.depthwise_filter_gradient,
                     fusion.over(problem.spatial_axes({1}), {0}));
  }
  const Axes terms =
      layout.source_channels_last ? problem.spatial_axes({}, {1}) : problem.spatial_axes({1});
  return make_split_step(problem, product_job(), kernels.filter_gradient, fusion.over({0}, terms),
                         work.knobs);
}

std::unique_ptr<Step> plan_moe(const Work& work) {
  const MoeProblem problem(work);
  const MoeArgs& args = problem.args;
  const Fusion result(work.graph, *problem.result);
  const TypedProductKernels& kernels = kernels_for(problem.sum_type);
  if (problem.backward) {
    const bool transposed = is_inner_axis(result, 1, {2});
    const ProductShape shape{args.groups, transposed ? args.columns : args.depth, args.rows,
                             transposed ? args.depth : args.columns};
    ProductShape expected = shape;
    expected.depth = ceil_div(args.rows, args.groups);
    const MoeJob job{
        {shape, choose_product_tiling(shape, expected, kernels, thread_count())}, args, transposed};
    return make_step(problem, job, kernels.moe_backward,
                     transposed ? result.over({0, 2}, {1}) : result.over({0, 1}, {2}));
  }
  const ProductShape shape{args.groups, args.rows, args.depth, args.columns};
  ProductShape expected = shape;
  expected.products = lesser(args.groups, args.rows);
  expected.rows = ceil_div(args.rows, args.groups);
  const MoeJob job{{shape, choose_product_tiling(shape, expected, kernels, thread_count())}};
  return make_step(problem, job, kernels.moe, result.over({0, 1}, {2}));
}

}  // namespace hipdnn::cpu
