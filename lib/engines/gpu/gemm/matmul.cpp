// Matmul, and the grouped matmul of a mixture of experts.
#include "engines/gpu/gemm/scaled_matmul.hpp"
#include "engines/gpu/gemm/step.hpp"
#include "problems/moe.hpp"

namespace hipdnn::gpu {
namespace {

// The number of rows may be a batch size, and a new one should compile nothing. So there are only
// two tiles: one for up to 32 rows, and one for more. If b is large, a plan compiles both.
// Otherwise it takes the small one only for a batch of GEMMs.
class RowTiledStep : public GemmStep {
 protected:
  RowTiledStep(const Work& work, DataType accumulator_type, bool is_fallback)
      : GemmStep(work.target, accumulator_type), is_fallback_(is_fallback) {}

  // `make` gives the Gemm and the kernel's config for a number of rows.
  template <class Make>
  Gemm use_tile_for(const char* name, const GemmShape& shape, const Knobs& knobs, Make make) {
    constexpr int kTiles[] = {kAnyRows, kLeastTileSide};
    const bool is_large = i64(shape.columns) * shape.depth >= 1 << 20;
    const bool has_few_rows = shape.rows <= kLeastTileSide && (is_large || shape.gemms > 1);
    const size_t chosen = is_fallback_ ? 0 : choices.tile(knobs, std::size(kTiles), has_few_rows);
    const auto [gemm, config] = make(kTiles[chosen]);
    use_kernel(name, gemm, config);
    if (is_large && !is_fallback_ && knobs.tile == 0) {
      const auto [other, its_config] = make(kTiles[1 - chosen]);
      precompile_kernel(its_config, other.shared_bytes);
    }
    return gemm;
  }

  const bool is_fallback_;
};

class MatmulStep final : public RowTiledStep {
 public:
  MatmulStep(const ScaledMatmul& problem, const Work& work, bool is_fallback)
      : RowTiledStep(work, problem.accumulator_type, is_fallback), problem_(problem) {
    const MatmulArgs& args = problem.args;
    OperandLayout a{
        args.a.type, {{args.rows, args.a.row_stride}}, {{args.depth, args.a.column_stride}}};
    OperandLayout b{
        args.b.type, {{args.columns, args.b.column_stride}}, {{args.depth, args.b.row_stride}}};
    for (const BatchAxis& axis : std::span(args.batch_axis, args.batch_axes)) {
      a.others.push_back({axis.size, axis.a_stride});
      b.others.push_back({axis.size, axis.b_stride});
    }
    if (problem.a_scale.tensor.present()) a.scaled_type = problem.a_scale.value_type;
    if (problem.b_scale.tensor.present()) b.scaled_type = problem.b_scale.value_type;
    const GemmShape shape{args.batch, args.rows, args.columns, args.depth};
    const Gemm gemm = use_tile_for("gemm/matmul", shape, work.knobs, [&](int rows) {
      Gemm each(a, b, accumulator_type_, rows, args.columns, target_, work.knobs);
      each.may_split = !is_fallback && args.depth >= 2 * kLeastSplitDepth;
      ConfigText config = each.config();
      config.set("a_scale_type", problem.a_scale.tensor.type);
      config.set("b_scale_type", problem.b_scale.tensor.type);
      return std::pair(each, config);
    });
    const SplitK split_k =
        gemm.may_split ? gemm.split_k_for(shape, target_, work.knobs, choices) : SplitK{.count = 1};
    if (gemm.may_split) precompile_split_k();
    if (split_k.count > 1) use_split_k(split_k);

    epilogue_ = work.fusion->over(problem.row_axes, problem.column_axes);
    unbound_.stores_by_columns = !is_innermost(*work.fusion, problem.column_axes);
    unbound_.row_tiles = ceil_div(args.rows, gemm.block_m);
    unbound_.column_tiles = ceil_div(args.columns, gemm.block_n);
    blocks_ = blocks_for(unbound_, i64(args.batch) * split_k.count);
  }

  void run(const Invocation& invocation) const override {
    WithScales<MatmulLaunch> argument{{unbound_, problem_.bind(invocation)},
                                      problem_.bind_scales(invocation)};
    bind(argument, invocation, argument.args.a.data, argument.args.b.data);
    launch(argument, blocks_, invocation.stream);
    reduce_splits(argument, invocation.stream);
  }

