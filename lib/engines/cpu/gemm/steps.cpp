#include "engines/cpu/gemm/steps.hpp"

#include <cstdlib>

#include "engines/cpu/gemm/tiling.hpp"
#include "engines/cpu/isa.hpp"
#include "problems/matmul.hpp"
#include "problems/moe.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

bool is_along_depth(const MatrixArg& b) {
  return std::abs(b.row_stride) < std::abs(b.column_stride);
}

}  // namespace

// Doubles hold every INT32 sum exactly.
const TypedGemmKernels& kernels_for(DataType accumulator_type) {
  const GemmKernels& kernels = *best_kernels().gemms;
  return accumulator_type == DataType::FLOAT ? kernels.in_float : kernels.in_double;
}

bool takes_pairs(DataType a, DataType b, const TypedGemmKernels& kernels) {
  return a == DataType::BFLOAT16 && b == a && kernels.are_pairs_faster();
}

GemmJob job_for(const GemmBatch& shape, const TypedGemmKernels& kernels) {
  return {shape, choose_gemm_tiling(shape, shape, kernels, thread_count())};
}

bool is_inner_axis(const Fusion& fusion, int axis, const Axes& others) {
  const Numbers& strides = fusion.strides();
  if (fusion.dims()[axis] == 1) return false;
  for (auto other = others.rbegin(); other != others.rend(); ++other) {
    if (fusion.dims()[*other] > 1) return std::abs(strides[axis]) < std::abs(strides[*other]);
  }
  return true;
}

std::unique_ptr<Step> plan_matmul(const Work& work) {
  MatmulProblem problem(work);
  const MatmulArgs& args = problem.args;
  // Vectors run along the columns, and a GEMV needs the short side as its rows.
  const bool has_short_side = lesser(args.rows, args.columns) <= kGemvRows / 2;
  if (has_short_side ? args.columns < args.rows && args.rows > kGemvRows
                     : !is_inner_axis(*work.fusion, problem.column_axes[0], problem.row_axes)) {
    problem.transpose();
  }
  const TypedGemmKernels& kernels = kernels_for(problem.accumulator_type);
  const bool copies_a = args.a.type != problem.accumulator_type || args.a.column_stride != 1;
  const MatmulJob job{
      job_for({args.batch, args.rows, args.depth, args.columns, is_along_depth(args.b), copies_a,
               takes_pairs(args.a.type, args.b.type, kernels)},
              kernels)};
  return make_split_step(problem, job, kernels.matmul,
                         work.fusion->over(problem.row_axes, problem.column_axes), work.knobs);
}

std::unique_ptr<Step> plan_moe(const Work& work) {
  const MoeProblem problem(work);
  const MoeArgs& args = problem.args;
  const Fusion result(work.graph, *problem.result);
  const TypedGemmKernels& kernels = kernels_for(problem.accumulator_type);
  if (problem.backward) {
    const bool transposed = is_inner_axis(result, 1, {2});
    const GemmBatch shape{.gemms = args.groups,
                          .rows = transposed ? args.columns : args.depth,
                          .depth = args.rows,
                          .columns = transposed ? args.depth : args.columns,
                          .in_pairs = takes_pairs(args.token.type, args.output.type, kernels)};
    GemmBatch expected = shape;
    expected.depth = ceil_div(args.rows, args.groups);
    const MoeJob job{
        {shape, choose_gemm_tiling(shape, expected, kernels, thread_count())}, args, transposed};
    return make_step(problem, job, kernels.moe_backward,
                     transposed ? result.over({0, 2}, {1}) : result.over({0, 1}, {2}));
  }
  const GemmBatch shape{args.groups,
                        args.rows,
                        args.depth,
                        args.columns,
                        is_along_depth(args.weight),
                        true,
                        takes_pairs(args.token.type, args.weight.type, kernels)};
  GemmBatch expected = shape;
  expected.gemms = lesser(args.groups, args.rows);
  expected.rows = ceil_div(args.rows, args.groups);
  const MoeJob job{{shape, choose_gemm_tiling(shape, expected, kernels, thread_count())}};
  return make_step(problem, job, kernels.moe, result.over({0, 1}, {2}));
}

}  // namespace hipdnn::cpu
