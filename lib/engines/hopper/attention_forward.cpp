// Plans and launches kernels/hopper/attention_forward.cuh.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "engines/hopper/attention_layout.hpp"
#include "engines/hopper/attention_step.hpp"
#include "engines/hopper/wgmma_text.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

// What a kernel is compiled for. Nothing here depends on the batch, the heads or the lengths.
struct Tiles {
  int consumers = 2;
  int block_n = 128;
  int stages = 2;
  int query_stages = 1;
  int bias_stages = 0;
  bool queries_in_registers = false;
  bool take_turns = true;
};

Tiles choose_tiles(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  const int widest = std::max(args.head_dim_qk, args.head_dim_v);
  Tiles tiles;
  if (loads_bias_by_tma(problem)) tiles.bias_stages = 2;
  if (widest <= 64 && !problem.has(kBias | kBlockMask | kDropoutGenerator | kAlibi)) {
    tiles.consumers = 3;
    tiles.query_stages = 2;
    tiles.stages = 3;
  } else if (widest <= 128) {
    tiles.query_stages = tiles.bias_stages ? 1 : 2;
  } else if (args.head_dim_qk > 192 || args.head_dim_v > 128) {
    tiles.block_n = problem.has(kBias | kBlockMask | kPaged | kDropoutGenerator | kAlibi) ? 64 : 80;
  }
  return tiles;
}

// How a shape is cut into work. These are run-time arguments.
struct Partition {
  int packed_heads = 1, splits = 1;

  int queries_per_consumer() const { return 64 / packed_heads; }
  int tiles_per_line(const AttentionArgs& args, const Tiles& tiles) const {
    return ceil_div(args.seq_len_q, tiles.consumers * queries_per_consumer());
  }
};

// Packing heads fills tiles that have few queries, and splitting keys fills the GPU when there are
// few tiles. Takes the partition with the fewest steps on the busiest multiprocessor.
Partition choose_partition(const AttentionProblem& problem, const Target& target,
                           const Tiles& tiles) {
  const AttentionArgs& args = problem.args;
  // These index their data by a tile's one head.
  const bool packs = !problem.has(kDropoutGenerator | kBlockMask) && tiles.bias_stages == 0;
  const int group = packs ? std::gcd(args.heads_q / args.heads_k, args.heads_q / args.heads_v) : 1;
  const int64_t band = int64_t(args.left_bound) + args.right_bound + 64 * tiles.consumers;
  const int blocks =
      int(ceil_div<int64_t>(std::min<int64_t>(args.seq_len_kv, band), tiles.block_n));
  constexpr double kStepsToOpenTile = 0.5, kStepsToMerge = 2, kWorthwhile = 0.97;

  Partition best;
  double least = 1e300;
  for (int packed = 1; packed <= std::min(group, 64); ++packed) {
    if (group % packed != 0) continue;
    const double count = double(args.batch) * (args.heads_q / packed) *
                         Partition{packed}.tiles_per_line(args, tiles);
    // Splits cost memory for each row, so only few, long tiles are split.
    const int most_splits =
        int(std::clamp(std::min(4 * target.multiprocessors / count, blocks / 2.0), 1.0, 128.0));
    for (int splits = 1; splits <= most_splits; ++splits) {
      const double waves = std::ceil(count * splits / target.multiprocessors);
      // Writing and merging a full tile's float32 rows takes about two steps.
      const double fill = std::min(1.0, args.seq_len_q * packed / (64.0 * tiles.consumers));
      const double per_tile =
          ceil_div(blocks, splits) + kStepsToOpenTile + (splits > 1 ? 4 * fill : 0);
      // Of two that finish together, the one with fewer tiles reads K and V less often.
      const double steps = (waves + 0.25 * count / target.multiprocessors / splits) * per_tile +
                           (splits > 1 ? kStepsToMerge : 0);
      if (steps < least * kWorthwhile) {
        least = steps;
        best = {packed, splits};
      }
    }
  }
  return best;
}

