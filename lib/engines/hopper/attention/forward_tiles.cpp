#include "engines/hopper/attention/forward_tiles.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engines/hopper/attention/layout.hpp"

namespace hipdnn::hopper {
namespace {

constexpr int kMostSplits = 128;

double tile_count(const AttentionArgs& args, const Partition& partition) {
  return double(args.batch) * (args.heads_q / partition.packed_heads) * partition.tiles_per_line;
}

// The time of a partition on the busiest multiprocessor, in units of two consumers' step over 128
// keys.
double cost_of(const AttentionProblem& problem, const Target& target, const ForwardTiles& tiles,
               const Partition& partition) {
  const AttentionArgs& args = problem.args;
  const double step = tiles.step_time * tiles.block_n / 128;
  const double keys = std::min<double>(
      args.seq_len_kv, double(args.left_bound) + args.right_bound + tiles.block_m());
  const double fill =
      std::min(1.0, double(args.seq_len_q) * partition.packed_heads / tiles.block_m());
  // Opening a tile takes about half a step; writing and merging its float32 rows, four.
  const bool split = partition.splits > 1;
  const double whole = std::ceil(keys / tiles.block_n) * step + 0.5;
  const double part =
      std::ceil(keys / tiles.block_n / partition.splits) * step + 0.5 + (split ? 4 * fill : 0);
  const double wholes_each = partition.whole_tiles / target.multiprocessors;
  const double parts_each = (tile_count(args, partition) - partition.whole_tiles) *
                            partition.splits / target.multiprocessors;
  // The second term prefers, of two that finish together, the one that reads K and V less often.
  return wholes_each * whole + std::ceil(parts_each) * part +
         0.25 * (wholes_each * whole + parts_each * part) + (split ? 2 : 0);
}

// Of the variants from `first` to before `end`.
Partition cheapest_partition(const AttentionProblem& problem, const Target& target,
                             const std::vector<ForwardTiles>& variants, size_t first, size_t end) {
  const AttentionArgs& args = problem.args;
  // These index their data by a tile's one head.
  const bool packs = !problem.has(kDropoutGenerator | kBlockMask) && !loads_bias_by_tma(problem);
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
      if (group % packed != 0) continue;
      const int queries = variants[variant].block_m() / 64 * (64 / packed);
      Partition partition{variant, packed, ceil_div(args.seq_len_q, queries)};
      consider(partition, 0.97);
      if (problem.has(kAmax)) continue;  // which needs whole rows

      // Splits cost memory for each row, so only a few tiles are ever split.
      const double count = tile_count(args, partition);
      const double most_splits = std::min(4 * target.multiprocessors / count, double(kMostSplits));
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

}  // namespace

std::vector<ForwardTiles> forward_variants(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  const int widest = std::max(args.head_dim_qk, args.head_dim_v);
  ForwardTiles tiles{.width_o = args.head_dim_v,
                     .bias_stages = loads_bias_by_tma(problem) ? 2 : 0,
                     .quick_steps = !problem.has(kBias | kAlibi | kSoftcap | kBlockMask |
                                                 kDropoutGenerator | kAmax)};
  const bool needs_registers =
      problem.has(kBias | kDropoutGenerator | kAlibi | kSoftcap | kSink | kAmax);
  if (is_fp8(args.q.type)) {
    tiles.carries_in_shared = args.head_dim_v <= 128;
    tiles.rough_weights = widest <= 128 && args.q.type == DataType::FP8_E4M3 && tiles.quick_steps &&
                          !problem.has(kStats);
    if (args.head_dim_v > 128) tiles.block_n = 64;
    if (widest <= 128) {
      tiles.stages = 3;
      tiles.query_stages = needs_registers || args.head_dim_v <= 96 ? 2 : 1;
      if (!needs_registers) {
        tiles.consumers = 3;
        tiles.stages = 4;
        tiles.one_ring = true;
        tiles.block_n = args.head_dim_v <= 64 ? 128 : 96;
        tiles.step_time = 1.25;
      }
    }
    return {tiles};
  }
  if (widest > 256) {
    tiles.sharers = 2;
    tiles.width_o = round_up(args.head_dim_v / 2, 64);
    tiles.block_n = 32;
    return {tiles};
  }

  // Blocks of 80 keys at head dim 256, and 176 at 128, measured no faster on an H100.
  if (args.head_dim_qk > 192 || args.head_dim_v > 128) tiles.block_n = 64;
  if (widest <= 64) {
    tiles.query_stages = 2;
    tiles.stages = 4;
  }
  std::vector<ForwardTiles> variants{tiles};

  // A third consumer hides more of the softmax. At head dim 128 that gains less than its taller
  // tiles waste along a band's edge.
  if (!needs_registers && !problem.has(kBlockMask | kPaged) &&
      widest <= (problem.has(kLeftBound | kRightBound) ? 96 : 128)) {
    ForwardTiles& three = variants.emplace_back(tiles);
    three.consumers = 3;
    three.block_n = widest <= 64 ? 128 : widest <= 96 ? 96 : 80;
    three.step_time = widest <= 64 ? 1.25 : widest <= 96 ? 1.3 : 1.43;
    three.query_stages = widest <= 96 ? 2 : 1;
    three.stages = three.block_n == 96 ? 2 : 4;
    three.one_ring = widest <= 64;
    // These would then spill.
    if (problem.has(widest <= 64 ? kLeftBound | kLengths : kLeftBound)) three.quick_steps = false;
  }

  // For a few queries, as in decoding, which one consumer does 1 to 4% faster than two.
  tiles.consumers = 1;
  tiles.stages = 2;
  tiles.step_time = 0.8;
  variants.push_back(tiles);
  return variants;
}

Partition choose_partition(const AttentionProblem& problem, const Target& target,
                           const std::vector<ForwardTiles>& variants, const Knobs& knobs,
                           Choices& choices) {
  const AttentionArgs& args = problem.args;
  Partition partition = cheapest_partition(problem, target, variants, 0, variants.size());
  const size_t variant = choices.tile(knobs, variants.size(), partition.variant);
  if (variant != partition.variant)
    partition = cheapest_partition(problem, target, variants, variant, variant + 1);

  const double rows = double(args.batch) * args.heads_q * args.seq_len_q;
  const double most =
      problem.has(kAmax)
          ? 1
          : std::min<double>({kMostSplits, (1 << 30) / rows,
                              std::ceil(double(args.seq_len_kv) / variants[variant].block_n)});
  partition.splits = choices.splits(knobs, int(most), partition.splits);
  if (partition.splits == knobs.splits) partition.whole_tiles = 0;
  return partition;
}

}  // namespace hipdnn::hopper
