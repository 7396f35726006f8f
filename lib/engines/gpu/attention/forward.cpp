// Attention forward: one kernel, or two when decoding.
#include <algorithm>
#include <numeric>

#include "engines/gpu/attention/passes.hpp"

namespace hipdnn::gpu {
namespace {

// Splitting finer than this costs more in partial results than it gains in parallelism.
constexpr int kLeastSplitKeys = 128;

constexpr unsigned kResultFeatures = kStats | kSink | kMaxOrSumExp | kScales | kAmax;

class ForwardStep final : public PassStep {
 public:
  ForwardStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs,
              Decoding decoding)
      : PassStep(problem, target) {
    if (decoding == Decoding::where_it_pays) {
      name_kernel("forward", whole_rows_configs().front());
      for (int rows : {1, kMostRowsOfOneWarp + 1}) name_kernel("forward", decoding_config(rows));
      name_kernel("merge", merge_config());
    }
    if (decoding == Decoding::where_it_pays && decodes() && !problem.is_batch_invariant(knobs) &&
        (!knobs.saves_workspace || knobs.splits > 1)) {
      plan_decoding(knobs);
    } else {
      plan_whole_rows(knobs);
    }
    if (problem.has(kAmax)) {
      amax_offset_ = reserve(sizeof(Amax));
      amax_ = helper_pass("amax", config_for(0), 1);
    }
    if (problem.has(kRngDump)) {
      rng_dump_ = helper_pass("rng_dump", config_for(kDropout),
                              i64(args_.batch) * args_.heads_q * args_.seq_len_q);
    }
  }

  void run(const Invocation& invocation) const override {
    ForwardLaunch argument{bind(invocation), split_};
    argument.split.outputs = invocation.workspace + outputs_offset_;
    argument.split.totals = invocation.workspace + totals_offset_;
    argument.amax = reinterpret_cast<Amax*>(invocation.workspace + amax_offset_);
    if (problem_.has(kAmax)) gpu_->fill_zero(argument.amax, sizeof(Amax), invocation.stream);
    for (const Pass* pass : {&forward_, &merge_, &amax_, &rng_dump_}) {
      launch(*pass, argument, invocation.stream);
    }
  }

 private:
  // A few queries always do. More do when their tiles would leave most of the GPU idle over a long
  // run of keys.
  bool decodes() const {
    if (args_.seq_len_q <= 16) return true;
    const i64 tiles = i64(args_.batch) * args_.heads_q * ceil_div(args_.seq_len_q, 128);
    return args_.seq_len_q <= 256 && args_.seq_len_kv >= 4096 &&
           tiles <= target_.multiprocessors / 2;
  }

  Config loop_config(unsigned more_features) const {
    const unsigned features = kScoreFeatures | kDropout | kPaged | kScales;
    return with_input_types(config_for(features | more_features), args_);
  }

  Config with_result_types(Config config) const {
    config.q_type = args_.q.type;
    config.o_type = args_.o.type;
    if (problem_.has(kStats)) config.stats_type = args_.stats.type;
    return config;
  }

  std::vector<Config> whole_rows_configs() const {
    return forward_tiles(with_result_types(loop_config(kResultFeatures)), head_dims(), target_);
  }

  Config decoding_config(int rows) const {
    return with_decoding_tiles(loop_config(0), head_dims(), rows, target_);
  }

  Config merge_config() const {
    return with_result_types(config_for(kRowPlacement | kResultFeatures));
  }

  void plan_whole_rows(const Knobs& knobs) {
    const std::vector<Config> configs = whole_rows_configs();
    const Config& config = configs[choices.tile(knobs, configs.size(), 0)];
    const i64 columns =
        i64(args_.head_dim_qk) * args_.heads_k + i64(args_.head_dim_v) * args_.heads_v;
    const i64 head_bytes = columns * bits_of(args_.k.type) / 8 / args_.heads_q * args_.seq_len_kv;
    forward_ = tile_pass("forward", config,
                         grid_of(false, args_.heads_q, config.block_m,
                                 ceil_div(args_.head_dim_v, config.width_v), head_bytes));
  }

  void plan_decoding(const Knobs& knobs) {
    // The generator and the block mask treat a tile as one head's.
    const int pack = problem_.has(kDropoutGenerator | kBlockMask)
                         ? 1
                         : std::gcd(args_.heads_q / args_.heads_k, args_.heads_q / args_.heads_v);
    const int rows = countable(i64(pack) * args_.seq_len_q);
    const Config config = decoding_config(rows);
    const int tiles = ceil_div(rows, config.block_m);
    const int slices = ceil_div(args_.head_dim_v, config.width_v);
    const i64 heads = countable(i64(args_.batch) * args_.heads_q) / pack;

    // As many splits as fill the GPU once.
    const i64 stored_rows = countable(i64(args_.stored_batch()) * args_.heads_q * args_.tokens_q);
    const i64 all_tiles = std::max(heads * tiles, stored_rows / config.block_m);
    const i64 room = concurrent_blocks(config, target_) / (all_tiles * slices);
    const i64 keys =
        std::min<i64>(args_.seq_len_kv, i64(args_.left_bound) + args_.right_bound + rows);
    const i64 most_splits = keys / kLeastSplitKeys;
    const int splits = choices.splits(knobs, most_splits, clamped(room, 1ll, most_splits));

    split_ = {pack, splits, round_up(args_.head_dim_v, 4), team_for(splits)};
    const i64 teams = countable(stored_rows * (split_.columns / 4));
    const size_t column_bytes = stored_rows * splits * config.real_bytes();
    outputs_offset_ = reserve(column_bytes * split_.columns);
    totals_offset_ = reserve(column_bytes * 2);
    forward_ =
        tile_pass("forward", config,
                  grid_of(false, args_.heads_q / pack, config.block_m, slices * splits, 0, pack));
    merge_ =
        helper_pass("merge", merge_config(), ceil_div<i64>(teams, kHelperThreads / split_.team));
  }

  Pass forward_, merge_, amax_, rng_dump_;
  KeySplit split_{};
  size_t outputs_offset_ = 0, totals_offset_ = 0, amax_offset_ = 0;
};

}  // namespace

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs, Decoding decoding) {
  return std::make_unique<ForwardStep>(problem, target, knobs, decoding);
}

}  // namespace hipdnn::gpu
