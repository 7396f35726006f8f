// Attention backward: the row terms, then dK and dV, dQ, dBias and the sink's gradient.
#include <algorithm>

#include "engines/gpu/attention/passes.hpp"
#include "support/error.hpp"

namespace hipdnn::gpu {
namespace {

struct Gradients {
  bool dq = false, dk = false, dv = false;
};

// A launch of backward_keys.h.
struct KeysPass {
  Pass pass;
  int block_heads = 0;
};

// Sums in the workspace, and the launch that turns them into a gradient.
struct SummedGradient {
  GradientSums sums{.splits = 1};
  size_t offset = 0;
  Pass finish;

  GradientSums in(std::byte* workspace) const {
    GradientSums bound = sums;
    if (finish.shape.blocks > 0) bound.data = reinterpret_cast<float*>(workspace + offset);
    return bound;
  }
};

class BackwardStep final : public RefineStatsStep {
 public:
  BackwardStep(const AttentionProblem& problem, Columns columns, const Target& target,
               const Knobs& knobs)
      : RefineStatsStep(problem, columns, target), columns_(columns) {
    if (knobs.deterministic && problem.has(kDcaptures))
      unsupported("a GPU adds up the gradients of captured tensors in no fixed order");
    const bool atomic_dq = !knobs.deterministic && sums_in_float();
    plan_row_terms();
    if (args_.heads_k == args_.heads_v &&
        (columns == Columns::split || holds_dk_and_dv(config_for(0), head_dims(), target))) {
      plan_keys({.dq = atomic_dq, .dk = true, .dv = true}, knobs);
    } else {
      plan_keys({.dq = atomic_dq, .dk = true}, knobs);
      plan_keys({.dv = true}, knobs);
    }
    if (!atomic_dq) plan_queries();
    if (problem.has(kDbias)) plan_bias();
    if (problem.has(kDsink)) plan_sink();
  }

  void run(const Invocation& invocation) const override {
    std::byte* workspace = invocation.workspace;
    const Stream stream = invocation.stream;
    RefineStatsStep::run(invocation);
    BackwardLaunch argument{bind(invocation),  results_in(workspace), workspace + terms_offset_,
                            dq_.in(workspace), dk_.in(workspace),     dv_.in(workspace),
                            bias_grid_};
    if (bias_sum_.shape.blocks > 0) argument.bias.partials = workspace + partials_offset_;
    launch(prepare_, argument, stream);
    for (const KeysPass& keys : keys_) {
      argument.block_heads = keys.block_heads;
      launch(keys.pass, argument, stream);
    }
    for (const Pass* pass : {&queries_, &bias_, &bias_sum_, &sink_}) {
      launch(*pass, argument, stream);
    }

    const AttentionArgs& args = argument.args;
    const auto finish = [&](const SummedGradient& summed, const TensorArg& gradient, int head_dim,
                            const ScalarArg& scale) {
      FinishLaunch its{argument, summed.in(workspace), gradient, head_dim, &summed != &dq_, scale};
      launch(summed.finish, its, stream);
    };
    finish(dq_, args.dq, args.head_dim_qk, args.scale);
    finish(dk_, args.dk, args.head_dim_qk, args.scale);
    finish(dv_, args.dv, args.head_dim_v, args.dropout_scale);
  }

 private:
  // GradientSums are float, which would lose DOUBLE's precision.
  bool sums_in_float() const { return operand_type(args_) != DataType::DOUBLE; }

  int slices(const Config& config) const {
    return std::max(ceil_div(args_.head_dim_qk, config.width_qk),
                    ceil_div(args_.head_dim_v, config.width_v));
  }

  // For the kernels that are built on gpu/attention/gradient.h.
  Config gradient_config(Gradients wanted, unsigned more_features = 0) const {
    Config config = with_input_types(config_for(kScoreFeatures | kDropout | more_features), args_);
    config.d_o_type = args_.d_o.type;
    config.with_dq = wanted.dq;
    config.with_dk = wanted.dk;
    config.with_dv = wanted.dv;
    if (wanted.dq) config.dq_type = args_.dq.type;
    if (wanted.dk) config.dk_type = args_.dk.type;
    if (wanted.dv) config.dv_type = args_.dv.type;
    if (config.features & kDbias) config.d_bias_type = args_.d_bias.type;
    return with_backward_tiles(config, head_dims(), columns_, target_);
  }

  void plan_row_terms() {
    Config config = config_for(kRowPlacement | kDstats);
    config.q_type = args_.q.type;
    config.stats_type = args_.stats.type;
    config.o_type = args_.o.type;
    config.d_o_type = args_.d_o.type;
    config.block_m = 32;
    terms_offset_ = reserve(args_.heads_q * query_space_.head_rows * 4 * config.real_bytes());
    prepare_ = tile_pass("backward_prepare", config, grid_of(false, args_.heads_q, config.block_m));
  }

