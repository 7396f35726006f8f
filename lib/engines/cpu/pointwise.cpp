#include "engines/cpu/pointwise.hpp"

#include "engines/cpu/isa.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

// Some microseconds of work, which pays for waking a thread.
constexpr i64 kTaskElements = 1 << 15;

class PointwiseStep : public Step {
 public:
  explicit PointwiseStep(const Fusion& fusion)
      : elements_(fusion.elements()), epilogue_(fusion.over_all()) {}

  void run(const Invocation& invocation) const override {
    const EpilogueArgs args = epilogue_.bind(invocation);
    parallel_for(ceil_div(elements_, kTaskElements), workers_, [&](int64_t task, int) {
      const i64 first = task * kTaskElements;
      kernels_.pointwise(args, first, lesser(kTaskElements, elements_ - first));
    });
  }

 private:
  const i64 elements_;
  const Epilogue epilogue_;
  const Kernels& kernels_ = best_kernels();
  const int workers_ = thread_count();
};

}  // namespace

std::unique_ptr<Step> plan_pointwise(const Work& work) {
  return std::make_unique<PointwiseStep>(*work.fusion);
}

}  // namespace hipdnn::cpu
