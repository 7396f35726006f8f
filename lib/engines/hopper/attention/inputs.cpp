#include "engines/hopper/attention/inputs.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "engines/hopper/attention/layout.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

constexpr unsigned kCopyThreads = 256;
constexpr double kLargestCopiedBias = 1 << 25;  // elements
constexpr char kInputKernels[] = "#include \"hopper/attention/inputs.cuh\"\n";

}  // namespace

RewrittenInputs::RewrittenInputs(const AttentionProblem& given, const Knobs& knobs)
    : problem_(given) {
  const TensorArg& bias = given.args.bias;
  if (given.args.q.type == DataType::FLOAT) {
    if (knobs.saves_workspace) unsupported("FLOAT operands are split in the workspace");
    split_floats();
  }
  if (knobs.saves_workspace || !given.has(kBias)) return;
  if (given.has(kKeepMask) && bias.stride[1] == 0 && bias.stride[2] == 0) {
    survey_keys();
  } else if (has_room_for_bias(problem_) && !has_aligned_rows(bias) && given.args.seq_len_q >= 32) {
    align_bias();
  }
}

auto RewrittenInputs::plan_copy(TensorArg AttentionArgs::* field, std::array<int, 4> dims,
                                int written, int pitch) -> Copy {
  TensorArg& tensor = problem_.args.*field;
  RowsCopy rows{.chunks = gpu::Divisor::of(ceil_div(written, 8)), .columns = dims[3]};
  double chunks = rows.chunks.value;
  i64 elements = pitch;
  for (int axis = 2; axis >= 0; --axis) {
    const int extent = tensor.stride[axis] == 0 ? 1 : dims[axis];
    if ((chunks *= extent) > INT_MAX / 2) unsupported("a FLOAT tensor has over 2^33 elements");
    rows.extents[axis] = gpu::Divisor::of(extent);
    tensor.stride[axis] = extent == 1 ? 0 : elements;
    elements *= extent;
  }
  tensor.stride[3] = 1;
  rows.blocks = ceil_div(unsigned(chunks), kCopyThreads);
  return {field, rows, std::exchange(bytes_, bytes_ + aligned_up(2 * elements))};
}

void RewrittenInputs::split_floats() {
  AttentionArgs& args = problem_.args;
  problem_.features |= kInParts;
  const auto split = [&](TensorArg AttentionArgs::* field, int heads, int rows, int columns) {
    floats_.push_back(plan_copy(field, {args.batch, heads, rows, columns}, round_up(columns, 16),
                                stored_columns(problem_, columns)));
    (args.*field).type = DataType::BFLOAT16;
  };
  split(&AttentionArgs::q, args.heads_q, args.tokens_q, args.head_dim_qk);
  split(&AttentionArgs::k, args.heads_k, args.tokens_kv, args.head_dim_qk);
  split(&AttentionArgs::v, args.heads_v, args.tokens_kv, args.head_dim_v);
  if (problem_.backward) split(&AttentionArgs::d_o, args.heads_q, args.tokens_q, args.head_dim_v);
}

void RewrittenInputs::align_bias() {
  const AttentionArgs& args = problem_.args;
  const std::array dims{args.batch, args.heads_q, args.seq_len_q, args.seq_len_kv};
  double elements = dims[3];
  for (int axis = 0; axis < 3; ++axis) elements *= args.bias.stride[axis] == 0 ? 1 : dims[axis];
  if (elements <= kLargestCopiedBias)
    bias_ = plan_copy(&AttentionArgs::bias, dims, dims[3], round_up(dims[3], 8));
}

void RewrittenInputs::survey_keys() {
  AttentionArgs& args = problem_.args;
  const i64 words = round_up(ceil_div(args.seq_len_kv, 32) + KeyMask::kSpareWords, 4);
  problem_.features ^= kBias | kKeepMask | kKeyMask;
  args.bias = {.stride = {i64(sizeof(KeyMask)) + 4 * words}, .type = DataType::UINT8};
  key_mask_offset_ = std::exchange(bytes_, bytes_ + aligned_up(args.batch * args.bias.stride[0]));
}

std::vector<KernelSource> RewrittenInputs::sources() const {
  std::vector<KernelSource> sources;
  if (!floats_.empty()) sources.push_back({"hipdnn_hopper_attention_split_floats", kInputKernels});
  if (bias_) sources.push_back({"hipdnn_hopper_attention_align_bias", kInputKernels});
  if (problem_.has(kKeyMask))
    sources.push_back({"hipdnn_hopper_attention_survey_keys", kInputKernels});
  return sources;
}

AttentionArgs RewrittenInputs::run(Gpu& gpu, std::span<const Kernel> kernels,
                                   const AttentionArgs& given, const Invocation& invocation) const {
  AttentionArgs args = given;
  const auto place = [&](TensorArg AttentionArgs::* field, size_t offset) {
    args.*field = problem_.args.*field;
    (args.*field).data = invocation.workspace + offset;
    return args.*field;
  };
  const auto bind = [&](const Copy& copy) {
    RowsCopy rows = copy.rows;
    rows.source = given.*copy.field;
    rows.target = place(copy.field, copy.offset);
    return rows;
  };
  if (!floats_.empty()) {
    SplitParams params{};
    std::ranges::transform(floats_, params.copies, bind);
    unsigned blocks = 0;
    for (const RowsCopy& copy : params.copies) blocks += copy.blocks;
    gpu.launch(kernels.front(), {blocks, kCopyThreads}, params, invocation.stream);
  }
  if (bias_)
    gpu.launch(kernels.back(), {bias_->rows.blocks, kCopyThreads}, bind(*bias_), invocation.stream);
  if (problem_.has(kKeyMask)) {
    const SurveyParams params{given.bias, place(&AttentionArgs::bias, key_mask_offset_),
                              args.seq_len_kv};
    const unsigned threads = std::min(round_up(args.seq_len_kv, 32), 1024);
    gpu.launch(kernels.back(), {unsigned(args.batch), threads}, params, invocation.stream);
  }
  return args;
}

}  // namespace hipdnn::hopper
