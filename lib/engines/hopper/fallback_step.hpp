// Our kernels need pointers aligned to 16 bytes. That is known only when a plan runs, and running
// should not compile. So the portable kernels, which take any pointer, are planned beside ours.
#pragma once

#include <algorithm>
#include <memory>

#include "engines/family.hpp"

namespace hipdnn::hopper {

template <class... Pointers>
bool are_aligned(Pointers... pointers) {
  return (reinterpret_cast<uintptr_t>(pointers) | ...) % 16 == 0;
}

class StepWithFallback : public Step {
 public:
  size_t workspace_size() const final {
    return std::max(own_workspace_size(), portable_->workspace_size());
  }

  std::vector<KernelSource> sources() const final {
    std::vector<KernelSource> sources;
    append(sources, own_sources(), declines_);
    append(sources, portable_->sources(), !declines_);
    return sources;
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) final {
    const size_t own = kernels.size() - portable_->sources().size();
    load_own(gpu, kernels.first(own));
    portable_->load(gpu, kernels.subspan(own));
  }

  void run(const Invocation& invocation) const final {
    if (!try_to_run(invocation)) portable_->run(invocation);
  }

 protected:
  explicit StepWithFallback(std::unique_ptr<Step> portable) : portable_(std::move(portable)) {
    choices.automatic_splits = portable_->choices.automatic_splits;
  }

  template <class Plan>
  StepWithFallback(Plan plan_portable, const Work& work)
      : StepWithFallback(plan_portable(
            Work{work.graph, work.node, work.target, for_portable(work.knobs), work.fusion})) {}

  virtual size_t own_workspace_size() const = 0;
  virtual std::vector<KernelSource> own_sources() const = 0;
  virtual void load_own(Gpu& gpu, std::span<const Kernel> kernels) = 0;
  // False, with nothing launched, for pointers that our kernels cannot take.
  virtual bool try_to_run(const Invocation& invocation) const = 0;

  // The portable kernels always run, but the same kernels are compiled at every size.
  bool declines_ = false;

 private:
  // The tile and the splits are for our kernels, so the portable ones keep their own.
  static Knobs for_portable(Knobs knobs) {
    knobs.tile = knobs.splits = 0;
    return knobs;
  }

  std::unique_ptr<Step> portable_;
};

}  // namespace hipdnn::hopper
