// Plans and launches kernels/hopper/gemm/matmul.cuh. Method decides how each operand is read:
//
//   HALF or BFLOAT16         In place, transposed or batched in any way.
//   FLOAT                    Likewise, as one TF32 product or three: see float32.cuh.
//   FP8 on both sides        By an FP8 wgmma. One that is not contiguous along the depth is first
//                            transposed into the workspace. Block scales apply to the accumulators,
//                            if each block is a multiple of 128 deep and the values stay FLOAT.
//   4 or 8 bits beside 16    Widened and scaled in registers, on its way to wgmma.
//   Other scaled operands    Dequantized into the workspace: a second one, FP6, or blocks that are
//                            not a multiple of 16 deep.
//   Strides TMA cannot use   Copied into the workspace, unless the GEMM is tiny.
//
// A few rows of the first two kinds go to few_rows.cuh.
// The portable kernels take all else, and pointers that are not aligned to 16 bytes.
#include <numeric>

#include "engines/early_starter.hpp"
#include "engines/gpu/gemm/scaled_matmul.hpp"
#include "engines/gpu/gemm/step.hpp"
#include "engines/hopper/fallback_step.hpp"
#include "engines/hopper/gemm/few_rows.hpp"
#include "engines/hopper/gemm/operand.hpp"
#include "engines/hopper/gemm/plan.hpp"
#include "engines/operand_summer.hpp"

namespace hipdnn::hopper {
namespace {

using gpu::ScaledMatmul;
using Scale = ScaledMatmul::Scale;

// The depth of one wgmma on a 16-bit type.
constexpr int kInstructionDepth = 16;

// Whether an FP8 wgmma, scaled after each K step, gives what the graph asks for.
bool can_scale_accumulators(const Operand& operand, const Scale& scale) {
  if (!is_wgmma_fp8(operand.type)) return false;
  return !scale.tensor.present() ||
         (!scale.rounds && scale.depth_block % step_depth(operand.type) == 0);
}

bool can_widen_in_registers(const Operand& operand, const Scale& scale) {
  return (bits_of(operand.type) == 4 || bits_of(operand.type) == 8) &&
         (!scale.tensor.present() || scale.depth_block % kInstructionDepth == 0);
}

// Whether a 16-bit type holds every value of another.
bool fits(DataType other, DataType type) {
  return other == type ||
         (bits_of(other) <= 8 && (other != DataType::FP8_E8M0 || type == DataType::BFLOAT16));
}

// The 16-bit type that holds the values of both operands exactly, or FLOAT if they are stored so.
DataType shared_type(const ScaledMatmul& problem) {
  const DataType a = problem.a_scale.value_type, b = problem.b_scale.value_type;
  if (!problem.is_scaled() && a == DataType::FLOAT && b == a) return a;
  for (const DataType type : {a, b}) {
    if (bits_of(type) == 16 && fits(a, type) && fits(b, type)) return type;
  }
  unsupported(
      "the operands must both be FLOAT, or both FP8_E4M3 or FP8_E5M2, or one must be HALF or "
      "BFLOAT16 and the other fit that type");
}

// Whether the kernel computes c or its transpose, and how it reads each operand.
struct Method : ScaledMatmul {
  Method(const ScaledMatmul& problem, const Work& work) : ScaledMatmul(problem) {
    if (accumulator_type != DataType::FLOAT) unsupported("the accumulators must be FLOAT");
    in_fp8 = can_scale_accumulators(a, a_scale) && can_scale_accumulators(b, b_scale);
    operand_type = in_fp8 ? a.type : shared_type(*this);
    check_precision(operand_type, args.depth, work.knobs);

    // wgmma takes only its a from registers, so an operand that is widened must become a. The
    // graph's b goes first, since it is more likely the weights. With nothing to widen, the
    // result's innermost axis becomes the columns.
    const bool widens_b = !in_fp8 && can_widen_in_registers(b, b_scale);
    widens_a = widens_b || (!in_fp8 && can_widen_in_registers(a, a_scale));
    is_transposed = widens_a ? widens_b : !gpu::is_innermost(*work.fusion, column_axes);
    if (is_transposed) transpose();
  }

