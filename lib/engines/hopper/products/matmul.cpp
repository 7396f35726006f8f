// Plans and launches kernels/hopper/products/matmul.cuh.
#include "engines/products/matmul.hpp"

#include "engines/gpu/products/step.hpp"
#include "engines/hopper/fallback_step.hpp"
#include "engines/hopper/products/gemm.hpp"

namespace hipdnn::hopper {
namespace {

struct Factor {
  SlabLayout layout;
  BatchCoordinates batch;
};

// Batch axes that both factors step through evenly become one.
std::vector<BatchAxis> merged_batch_axes(const MatmulArgs& args) {
  std::vector<BatchAxis> axes;  // innermost first
  for (int index = args.batch_axes - 1; index >= 0; --index) {
    BatchAxis axis = args.batch_axis[index];
    if (axis.size == 1) continue;
    if (axis.a_stride == 0) axis.a_repeat = 1;
    if (axis.b_stride == 0) axis.b_repeat = 1;
    const auto is_plain = [](const BatchAxis& of) { return of.a_repeat == 1 && of.b_repeat == 1; };
    if (!axes.empty() && is_plain(axis) && is_plain(axes.back()) &&
        axis.a_stride == axes.back().a_stride * axes.back().size &&
        axis.b_stride == axes.back().b_stride * axes.back().size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.size() > BatchCoordinates::kAxes)
    unsupported("there are more than ", BatchCoordinates::kAxes, " batch axes that do not merge");
  axes.resize(BatchCoordinates::kAxes, {1, 1, 1, 0, 0});
  return axes;
}

Factor factor_of(const MatmulArgs& args, bool is_a) {
  const MatrixArg &a = args.a, &b = args.b;
  Factor factor{
      is_a ? SlabLayout::of_matrix(a.type, {args.rows, a.row_stride}, {args.depth, a.column_stride})
           : SlabLayout::of_matrix(b.type, {args.columns, b.column_stride},
                                   {args.depth, b.row_stride})};
  int index = 0;
  for (const BatchAxis& axis : merged_batch_axes(args)) {
    const i64 stride = is_a ? axis.a_stride : axis.b_stride;
    const int repeat = stride == 0 ? axis.size : is_a ? axis.a_repeat : axis.b_repeat;
    factor.layout.axes[2 + index] = {axis.size / repeat, stride};
    factor.batch.sizes[index] = gpu::Divisor::of(axis.size);
    factor.batch.repeats[index++] = gpu::Divisor::of(repeat);
  }
  factor.layout.check(is_a ? "a" : "b");
  return factor;
}

class MatmulStep final : public StepWithFallback {
 public:
  MatmulStep(const MatmulProblem& problem, GemmShape::Batch batch, const Work& work)
      : StepWithFallback(gpu::plan_matmul(work)),
        problem_(problem),
        a_(factor_of(problem.args, true)),
        b_(factor_of(problem.args, false)),
        gemm_(
            {.name = "products/matmul",
             .a_type = a_.layout.type,
             .b_type = b_.layout.type,
             .a_along_depth = a_.layout.along_depth,
             .b_along_depth = b_.layout.along_depth,
             .shape = {problem.args.batch, problem.args.rows, problem.args.columns, steps(), batch},
             .epilogue = work.fusion->over(problem.row_axes, problem.column_axes),
             .result_rows = i64(problem.args.batch) * problem.args.rows,
             .result_columns = problem.args.columns},
            work) {}

 private:
  int steps() const { return ceil_div(problem_.args.depth, step_depth(problem_.args.a.type)); }

  size_t own_workspace_size() const override { return gemm_.workspace_size(); }
  std::vector<KernelSource> own_sources() const override { return gemm_.sources(); }
  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override { gemm_.load(gpu, kernels); }

  bool try_to_run(const Invocation& invocation) const override {
    const MatmulArgs args = problem_.bind(invocation);
    if (!are_aligned(args.a.data, args.b.data) || !gemm_.accepts(invocation)) return false;
    MatmulLaunch argument{{},
                          a_.layout.map(args.a.data),
                          b_.layout.map(args.b.data),
                          a_.batch,
                          b_.batch,
                          args.rows,
                          args.columns,
                          steps()};
    gemm_.launch(argument, invocation, invocation.workspace);
    return true;
  }

  const MatmulProblem problem_;
  const Factor a_, b_;
  Gemm gemm_;
};

}  // namespace

std::unique_ptr<Step> plan_matmul(const Work& work) {
  if (!std::getenv("GEMM_TILE")) unsupported("it has kernels for none of the nodes");
  MatmulProblem problem(work);
  if (problem.sum_type != DataType::FLOAT) unsupported("the sums must be FLOAT");
  if (bits_of(problem.a.type) < 8 || bits_of(problem.b.type) < 8)
    unsupported("the factors must have whole bytes");
  // Results are stored in runs along the kernel's columns.
  const bool transposes = !gpu::is_innermost(*work.fusion, problem.column_axes);
  if (transposes) problem.transpose();
  return std::make_unique<MatmulStep>(
      problem, transposes ? GemmShape::Batch::columns : GemmShape::Batch::rows, work);
}

}  // namespace hipdnn::hopper
