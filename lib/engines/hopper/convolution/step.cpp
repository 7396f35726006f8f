#include "engines/hopper/convolution/step.hpp"

#include "engines/gpu/convolution/convolution.hpp"

namespace hipdnn::hopper {

ConvolutionStep::ConvolutionStep(const ConvolutionProblem& problem, const Work& work)
    : StepWithFallback(gpu::plan_convolution, work),
      problem_(problem),
      windows_(problem_, work.knobs, staging_) {}

void ConvolutionStep::use_gemm(GemmProblem gemm, const Work& work) {
  const size_t budget = problem_.workspace_budget();
  gemm.a_type = gemm.b_type = type_;
  gemm.may_start_early = true;
  gemm.config.set("axes", windows_.axes());
  gemm.shape.workspace_limit = budget - std::min(budget, staging_.workspace_size());
  gemm_.emplace(std::move(gemm), work, choices);
  if (work.knobs.saves_workspace && own_workspace_size() > 0) unsupported("it needs a workspace");
  if (work.knobs.splits == 0 && own_workspace_size() > budget)
    unsupported("it would need a workspace of more than twice the size of its tensors");
}

size_t ConvolutionStep::own_workspace_size() const {
  return staging_.workspace_size() + gemm_->workspace_size();
}

int ConvolutionStep::copied_slot() const {
  const bool copies_only_w = other_.staged_at && !windows_.images().staged_at;
  return copies_only_w ? problem_.w.slot : -1;
}

std::vector<KernelSource> ConvolutionStep::own_sources() const {
  std::vector<KernelSource> sources = gemm_->sources();
  if (staging_.is_needed()) sources.insert(sources.begin(), Staging::source(type_));
  if (const std::optional<KernelSource> last = last_source()) sources.push_back(*last);
  return sources;
}

void ConvolutionStep::load_own(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.end());
  gemm_->load(gpu, kernels.subspan(staging_.is_needed() ? 1 : 0));
}

bool ConvolutionStep::try_to_run(const Invocation& invocation) const {
  const ConvolutionArgs bound = problem_.bind(invocation);
  const std::array given{problem_.source(bound).data, problem_.other(bound).data};
  const void* const source = windows_.images().data(given[0], invocation.workspace);
  const void* const other = other_.data(given[1], invocation.workspace);
  if (!are_aligned(source, other) || !gemm_->accepts(invocation)) return false;

  if (staging_.is_needed()) staging_.run(*gpu_, kernels_.front(), given, invocation, copies_early);
  multiply(source, other, invocation, invocation.workspace + staging_.workspace_size());
  return true;
}

std::unique_ptr<Step> plan_convolution(const Work& work) {
  const ConvolutionProblem problem(work);
  const DataType type = problem.source(problem.args).type;
  if ((type != DataType::HALF && type != DataType::BFLOAT16 && type != DataType::FLOAT) ||
      problem.other(problem.args).type != type || problem.accumulator_type != DataType::FLOAT)
    unsupported("the operands must both be HALF, BFLOAT16 or FLOAT, with FLOAT accumulators");
  const i64 terms = problem.is_filter_gradient()
                        ? i64(problem.args.batch) * problem.args.output_positions()
                        : i64(problem.source_channels()) * problem.args.taps();
  check_precision(type, terms, work.knobs);
  if (gpu::is_depthwise(problem.args))
    unsupported("a depthwise convolution has no GEMM for the tensor cores");
  if (std::unique_ptr<Step> step = gpu::try_patches(problem, work)) return step;
  if (std::unique_ptr<Step> step = gpu::try_shallow(problem, work)) return step;
  if (std::unique_ptr<Step> step = try_planes(problem, work)) return step;
  return (problem.is_filter_gradient() ? plan_filter_gradient : plan_sliding)(problem, work);
}

}  // namespace hipdnn::hopper