class ForwardStep : public AttentionStep {
 public:
  ForwardStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs)
      : AttentionStep(problem, target, knobs),
        tiles_(choose_tiles(problem)),
        partition_(choose_partition(problem, target, tiles_)) {
    const AttentionArgs& args = problem.args;
    const int heads = args.heads_q / partition_.packed_heads;
    const int64_t kv_bytes = 2ll * args.seq_len_kv * (args.head_dim_qk + args.head_dim_v);
    schedule_ = make_schedule(
        problem, target,
        {.heads = heads,
         .tiles_per_line = partition_.tiles_per_line(args, tiles_),
         .splits = partition_.splits,
         .streamed_bytes_per_line = ceil_div<int64_t>(kv_bytes * args.heads_k, heads)});
    dynamic_ = is_dynamic(problem, target, schedule_);
    if (partition_.splits > 1)
      partial_rows_ = size_t(partition_.splits) * args.batch * args.heads_q * args.seq_len_q;

    q_ = query_rows(args, args.head_dim_qk, partition_.queries_per_consumer());
    q_.box_heads = partition_.packed_heads;
    k_ = key_layout(args.heads_k, args.head_dim_qk, args.page_table_k, args.paging_k);
    v_ = key_layout(args.heads_v, args.head_dim_v, args.page_table_v, args.paging_v);
    q_.check(args.q);
    k_.check(args.k);
    v_.check(args.v);
    if (tiles_.bias_stages > 0) bias_rows(args, 0).check(args.bias);
  }

 private:
  enum { kForward, kZeroCounter, kMerge };

  size_t own_workspace_size() const override {
    if (!dynamic_ && partial_rows_ == 0) return 0;
    return kCounterBytes + partial_rows_ * (problem_.args.head_dim_v + 1) * sizeof(float);
  }

  std::vector<KernelSource> own_sources() const override {
    const AttentionArgs& args = problem_.args;
    const ConfigText config = attention_config(problem_, target_)
                                  .set("output_type", args.o.type)
                                  .set("key_alignment", key_alignment())
                                  .set("consumers", tiles_.consumers)
                                  .set("block_n", tiles_.block_n)
                                  .set("stages", tiles_.stages)
                                  .set("query_stages", tiles_.query_stages)
                                  .set("bias_stages", tiles_.bias_stages)
                                  .set("queries_in_registers", tiles_.queries_in_registers)
                                  .set("take_turns", tiles_.take_turns);
    const std::string wgmma =
        wgmma_text(args.q.type, {tiles_.block_n, round_up(args.head_dim_v, 32)});
    const std::string helpers = "#include \"hopper/attention_merge.cuh\"\n";
    return {
        {"hipdnn_hopper_attention_forward",
         wgmma + config.including("hopper/attention_forward.cuh"), unsigned(target_.shared_bytes)},
        {"hipdnn_hopper_zero_counter", helpers},
        {"hipdnn_hopper_attention_merge", helpers}};
  }

  void launch(const AttentionArgs& args, std::byte* workspace, Stream stream) const override {
    ForwardParams params{.schedule = schedule_,
                         .packed_heads = partition_.packed_heads,
                         .packed_heads_reciprocal = ceil_div(1 << 16, partition_.packed_heads),
                         .queries_per_consumer = partition_.queries_per_consumer(),
                         .page_rows_k = k_.box_rows,
                         .page_rows_v = v_.box_rows,
                         .args = args};
    params.q = q_.map(args.q);
    params.k = k_.map(args.k);
    params.v = v_.map(args.v);
    if (tiles_.bias_stages > 0) params.bias = bias_rows(args, 64 * tiles_.consumers).map(args.bias);
    if (partial_rows_ > 0) {
      params.partial_o = reinterpret_cast<float*>(workspace + kCounterBytes);
      params.partial_stats = params.partial_o + partial_rows_ * args.head_dim_v;
    }
    if (dynamic_) {
      params.schedule.counter = reinterpret_cast<u32*>(workspace);
      gpu_->launch(kernels_[kZeroCounter], {}, params.schedule.counter, stream);
    }
    gpu_->launch(kernels_[kForward], persistent_shape(schedule_.total, tiles_.consumers, dynamic_),
                 params, stream);
    if (partial_rows_ > 0) {
      gpu_->launch(kernels_[kMerge],
                   {.blocks = unsigned(partial_rows_ / partition_.splits),
                    .threads = unsigned(args.head_dim_v),
                    .overlaps_previous = true},
                   params, stream);
    }
  }

  RowsLayout key_layout(int heads, int columns, const TensorArg& page_table, Paging paging) const {
    if (!problem_.has(kPaged)) return key_rows(problem_.args, heads, columns, tiles_.block_n);
    if (!page_table.present()) unsupported("K and V must both be paged, or neither");
    // A load fills whole groups of eight rows, which is the period of the swizzle.
    if (paging.page_size % 8 != 0)
      unsupported("page size ", paging.page_size, " is not a multiple of 8");
    return {columns, heads, paging.pages, paging.page_size,
            std::gcd(paging.page_size, tiles_.block_n)};
  }

  // Blocks of keys start at a multiple of this.
  int key_alignment() const {
    if (problem_.has(kBlockMask | kPaged)) return tiles_.block_n;
    return problem_.has(kDropoutGenerator) || tiles_.bias_stages > 0 ? 16 : 1;
  }

  Tiles tiles_;
  Partition partition_;
  Schedule schedule_;
  bool dynamic_;
  size_t partial_rows_ = 0;
  RowsLayout q_, k_, v_;
};

}  // namespace

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs) {
  return std::make_unique<ForwardStep>(problem, target, knobs);
}

}  // namespace hipdnn::hopper
