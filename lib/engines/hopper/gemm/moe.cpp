// Plans and launches the grouped matmul of a mixture of experts, and its weights' gradient. Going
// forward, one warp first lists the groups' tiles. Tokens that are gathered or transposed are
// copied into order, and the epilogue scatters rows.
#include "problems/moe.hpp"

#include "engines/gpu/gemm/step.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/fallback_step.hpp"
#include "engines/hopper/gemm/operand.hpp"
#include "engines/hopper/gemm/plan.hpp"
#include "problems/matmul.hpp"

namespace hipdnn::hopper {
namespace {

GemmOperand tokens_of(const MoeArgs& args) {
  std::optional<OperandCopy> copy;
  const bool gathers = args.routing == MoeRouting::gather;
  // A load must start on 16 bytes along the contiguous axis, and a group may start at any token.
  if (gathers || args.token.column_stride != 1)
    copy = OperandCopy{.type = args.token.type, .gathered_from = gathers ? args.tokens : 0};
  return {
      "token",
      {.rows = gathers ? args.rows : args.tokens, .depth = args.depth, .batch = 1, .a = args.token},
      args.token.type,
      copy};
}

GemmOperand weights_of(const MoeArgs& args) {
  const MatmulArgs experts{.columns = args.columns,
                           .depth = args.depth,
                           .batch = args.experts,
                           .batch_axes = 1,
                           .batch_axis = {{args.experts, 1, 1, 0, args.expert_stride}},
                           .b = args.weight};
  return {"weight", transposed(experts), args.weight.type};
}

class ForwardStep final : public StepWithFallback {
 public:
  // Where copying the weights does not pay, the portable kernels run, with their own choice of
  // tile.
  ForwardStep(const MoeProblem& problem, const GemmOperand& weights, const Work& work)
      : StepWithFallback(weights.is_copied() ? gpu::plan_moe : gpu::plan_fallback_moe, work),
        problem_(problem),
        tokens_(tokens_of(problem.args)),
        weights_(weights),
        gemm_(gemm_problem(work), work, choices) {
    if (work.knobs.saves_workspace) unsupported("the list of tiles needs a workspace");
    declines_ =
        weights_.is_copied() && problem.args.rows / problem.args.experts < kLeastReuseOfCopy;
  }

 private:
  GemmProblem gemm_problem(const Work& work) const {
    const MoeArgs& args = problem_.args;
    return {.name = "gemm/moe",
            .a_type = tokens_.type(),
            .b_type = weights_.type(),
            .a_along_depth = tokens_.along_depth(),
            .b_along_depth = weights_.along_depth(),
            .shape = {.gemms = 1,
                      .rows = args.output_rows,
                      .columns = args.columns,
                      .steps = ceil_div(args.depth, step_depth(tokens_.type())),
                      .may_split = false,
                      .may_multicast_b = false,
                      .row_groups = lesser(args.groups + 2, args.output_rows)},
            .epilogue = Fusion(work.graph, *problem_.result).over({0, 1}, {2}),
            .result_rows = args.output_rows,
            .result_columns = args.columns,
            .clears_result = args.routing == MoeRouting::scatter};
  }

  // The workspace holds the list of tiles, and then the copies.
  size_t list_bytes() const { return aligned_up(gemm_.row_tiles() * sizeof(RowTile)); }
  size_t own_workspace_size() const override {
    return declines_ ? 0 : list_bytes() + tokens_.workspace_size() + weights_.workspace_size();
  }

  std::vector<KernelSource> own_sources() const override {
    std::vector<KernelSource> sources = gemm_.sources();
    tokens_.add_sources(sources);
    weights_.add_sources(sources);
    sources.push_back({"hipdnn_hopper_moe_tiles", "#include \"hopper/gemm/moe_tiles.cuh\"\n"});
    return sources;
  }

  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override {
    gemm_.load(gpu, kernels);
    weights_.load(gpu, tokens_.load(gpu, kernels.subspan(gemm_.kernel_count())));
    gpu_ = &gpu;
    list_tiles_ = kernels.back();
  }

  bool try_to_run(const Invocation& invocation) const override {
    const MoeArgs args = problem_.bind(invocation);
    if (declines_ || !are_aligned(args.token.data, args.weight.data) || !gemm_.accepts(invocation))
      return false;
    const Stream stream = invocation.stream;
    RowTile* const list = reinterpret_cast<RowTile*>(invocation.workspace);
    std::byte* const copies = invocation.workspace + list_bytes();
    gpu_->launch(list_tiles_, {.threads = 32},
                 MoeTilesLaunch{args, list, gemm_.row_tiles(), gemm_.tile().block_m}, stream);
    MoeLaunch argument{{},
                       tokens_.prepare({.data = args.token.data, .index = args.token_index}, copies,
                                       stream, gemm_.slabs_of_a()),
                       weights_.prepare({args.weight.data}, copies + tokens_.workspace_size(),
                                        stream, gemm_.slabs_of_b()),
                       args,
                       list};
    gemm_.launch(argument, invocation, nullptr);
    return true;
  }

