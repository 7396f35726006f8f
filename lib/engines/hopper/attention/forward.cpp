// Plans and launches kernels/hopper/attention/forward_loads.cuh.
#include <algorithm>

#include "engines/hopper/attention/forward_tiles.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/attention/step.hpp"
#include "engines/hopper/attention/tile_counters.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

class ForwardStep : public AttentionStep {
 public:
  ForwardStep(const AttentionProblem& given, const Target& target, const Knobs& knobs)
      : AttentionStep(given, {given, knobs}, target, knobs),
        variants_(forward_variants(problem_, target, knobs)),
        partition_(choose_partition(problem_, target, variants_, knobs, choices)),
        tiles_(variants_[partition_.variant]) {
    const AttentionArgs& args = problem_.args;
    const int heads = args.heads_q / partition_.packed_heads;
    const int64_t kv_bytes =
        int64_t(args.seq_len_kv) *
        (stored_columns(problem_, args.head_dim_qk) + stored_columns(problem_, args.head_dim_v)) *
        bits_of(args.k.type) / 8;
    schedule_ = make_schedule(
        problem_, target,
        {.heads = heads,
         .tiles_per_line = partition_.tiles_per_line,
         .whole_tiles = partition_.whole_tiles,
         .splits = partition_.splits,
         .streamed_bytes_per_line = ceil_div<int64_t>(kv_bytes * args.heads_k, heads)});
    dynamic_ = is_dynamic(problem_, target, schedule_);
    if (partition_.splits > 1) {
      const int64_t line_rows = int64_t(args.tokens_q) * partition_.packed_heads;
      const int tile_rows = tiles_.block_m() / 64 * (64 - 64 % partition_.packed_heads);
      first_split_row_ = partition_.whole_tiles / partition_.tiles_per_line * line_rows +
                         int64_t(partition_.whole_tiles % partition_.tiles_per_line) * tile_rows;
      split_rows_ = int(args.stored_batch() * heads * line_rows - first_split_row_);
    }

    // TMA is slow to fill in rows that do not exist, so a box has no more than there are queries.
    const int queries = problem_.is_batch_invariant(knobs) ? 64 : args.seq_len_q;
    q_ = query_rows(problem_, args.head_dim_qk, std::min(64 / partition_.packed_heads, queries));
    q_.box_heads = partition_.packed_heads;
    k_ = key_rows(problem_, args.heads_k, args.head_dim_qk, tiles_.block_n);
    v_ = key_rows(problem_, args.heads_v, args.head_dim_v, tiles_.block_n);
    const bool reads_once = partition_.tiles_per_line == 1 && heads == args.heads_k;
    if (reads_once && fills_lines(args)) {
      // Evicting such lines first spares what else L2 holds, but streams 3% slower on an H100.
      const bool is_short = double(kv_bytes) * args.batch * heads < 4.0 * target.l2_bytes;
      k_.l2_use = v_.l2_use = is_short ? L2Use::evict_first : L2Use::evict_unchanged;
    }
    if (is_fp8(args.v.type)) {
      if (knobs.saves_workspace) unsupported("FP8 values are converted in the workspace");
      if (reads_once && queries * partition_.packed_heads < 64)
        unsupported("converting FP8 values does not pay for so few queries");
      // The last block may start at any strip.
      padded_keys_ = round_up(args.seq_len_kv + tiles_.block_n - 16, kConvertedKeys);
      converted_bytes_ = size_t(args.batch) * args.heads_v * args.head_dim_v * padded_keys_ *
                         bits_of(tiles_.value_type) / 8;
      if (transposes_values() && !tiles_.carries_in_shared)
        carried_floats_ = size_t(std::min(schedule_.total, target.multiprocessors)) *
                          tiles_.block_m() * tiles_.width_o;
    }
    q_.check(args.q);
    q_.check(args.o);
    k_.check(args.k);
    if (!transposes_values()) v_.check(values(args, nullptr));
    if (tiles_.bias_stages > 0) bias_rows(args, 0).check(args.bias);
  }

 private:
  enum { kConvert, kMerge, kFirstVariant };

  // The workspace holds converted values, carried O, partial O and its denominators.
  size_t attention_workspace_size() const override {
    return converted_bytes_ +
           (carried_floats_ + partial_rows() * (problem_.args.head_dim_v + 2)) * sizeof(float);
  }

