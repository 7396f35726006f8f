// Attention forward: one kernel, or two when decoding.
#include <algorithm>
#include <numeric>

#include "engines/gpu/passes.hpp"
#include "engines/gpu/tiles.hpp"
#include "support/error.hpp"

namespace hipdnn::gpu {
namespace {

// Up to this many queries take the decoding schedule. The number of keys has no say, so a growing
// cache never asks for another kernel.
constexpr int kDecodingQueries = 16;

// Splitting finer than this costs more in partial results than it gains in parallelism.
constexpr int kLeastSplitKeys = 128;

constexpr unsigned kResultFeatures = kStats | kSink | kMaxOrSumExp | kScales | kAmax;

class ForwardStep final : public PassStep {
 public:
  ForwardStep(const AttentionProblem& problem, const Target& target) : PassStep(problem, target) {
    const AttentionArgs& args = problem.args;
    for (const TensorArg& amax : {args.amax_s, args.amax_o}) {
      if (amax.present() && amax.type != DataType::FLOAT) {
        unsupported("amax_s and amax_o must be FLOAT on a GPU");
      }
    }
    if (args.seq_len_q <= kDecodingQueries) {
      plan_decoding();
    } else {
      plan_whole_rows();
    }
    if (problem.has(kRngDump)) {
      add_helper_pass("rng_dump", config_for(kDropoutGenerator | kDropoutMask),
                      i64(args.batch) * args.heads_q * args.seq_len_q);
    }
  }

  void run(const Invocation& invocation) const override {
    ForwardLaunch launch{bind(invocation), split_};
    if (split_.splits > 0) {
      launch.split.outputs = invocation.workspace + outputs_offset_;
      launch.split.totals = invocation.workspace + totals_offset_;
    }
    for (const TensorArg* amax : {&launch.args.amax_s, &launch.args.amax_o}) {
      if (amax->present()) gpu_->fill_zero(amax->data, sizeof(float), invocation.stream);
    }
    launch_passes(launch, invocation.stream);
  }

 private:
  HeadDims head_dims() const { return {problem_.args.head_dim_qk, problem_.args.head_dim_v}; }

  Config loop_config(unsigned more_features) const {
    const unsigned features = kRowFeatures | kScoreFeatures | kPaged | kBlockMask | kScales;
    return with_input_types(config_for(features | more_features), problem_.args);
  }

  Config with_result_types(Config config) const {
    config.q_type = problem_.args.q.type;
    config.o_type = problem_.args.o.type;
    if (problem_.has(kStats)) config.stats_type = problem_.args.stats.type;
    return config;
  }

  void plan_whole_rows() {
    const AttentionArgs& args = problem_.args;
    const Config config =
        with_forward_tiles(with_result_types(loop_config(kResultFeatures)), head_dims(), target_);
    const i64 columns = i64(args.head_dim_qk) * args.heads_k + i64(args.head_dim_v) * args.heads_v;
    const i64 head_bytes = columns * bits_of(args.k.type) / 8 / args.heads_q * args.seq_len_kv;
    add_tile_pass("forward", config,
                  {args.batch, args.heads_q, ceil_div(args.seq_len_q, config.block_m),
                   ceil_div(args.head_dim_v, config.width_v), head_bytes});
  }

  void plan_decoding() {
    const AttentionArgs& args = problem_.args;
    // The generator and the block mask treat a tile as one head's.
    const int pack = problem_.has(kDropoutGenerator | kBlockMask)
                         ? 1
                         : std::gcd(args.heads_q / args.heads_k, args.heads_q / args.heads_v);
    const int rows = countable(i64(pack) * args.seq_len_q);
    const Config config = with_decoding_tiles(loop_config(0), head_dims(), rows, target_);
    const int tiles = ceil_div(rows, config.block_m);
    const int slices = ceil_div(args.head_dim_v, config.width_v);
    const i64 heads = countable(i64(args.batch) * args.heads_q) / pack;

    // As many splits as fill the GPU once.
    const int resident =
        std::min(target_.shared_bytes / (config.shared_bytes + 1024), 8 / config.warps);
    const i64 room = i64(target_.multiprocessors) * std::max(resident, 1);
    const i64 keys = std::min<i64>(args.seq_len_kv, i64(args.left_bound) + args.right_bound + rows);
    const int splits = int(clamped(room / (heads * tiles * slices), 1ll, keys / kLeastSplitKeys));

    split_ = {pack, splits, ceil_div(args.head_dim_v, 4) * 4, team_for(splits)};
    const i64 teams = countable(heads * rows * (split_.columns / 4));
    const size_t column_bytes = size_t(heads) * splits * rows * config.real_bytes();
    outputs_offset_ = reserve(column_bytes * split_.columns);
    totals_offset_ = reserve(column_bytes * 2);
    add_tile_pass("forward", config, {args.batch, args.heads_q / pack, tiles, slices * splits});
    add_helper_pass("merge", with_result_types(config_for(kRowFeatures | kResultFeatures)),
                    ceil_div<i64>(teams, kHelperThreads / split_.team));
  }

  KeySplit split_{};
  size_t outputs_offset_ = 0, totals_offset_ = 0;
};

}  // namespace

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target) {
  return std::make_unique<ForwardStep>(problem, target);
}

}  // namespace hipdnn::gpu