 private:
  const ScaledMatmul problem_;
  GemmLaunch unbound_{};
  u32 blocks_;
};

class MoeStep final : public RowTiledStep {
 public:
  MoeStep(const MoeProblem& problem, const Work& work, bool is_fallback)
      : RowTiledStep(work, problem.accumulator_type, is_fallback), problem_(problem) {
    const Fusion result(work.graph, *problem.result);
    if (problem.backward) {
      plan_backward(result, work.knobs);
    } else {
      plan_forward(result, work.knobs);
    }
  }

  void run(const Invocation& invocation) const override {
    MoeLaunch argument{unbound_, problem_.bind(invocation)};
    const MoeArgs& args = argument.args;
    bind(argument, invocation, args.token.data,
         problem_.backward ? args.output.data : args.weight.data);
    reduce_splits(argument, invocation.stream);
    launch(argument, blocks_, invocation.stream);
  }

 private:
  // A group may start at any of these.
  Dimension rows_of(const MatrixArg& matrix) const {
    return {.size = problem_.args.tokens, .stride = matrix.row_stride, .breaks_chunks = true};
  }

  void plan_forward(const Fusion& result, const Knobs& knobs) {
    const MoeArgs& args = problem_.args;
    const MatrixArg &token = args.token, &weight = args.weight;
    const OperandLayout a{token.type, {rows_of(token)}, {{args.depth, token.column_stride}}};
    const OperandLayout b{weight.type,
                          {{args.columns, weight.column_stride}},
                          {{args.depth, weight.row_stride}},
                          {{args.experts, args.expert_stride}}};
    const GemmShape shape{args.groups, args.rows / args.groups, args.columns, args.depth};
    const Gemm gemm = use_tile_for("gemm/moe", shape, knobs, [&](int rows) {
      const Gemm each(a, b, accumulator_type_, rows, args.columns, target_, knobs);
      return std::pair(each, each.config());
    });
    // Rows that no group writes must be zeros. The split-K kernel runs first with no splits, which
    // zeroes every row.
    use_split_k({.count = 0, .rows = args.output_rows, .columns = args.columns});

    epilogue_ = result.over({0, 1}, {2});
    unbound_.stores_by_columns = !is_innermost(result, {2});
    // Each group that has rows may end in a tile that it does not fill.
    unbound_.row_tiles = args.rows / gemm.block_m + lesser(args.groups, args.rows);
    unbound_.column_tiles = ceil_div(args.columns, gemm.block_n);
    blocks_ = blocks_for(unbound_, 1);
  }

  void plan_backward(const Fusion& result, const Knobs& knobs) {
    const MoeArgs& args = problem_.args;
    const MatrixArg &token = args.token, &output = args.output;
    const Gemm gemm({output.type, {{args.columns, output.column_stride}}, {rows_of(output)}},
                    {token.type, {{args.depth, token.column_stride}}, {rows_of(token)}},
                    accumulator_type_, args.columns, args.depth, target_, knobs);
    use_kernel("gemm/moe_backward", gemm, gemm.config());

    epilogue_ = result.over({0, 2}, {1});
    unbound_.stores_by_columns = !is_innermost(result, {1});
    unbound_.row_tiles = ceil_div(args.columns, gemm.block_m);
    unbound_.column_tiles = ceil_div(args.depth, gemm.block_n);
    blocks_ = blocks_for(unbound_, args.groups);
  }

  const MoeProblem problem_;
  GemmLaunch unbound_{};
  u32 blocks_;
};

}  // namespace

std::unique_ptr<Step> plan_matmul(const Work& work) {
  return std::make_unique<MatmulStep>(ScaledMatmul(work, {}), work, false);
}

std::unique_ptr<Step> plan_fallback_matmul(const ScaledMatmul& problem, const Work& work) {
  return std::make_unique<MatmulStep>(problem, work, true);
}

std::unique_ptr<Step> plan_moe(const Work& work) {
  return std::make_unique<MoeStep>(MoeProblem(work), work, false);
}

std::unique_ptr<Step> plan_fallback_moe(const Work& work) {
  return std::make_unique<MoeStep>(MoeProblem(work), work, true);
}

}  // namespace hipdnn::gpu