  std::vector<KernelSource> attention_sources() const override {
    const char* convert =
        transposes_values() ? "hipdnn_hopper_transpose_values" : "hipdnn_hopper_widen_values";
    std::vector<KernelSource> sources;
    append(sources, {{convert, kForwardHelpers}}, converted_bytes_ == 0);
    append(sources, {{"hipdnn_hopper_attention_merge", kForwardHelpers}}, split_rows_ == 0);
    for (const ForwardTiles& tiles : variants_)
      append(sources, {source_of(tiles)}, &tiles != &variants_[partition_.variant]);
    return sources;
  }

  KernelSource source_of(const ForwardTiles& tiles) const {
    const ConfigText config = forward_config(problem_, target_, tiles)
                                  .set("serves", false)
                                  .set("key_alignment", key_alignment(tiles));
    return {"hipdnn_hopper_attention_forward",
            problem_.program_text() + forward_wgmma(problem_, tiles) +
                config.including("hopper/attention/forward_loads.cuh"),
            unsigned(target_.shared_bytes)};
  }

  void launch(const AttentionArgs& args, const AttentionArgs&,
              const Invocation& invocation) const override {
    std::byte* const workspace = invocation.workspace;
    const Stream stream = invocation.stream;
    u8* converted = reinterpret_cast<u8*>(workspace);
    ForwardParams params{.schedule = schedule_,
                         .first_split_row = first_split_row_,
                         .split_rows = split_rows_,
                         .value_strips = converted,
                         .padded_keys = padded_keys_,
                         .args = args};
    set_query_rows(problem_, tiles_, q_, params);
    k_.map(args.k, params.maps, kMapK);
    if (!transposes_values()) v_.map(values(args, converted), params.maps, kMapV);
    if (tiles_.bias_stages > 0)
      bias_rows(args, tiles_.block_m()).map(args.bias, params.maps, kMapBias);
    if (dynamic_) params.schedule.counter = tile_counter_for(stream);
    float* floats = reinterpret_cast<float*>(workspace + converted_bytes_);
    params.carried_o = floats;
    if (split_rows_ > 0) {
      params.partial_o = floats + carried_floats_;
      params.partial_sums =
          reinterpret_cast<RowSum*>(params.partial_o + partial_rows() * args.head_dim_v);
    }

    for (const TensorArg* amax : {&args.amax_s, &args.amax_o}) {
      if (amax->present()) gpu_->fill_zero(amax->data, sizeof(float), stream);
    }
    if (converted_bytes_ > 0) {
      gpu_->launch(kernels_[kConvert],
                   {.blocks = unsigned(args.batch * args.heads_v * (padded_keys_ / kConvertedKeys)),
                    .threads = 128},
                   ConvertParams{converted, padded_keys_, args}, stream);
    }
    gpu_->launch(kernels_[kFirstVariant + partition_.variant],
                 persistent_shape(schedule_.total, tiles_.consumers), params, stream);
    if (split_rows_ > 0) {
      // Few rows spread over the multiprocessors. Many share blocks, which take time to start.
      const int rows =
          std::clamp(split_rows_ / target_.multiprocessors, 1, std::max(1, 512 / args.head_dim_v));
      gpu_->launch(kernels_[kMerge],
                   {.blocks = unsigned(ceil_div(split_rows_, rows)),
                    .threads = unsigned(rows * args.head_dim_v / 4)},
                   params, stream);
    }
  }

  bool transposes_values() const { return is_fp8(tiles_.value_type); }

  // V as TMA reads it. `converted` is where its HALF copy lies, if it has one.
  TensorArg values(const AttentionArgs& args, u8* converted) const {
    if (converted_bytes_ == 0) return args.v;
    const i64 head_stride = i64(padded_keys_) * args.head_dim_v;
    return {.data = converted,
            .stride = {args.heads_v * head_stride, head_stride, args.head_dim_v, 1},
            .type = DataType::HALF};
  }

  size_t partial_rows() const { return size_t(split_rows_) * partition_.splits; }

  // Blocks of keys start at a multiple of this.
  int key_alignment(const ForwardTiles& tiles) const {
    if (problem_.has(kBlockMask)) return tiles.block_n;
    return problem_.has(kDropoutGenerator) || tiles.bias_stages > 0 || is_fp8(tiles.value_type) ? 16
                                                                                                : 1;
  }

  const std::vector<ForwardTiles> variants_;
  const Partition partition_;
  const ForwardTiles tiles_;
  Schedule schedule_;
  bool dynamic_;
  size_t converted_bytes_ = 0, carried_floats_ = 0;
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
