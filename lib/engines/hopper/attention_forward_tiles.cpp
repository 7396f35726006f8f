#include "engines/hopper/attention_forward_tiles.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "engines/hopper/attention_layout.hpp"

namespace hipdnn::hopper {
namespace {

// The time of a partition on the busiest multiprocessor, in units of two consumers' step over 128
// keys.
double cost_of(const AttentionProblem& problem, const Target& target, const ForwardTiles& tiles,
               const Partition& partition) {
  const AttentionArgs& args = problem.args;
  // Head dim 64 on an H100: two consumers reach 463 TFLOP/s and three 556. A lone one was not timed
  // apart, but decodes 1 to 4% faster than two.
  constexpr double kStepOfConsumers[] = {0.8, 1, 1.25};
  const double step = kStepOfConsumers[tiles.consumers - 1] * tiles.block_n / 128;
  const double keys = std::min<double>(
      args.seq_len_kv, double(args.left_bound) + args.right_bound + tiles.block_m());
  const double fill =
      std::min(1.0, double(args.seq_len_q) * partition.packed_heads / tiles.block_m());
  // Opening a tile takes about half a step; writing and merging its float32 rows, four.
  const bool split = partition.splits > 1;
  const double tile =
      std::ceil(keys / tiles.block_n / partition.splits) * step + 0.5 + (split ? 4 * fill : 0);
  const double tiles_each = double(args.batch) * (args.heads_q / partition.packed_heads) *
                            partition.tiles_per_line * partition.splits / target.multiprocessors;
  // The second term prefers, of two that finish together, the one that reads K and V less often.
  return (std::ceil(tiles_each) + 0.25 * tiles_each) * tile + (split ? 2 : 0);
}

}  // namespace

std::vector<ForwardTiles> forward_variants(const AttentionProblem& problem) {
  const AttentionArgs& args = problem.args;
  const int widest = std::max(args.head_dim_qk, args.head_dim_v);
  ForwardTiles tiles{.width_o = round_up(args.head_dim_v, 32),
                     .bias_stages = loads_bias_by_tma(problem) ? 2 : 0};
  const bool needs_registers =
      problem.has(kBias | kDropoutGenerator | kAlibi | kSoftcap | kSink | kAmax);
  std::vector<ForwardTiles> variants;
  if (is_fp8(args.q.type)) {
    if (widest <= 128) {
      tiles.query_stages = 2;
      tiles.stages = 4;
      if (!needs_registers) {
        tiles.consumers = 3;
        tiles.block_n = args.head_dim_v <= 64 ? 128 : 96;
      }
    } else if (args.head_dim_v > 128) {
      tiles.block_n = 64;
    }
    variants = {tiles};
  } else if (widest > 256) {
    tiles.sharers = 2;
    tiles.width_o = round_up(args.head_dim_v / 2, 64);
    tiles.block_n = 32;
    variants = {tiles};
  } else if (widest > 64) {
    // Blocks of 80 keys at head dim 256, and 176 at 128, measured no faster on an H100.
    if (args.head_dim_qk > 192 || args.head_dim_v > 128) tiles.block_n = 64;
    variants = {tiles};
  } else {
    // Softmax takes as long as the products here, and a third consumer hides more of it.
    tiles.query_stages = 2;
    tiles.stages = 4;
    variants = {tiles};
    tiles.consumers = 3;
    if (!needs_registers && !problem.has(kBlockMask | kPaged)) variants.push_back(tiles);
  }
  if (!is_fp8(args.q.type) && tiles.sharers == 1) {
    // For a few queries, as in decoding.
    tiles.consumers = 1;
    tiles.stages = 2;
    variants.push_back(tiles);
  }
  return variants;
}

Partition choose_partition(const AttentionProblem& problem, const Target& target,
                           const std::vector<ForwardTiles>& variants) {
  const AttentionArgs& args = problem.args;
  // These index their data by a tile's one head.
  const bool packs = !problem.has(kDropoutGenerator | kBlockMask) && !loads_bias_by_tma(problem);
  const int group = packs ? std::gcd(args.heads_q / args.heads_k, args.heads_q / args.heads_v) : 1;
  constexpr double kWorthwhile = 0.97;

  Partition best{};
  double least = std::numeric_limits<double>::infinity();
  for (size_t variant = 0; variant < variants.size(); ++variant) {
    const ForwardTiles& tiles = variants[variant];
    for (int packed = 1; packed <= std::min(group, 64); ++packed) {
      if (group % packed != 0) continue;
      Partition partition{variant, packed,
                          ceil_div(args.seq_len_q, tiles.block_m() / 64 * (64 / packed)), 1};
      // Splits cost memory for each row, so only a few tiles are ever split. An amax needs whole
      // rows.
      const double count = double(args.batch) * (args.heads_q / packed) * partition.tiles_per_line;
      const double most_splits =
          problem.has(kAmax) ? 1 : std::clamp(4 * target.multiprocessors / count, 1.0, 128.0);
      for (; partition.splits <= most_splits; ++partition.splits) {
        const double cost = cost_of(problem, target, tiles, partition);
        if (cost < least * kWorthwhile) {
          least = cost;
          best = partition;
        }
      }
    }
  }
  return best;
}

}  // namespace hipdnn::hopper
