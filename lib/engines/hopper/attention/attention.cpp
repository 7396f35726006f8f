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
constexpr unsigned kLacking = kRagged | kDropoutMask | kMaxOrSumExp | kRngDump;
constexpr unsigned kLackingInFp8 = kPacked | kBias | kDropoutGenerator | kPaged | kBlockMask |
                                   kCacheRows | kHeadScales | kScoreProgram;
constexpr unsigned kLackingIn16Bits = kAmax;
constexpr unsigned kOnlyServed = kPaged | kCacheRows | kScales;
constexpr unsigned kLackingInFloat = kOnlyServed | kScoreProgram | kBlockMask;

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
  if (!is_one_of(args.q.type, {HALF, BFLOAT16, FLOAT}) &&
      (problem.backward || !is_one_of(args.q.type, {FP8_E4M3, FP8_E5M2}))) {
    unsupported("q must be HALF, BFLOAT16 or FLOAT, or going forward FP8_E4M3 or FP8_E5M2");
  }
  for (const auto& [name, field] : kRowTensors) {
    const TensorArg& tensor = args.*field;
    if (field == &AttentionArgs::o && !problem.backward) {
      if (!is_one_of(tensor.type, {HALF, BFLOAT16, FLOAT, FP8_E4M3, FP8_E5M2})) {
        unsupported("o must be HALF, BFLOAT16, FLOAT, FP8_E4M3 or FP8_E5M2");
      }
    } else if ((field == &AttentionArgs::k || field == &AttentionArgs::v) &&
               bits_of(args.q.type) == 16 && is_fp8(args.k.type)) {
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
  if (!is_one_of(args.d_bias.type, {UNSET, FLOAT, HALF, BFLOAT16}))
    unsupported("dbias must be FLOAT, HALF or BFLOAT16");
}

void check_layouts(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  const bool wide = !problem.backward && bits_of(args.q.type) == 16;
  const int multiple = is_fp8(args.k.type) ? 16 : 8;
  const int widest = args.q.type == DataType::FLOAT && problem.backward ? 128 : 256;
  for (auto [head_dim, most] :
       {std::pair{args.head_dim_qk, wide ? 576 : widest}, {args.head_dim_v, wide ? 512 : widest}}) {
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

void check_float(const AttentionProblem& problem, const Knobs& knobs) {
  problem.require_none(kLackingInFloat);
  if (problem.is_batch_invariant(knobs))
    unsupported(
        "FLOAT operands are split only for many queries, so bits would vary with the batch");
  const AttentionArgs& args = problem.args;
  if (args.head_dim_v > 128 && args.head_dim_v <= 192)
    unsupported("two consumers cannot share the three panels of v's head dim in FLOAT");
  const double queries = double(args.stored_batch()) * args.tokens_q / args.batch;
  if (queries * args.heads_q / args.heads_k < 96)
    unsupported("splitting FLOAT operands does not pay for so few queries");
}

}  // namespace

AttentionStep::AttentionStep(const AttentionProblem& given, RewrittenInputs inputs,
                             const Target& target, const Knobs& knobs)
    : StepWithFallback(gpu::plan_fallback_attention(given, target, knobs)),
      given_(given),
      inputs_(std::move(inputs)),
      target_(target) {}

size_t AttentionStep::own_workspace_size() const {
  const size_t bytes = attention_workspace_size();
  return inputs_.workspace_size() == 0 ? bytes : aligned_up(bytes) + inputs_.workspace_size();
}

std::vector<KernelSource> AttentionStep::own_sources() const {
  std::vector<KernelSource> sources = attention_sources();
  append(sources, inputs_.sources(), false);
  return sources;
}

void AttentionStep::load_own(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.end());
}

bool AttentionStep::try_to_run(const Invocation& invocation) const {
  const AttentionArgs given = given_.bind(invocation);
  uintptr_t address_bits =
      loads_bias_by_tma(given_) ? reinterpret_cast<uintptr_t>(given.bias.data) : 0;
  for (const RowTensor& tensor : kRowTensors)
    address_bits |= reinterpret_cast<uintptr_t>((given.*tensor.field).data);
  if (declines_ || address_bits % 16 != 0) return false;
  if (input_kernels_ == 0) {
    launch(given, given, invocation);
  } else {
    Invocation rewriting = invocation;
    rewriting.workspace += aligned_up(attention_workspace_size());
    launch(inputs_.run(*gpu_, std::span(kernels_).last(input_kernels_), given, rewriting), given,
           invocation);
  }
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
  if (problem.args.q.type == DataType::FLOAT) check_float(problem, knobs);
  if (is_served(problem, knobs))
    return gpu::with_append(problem, plan_serving(problem, target, knobs));
  if (!is_fp8(problem.args.q.type) && (problem.has(kOnlyServed) || is_fp8(problem.args.k.type)))
    unsupported("a block_mask cannot go with pages, a cache's options or scales");
  return (problem.backward ? plan_backward : plan_forward)(problem, target, knobs);
}

}  // namespace hipdnn::hopper
