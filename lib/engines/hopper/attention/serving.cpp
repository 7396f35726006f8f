// Plans and launches kernels/hopper/attention/serving.cuh. The host knows no length, so it only
// picks the kernel, packs the heads, and leaves room for whatever the device decides.
#include <algorithm>
#include <numeric>

#include "engines/hopper/attention/forward_tiles.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/attention/step.hpp"
#include "engines/hopper/attention/tile_counters.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

bool has_fp8_cache(const AttentionArgs& args) { return is_fp8(args.k.type); }

// That load K, and as many for V. With a fourth warpgroup, ptxas has too few registers for a wide
// O.
int cache_warps(const AttentionArgs& args) {
  return !has_fp8_cache(args) ? 1 : args.head_dim_v <= 128 ? 4 : 2;
}

// Query heads that share K and V.
int group_of(const AttentionArgs& args) {
  return std::gcd(args.heads_q / args.heads_k, args.heads_q / args.heads_v);
}

// As in MLA, V may be the first columns of K. Only the pointers of a call can tell.
bool may_share_kv(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  return !problem.has(kDropoutGenerator | kBias) && args.head_dim_qk > 256 &&
         args.head_dim_qk >= round_up(args.head_dim_v, 128) && args.heads_k == args.heads_v &&
         std::equal(args.k.stride, args.k.stride + 4, args.v.stride) &&
         args.paging_k.pages == args.paging_v.pages &&
         args.paging_k.page_size == args.paging_v.page_size &&
         std::equal(args.page_table_k.stride, args.page_table_k.stride + 4,
                    args.page_table_v.stride);
}

ForwardTiles tiles_for(const AttentionProblem& problem, const Target& target, int consumers,
                       bool shares_kv) {
  const AttentionArgs& args = problem.args;
  ForwardTiles tiles{.consumers = consumers,
                     .width_o = args.head_dim_v,
                     .quick_steps = takes_quick_steps(problem),
                     .shares_kv = shares_kv,
                     .value_type = has_fp8_cache(args) ? DataType::HALF : args.q.type};
  if (args.head_dim_qk > (has_fp8_cache(args) ? 128 : 192) || args.head_dim_v > 128)
    tiles.block_n = 64;
  const int widest = std::max(args.head_dim_qk, args.head_dim_v);
  if (widest > 256) {
    tiles.column_splits = 2;
    tiles.block_n = shares_kv ? 64 : 32;
    tiles.width_o = round_up(args.head_dim_v / 2, 64);
  }
  if (consumers == 2 && tiles.width_o > 192) tiles.quick_steps = false;  // or it would spill
  // Loads into registers wait in L1, which has what shared memory leaves.
  const int room = target.shared_bytes - (has_fp8_cache(args) ? 64 << 10 : 0);
  const auto grow = [&](int& stages, int most) {
    while (++stages <= most && forward_shared_bytes(problem, tiles) <= room) continue;
    --stages;
  };
  if (consumers == 3 && widest > 64) {
    tiles.block_n = 80;
    grow(tiles.stages, 4);
  }
  grow(tiles.query_stages, 2);
  stage_output_if_it_fits(problem, room, tiles);
  // On an H100, decoding is 2 to 6% slower with more than two 16-bit blocks in flight.
  if (consumers > 1 || has_fp8_cache(args)) grow(tiles.stages, 4);
  if (has_fp8_cache(args)) tiles.stages -= tiles.stages % 2;  // each of two teams has its own
  return tiles;
}

// In order of their consumers.
std::vector<ForwardTiles> serving_variants(const AttentionProblem& problem, const Target& target,
                                           const Knobs& knobs) {
  const AttentionArgs& args = problem.args;
  const int widest = std::max(args.head_dim_qk, args.head_dim_v);
  const bool is_wide = widest > 256;
  if (has_fp8_cache(args) && is_wide) unsupported("an FP8 cache has head dims up to 256");
  if (has_fp8_cache(args)) return {tiles_for(problem, target, 1, false)};
  if (is_wide || problem.is_batch_invariant(knobs)) return {tiles_for(problem, target, 2, false)};
  std::vector variants{tiles_for(problem, target, 1, false), tiles_for(problem, target, 2, false)};
  if (widest <= 128 && takes_quick_steps(problem) && !problem.has(kSink | kLeftBound))
    variants.push_back(tiles_for(problem, target, 3, false));
  return variants;
}

