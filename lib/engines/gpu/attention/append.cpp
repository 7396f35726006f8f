// The launch that appends to a cache, which every GPU engine puts before its own attention.
#include <climits>

#include "engines/gpu/attention/attention.hpp"
#include "gpu/attention/launch.h"
#include "runtime/config_text.hpp"
#include "support/error.hpp"

namespace hipdnn::gpu {
namespace {

class AppendingStep final : public Step {
 public:
  AppendingStep(const AttentionProblem& problem, std::unique_ptr<Step> attention)
      : problem_(problem), attention_(std::move(attention)) {
    choices = attention_->choices;
    const CacheAppend work{problem.args, problem.new_rows};
    const double tasks = double(work.tokens()) * work.groups() * work.pairs();
    if (tasks > INT_MAX) unsupported("k_new has too many elements for one launch: split the batch");
    blocks_ = unsigned(ceil_div<i64>(i64(tasks), kHelperThreads));
  }

  size_t workspace_size() const override {
    return problem_.rotated_bytes() + attention_->workspace_size();
  }

  std::vector<KernelSource> sources() const override {
    const CacheAppend::Types types = CacheAppend{problem_.args, problem_.new_rows}.types();
    const auto or_float = [](DataType type) {
      return type == DataType::UNSET ? DataType::FLOAT : type;
    };
    const ConfigText config = ConfigText()
                                  .set("q_type", types.q)
                                  .set("k_new_type", types.k_new)
                                  .set("v_new_type", or_float(types.v_new))
                                  .set("k_type", types.k)
                                  .set("v_type", types.v)
                                  .set("rotary_type", or_float(types.rotary));
    std::vector<KernelSource> sources = attention_->sources();
    sources.push_back({"attention_append", config.including("gpu/attention/append.h")});
    return sources;
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) override {
    gpu_ = &gpu;
    kernel_ = kernels.back();
    attention_->load(gpu, kernels.first(kernels.size() - 1));
  }

  void run(const Invocation& invocation) const override {
    gpu_->launch(kernel_, {.blocks = blocks_, .threads = kHelperThreads},
                 problem_.bind_append(invocation), invocation.stream);
    attention_->run(problem_.after_append(invocation));
  }

 private:
  const AttentionProblem problem_;
  const std::unique_ptr<Step> attention_;
  unsigned blocks_;
  Gpu* gpu_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::unique_ptr<Step> with_append(const AttentionProblem& problem,
                                  std::unique_ptr<Step> attention) {
  if (!problem.has(kAppends)) return attention;
  return std::make_unique<AppendingStep>(problem, std::move(attention));
}

}  // namespace hipdnn::gpu
