// Which attention problems the Hopper kernels take, and the fallback for unaligned pointers.
#include "engines/hopper/attention.hpp"

#include <algorithm>
#include <iterator>

#include "engines/gpu/attention.hpp"
#include "engines/hopper/attention_layout.hpp"
#include "engines/hopper/attention_step.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

constexpr unsigned kBothDirections = kLeftBound | kRightBound | kLengths | kPacked | kBias |
                                     kAlibi | kSoftcap | kSink | kDropoutGenerator;
constexpr unsigned kForward = kBothDirections | kStats | kPaged | kBlockMask;
constexpr unsigned kBackward = kBothDirections | kDstats | kDsink;

// The tensors that move 16 bytes at a time.
struct RowTensor {
  const char* name;
  TensorArg AttentionArgs::* field;
};
constexpr RowTensor kRowTensors[] = {{"q", &AttentionArgs::q},    {"k", &AttentionArgs::k},
                                     {"v", &AttentionArgs::v},    {"o", &AttentionArgs::o},
                                     {"do", &AttentionArgs::d_o}, {"dq", &AttentionArgs::dq},
                                     {"dk", &AttentionArgs::dk},  {"dv", &AttentionArgs::dv}};

void check_tensors(const AttentionArgs& args) {
  if (args.q.type != DataType::HALF && args.q.type != DataType::BFLOAT16) {
    unsupported("q must be HALF or BFLOAT16");
  }
  for (int head_dim : {args.head_dim_qk, args.head_dim_v}) {
    if (head_dim % 8 != 0 || head_dim > 256) {
      unsupported("head dim ", head_dim, " is not a multiple of 8 up to 256");
    }
  }
  for (const auto& [name, field] : kRowTensors) {
    const TensorArg& tensor = args.*field;
    if (!tensor.present()) continue;
    if (tensor.type != args.q.type) unsupported(name, " must have the type of q");
    if (!has_aligned_rows(tensor)) {
      unsupported(name,
                  " needs a last stride of 1, and other strides that are multiples of 16 bytes and "
                  "not negative");
    }
  }
  if (args.stats.present() && args.stats.type != DataType::FLOAT)
    unsupported("stats must be FLOAT");
}

void check_bias(const TensorArg& bias) {
  constexpr DataType kTypes[] = {DataType::FLOAT, DataType::HALF, DataType::BFLOAT16,
                                 DataType::BOOLEAN};
  if (std::ranges::find(kTypes, bias.type) == std::end(kTypes)) {
    unsupported("the bias must be FLOAT, HALF, BFLOAT16 or BOOLEAN");
  }
  if (std::max(std::abs(bias.stride[2]), std::abs(bias.stride[3])) >= 1 << 28) {
    unsupported("the bias has a query or key stride of 2^28 or more");
  }
}

}  // namespace

AttentionStep::AttentionStep(const AttentionProblem& problem, const Target& target,
                             const Knobs& knobs)
    : problem_(problem), target_(target), portable_(gpu::plan_attention(problem, target, knobs)) {}

size_t AttentionStep::workspace_size() const {
  return std::max(own_workspace_size(), portable_->workspace_size());
}

std::vector<KernelSource> AttentionStep::sources() const {
  std::vector<KernelSource> sources = own_sources();
  std::ranges::move(portable_->sources(), std::back_inserter(sources));
  return sources;
}

void AttentionStep::load(Gpu& gpu, std::span<const Kernel> kernels) {
  const size_t own = kernels.size() - portable_->sources().size();
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.begin() + own);
  portable_->load(gpu, kernels.subspan(own));
}

void AttentionStep::run(const Invocation& invocation) const {
  const AttentionArgs args = problem_.bind(invocation.pointers);
  uintptr_t address_bits =
      loads_bias_by_tma(problem_) ? reinterpret_cast<uintptr_t>(args.bias.data) : 0;
  for (const RowTensor& tensor : kRowTensors)
    address_bits |= reinterpret_cast<uintptr_t>((args.*tensor.field).data);
  const bool scale_folds = problem_.backward || args.scale.data || args.scale.real > 1e-30;
  if (address_bits % 16 == 0 && scale_folds) {
    launch(args, invocation.workspace, invocation.stream);
  } else {
    portable_->run(invocation);
  }
}

LaunchShape AttentionStep::persistent_shape(int tiles, int consumers,
                                            bool overlaps_previous) const {
  return {.blocks = unsigned(std::min(tiles, target_.multiprocessors)),
          .threads = 128u * (consumers + 1),
          .shared_bytes = unsigned(target_.shared_bytes),
          .overlaps_previous = overlaps_previous};
}

std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Target& target,
                                     const Knobs& knobs) {
  problem.require_only(problem.backward ? kBackward : kForward);
  check_tensors(problem.args);
  if (problem.has(kBias)) check_bias(problem.args.bias);
  return (problem.backward ? plan_backward : plan_forward)(problem, target, knobs);
}

}  // namespace hipdnn::hopper
