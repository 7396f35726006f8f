// The steps of Hopper attention, for problems that plan_attention has checked.
#pragma once

#include "engines/hopper/attention.hpp"

namespace hipdnn::hopper {

// Our kernels need pointers aligned to 16 bytes. That is known only when a plan runs, and running
// never compiles. So the portable kernels, which take any pointer, are planned beside ours.
class AttentionStep : public Step {
 public:
  size_t workspace_size() const final;
  std::vector<KernelSource> sources() const final;
  void load(Gpu& gpu, std::span<const Kernel> kernels) final;
  void run(const Invocation& invocation) const final;

 protected:
  AttentionStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs);

  virtual size_t own_workspace_size() const = 0;
  virtual std::vector<KernelSource> own_sources() const = 0;
  virtual void launch(const AttentionArgs& args, std::byte* workspace, Stream stream) const = 0;

  // One persistent block on each multiprocessor.
  LaunchShape persistent_shape(int tiles, int consumers, bool overlaps_previous) const;

  const AttentionProblem problem_;
  const Target target_;
  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;  // those of own_sources()

 private:
  std::unique_ptr<Step> portable_;
};

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs);
std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs);

}  // namespace hipdnn::hopper