  void plan_keys(Gradients wanted, const Knobs& knobs) {
    const Config config = gradient_config(wanted, wanted.dk ? kDcaptures : 0u);
    const int heads = wanted.dk ? args_.heads_k : args_.heads_v, group = args_.heads_q / heads;
    const int tiles = ceil_div(args_.seq_len_kv, config.block_n);

    // Two rounds of blocks leave room to even out a causal mask's long and short tiles.
    const i64 blocks = i64(countable(i64(args_.batch) * heads)) * tiles;
    const i64 most_splits = sums_in_float() ? group : 1;
    const i64 filling = ceil_div(2 * concurrent_blocks(config, target_), blocks);
    const int block_heads =
        ceil_div(group, choices.splits(knobs, most_splits, std::min(filling, most_splits)));
    const int splits = ceil_div(group, block_heads);

    const i64 row_bytes = (i64(args_.head_dim_qk) + args_.head_dim_v) * bits_of(args_.q.type) / 8 +
                          (wanted.dq ? args_.head_dim_qk * sizeof(float) : 0);
    const Grid grid = grid_of(true, heads, config.block_n, slices(config) * splits,
                              row_bytes * args_.seq_len_q * splits);
    keys_.push_back({tile_pass("backward_keys", config, grid), block_heads});

    const int columns_qk = slices(config) * config.width_qk;
    const int columns_v = slices(config) * config.width_v;
    if (wanted.dq) {
      dq_ = plan_sums({nullptr, query_space_, columns_qk, 1}, args_.dq.type, args_.heads_q, false,
                      true);
    }
    if (wanted.dk && sums_in_float()) {
      dk_ = plan_sums({nullptr, key_space_, columns_qk, splits}, args_.dk.type, heads, true,
                      splits > 1);
    }
    if (wanted.dv && sums_in_float()) {
      dv_ = plan_sums({nullptr, key_space_, columns_v, splits}, args_.dv.type, heads, true,
                      splits > 1);
    }
  }

  // The kernel is named even if this shape has no use for it, so that the next one finds it.
  SummedGradient plan_sums(const GradientSums& sums, DataType type, int heads, bool of_keys,
                           bool used) {
    Config config = config_for(kRowPlacement);
    config.dq_type = type;
    config.width_qk = sums.columns % 64 == 0 ? 64 : 32;
    config.shared_bytes = staging_bytes(config, type, config.block_m, config.width_qk);
    const Pass finish =
        tile_pass("backward_finish", config,
                  grid_of(of_keys, heads, config.block_m, sums.columns / config.width_qk));
    if (!used) return {};
    return {sums,
            reserve(sizeof(float) * heads * sums.splits * sums.space.head_rows * sums.columns),
            finish};
  }

  void plan_queries() {
    const Config config = gradient_config({.dq = true});
    const i64 row_bytes = (i64(args_.head_dim_qk) + args_.head_dim_v) * bits_of(args_.k.type) / 8;
    queries_ = tile_pass("backward_queries", config,
                         grid_of(false, args_.heads_q, config.block_m, slices(config),
                                 row_bytes * args_.seq_len_kv));
  }

  void plan_bias() {
    const Config config = gradient_config({}, kDbias);
    const int lengths[4] = {args_.batch, args_.heads_q, args_.seq_len_q, args_.seq_len_kv};
    const int tile[4] = {1, 1, config.block_m, config.block_n};
    i64 kept = 1, summed = 1, elements = 1, within_tile = 1;
    for (int axis = 0; axis < 4; ++axis) {
      const bool broadcasts = args_.d_bias.stride[axis] == 0;
      const int tiles = ceil_div(lengths[axis], tile[axis]);
      kept *= bias_grid_.kept[axis] = broadcasts ? 1 : tiles;
      summed *= bias_grid_.summed[axis] = broadcasts ? tiles : 1;
      elements *= broadcasts ? 1 : lengths[axis];
      within_tile *= broadcasts ? tile[axis] : 1;
    }
    // Splits only make up for too few kept tiles, so their workspace is bounded.
    bias_grid_.splits = int(clamped(4 * target_.multiprocessors / kept, 1ll, summed));
    const i64 blocks = kept * bias_grid_.splits;
    bias_ = tile_pass("backward_bias", config, {1, 1, int(countable(blocks))});
    if (bias_grid_.splits * within_tile == 1) return;

    bias_grid_.team = team_for(bias_grid_.splits * within_tile);
    partials_offset_ = reserve(blocks * config.block_m * config.block_n * config.real_bytes());
    Config sum = config_for(0);
    sum.d_bias_type = config.d_bias_type;
    sum.block_m = config.block_m;
    sum.block_n = config.block_n;
    bias_sum_ = helper_pass("backward_bias_sum", sum,
                            ceil_div<i64>(countable(elements), kHelperThreads / bias_grid_.team));
  }

  void plan_sink() {
    Config config = config_for(kRowPlacement);
    config.shared_bytes = kHelperThreads / target_.lanes * config.real_bytes();
    sink_ = helper_pass("backward_sink", config, args_.heads_q);
  }

  const Columns columns_;
  const RowSpace key_space_ = RowSpace::of(args_, args_.tokens_kv);
  Pass prepare_, queries_, bias_, bias_sum_, sink_;
  std::vector<KeysPass> keys_;
  SummedGradient dq_, dk_, dv_;
  BiasGrid bias_grid_{};
  size_t terms_offset_ = 0, partials_offset_ = 0;
};

}  // namespace

std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs, Queries queries) {
  const AttentionArgs& args = problem.args;
  const Columns columns = columns_for(operand_type(args), {args.head_dim_qk, args.head_dim_v},
                                      queries == Queries::few, target);
  return std::make_unique<BackwardStep>(problem, columns, target, knobs);
}

}  // namespace hipdnn::gpu