  GemmOperand operand(bool is_a) const {
    const Scale& scale = is_a ? a_scale : b_scale;
    const MatmulArgs side = is_a ? args : transposed(args);
    std::optional<OperandCopy> copy;
    if (!in_fp8 && !(is_a && widens_a) && (scale.tensor.present() || side.a.type != operand_type)) {
      const gpu::BlockScales both = scales();
      copy = {operand_type, scale.tensor.type, is_a ? both.a : both.b,
              is_a ? both.matrices : transposed(both.matrices)};
    }
    // Smaller GEMMs with odd strides are not worth compiling for. The rows may be a batch.
    const bool is_large = i64(is_transposed ? args.rows : args.columns) * args.depth >= 1 << 13;
    return {is_a != is_transposed ? "a" : "b", side, operand_type, copy, is_large && !widens_a};
  }

  // For each step, of the operand that the main loop scales.
  int scale_count(const Scale& scale, bool is_in_main_loop) const {
    const int depth = step_depth(operand_type);
    return is_in_main_loop && scale.tensor.present() ? depth / std::gcd(depth, scale.depth_block)
                                                     : 0;
  }

  DataType operand_type;
  bool in_fp8, widens_a, is_transposed;
};

// Such copies pay only at some sizes. At the others the portable kernels run, with their own choice
// of tile.
bool copies_only_for_layout(const Method& method, const GemmOperand& a, const GemmOperand& b) {
  return (a.is_copied() || b.is_copied()) && !method.is_scaled() && !method.widens_a;
}

class MatmulStep final : public StepWithFallback, public EarlyStarter, public OperandSummer {
 public:
  template <class Plan>
  MatmulStep(const Method& method, const GemmOperand& a, const GemmOperand& b, Plan plan_portable,
             const Work& work)
      : StepWithFallback(plan_portable, work),
        method_(method),
        a_(a),
        b_(b),
        gemm_(gemm_problem(work), work, choices) {
    const bool is_copy_wasted = (a.is_copied() && method.args.columns < kLeastReuseOfCopy) ||
                                (b.is_copied() && method.args.rows < kLeastReuseOfCopy);
    declines_ = ((a.is_copied() || b.is_copied()) && work.knobs.saves_workspace) ||
                (is_copy_wasted && copies_only_for_layout(method, a, b));
    if (!method.is_scaled() && FewRows::can_read(method.args)) few_rows_.emplace(method, work);
    may_sum_ =
        reads_in_place() && !has_few_rows() && !method.widens_a && !work.knobs.saves_workspace;
  }

  bool start_early(const std::function<bool(int)>& is_complete) override {
    if (!reads_in_place()) return false;
    complete_ = {is_complete(method_.a.slot), is_complete(method_.b.slot)};
    return complete_.both();
  }

  void try_to_sum(int slot, const ColumnSums& sums, std::unique_ptr<Step>& reduction) override {
    if (reduction_ || !may_sum_ || bits_of(sums.type) != 16) return;
    for (const bool is_a : {true, false}) {
      const MatmulArgs side = is_a ? method_.args : transposed(method_.args);
      if (slot != (is_a ? method_.a : method_.b).slot || (is_a ? a_ : b_).along_depth() ||
          side.batch > 1 || side.a.type != sums.type || side.rows != sums.columns ||
          side.depth != sums.rows || side.a.column_stride != sums.pitch)
        continue;
      gemm_.sum_operand(is_a, sums.result);
      reduction_ = std::move(reduction);
      return;
    }
  }

 private:
  bool reads_in_place() const { return !method_.is_scaled() && !a_.is_copied() && !b_.is_copied(); }

