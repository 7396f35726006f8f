// Matmul and the grouped matmul on the CPU, and the step that convolution runs on too.
#pragma once

#include <algorithm>

#include "cpu/gemm/kernels.h"
#include "engines/family.hpp"

namespace hipdnn::cpu {

template <class Problem, class Job>
class GemmStep : public Step {
 public:
  // The job is complete but for its arguments and its result.
  GemmStep(const Problem& problem, const Job& job, GemmKernel<Job> kernel, Epilogue epilogue)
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
  GemmKernel<Job> kernel_;
  Epilogue epilogue_;
};

template <class Problem, class Job>
std::unique_ptr<Step> make_step(const Problem& problem, const Job& job, GemmKernel<Job> kernel,
                                Epilogue epilogue) {
  return std::make_unique<GemmStep<Problem, Job>>(problem, job, kernel, std::move(epilogue));
}

// For a GEMM that may be deep. The knob `splits` then applies.
template <class Problem, class Job>
std::unique_ptr<Step> make_split_step(const Problem& problem, Job job, GemmKernel<Job> kernel,
                                      Epilogue epilogue, const Knobs& knobs) {
  // Within these, no split is empty once the splits are rounded up to whole vectors.
  constexpr i64 kLeastSplitDepth = 256, kMostSplits = 16;
  const i64 most = std::min<i64>(job.shape.depth / kLeastSplitDepth, kMostSplits);
  Choices choices;
  int& splits = job.tiling.splits;
  splits = choices.splits(knobs, std::max<i64>(most, splits), splits);
  std::unique_ptr<Step> step = make_step(problem, job, kernel, std::move(epilogue));
  step->choices = choices;
  return step;
}

const TypedGemmKernels& kernels_for(DataType accumulator_type);
// For GemmBatch::in_pairs, from the types of the operands.
bool takes_pairs(DataType a, DataType b, const TypedGemmKernels& kernels);
GemmJob job_for(const GemmBatch& shape, const TypedGemmKernels& kernels);

// Whether the result lies closer together along `axis` than along the last of `others` that has
// more than one position.
bool is_inner_axis(const Fusion& fusion, int axis, const Axes& others);

std::unique_ptr<Step> plan_matmul(const Work& work);
std::unique_ptr<Step> plan_moe(const Work& work);  // and its backward

}  // namespace hipdnn::cpu
