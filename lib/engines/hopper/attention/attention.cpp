// Which attention problems the Hopper kernels take, and the fallback for unaligned pointers.
#include "engines/hopper/attention/attention.hpp"

#include <algorithm>

#include "engines/gpu/attention/attention.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/attention/step.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

// The features that are left to the portable kernels.
constexpr unsigned kLacking = kRagged | kDropoutMask | kMaxOrSumExp | kRngDump | kDbias;
constexpr unsigned kLackingInFp8 = kPacked | kBias | kDropoutGenerator | kPaged | kBlockMask |
                                   kCacheRows | kHeadScales | kScoreProgram;
constexpr unsigned kLackingIn16Bits = kAmax;
constexpr unsigned kOnlyServed = kPaged | kCacheRows | kScales;

// The tensors that move 16 bytes at a time.
struct RowTensor {
  const char* name;
  TensorArg AttentionArgs::* field;
};
constexpr RowTensor kRowTensors[] = {{"q", &AttentionArgs::q},    {"k", &AttentionArgs::k},
                                     {"v", &AttentionArgs::v},    {"o", &AttentionArgs::o},
                                     {"do", &AttentionArgs::d_o}, {"dq", &AttentionArgs::dq},
                                     {"dk", &AttentionArgs::dk},  {"dv", &AttentionArgs::dv}};

bool is_one_of(DataType type, std::initializer_list<DataType> types) {
  return std::ranges::find(types, type) != types.end();
}

void check_types(const AttentionProblem& problem) {
  using enum DataType;
  const AttentionArgs& args = problem.args;
  if (!is_one_of(args.q.type, {HALF, BFLOAT16}) &&
      (problem.backward || !is_one_of(args.q.type, {FP8_E4M3, FP8_E5M2}))) {
    unsupported("q must be HALF or BFLOAT16, or going forward FP8_E4M3 or FP8_E5M2");
  }
  for (const auto& [name, field] : kRowTensors) {
    const TensorArg& tensor = args.*field;
    if (field == &AttentionArgs::o && !problem.backward) {
      if (!is_one_of(tensor.type, {HALF, BFLOAT16, FLOAT, FP8_E4M3, FP8_E5M2})) {
        unsupported("o must be HALF, BFLOAT16, FLOAT, FP8_E4M3 or FP8_E5M2");
      }
    } else if ((field == &AttentionArgs::k || field == &AttentionArgs::v) && !is_fp8(args.q.type) &&
               is_fp8(args.k.type)) {
      if (tensor.type != args.k.type || !is_one_of(tensor.type, {FP8_E4M3, FP8_E5M2}))
        unsupported("an FP8 cache must be all FP8_E4M3 or all FP8_E5M2");
    } else if (!is_one_of(tensor.type, {UNSET, args.q.type})) {
      unsupported(name, " must have the type of q");
    }
  }
  for (const TensorArg* tensor : {&args.stats, &args.amax_s, &args.amax_o}) {
    if (!is_one_of(tensor->type, {UNSET, FLOAT})) unsupported("stats and amax must be FLOAT");
  }
  if (!is_one_of(args.bias.type, {UNSET, FLOAT, HALF, BFLOAT16, BOOLEAN})) {
    unsupported("the bias must be FLOAT, HALF, BFLOAT16 or BOOLEAN");
  }
}

void check_layouts(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  const bool wide = !problem.backward && !is_fp8(args.q.type);
  const int multiple = 128 / bits_of(args.k.type);
  for (auto [head_dim, most] :
       {std::pair{args.head_dim_qk, wide ? 576 : 256}, {args.head_dim_v, wide ? 512 : 256}}) {
    if (head_dim % multiple != 0 || head_dim > most) {
      unsupported("head dim ", head_dim, " is not a multiple of ", multiple, " up to ", most);
    }
  }
  for (const auto& [name, field] : kRowTensors) {
    const TensorArg& tensor = args.*field;
    if (!tensor.present()) continue;
    if (!has_aligned_rows(tensor)) {
      unsupported(name,
                  " needs a last stride of 1, and other strides that are multiples of 16 bytes and "
                  "not negative");
    }
  }
  if (std::max(std::abs(args.bias.stride[2]), std::abs(args.bias.stride[3])) >= 1 << 28) {
    unsupported("the bias has a query or key stride of 2^28 or more");
  }
}

}  // namespace

AttentionStep::AttentionStep(const AttentionProblem& problem, const Target& target,
                             const Knobs& knobs)
    : StepWithFallback(gpu::plan_fallback_attention(problem, target, knobs)),
      problem_(problem),
      target_(target) {}

void AttentionStep::load_own(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.end());
}

bool AttentionStep::try_to_run(const Invocation& invocation) const {
  const AttentionArgs args = problem_.bind(invocation);
  uintptr_t address_bits =
      loads_bias_by_tma(problem_) ? reinterpret_cast<uintptr_t>(args.bias.data) : 0;
  for (const RowTensor& tensor : kRowTensors)
    address_bits |= reinterpret_cast<uintptr_t>((args.*tensor.field).data);
  if (address_bits % 16 != 0) return false;
  launch(args, invocation);
  return true;
}

LaunchShape AttentionStep::persistent_shape(int tiles, int consumers) const {
  return {.blocks = unsigned(std::min(tiles, target_.multiprocessors)),
          .threads = 128u * (consumers + 1),
          .shared_bytes = unsigned(target_.shared_bytes)};
}

std::unique_ptr<Step> plan_attention(const AttentionProblem& problem, const Target& target,
                                     const Knobs& knobs) {
  check_types(problem);
  problem.require_none(kLacking | (is_fp8(problem.args.q.type) ? kLackingInFp8 : kLackingIn16Bits));
  check_layouts(problem);
  if (is_served(problem, knobs))
    return gpu::with_append(problem, plan_serving(problem, target, knobs));
  if (!is_fp8(problem.args.q.type) && (problem.has(kOnlyServed) || is_fp8(problem.args.k.type)))
    unsupported("a block_mask cannot go with pages, a cache's options or scales");
  return (problem.backward ? plan_backward : plan_forward)(problem, target, knobs);
}

}  // namespace hipdnn::hopper
