#include "engines/gpu/pointwise.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

#include "engines/gpu/occupancy.hpp"
#include "engines/gpu/reduce/batches.hpp"
#include "gpu/pointwise_launch.h"
#include "runtime/config_text.hpp"

namespace hipdnn::gpu {
namespace {

constexpr i64 kPointwiseThreads = PointwiseLaunch::kThreads;

bool moves(const Instruction& instruction) {
  return instruction.opcode == Opcode::read || instruction.opcode == Opcode::write;
}

// Four elements are 16 bytes of a FLOAT tensor, and eight of a 16-bit one.
int run_length_of(const Epilogue& epilogue) {
  const auto moves_narrow_type = [](const Instruction& instruction) {
    return moves(instruction) && bits_of(instruction.type) < 32;
  };
  return std::ranges::any_of(epilogue.program(), moves_narrow_type) ? 8 : 4;
}

bool moves_whole_bytes(const Epilogue& epilogue) {
  return std::ranges::none_of(epilogue.program(), [](const Instruction& instruction) {
    return moves(instruction) && is_sub_byte(instruction.type);
  });
}

// Whether runs are whole, and in each tensor repeat one element or are aligned like the first.
bool has_plain_layout(const EpilogueArgs& args, i64 elements, int run_length) {
  const auto is_plain = [&](const EpilogueArgs::Tensor& tensor) {
    double reach = 0;
    for (int axis = 0; axis < args.axes; ++axis) {
      if (axis > 0 && tensor.strides[0] != 0 && tensor.strides[axis] % run_length != 0)
        return false;
      reach += double(args.sizes[axis]) * std::abs(double(tensor.strides[axis]));
    }
    return (tensor.strides[0] == 0 || tensor.strides[0] == 1) && reach <= INT_MAX;
  };
  return elements <= INT_MAX && args.sizes[0] % run_length == 0 &&
         std::all_of(args.tensors, args.tensors + args.tensor_count, is_plain);
}

class PointwiseStep : public Step {
 public:
  explicit PointwiseStep(const Fusion& fusion) : epilogue_(fusion.over_all()) {
    const EpilogueArgs& layout = epilogue_.layout();
    launch_.elements = fusion.elements();
    launch_.threads =
        kPointwiseThreads *
        lesser(ceil_div(launch_.elements, kPointwiseThreads * run_length_), kMaxBlocks);
    launch_.is_plain =
        moves_whole_bytes(epilogue_) && has_plain_layout(layout, launch_.elements, run_length_);
    for (int axis = 0; launch_.is_plain && axis < layout.axes; ++axis) {
      launch_.axes[axis].size = Divisor::of(u32(layout.sizes[axis]));
      for (int t = 0; t < layout.tensor_count; ++t)
        launch_.axes[axis].strides[t] = int(layout.tensors[t].strides[axis]);
    }
  }

  std::vector<KernelSource> sources() const override {
    const ConfigText config = ConfigText()
                                  .set("run_length", run_length_)
                                  .set("may_be_plain", moves_whole_bytes(epilogue_));
    return {{"pointwise", epilogue_.gpu_text() + config.including("gpu/pointwise.h")}};
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) override {
    gpu_ = &gpu;
    kernel_ = kernels[0];
  }

  void run(const Invocation& invocation) const override {
    PointwiseLaunch launch = launch_;
    launch.epilogue = epilogue_.bind(invocation);
    launch.is_plain = launch.is_plain && is_aligned(launch.epilogue, run_length_);
    const LaunchShape shape{unsigned(launch.threads / kPointwiseThreads), kPointwiseThreads};
    gpu_->launch(kernel_, shape, launch, invocation.stream);
  }

 private:
  const Epilogue epilogue_;
  const int run_length_ = run_length_of(epilogue_);
  PointwiseLaunch launch_{};  // with no pointers
  Gpu* gpu_ = nullptr;
  Kernel kernel_;
};

}  // namespace

std::unique_ptr<Step> plan_pointwise(const Work& work) {
  return std::make_unique<PointwiseStep>(*work.fusion);
}

}  // namespace hipdnn::gpu
