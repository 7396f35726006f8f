// Plans and launches kernels/hopper/attention/forward.cuh.
#include <algorithm>
#include <numeric>

#include "engines/hopper/attention/forward_tiles.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/attention/step.hpp"
#include "engines/hopper/attention/tile_counters.hpp"
#include "engines/hopper/wgmma_text.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

class ForwardStep : public AttentionStep {
 public:
  ForwardStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs)
      : AttentionStep(problem, target, knobs),
        variants_(forward_variants(problem)),
        partition_(choose_partition(problem, target, variants_, knobs, choices)),
        tiles_(variants_[partition_.variant]) {
    const AttentionArgs& args = problem.args;
    const int heads = args.heads_q / partition_.packed_heads;
    const int64_t kv_bytes =
        int64_t(args.seq_len_kv) * (args.head_dim_qk + args.head_dim_v) * bits_of(args.k.type) / 8;
    schedule_ = make_schedule(
        problem, target,
        {.heads = heads,
         .tiles_per_line = partition_.tiles_per_line,
         .whole_tiles = partition_.whole_tiles,
         .splits = partition_.splits,
         .streamed_bytes_per_line = ceil_div<int64_t>(kv_bytes * args.heads_k, heads)});
    dynamic_ = is_dynamic(problem, target, schedule_);
    if (partition_.splits > 1) {
      const int64_t line_rows = int64_t(args.seq_len_q) * partition_.packed_heads;
      const int tile_rows = tiles_.block_m() / 64 * (64 - 64 % partition_.packed_heads);
      first_split_row_ = partition_.whole_tiles / partition_.tiles_per_line * line_rows +
                         int64_t(partition_.whole_tiles % partition_.tiles_per_line) * tile_rows;
      split_rows_ = int(args.batch * heads * line_rows - first_split_row_);
    }

    // TMA is slow to fill in rows that do not exist, so a box has no more than there are queries.
    q_ = query_rows(args, args.head_dim_qk, std::min(64 / partition_.packed_heads, args.seq_len_q));
    q_.box_heads = partition_.packed_heads;
    k_ = key_layout(args.heads_k, args.head_dim_qk, args.page_table_k, args.paging_k);
    v_ = key_layout(args.heads_v, args.head_dim_v, args.page_table_v, args.paging_v);
    const bool reads_once = partition_.tiles_per_line == 1 && heads == args.heads_k;
    if (reads_once) {
      // Evicting such lines first spares what else L2 holds, but streams 3% slower on an H100.
      const bool is_short = double(kv_bytes) * args.batch * heads < 4.0 * target.l2_bytes;
      k_.l2_use = v_.l2_use = is_short ? L2Use::evict_first : L2Use::evict_unchanged;
    }
    if (is_fp8(args.v.type)) {
      if (knobs.saves_workspace) unsupported("FP8 values are transposed in the workspace");
      if (reads_once && args.seq_len_q * partition_.packed_heads < 64)
        unsupported("transposing FP8 values does not pay for so few queries");
      // The last block may start at any strip.
      padded_keys_ = round_up(args.seq_len_kv + tiles_.block_n - 16, kTransposedKeys);
      transposed_bytes_ = size_t(args.batch) * args.heads_v * args.head_dim_v * padded_keys_;
      if (!tiles_.carries_in_shared)
        carried_floats_ = size_t(std::min(schedule_.total, target.multiprocessors)) *
                          tiles_.block_m() * tiles_.width_o;
    }
    q_.check(args.q);
    k_.check(args.k);
    if (transposed_bytes_ == 0) v_.check(args.v);
    if (tiles_.bias_stages > 0) bias_rows(args, 0).check(args.bias);
  }

 private:
  enum { kTranspose, kMerge, kFirstVariant };

  // The workspace holds transposed values, carried O, partial O and partial stats.
  size_t own_workspace_size() const override {
    return transposed_bytes_ +
           (carried_floats_ + partial_rows() * (problem_.args.head_dim_v + 1)) * sizeof(float);
  }

  std::vector<KernelSource> own_sources() const override {
    const std::string helpers = "#include \"hopper/attention/forward_helpers.cuh\"\n";
    std::vector<KernelSource> sources{{"hipdnn_hopper_transpose_values", helpers},
                                      {"hipdnn_hopper_attention_merge", helpers}};
    for (const ForwardTiles& tiles : variants_) sources.push_back(source_of(tiles));
    return sources;
  }

  KernelSource source_of(const ForwardTiles& tiles) const {
    const AttentionArgs& args = problem_.args;
    const ConfigText config = attention_config(problem_, target_)
                                  .set("output_type", args.o.type)
                                  .set("key_alignment", key_alignment(tiles))
                                  .set("consumers", tiles.consumers)
                                  .set("sharers", tiles.sharers)
                                  .set("block_n", tiles.block_n)
                                  .set("width_o", tiles.width_o)
                                  .set("stages", tiles.stages)
                                  .set("one_ring", tiles.one_ring)
                                  .set("query_stages", tiles.query_stages)
                                  .set("bias_stages", tiles.bias_stages)
                                  .set("quick_steps", tiles.quick_steps)
                                  .set("rough_weights", tiles.rough_weights)
                                  .set("carries_in_shared", tiles.carries_in_shared);
    return {"hipdnn_hopper_attention_forward",
            wgmma_text(args.q.type, {tiles.block_n, tiles.width_o}) +
                config.including("hopper/attention/forward.cuh"),
            unsigned(target_.shared_bytes)};
  }

  void launch(const AttentionArgs& args, std::byte* workspace, Stream stream) const override {
    u8* strips = reinterpret_cast<u8*>(workspace);
    ForwardParams params{.q = q_.map(args.q),
                         .k = k_.map(args.k),
                         .schedule = schedule_,
                         .packed_heads = partition_.packed_heads,
                         .packed_heads_reciprocal = ceil_div(1 << 16, partition_.packed_heads),
                         .queries_per_consumer = q_.box_rows,
                         .page_rows_k = k_.box_rows,
                         .page_rows_v = v_.box_rows,
                         .first_split_row = first_split_row_,
                         .split_rows = split_rows_,
                         .value_strips = strips,
                         .padded_keys = padded_keys_,
                         .args = args};
    if (transposed_bytes_ == 0) params.v = v_.map(args.v);
    if (tiles_.bias_stages > 0) params.bias = bias_rows(args, tiles_.block_m()).map(args.bias);
    if (dynamic_) params.schedule.counter = tile_counter_for(stream);
    float* floats = reinterpret_cast<float*>(workspace + transposed_bytes_);
    params.carried_o = floats;
    if (split_rows_ > 0) {
      params.partial_o = floats + carried_floats_;
      params.partial_stats = params.partial_o + partial_rows() * args.head_dim_v;
    }

    for (const TensorArg* amax : {&args.amax_s, &args.amax_o}) {
      if (amax->present()) gpu_->fill_zero(amax->data, sizeof(float), stream);
    }
    if (transposed_bytes_ > 0) {
      gpu_->launch(kernels_[kTranspose],
                   {.blocks = unsigned(transposed_bytes_ / args.head_dim_v / kTransposedKeys),
                    .threads = 128},
                   TransposeParams{strips, padded_keys_, args}, stream);
    }
    gpu_->launch(kernels_[kFirstVariant + partition_.variant],
                 persistent_shape(schedule_.total, tiles_.consumers, transposed_bytes_ > 0), params,
                 stream);
    if (split_rows_ > 0) {
      // Few rows spread over the multiprocessors. Many share blocks, which take time to start.
      const int rows =
          std::clamp(split_rows_ / target_.multiprocessors, 1, std::max(1, 512 / args.head_dim_v));
      gpu_->launch(kernels_[kMerge],
                   {.blocks = unsigned(ceil_div(split_rows_, rows)),
                    .threads = unsigned(rows * args.head_dim_v / 4),
                    .overlaps_previous = true},
                   params, stream);
    }
  }

  size_t partial_rows() const { return size_t(split_rows_) * partition_.splits; }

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
  int key_alignment(const ForwardTiles& tiles) const {
    if (problem_.has(kBlockMask | kPaged)) return tiles.block_n;
    return problem_.has(kDropoutGenerator) || tiles.bias_stages > 0 || is_fp8(problem_.args.v.type)
               ? 16
               : 1;
  }

  const std::vector<ForwardTiles> variants_;
  const Partition partition_;
  const ForwardTiles tiles_;
  Schedule schedule_;
  bool dynamic_;
  size_t transposed_bytes_ = 0, carried_floats_ = 0;
  int64_t first_split_row_ = 0;
  int split_rows_ = 0, padded_keys_ = 0;
  RowsLayout q_, k_, v_;
};

}  // namespace

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs) {
  return std::make_unique<ForwardStep>(problem, target, knobs);
}

}  // namespace hipdnn::hopper