// One consumer suits a few queries. A third hides more of the softmax, but its taller tiles pay
// only in a batch that is mostly long prompts.
int suitable_consumers(const AttentionArgs& args, const Target& target) {
  if (int64_t(args.seq_len_q) * std::min(group_of(args), 64) <= 64) return 1;
  const double queries = double(args.stored_batch()) * args.tokens_q;
  const double tiles_each = queries * args.heads_q / 128 / target.multiprocessors;
  return queries >= 256.0 * args.batch && tiles_each >= (args.head_dim_v <= 64 ? 3 : 8) ? 3 : 2;
}

class ServingStep : public AttentionStep {
 public:
  ServingStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs)
      : AttentionStep(problem, RewrittenInputs(problem), target, knobs),
        variants_(serving_variants(problem, target, knobs)) {
    const AttentionArgs& args = problem.args;
    const size_t best = std::min<size_t>(suitable_consumers(args, target), variants_.size()) - 1;
    variant_ = choices.tile(knobs, variants_.size(), best);
    if (may_share_kv(problem)) variants_.push_back(tiles_for(problem, target, 2, true));
    const ForwardTiles& tiles = variants_[variant_];

    pack_heads(tiles, problem.is_batch_invariant(knobs));
    lay_out_caches();
    const int lines = plan_.schedule.heads, queries = int(plan_.tile_queries.value);
    const double most_tiles =
        (double(args.stored_batch()) * args.tokens_q / queries + args.batch) * lines;
    const double most_blocks =
        double(args.batch) * lines * (args.length_limit_kv / tiles.block_n + 1);
    if (most_tiles > 1 << 25) unsupported("attention has more than 2^25 tiles of work");

    // A split sum depends on the rest of the batch, and a short one gains less than merging costs.
    const int64_t keys = std::min<int64_t>(args.length_limit_kv,
                                           int64_t(args.left_bound) + args.right_bound + queries);
    const bool may_split =
        !problem.is_batch_invariant(knobs) && most_blocks < 1 << 30 && keys > tiles.block_n;
    const int splits = may_split && keys > 4 * tiles.block_n ? 2 : 1;
    if (choices.splits(knobs, may_split ? target.multiprocessors : 1, splits) > 1 && may_split) {
      plan_.split_rows = std::min(tiles.block_m(), std::min(args.tokens_q, queries) * q_.box_heads);
      plan_.split_slots = args.seq_len_q > queries ? 3 * target.multiprocessors : 0;
    }
    draws_ = plan_.split_rows == 0 || args.tokens_q > queries;
    blocks_ = int(std::min<double>(target.multiprocessors,
                                   most_tiles * (plan_.split_rows ? keys / tiles.block_n + 1 : 1)));
    form_gangs();
    if (slots() > 0) plan_merge();
  }

 private:
  void pack_heads(const ForwardTiles& tiles, bool is_invariant) {
    const AttentionArgs& args = problem_.args;
    const int group = problem_.has(kDropoutGenerator) ? 1 : group_of(args);
    const auto box_rows = [&](int packed) {
      // TMA is slow to fill in rows that do not exist.
      return is_invariant ? 64 / packed : std::min(64 / packed, args.seq_len_q);
    };
    // The fewest tiles, if all sequences of a packed batch but one are decoding.
    const auto tiles_with = [&](int packed) {
      const int others = args.stored_batch() == args.batch ? 0 : args.batch - 1;
      const int queries = tiles.block_m() / 64 * (64 / packed);
      return args.heads_q / packed *
             double(others + ceil_div(std::max(args.tokens_q - others, 1), queries));
    };
    int best = 1;
    for (int packed = 2; packed <= std::min(group, 64); ++packed) {
      if (group % packed == 0 && (is_invariant || tiles_with(packed) <= tiles_with(best)))
        best = packed;
    }
    q_ = query_rows(problem_, args.head_dim_qk, box_rows(best));
    q_.box_heads = best;
    q_.check(args.q);
    q_.check(args.o);
    plan_.schedule.heads = args.heads_q / best;
    plan_.tile_queries = gpu::Divisor::of(tiles.block_m() / 64 * q_.box_rows);
    plan_.sharing_lines = group_of(args) / best;
    plan_.reads_once = plan_.sharing_lines == 1 && fills_lines(args);
  }

  void lay_out_caches() {
    const AttentionArgs& args = problem_.args;
    const bool is_paged = problem_.has(kPaged);
    if (args.page_table_k.present() != args.page_table_v.present())
      unsupported("K and V must both be paged, or neither");
    // A box fills whole groups of eight rows, which is the period of the swizzle.
    const bool suits_boxes = std::gcd(args.paging_k.page_size, args.paging_v.page_size) % 8 == 0 &&
                             !args.cache_leftpad.present();
    uses_boxes_ = !has_fp8_cache(args) && (!is_paged || suits_boxes);

    const auto lay_out = [&](int index, const TensorArg& tensor, int heads, int columns,
                             Paging paging) {
      if (!is_paged)
        paging = {problem_.has(kCacheRows) ? args.cache_entries : args.batch, args.tokens_kv};
      caches_[index] = {columns, heads, paging.pages, paging.page_size};
      caches_[index].check(tensor);
      const auto pitch = [&](int axis) {
        return u32(tensor.stride[axis] * bits_of(tensor.type) / 128);
      };
      plan_.caches[index] = {.page_size = gpu::Divisor::of(paging.page_size),
                             .pages = paging.pages,
                             .page_pitch = pitch(0),
                             .head_pitch = pitch(1),
                             .row_pitch = pitch(2)};
    };
    lay_out(0, args.k, args.heads_k, args.head_dim_qk, args.paging_k);
    lay_out(1, args.v, args.heads_v, args.head_dim_v, args.paging_v);
  }

  // What depends on the size of a block, which for MLA only the pointers decide.
  void map_caches(ServingParams& params, const ForwardTiles& tiles) const {
    const AttentionArgs& args = params.args;
    const int columns = args.head_dim_qk + (tiles.shares_kv ? 0 : args.head_dim_v);
    params.blocks_in_l2 =
        u32(target_.l2_bytes / (tiles.block_n * columns * bits_of(args.k.type) / 8));
    params.key_alignment = problem_.has(kDropoutGenerator) ? 16 : 1;
    for (int index = 0; uses_boxes_ && index < (tiles.shares_kv ? 1 : 2); ++index) {
      RowsLayout layout = caches_[index];
      layout.box_rows = tiles.block_n;
      if (problem_.has(kPaged)) {
        layout.box_rows = std::gcd(layout.rows, tiles.block_n);
        params.key_alignment = std::max(params.key_alignment, layout.box_rows);
      }
      params.caches[index].box_rows = layout.box_rows;
      layout.map(index == 0 ? args.k : args.v, params.maps, kMapK + index);
    }
  }

  // Lines that share K and V must run side by side, to read them from memory once. Neighbouring
  // heads share rows of DRAM: on an H100, gangs of four or eight read FP8 with 32 heads 1.4 times
  // as fast.
  void form_gangs() {
    const int lines = plan_.schedule.heads;
    int gang = plan_.sharing_lines <= blocks_ / 4 ? plan_.sharing_lines : 1;
    for (int wider = gang, step = gang; wider <= std::min(8, blocks_); wider += step) {
      if (lines % wider == 0) gang = wider;
    }
    plan_.gang = gpu::Divisor::of(gang);
    plan_.gangs = lines / gang;
  }

  // A thread should have one run of a tile that is cut in two, while all blocks fit the GPU at
  // once.
  void plan_merge() {
    const int runs = plan_.split_rows * problem_.args.head_dim_v / 8;
    merging_threads_ = std::clamp(round_up(runs, 32), 128, 256);
    const int most = std::max<int>(8 * target_.multiprocessors / slots(), 1);
    plan_.merging_blocks =
        gpu::Divisor::of(std::min<int>(ceil_div<int>(runs, merging_threads_), most));
  }

  size_t slots() const { return plan_.split_rows == 0 ? 0 : 2 * blocks_ + plan_.split_slots; }
  size_t partial_rows() const { return slots() * plan_.split_rows; }

  // The workspace holds partial O, its denominators and the slots' Parts.
  size_t attention_workspace_size() const override {
    return partial_rows() * (problem_.args.head_dim_v + 2) * sizeof(float) + slots() * sizeof(Part);
  }

  std::vector<KernelSource> attention_sources() const override {
    std::vector<KernelSource> sources;
    for (const ForwardTiles& tiles : variants_) {
      const int warps = cache_warps(problem_.args), teams = ceil_div(warps, 2);
      Target target = target_;
      target.shared_bytes = forward_shared_bytes(problem_, tiles);
      const ConfigText config = forward_config(problem_, target, tiles)
                                    .set("serves", true)
                                    .set("cache_type", problem_.args.k.type)
                                    .set("uses_boxes", uses_boxes_)
                                    .set("teams", teams)
                                    .set("team_warps", warps / teams);
      sources.push_back({"hipdnn_hopper_attention_serving",
                         problem_.program_text() + forward_wgmma(problem_, tiles) +
                             config.including("hopper/attention/serving.cuh"),
                         unsigned(target.shared_bytes),
                         &tiles != &variants_[variant_] && !tiles.shares_kv});
    }
    append(sources, {{"hipdnn_hopper_attention_merge_parts", kForwardHelpers}}, slots() == 0);
    return sources;
  }

  void launch(const AttentionArgs& args, const AttentionArgs&,
              const Invocation& invocation) const override {
    ServingParams params = plan_;
    params.args = args;
    const bool shares_kv = variants_.back().shares_kv && args.k.data == args.v.data &&
                           args.page_table_k.data == args.page_table_v.data;
    if (draws_) params.schedule.counter = tile_counter_for(invocation.stream);
    params.partial_o = reinterpret_cast<float*>(invocation.workspace);
    params.partial_sums =
        reinterpret_cast<RowSum*>(params.partial_o + partial_rows() * args.head_dim_v);
    params.parts = reinterpret_cast<Part*>(params.partial_sums + partial_rows());

    const size_t variant = shares_kv ? variants_.size() - 1 : variant_;
    const ForwardTiles& tiles = variants_[variant];
    set_query_rows(problem_, tiles, q_, params);
    map_caches(params, tiles);
    gpu_->launch(kernels_[variant],
                 {.blocks = unsigned(blocks_),
                  .threads = 128u * (1 + tiles.consumers + cache_warps(args) / 2),
                  .shared_bytes = unsigned(forward_shared_bytes(problem_, tiles))},
                 params, invocation.stream);
    if (slots() > 0) {
      gpu_->launch(kernels_.back(),
                   {unsigned(slots()) * plan_.merging_blocks.value, merging_threads_}, params,
                   invocation.stream);
    }
  }

  std::vector<ForwardTiles> variants_;
  size_t variant_;
  ServingParams plan_{};  // but for the pointers of a call
  RowsLayout q_, caches_[2];
  bool uses_boxes_;
  bool draws_;  // some tiles may be drawn from a counter
  int blocks_;
  unsigned merging_threads_ = 0;
};

}  // namespace

bool is_served(const AttentionProblem& problem, const Knobs& knobs) {
  const AttentionArgs& args = problem.args;
  if (problem.backward || bits_of(args.q.type) != 16 || problem.has(kBlockMask)) return false;
  if (problem.has(kPaged | kCacheRows | kScales) || has_fp8_cache(args)) return true;
  if (!problem.has(kLengths | kPacked) || loads_bias_by_tma(problem)) return false;
  // A training batch has about as many queries as keys, and gains from forward.cuh's taller tiles.
  const bool has_cache = args.lengths_kv.present() && args.bottom_right;
  return has_cache || knobs.deterministic || args.starts_q.present() != args.starts_kv.present() ||
         2 * args.tokens_q <= args.tokens_kv;
}

std::unique_ptr<Step> plan_serving(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs) {
  return std::make_unique<ServingStep>(problem, target, knobs);
}

}  // namespace hipdnn::hopper
