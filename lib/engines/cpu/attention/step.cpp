#include "engines/cpu/attention/step.hpp"

#include <algorithm>

#include "engines/cpu/attention/tiling.hpp"
#include "engines/cpu/isa.hpp"
#include "program/score_program.hpp"
#include "runtime/thread_pool.hpp"
#include "support/error.hpp"

namespace hipdnn::cpu {
namespace {

// Scratch rows are indexed by int, and hold a whole head.
constexpr int kMaxHeadDim = 1 << 20;

class AttentionStep : public Step {
 public:
  AttentionStep(const AttentionProblem& problem, AttentionKernel kernel, int element_bytes,
                const Knobs& knobs)
      : problem_(problem),
        kernel_(kernel),
        tiling_(choose_tiling(problem, kernel, element_bytes, thread_count(), knobs, choices)) {}

  size_t workspace_size() const override {
    const WorkspaceBytes bytes = kernel_.measure(job_of(problem_, problem_.args, tiling_));
    return problem_.rotated_bytes() + bytes.shared + tiling_.workers * bytes.per_worker;
  }

  void run(const Invocation& invocation) const override {
    if (problem_.has(kAppends)) append(problem_.bind_append(invocation));
    const Invocation rest = problem_.after_append(invocation);
    AttentionJob job = job_of(problem_, problem_.bind(rest), tiling_);
    if (problem_.has(kDcaptures)) {
      for (const auto memory : problem_.program->gradients(rest))
        std::ranges::fill(memory, std::byte{});
    }
    if (problem_.has(kPacked)) cover_packed_queries(job);
    kernel_.run(job, rest.workspace);
  }

 private:
  void append(const CacheAppend& work) const {
    const CacheAppend::Types types = work.types();
    parallel_for(work.tokens(), tiling_.workers, [&](int64_t token, int) {
      for (int group = 0; group < work.groups(); ++group) {
        for (int pair = 0; pair < work.pairs(); ++pair) {
          if (types.q == DataType::DOUBLE) {
            work.run<double>(types, int(token), group, pair);
          } else {
            work.run<float>(types, int(token), group, pair);
          }
        }
      }
    });
  }

  // The CPU can read the lengths, so it makes tasks for any queries past max_seqlen_q. Splits of
  // the forward pass have no workspace for those.
  void cover_packed_queries(AttentionJob& job) const {
    for (int b = 0; b < job.args.batch; ++b)
      job.args.seq_len_q = std::max(job.args.seq_len_q, Sequence::of(job.args, b).q.length);
    if (!problem_.backward && job.args.seq_len_q > problem_.args.seq_len_q) job.tiling.splits = 1;
  }

  AttentionProblem problem_;
  AttentionKernel kernel_;
  AttentionTiling tiling_;
};

}  // namespace

std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Knobs& knobs) {
  const AttentionArgs& args = problem.args;
  if (const int head_dim = greater(args.head_dim_qk, args.head_dim_v); head_dim > kMaxHeadDim) {
    unsupported("the head dim is ", head_dim, ", and at most ", kMaxHeadDim, " is supported");
  }

  const bool in_double = args.q.type == DataType::DOUBLE || args.k.type == DataType::DOUBLE ||
                         args.v.type == DataType::DOUBLE;
  const TypedKernels& kernels = in_double ? best_kernels().in_double : best_kernels().in_float;
  const AttentionKernel& kernel =
      problem.backward ? kernels.attention_backward : kernels.attention_forward;
  return std::make_unique<AttentionStep>(problem, kernel,
                                         in_double ? sizeof(double) : sizeof(float), knobs);
}

}  // namespace hipdnn::cpu