  const MoeProblem problem_;
  GemmOperand tokens_, weights_;
  Gemm gemm_;
  bool declines_;  // the portable kernel runs, but the same kernels are compiled at every size

  Gpu* gpu_ = nullptr;
  Kernel list_tiles_;
};

class BackwardStep final : public StepWithFallback {
 public:
  BackwardStep(const MoeProblem& problem, const Fusion& result, const Work& work)
      : StepWithFallback(gpu::plan_fallback_moe, work),
        problem_(problem),
        tokens_are_columns_(gpu::is_innermost(result, {1})),
        gemm_(gemm_problem(result), work, choices) {
    for (const Side& side : sides(problem.args)) {
      if (!has_aligned_rows(side.tensor))
        unsupported("token and doutput need contiguous rows, a multiple of 16 bytes apart");
      side.layout.check(side.tensor);
    }
  }

 private:
  struct Side {
    TensorArg tensor;
    RowsLayout layout;
  };

  // The kernel's a and b. The gradient's innermost axis is the columns.
  std::array<Side, 2> sides(const MoeArgs& args) const {
    const auto side = [&](const MatrixArg& matrix, int width) {
      return Side{
          {.data = const_cast<void*>(matrix.data),
           .stride = {0, 0, matrix.row_stride, matrix.column_stride},
           .type = matrix.type},
          {.columns = width, .heads = 1, .batch = 1, .rows = args.tokens, .box_rows = kSlab}};
    };
    const Side tokens = side(args.token, args.depth), outputs = side(args.output, args.columns);
    return tokens_are_columns_ ? std::array{outputs, tokens} : std::array{tokens, outputs};
  }

  GemmProblem gemm_problem(const Fusion& result) const {
    const MoeArgs& args = problem_.args;
    const auto [a, b] = sides(args);
    return {.name = "gemm/moe_backward",
            .a_type = a.tensor.type,
            .b_type = b.tensor.type,
            .a_along_depth = false,
            .b_along_depth = false,
            .shape = {.gemms = args.groups,
                      .rows = a.layout.columns,
                      .columns = b.layout.columns,
                      .steps = ceil_div(args.tokens, kSlab),
                      .batch = GemmShape::Batch::steps,
                      .may_split = false,
                      .step_groups = args.groups},
            .epilogue = tokens_are_columns_ ? result.over({0, 2}, {1}) : result.over({0, 1}, {2}),
            .result_rows = i64(args.groups) * a.layout.columns,
            .result_columns = b.layout.columns};
  }

  size_t own_workspace_size() const override { return 0; }
  std::vector<KernelSource> own_sources() const override { return gemm_.sources(); }
  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override { gemm_.load(gpu, kernels); }

  bool try_to_run(const Invocation& invocation) const override {
    const MoeArgs args = problem_.bind(invocation);
    if (!are_aligned(args.token.data, args.output.data) || !gemm_.accepts(invocation)) return false;
    const auto [a, b] = sides(args);
    MoeBackwardLaunch argument{{}, {}, args, a.layout.columns, b.layout.columns};
    a.layout.map(a.tensor, argument.maps, 0);
    b.layout.map(b.tensor, argument.maps, 1);
    gemm_.launch(argument, invocation, nullptr);
    return true;
  }

  const MoeProblem problem_;
  const bool tokens_are_columns_;
  Gemm gemm_;
};

}  // namespace

std::unique_ptr<Step> plan_moe(const Work& work) {
  const MoeProblem problem(work);
  const DataType token = problem.token.type;
  const DataType other = problem.backward ? problem.output.type : problem.weight.type;
  const bool is_16_bit = bits_of(token) == 16 && other == token;
  const bool is_fp8 = !problem.backward && is_wgmma_fp8(token) && is_wgmma_fp8(other);
  if (problem.accumulator_type != DataType::FLOAT || !(is_16_bit || is_fp8)) {
    unsupported(
        "the accumulators must be FLOAT, and the operands both HALF or both BFLOAT16, "
        "or going forward FP8_E4M3 or FP8_E5M2");
  }
  if (!problem.backward)
    return std::make_unique<ForwardStep>(problem, weights_of(problem.args), work);
  return std::make_unique<BackwardStep>(problem, Fusion(work.graph, *problem.result), work);
}

}  // namespace hipdnn::hopper
