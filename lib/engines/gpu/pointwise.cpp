#include "engines/gpu/pointwise.hpp"

#include <algorithm>

#include "engines/config_text.hpp"

namespace hipdnn::gpu {
namespace {

constexpr i64 kMaxBlocks = 1 << 22;  // HIP counts a grid's threads in 32 bits

// Four elements are 16 bytes of a FLOAT tensor, and eight of a 16-bit one.
int run_length_of(const Epilogue& epilogue) {
  const auto moves_narrow_type = [](const Instruction& instruction) {
    return (instruction.opcode == Opcode::read || instruction.opcode == Opcode::write) &&
           bits_of(instruction.type) < 32;
  };
  return std::ranges::any_of(epilogue.program(), moves_narrow_type) ? 8 : 4;
}

class PointwiseStep : public Step {
 public:
  explicit PointwiseStep(const Fusion& fusion)
      : elements_(fusion.elements()), epilogue_(fusion.over_all()) {}

  std::vector<KernelSource> sources() const override {
    const ConfigText config = ConfigText().set("run_length", run_length_);
    return {{"pointwise", epilogue_.gpu_text() + config.including("gpu/pointwise.h")}};
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) override {
    gpu_ = &gpu;
    kernel_ = kernels[0];
  }

  void run(const Invocation& invocation) const override {
    constexpr i64 kThreads = PointwiseLaunch::kThreads;
    const i64 blocks = lesser(ceil_div(elements_, kThreads * run_length_), kMaxBlocks);
    const PointwiseLaunch launch{epilogue_.bind(invocation), elements_, blocks * kThreads};
    gpu_->launch(kernel_, {unsigned(blocks), kThreads}, launch, invocation.stream);
  }

 private:
  const i64 elements_;
  const Epilogue epilogue_;
  const int run_length_ = run_length_of(epilogue_);
  Gpu* gpu_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::unique_ptr<Step> plan_pointwise(const Work& work) {
  return std::make_unique<PointwiseStep>(*work.fusion);
}

}  // namespace hipdnn::gpu
