// The steps of Hopper attention, for problems that plan_attention has checked.
#pragma once

#include "engines/hopper/attention/attention.hpp"
#include "engines/hopper/fallback_step.hpp"

namespace hipdnn::hopper {

class AttentionStep : public StepWithFallback {
 protected:
  AttentionStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs);

  virtual void launch(const AttentionArgs& args, const Invocation& invocation) const = 0;

  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override;

  // One persistent block on each multiprocessor.
  LaunchShape persistent_shape(int tiles, int consumers) const;

  const AttentionProblem problem_;
  const Target target_;
  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;  // those of own_sources()

 private:
  bool try_to_run(const Invocation& invocation) const final;
};

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs);
// Whether the device divides the work, as it does for a server's batch.
bool is_served(const AttentionProblem& problem, const Knobs& knobs);
std::unique_ptr<Step> plan_serving(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs);
std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs);

}  // namespace hipdnn::hopper
