// The steps of Hopper attention, for problems that plan_attention has checked.
#pragma once

#include "engines/hopper/attention/attention.hpp"
#include "engines/hopper/attention/inputs.hpp"
#include "engines/hopper/fallback_step.hpp"

namespace hipdnn::hopper {

class AttentionStep : public StepWithFallback {
 protected:
  AttentionStep(const AttentionProblem& given, RewrittenInputs inputs, const Target& target,
                const Knobs& knobs);

  // These leave out the rewriting of the inputs. `args` are what it makes of `given`.
  virtual size_t attention_workspace_size() const = 0;
  virtual std::vector<KernelSource> attention_sources() const = 0;
  virtual void launch(const AttentionArgs& args, const AttentionArgs& given,
                      const Invocation& invocation) const = 0;

  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override;

  // One persistent block on each multiprocessor.
  LaunchShape persistent_shape(int tiles, int consumers) const;

  const AttentionProblem given_;
  const RewrittenInputs inputs_;
  const AttentionProblem& problem_ = inputs_.problem();
  const Target target_;
  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;  // those of attention_sources(), and then those of the inputs

 private:
  size_t own_workspace_size() const final;
  std::vector<KernelSource> own_sources() const final;
  bool try_to_run(const Invocation& invocation) const final;

  const size_t input_kernels_ = inputs_.sources().size();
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
