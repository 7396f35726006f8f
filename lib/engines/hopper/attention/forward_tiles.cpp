#include "engines/hopper/attention/forward_tiles.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/wgmma_text.hpp"

namespace hipdnn::hopper {
namespace {

constexpr int kMostSplits = 128;

double stored_rows(const AttentionArgs& args) {
  return double(args.stored_batch()) * args.heads_q * args.tokens_q;
}

double tile_count(const AttentionArgs& args, const Partition& partition) {
  return double(args.batch) * (args.heads_q / partition.packed_heads) * partition.tiles_per_line;
}

// Causal tiles even out, and a taller one wastes more at the diagonal. The units are cost_of()'s.
double cost_of_causal(const AttentionArgs& args, const Target& target, const ForwardTiles& tiles,
                      const Partition& partition) {
  const double queries = double(tiles.block_m()) / partition.packed_heads;
  const double keys = std::min<double>(
      args.right_bound + queries * (partition.tiles_per_line + 1) / 2, args.seq_len_kv);
  const double mean = tiles.step_time * (keys + (tiles.block_m() % tiles.block_n) / 2) / 128 +
                      tiles.consumers / 2.0;
  const double share = mean * tile_count(args, partition) / target.multiprocessors;
  const double longest = tiles.step_time * round_up(args.seq_len_kv, tiles.block_n) / 128 + 0.5;
  return std::max(longest, share) + 0.25 * share;
}

// The time of a partition on the busiest multiprocessor, in units of two consumers' step over 128
// keys.
double cost_of(const AttentionProblem& problem, const Target& target, const ForwardTiles& tiles,
               const Partition& partition) {
  const AttentionArgs& args = problem.args;
  if (problem.has(kRightBound) && !problem.has(kLeftBound) && args.seq_len_q == args.seq_len_kv &&
      partition.splits == 1)
    return cost_of_causal(args, target, tiles, partition);
  const double step = tiles.step_time * tiles.block_n / 128;
  const double keys = std::min<double>(
      args.seq_len_kv, double(args.left_bound) + args.right_bound + tiles.block_m());
  const double fill =
      std::min(1.0, double(args.seq_len_q) * partition.packed_heads / tiles.block_m());
  // Opening a tile takes about half a step; writing and merging its float32 rows, four.
  const bool split = partition.splits > 1;
  const double whole = std::ceil(keys / tiles.block_n) * step + 0.5;
  const double one_split =
      std::ceil(keys / tiles.block_n / partition.splits) * step + 0.5 + (split ? 4 * fill : 0);
  const double wholes_each = partition.whole_tiles / target.multiprocessors;
  const double splits_each = (tile_count(args, partition) - partition.whole_tiles) *
                             partition.splits / target.multiprocessors;
  // The second term prefers, of two that finish together, the one that reads K and V less often.
  return wholes_each * whole + std::ceil(splits_each) * one_split +
         0.25 * (wholes_each * (whole - 0.5) + splits_each * (one_split - 0.5)) + (split ? 2 : 0);
}

// Of the variants from `first` to before `end`.
Partition cheapest_partition(const AttentionProblem& problem, const Target& target,
                             const std::vector<ForwardTiles>& variants, size_t first, size_t end) {
  const AttentionArgs& args = problem.args;
  // These index their data by a tile's one head.
  const bool heads_share_block = problem.has(kBlockKinds) && args.block_mask.stride[1] == 0 &&
                                 args.length_limit_q <= kBlockMaskTile;
  const bool packs = !problem.has(kDropoutGenerator) &&
                     (!problem.has(kBlockMask) || heads_share_block) && !loads_bias_by_tma(problem);
  const int group = packs ? std::gcd(args.heads_q / args.heads_k, args.heads_q / args.heads_v) : 1;

  Partition best{};
  double least = std::numeric_limits<double>::infinity();
  // A later candidate is more elaborate, and must pay for that.
  auto consider = [&](const Partition& partition, double worthwhile) {
    const double cost = cost_of(problem, target, variants[partition.variant], partition);
    if (cost < least * worthwhile) {
      least = cost;
      best = partition;
    }
  };
  for (size_t variant = first; variant < end; ++variant) {
    for (int packed = 1; packed <= std::min(group, 64); ++packed) {
      if (group % packed != 0 || (packed > 1 && variants[variant].staged_slots > 0)) continue;
      const int queries = variants[variant].block_m() / 64 * (64 / packed);
      Partition partition{variant, packed, ceil_div(args.seq_len_q, queries)};
      consider(partition, 0.97);
      if (problem.has(kAmax)) continue;  // which needs whole rows

      // Splits cost memory for each row, so only a few tiles are ever split.
      const double count = tile_count(args, partition);
      const double stored_tiles = stored_rows(args) / variants[variant].block_m();
      const double most_splits =
          std::min(4 * target.multiprocessors / std::max(count, stored_tiles), double(kMostSplits));
      for (partition.splits = 2; partition.splits <= most_splits; ++partition.splits)
        consider(partition, 0.97);
      if (!has_even_tiles(problem) || count < target.multiprocessors || count > 1 << 30) continue;
      const int last_wave = int(count) % target.multiprocessors;
      partition.whole_tiles = int(count) - last_wave;
      for (partition.splits = 2; partition.splits <= 8; ++partition.splits) {
        if (last_wave * partition.splits <= 4 * target.multiprocessors) consider(partition, 0.985);
      }
    }
  }
  return best;
}

// A kernel for head dims up to `qk` and `v`. For each number of consumers, the first row that fits
// is compiled.
struct Row {
  int qk, v;
  int consumers, block_n, stages, query_stages;
  double step_time;
  bool one_ring = false;
  int column_splits = 1;
};

// A third consumer hides more of the softmax. A lone one is 1 to 4% faster for a few queries, as in
// decoding. Blocks of 80 keys at head dim 256, and 176 at 128, measured no faster on an H100.
// clang-format off
constexpr Row kRows[] = {
  // qk    v  consumers block_n stages query_stages step_time one_ring column_splits
    { 64,  64,    2,      128,    4,       2,         1.00},
    {192, 128,    2,      128,    2,       1,         1.00},
    {256, 256,    2,       64,    2,       1,         1.00},
    {576, 512,    2,       32,    2,       1,         1.00,    false,       2},
    { 64,  64,    3,      128,    4,       2,         1.25,    true},
    { 96,  96,    3,       96,    2,       2,         1.30},
    {128, 128,    3,       80,    4,       1,         1.43},
    { 64,  64,    1,      128,    2,       2,         0.80},
    {192, 128,    1,      128,    2,       1,         0.80},
    {256, 256,    1,       64,    2,       1,         0.80},
};

// For an FP8 P V. Here and below, only the very first row that fits is compiled.
constexpr Row kFp8Rows[] = {
    {128,  64,    3,      128,    4,       2,         1.25,    true},
    {128,  96,    3,       96,    4,       2,         1.25,    true},
    {128, 128,    3,       96,    4,       1,         1.25,    true},
    {128, 128,    2,      128,    3,       2,         1.00},
    {256, 128,    2,      128,    2,       1,         1.00},
    {256, 256,    2,       64,    2,       1,         1.00},
};

// For FLOAT, whose parts take three times the shared memory. 
constexpr Row kPartsRows[] = {
    { 64,  64,    2,       64,    2,       2,         3.00},
    {128, 128,    2,       32,    2,       1,         3.00},
    {256, 128,    1,       32,    1,       1,         3.00},
    {256, 256,    2,       32,    1,       1,         3.00,    false,       2},
};
// clang-format on

bool suits_three_consumers(const AttentionProblem& problem, const Row& row, bool is_fp8_gemm) {
  if (problem.score_traits().needs_registers || problem.has(kSink | kAmax | kBlockMask))
    return false;
  // At head dim 128 the taller tiles waste more along a band's edge than they gain.
  return is_fp8_gemm || row.qk < 128 || !problem.has(kBand);
}

// A second stage of Q makes tiles of only a few steps up to 10% faster on an H100.
void stage_queries_if_they_fit(const AttentionProblem& problem, const Target& target,
                               ForwardTiles& tiles) {
  const int stages = std::exchange(tiles.query_stages, 2);
  if (forward_shared_bytes(problem, tiles) > target.shared_bytes) tiles.query_stages = stages;
}

}  // namespace

bool takes_quick_steps(const AttentionProblem& problem) {
  const bool knows_full_blocks = problem.has(kBlockKinds) || !problem.has(kBlockMask | kMaskMod);
  return problem.score_traits().only_scales && knows_full_blocks &&
         !problem.has(kDropout | kAmax | kInParts);
}

int forward_shared_bytes(const AttentionProblem& problem, const ForwardTiles& tiles) {
  constexpr int kSmallParts = 3072;
  const int key = shared_row_bytes(problem, problem.args.head_dim_qk);
  const int value = shared_row_bytes(problem, tiles.width_o * tiles.column_splits);
  const int m = tiles.block_m(), n = tiles.block_n;
  return m * (tiles.query_stages * key + tiles.stages_output * value) +
         tiles.stages * n * (tiles.shares_kv ? key : key + value) + tiles.shares_kv * 128 * n +
         tiles.bias_stages * 2 * m * round_up(n, 64) +
         (tiles.stages + 1) * 4 * tiles.staged_slots * (m + n) + kSmallParts;
}

void stage_output_if_it_fits(const AttentionProblem& problem, int room, ForwardTiles& tiles) {
  tiles.stages_output = bits_of(problem.args.o.type) == 16 && tiles.consumers > tiles.column_splits;
  if (forward_shared_bytes(problem, tiles) > room) tiles.stages_output = false;
}

void set_query_rows(const AttentionProblem& problem, const ForwardTiles& tiles, const RowsLayout& q,
                    ForwardParams& params) {
  const AttentionArgs& args = params.args;
  const int packed = q.box_heads;
  q.map(args.q, params.maps, kMapQ);
  params.groups[0] = gpu::Divisor::of(args.heads_q / args.heads_k);
  params.groups[1] = gpu::Divisor::of(args.heads_q / args.heads_v);
  params.packed_heads = packed;
  params.packed_heads_reciprocal = ceil_div(1 << 16, packed);
  params.queries_per_consumer = q.box_rows;
  // A warp stores 16 rows. Those past the tile's last must lie past the sequence's end too.
  params.stores_by_tma = tiles.stages_output && 16 % packed == 0 &&
                         (q.box_rows * packed == 64 || !problem.has(kPacked));
  if (!params.stores_by_tma) return;
  const RowsLayout o{args.head_dim_v, q.heads, q.batch, q.rows, 16 / packed, packed};
  o.map(args.o, params.maps, kMapResult);
}

ConfigText forward_config(const AttentionProblem& problem, const Target& target,
                          const ForwardTiles& tiles) {
  return attention_config(problem, target)
      .set("output_type", problem.args.o.type)
      .set("consumers", tiles.consumers)
      .set("column_splits", tiles.column_splits)
      .set("block_n", tiles.block_n)
      .set("width_o", tiles.width_o)
      .set("stages", tiles.stages)
      .set("one_ring", tiles.one_ring)
      .set("query_stages", tiles.query_stages)
      .set("bias_stages", tiles.bias_stages)
      .set("staged_slots", tiles.staged_slots)
      .set("stages_output", tiles.stages_output)
      .set("quick_steps", tiles.quick_steps)
      .set("shares_kv", tiles.shares_kv)
      .set("value_type", tiles.value_type)
      .set("approximates_exp", tiles.approximates_exp)
      .set("carries_in_shared", tiles.carries_in_shared);
}

std::string forward_wgmma(const AttentionProblem& problem, const ForwardTiles& tiles) {
  const DataType type = problem.args.q.type;
  if (tiles.value_type == type) return wgmma_text(type, {tiles.block_n, tiles.width_o});
  return wgmma_text(type, {tiles.block_n}) + wgmma_text(tiles.value_type, {tiles.width_o});
}

std::vector<ForwardTiles> forward_variants(const AttentionProblem& problem, const Target& target,
                                           const Knobs& knobs) {
  const AttentionArgs& args = problem.args;
  const DataType value_type =
      is_fp8(args.q.type) && !knobs.approximate ? DataType::HALF : args.q.type;
  const bool is_fp8_gemm = is_fp8(value_type);
  const bool is_plain = takes_quick_steps(problem);

  std::vector<ForwardTiles> variants;
  std::span<const Row> rows = kRows;
  if (is_fp8_gemm) rows = kFp8Rows;
  if (problem.has(kInParts)) rows = kPartsRows;
  for (const Row& row : rows) {
    if (args.head_dim_qk > row.qk || args.head_dim_v > row.v) continue;
    if (row.consumers == 3 && !suits_three_consumers(problem, row, is_fp8_gemm)) continue;
    if (!variants.empty() && (rows.data() != kRows || variants.back().consumers == row.consumers))
      continue;
    const bool would_spill = row.consumers == 3 && !is_fp8_gemm &&
                             problem.has(row.qk == 64 ? kLeftBound | kLengths : kLeftBound);
    // The kernels for few queries must be able to pack heads.
    const bool stages_values = row.consumers > row.column_splits;
    variants.push_back({
        .consumers = row.consumers,
        .column_splits = row.column_splits,
        .block_n = row.block_n,
        .width_o = row.column_splits == 1 ? args.head_dim_v : round_up(args.head_dim_v / 2, 64),
        .stages = row.stages,
        .one_ring = row.one_ring,
        .query_stages = row.query_stages,
        .bias_stages = loads_bias_by_tma(problem) ? 2 : 0,
        .staged_slots = stages_values ? staged_slots(problem) : 0,
        .quick_steps = is_plain && !would_spill,
        .value_type = value_type,
        .approximates_exp =
            value_type == DataType::FP8_E4M3 && row.qk <= 128 && is_plain && !problem.has(kStats),
        .carries_in_shared = is_fp8_gemm && row.v <= 128,
        .step_time = row.step_time,
    });
    if (is_fp8(args.q.type)) continue;
    stage_output_if_it_fits(problem, target.shared_bytes, variants.back());
    if (variants.back().stages_output) stage_queries_if_they_fit(problem, target, variants.back());
  }
  return variants;
}

Partition choose_partition(const AttentionProblem& problem, const Target& target,
                           const std::vector<ForwardTiles>& variants, const Knobs& knobs,
                           Choices& choices) {
  const AttentionArgs& args = problem.args;
  if (problem.is_batch_invariant(knobs))
    return {0, 1, ceil_div(args.seq_len_q, variants[0].block_m())};
  Partition partition = cheapest_partition(problem, target, variants, 0, variants.size());
  const size_t variant = choices.tile(knobs, variants.size(), partition.variant);
  if (variant != partition.variant)
    partition = cheapest_partition(problem, target, variants, variant, variant + 1);

  const double most =
      problem.has(kAmax)
          ? 1
          : std::min<double>({kMostSplits, (1 << 30) / stored_rows(args),
                              std::ceil(double(args.seq_len_kv) / variants[variant].block_n)});
  partition.splits = choices.splits(knobs, int(most), partition.splits);
  if (partition.splits == knobs.splits) partition.whole_tiles = 0;
  return partition;
}

}  // namespace hipdnn::hopper
