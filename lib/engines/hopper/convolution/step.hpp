// Convolution and both gradients on Hopper's GEMM main loop, for HALF, BFLOAT16 and FLOAT. TMA
// gathers each tap's windows in its im2col mode.
//
//   sliding.cpp          The forward pass, and all phases of the data gradient in one launch.
//   filter_gradient.cpp  The filter gradient, with split-K over the pixels.
//   planes.cpp           One tap over channels-first images: a GEMM for each image, with no copy.
//   staging.hpp          First copies other channels-first operands, and those with odd strides.
//   windows.hpp          Few channels, and narrow groups.
//
// The portable kernels take what gpu/convolution/patches.cpp and shallow.cpp suit, other depthwise
// layers, geometries beyond TMA's limits (windows.cpp), copies that exceed the workspace's budget,
// and pointers that are not aligned to 16 bytes.
#pragma once

#include <optional>

#include "engines/hopper/convolution/windows.hpp"
#include "engines/hopper/fallback_step.hpp"
#include "engines/hopper/gemm/gemm.hpp"

namespace hipdnn::hopper {

class ConvolutionStep : public StepWithFallback {
 protected:
  ConvolutionStep(const ConvolutionProblem& problem, const Work& work);

  // Call it once both operands are staged. It fills in the types, the axes and the workspace's
  // limit, and throws unsupported() if the copies and the partial sums exceed that.
  void use_gemm(GemmProblem gemm, const Work& work);

  // The kernel that follows the main loop, if there is one. It is the last of kernels_.
  virtual std::optional<KernelSource> last_source() const { return std::nullopt; }
  // The pointers are those of the staged copies, if any. Split-K's partial sums go to `workspace`.
  virtual void multiply(const void* source, const void* other, const Invocation& invocation,
                        std::byte* workspace) const = 0;

  const ConvolutionProblem problem_;
  const ConvolutionArgs& args_ = problem_.args;
  const DataType type_ = problem_.source(args_).type;
  Staging staging_;
  const Windows windows_;
  Images other_{};  // staged as operand 1
  std::optional<Gemm> gemm_;

  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;

 private:
  int copied_slot() const final;
  size_t own_workspace_size() const final;
  std::vector<KernelSource> own_sources() const final;
  void load_own(Gpu& gpu, std::span<const Kernel> kernels) final;
  bool try_to_run(const Invocation& invocation) const final;
};

// Null unless the filter is one tap, and TMA can read the channels-first images as they lie.
std::unique_ptr<Step> try_planes(const ConvolutionProblem& problem, const Work& work);
// The first is for the forward pass and the data gradient.
std::unique_ptr<Step> plan_sliding(const ConvolutionProblem& problem, const Work& work);
std::unique_ptr<Step> plan_filter_gradient(const ConvolutionProblem& problem, const Work& work);

std::unique_ptr<Step> plan_convolution(const Work& work);  // and both of its gradients

}  // namespace hipdnn::hopper