  GemmProblem gemm_problem(const Work& work) const {
    const MatmulArgs& args = method_.args;
    const Scale &a_scale = method_.a_scale, &b_scale = method_.b_scale;
    GemmProblem problem{
        .name = "gemm/matmul",
        .a_type = a_.type(),
        .b_type = b_.type(),
        .a_along_depth = a_.along_depth(),
        .b_along_depth = b_.along_depth(),
        .shape = {args.batch, args.rows, args.columns,
                  ceil_div(args.depth, step_depth(method_.operand_type)),
                  method_.is_transposed ? GemmShape::Batch::columns : GemmShape::Batch::rows},
        .epilogue = work.fusion->over(method_.row_axes, method_.column_axes),
        .result_rows = i64(args.batch) * args.rows,
        .result_columns = args.columns,
        .may_start_early = reads_in_place(),
        .a_scales = method_.scale_count(a_scale, method_.in_fp8 || method_.widens_a),
        .b_scales = method_.scale_count(b_scale, method_.in_fp8),
        .a_scale_fits = method_.widens_a && !a_scale.is_negative &&
                        fits(a_scale.tensor.type, method_.operand_type),
        .b_scale_columns = b_scale.outer_block};
    problem.shape.splits_lines = a_.splits_lines() || b_.splits_lines();
    problem.config.set("a_scale_type", a_scale.tensor.type)
        .set("b_scale_type", b_scale.tensor.type);
    return problem;
  }

  bool has_few_rows() const { return few_rows_ && few_rows_->is_chosen(); }

  size_t own_workspace_size() const override {
    if (reduction_) return std::max(gemm_.workspace_size(), reduction_->workspace_size());
    return declines_ || has_few_rows()
               ? 0
               : a_.workspace_size() + b_.workspace_size() + gemm_.workspace_size();
  }

  std::vector<KernelSource> own_sources() const override {
    std::vector<KernelSource> sources;
    append(sources, gemm_.sources(), has_few_rows());
    a_.add_sources(sources);
    b_.add_sources(sources);
    if (reduction_) append(sources, reduction_->sources(), true);
    if (few_rows_) append(sources, {few_rows_->source()}, !has_few_rows());
    return sources;
  }

  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override {
    gemm_.load(gpu, kernels);
    const auto rest = b_.load(gpu, a_.load(gpu, kernels.subspan(gemm_.kernel_count())));
    if (reduction_) reduction_->load(gpu, rest.first(rest.size() - few_rows_.has_value()));
    if (few_rows_) few_rows_->load(gpu, kernels.back());
  }

  bool try_to_run(const Invocation& invocation) const override {
    const MatmulArgs args = method_.bind(invocation);
    if (declines_ || !are_aligned(args.a.data, args.b.data) || !gemm_.accepts(invocation)) {
      if (reduction_) reduction_->run(invocation);
      return false;
    }
    if (has_few_rows()) {
      few_rows_->run(args, complete_, invocation);
      return true;
    }
    const gpu::BlockScales scales = method_.bind_scales(invocation);
    std::byte* const copy_of_b = invocation.workspace + a_.workspace_size();
    MatmulLaunch argument{
        {},
        a_.prepare({args.a.data, scales.a.data}, invocation.workspace, invocation.stream,
                   gemm_.slabs_of_a()),
        b_.prepare({args.b.data, scales.b.data}, copy_of_b, invocation.stream, gemm_.slabs_of_b()),
        args.rows,
        args.columns,
        args.depth,
        scales,
        complete_};
    gemm_.launch(argument, invocation, copy_of_b + b_.workspace_size());
    return true;
  }

  const Method method_;
  GemmOperand a_, b_;
  Gemm gemm_;
  std::optional<FewRows> few_rows_;
  std::unique_ptr<Step> reduction_;  // that gemm_ does too, for when the portable kernel runs
  CompleteOperands complete_{};
  bool may_sum_;
};

}  // namespace

std::unique_ptr<Step> plan_scaled_matmul(const Work& work,
                                         std::span<const NodePtr> dequantizations) {
  const ScaledMatmul problem(work, dequantizations);
  const Method method(problem, work);
  const GemmOperand a = method.operand(true), b = method.operand(false);
  const auto plan_portable = [&](const Work& its) {
    return copies_only_for_layout(method, a, b) ? gpu::plan_matmul(its)
                                                : gpu::plan_fallback_matmul(problem, its);
  };
  return std::make_unique<MatmulStep>(method, a, b, plan_portable, work);
}

std::unique_ptr<Step> plan_matmul(const Work& work) { return plan_scaled_matmul(work, {}); }

}  // namespace hipdnn::hopper
