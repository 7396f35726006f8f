// Attention backward: the row terms, then dK and dV, dQ, dBias and the sink's gradient.
#include <algorithm>

#include "engines/gpu/passes.hpp"
#include "engines/gpu/tiles.hpp"

namespace hipdnn::gpu {
namespace {

class BackwardStep final : public PassStep {
 public:
  BackwardStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs)
      : PassStep(problem, target), args_(problem_.args) {
    // The atomic sums are float, which would lose DOUBLE's precision.
    const bool atomic_dq = !knobs.deterministic && operand_type(args_) != DataType::DOUBLE;
    const i64 queries = problem.has(kPacked) ? args_.tokens_q : i64(args_.batch) * args_.seq_len_q;
    head_rows_ = (queries + args_.batch + 1) & ~1ll;

    plan_row_terms();
    if (args_.heads_k == args_.heads_v && holds_dk_and_dv(config_for(0), head_dims(), target)) {
      plan_keys({.dq = atomic_dq, .dk = true, .dv = true});
    } else {
      plan_keys({.dq = atomic_dq, .dk = true, .dv = false});
      plan_keys({.dq = false, .dk = false, .dv = true});
    }
    if (!atomic_dq) plan_queries();
    if (problem.has(kDbias)) plan_bias();
    if (problem.has(kDsink)) plan_sink();
  }

  void run(const Invocation& invocation) const override {
    BackwardLaunch launch{bind(invocation)};
    launch.head_rows = head_rows_;
    launch.row_terms = invocation.workspace + terms_offset_;
    launch.dq_sums = reinterpret_cast<float*>(invocation.workspace + sums_offset_);
    launch.dq_columns = dq_columns_;
    launch.bias = bias_;
    if (bias_.team > 0) launch.bias.partials = invocation.workspace + partials_offset_;
    if (sums_bytes_ > 0) gpu_->fill_zero(launch.dq_sums, sums_bytes_, invocation.stream);
    launch_passes(launch, invocation.stream);
  }

 private:
  struct Gradients {
    bool dq = false, dk = false, dv = false;
  };

  HeadDims head_dims() const { return {args_.head_dim_qk, args_.head_dim_v}; }
  Grid query_grid(const Config& config, int slices, i64 head_bytes = 0) const {
    return {args_.batch, args_.heads_q, ceil_div(args_.seq_len_q, config.block_m), slices,
            head_bytes};
  }

  int slices(const Config& config) const {
    return std::max(ceil_div(args_.head_dim_qk, config.width_qk),
                    ceil_div(args_.head_dim_v, config.width_v));
  }

  // For the kernels that are built on gpu/attention/gradient.h.
  Config gradient_config(Gradients wanted, unsigned more_features = 0) const {
    Config config =
        with_input_types(config_for(kRowFeatures | kScoreFeatures | more_features), args_);
    config.d_o_type = args_.d_o.type;
    config.with_dq = wanted.dq;
    config.with_dk = wanted.dk;
    config.with_dv = wanted.dv;
    if (wanted.dq) config.dq_type = args_.dq.type;
    if (wanted.dk) config.dk_type = args_.dk.type;
    if (wanted.dv) config.dv_type = args_.dv.type;
    if (config.features & kDbias) config.d_bias_type = args_.d_bias.type;
    return with_backward_tiles(config, head_dims(), target_);
  }

  void plan_row_terms() {
    Config config = config_for(kRowFeatures | kDstats);
    config.o_type = args_.o.type;
    config.d_o_type = args_.d_o.type;
    terms_offset_ = reserve(size_t(args_.heads_q) * head_rows_ * 2 * config.real_bytes());
    add_tile_pass("backward_prepare", config, query_grid(config, 1));
  }

  void plan_keys(Gradients wanted) {
    const Config config = gradient_config(wanted);
    const int heads = wanted.dk ? args_.heads_k : args_.heads_v;
    const i64 row_bytes = (i64(args_.head_dim_qk) + args_.head_dim_v) * bits_of(args_.q.type) / 8 +
                          (wanted.dq ? args_.head_dim_qk * sizeof(float) : 0);
    add_tile_pass("backward_keys", config,
                  {args_.batch, heads, ceil_div(args_.seq_len_kv, config.block_n), slices(config),
                   row_bytes * args_.seq_len_q});
    if (wanted.dq) plan_dq_sums(slices(config) * config.width_qk);
  }

  void plan_dq_sums(int columns) {
    dq_columns_ = columns;
    sums_bytes_ = size_t(args_.heads_q) * head_rows_ * columns * sizeof(float);
    sums_offset_ = reserve(sums_bytes_);
    Config config = config_for(kRowFeatures);
    config.dq_type = args_.dq.type;
    config.width_qk = columns % 64 == 0 ? 64 : 32;
    config.shared_bytes = staging_bytes(config, config.dq_type, config.block_m, config.width_qk);
    add_tile_pass("backward_finish", config,
                  query_grid(config, ceil_div(args_.head_dim_qk, config.width_qk)));
  }

  void plan_queries() {
    const Config config = gradient_config({.dq = true});
    const i64 row_bytes = (i64(args_.head_dim_qk) + args_.head_dim_v) * bits_of(args_.k.type) / 8;
    add_tile_pass("backward_queries", config,
                  query_grid(config, slices(config), row_bytes * args_.seq_len_kv));
  }

  void plan_bias() {
    const Config config = gradient_config({}, kDbias);
    const int lengths[4] = {args_.batch, args_.heads_q, args_.seq_len_q, args_.seq_len_kv};
    const int tile[4] = {1, 1, config.block_m, config.block_n};
    i64 kept = 1, summed = 1, elements = 1, within_tile = 1;
    for (int axis = 0; axis < 4; ++axis) {
      const bool broadcasts = args_.d_bias.stride[axis] == 0;
      const int tiles = ceil_div(lengths[axis], tile[axis]);
      kept *= bias_.kept[axis] = broadcasts ? 1 : tiles;
      summed *= bias_.summed[axis] = broadcasts ? tiles : 1;
      elements *= broadcasts ? 1 : lengths[axis];
      within_tile *= broadcasts ? tile[axis] : 1;
    }
    // Splits only make up for too few kept tiles, so their workspace does not grow with the
    // lengths.
    bias_.splits = int(clamped(4 * target_.multiprocessors / kept, 1ll, summed));
    const i64 blocks = kept * bias_.splits;
    add_tile_pass("backward_bias", config, {1, 1, int(countable(blocks))});
    if (bias_.splits * within_tile == 1) return;

    bias_.team = team_for(bias_.splits * within_tile);
    partials_offset_ = reserve(blocks * config.block_m * config.block_n * config.real_bytes());
    Config sum = config_for(0);
    sum.d_bias_type = config.d_bias_type;
    sum.block_m = config.block_m;
    sum.block_n = config.block_n;
    add_helper_pass("backward_bias_sum", sum,
                    ceil_div<i64>(countable(elements), kHelperThreads / bias_.team));
  }

  void plan_sink() {
    Config config = config_for(kRowFeatures);
    config.shared_bytes = kHelperThreads / target_.lanes * config.real_bytes();
    add_helper_pass("backward_sink", config, args_.heads_q);
  }

  const AttentionArgs& args_;
  i64 head_rows_ = 0;
  int dq_columns_ = 0;
  BiasGrid bias_{};
  size_t terms_offset_ = 0, sums_offset_ = 0, sums_bytes_ = 0, partials_offset_ = 0;
};

}  // namespace

std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs) {
  return std::make_unique<BackwardStep>(problem, target, knobs);
}

}  // namespace hipdnn::gpu
