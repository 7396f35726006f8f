#include "engines/cpu/attention/tiling.hpp"

#include <algorithm>
#include <numeric>

#include "program/score_program.hpp"

namespace hipdnn::cpu {
namespace {

// These were tuned on a Zen 4 core at lengths from 200 to 2,000. Halving any costs up to 4%.
// Strips are a multiple of the micro-kernel's 6 rows, and short ones hug a causal mask's diagonal.
constexpr int kForwardStripRows = 24;
constexpr int kBackwardStripRows = 48;  // also the depth of the GEMMs for dK and dV
constexpr int kMostBlockRows = 768;
constexpr int kMostTileKeys = 512;
constexpr i64 kTileBytes = 640 << 10;  // K, V, dK and dV of a tile, in the second-level cache

constexpr int kFewestBlockRows = 48;
constexpr int kFewestTileKeys = 32;

// All workers' scratch together. Many cores get smaller tiles, and past that, fewer workers.
constexpr size_t kScratchBytes = 32 << 20;

constexpr double kMostBiasBytes = 4 << 20;  // that one worker sums

// Fewer multiply-adds than this, some 10 microseconds' worth, do not repay another thread.
constexpr double kWorkPerThread = 1 << 19;

// With this many tasks for each thread, the last to finish keeps the others waiting very little.
constexpr int kTasksPerThread = 4;

// The most keys that a query sees.
int band_width(const AttentionArgs& args) {
  return int(std::min<i64>(args.seq_len_kv, i64(args.left_bound) + args.right_bound + 1));
}

int useful_threads(const AttentionProblem& problem, int threads) {
  const AttentionArgs& args = problem.args;
  // Reading a key costs about as much as multiplying it by 8 queries.
  const double rows = double(args.heads_q) * args.seq_len_q + 8.0 * args.heads_k;
  const double work = args.batch * rows * band_width(args) *
                      (double(args.head_dim_qk) + args.head_dim_v) * (problem.backward ? 2.5 : 1);
  return int(std::clamp(work / kWorkPerThread, 1.0, double(threads)));
}

// A power of two, so that it divides a block of the block mask, unless one tile holds all keys.
int tile_keys(const AttentionProblem& problem, i64 bytes_per_key, int most) {
  int keys = problem.has(kBlockMask) ? std::min(most, kBlockMaskTile) : most;
  while (keys > kFewestTileKeys && keys * bytes_per_key > kTileBytes) keys /= 2;
  return std::min(keys, round_up(problem.args.seq_len_kv, kKeyAlignment));
}

// The knob's candidates are `widest`, then the powers of two below it.
int chosen_keys(int widest, const Knobs& knobs, Choices& choices) {
  std::vector<int> candidates{widest};
  for (int keys = kMostTileKeys; keys >= kFewestTileKeys; keys /= 2) {
    if (keys < widest) candidates.push_back(keys);
  }
  return candidates[choices.tile(knobs, candidates.size(), 0)];
}

// The largest divisor of `number` that is at most `limit`, which is positive.
int divisor_up_to(int number, int limit) {
  int divisor = std::min(number, limit);
  while (number % divisor != 0) --divisor;
  return divisor;
}

struct Limits {
  int workers, tile_keys, block_rows;
};

AttentionTiling forward_tiling(const AttentionProblem& problem, int element_bytes, Limits limits,
                               const Knobs& knobs, Choices& choices) {
  const AttentionArgs& args = problem.args;
  AttentionTiling tiling{.workers = limits.workers};
  const i64 bytes_per_key = (i64(args.head_dim_qk) + args.head_dim_v) * element_bytes;
  tiling.tile_keys =
      chosen_keys(tile_keys(problem, bytes_per_key, limits.tile_keys), knobs, choices);

  // Heads that share K and V go together, and read them once. A block mask differs from head to
  // head, so with one, a head that has a block's worth of queries goes alone.
  const int sharing = std::gcd(args.heads_q / args.heads_k, args.heads_q / args.heads_v);
  const bool by_mask_block = problem.has(kBlockMask) && args.seq_len_q >= kBlockMaskTile;
  tiling.heads = by_mask_block ? 1 : divisor_up_to(sharing, limits.block_rows);
  const i64 groups = i64(args.batch) * (args.heads_q / tiling.heads);

  // Smaller blocks make more tasks, but each converts the same keys again.
  const i64 wanted_tasks = limits.workers > 1 ? limits.workers * kTasksPerThread : 1;
  const i64 fewest_blocks = ceil_div(args.seq_len_q, limits.block_rows / tiling.heads);
  const i64 most_blocks = ceil_div(args.seq_len_q, ceil_div(kFewestBlockRows, tiling.heads));
  const i64 blocks = std::max(fewest_blocks, std::min(most_blocks, ceil_div(wanted_tasks, groups)));
  const int step = kForwardStripRows / std::gcd(kForwardStripRows, tiling.heads);
  const int even_share = int(ceil_div<i64>(args.seq_len_q, blocks));
  tiling.block_queries =
      std::min({round_up(even_share, step), limits.block_rows / tiling.heads, args.seq_len_q});
  const bool is_invariant = problem.is_batch_invariant(knobs);
  if (is_invariant)
    tiling.block_queries = std::min(limits.block_rows / tiling.heads, args.seq_len_q);
  if (by_mask_block) tiling.block_queries = kBlockMaskTile;
  tiling.strip_rows = std::min(kForwardStripRows, tiling.heads * tiling.block_queries);

  const i64 tasks = groups * ceil_div(args.seq_len_q, tiling.block_queries);
  const i64 most_splits = is_invariant ? 1 : std::max(1, band_width(args) / tiling.tile_keys);
  tiling.splits =
      choices.splits(knobs, most_splits, std::clamp<i64>(wanted_tasks / tasks, 1, most_splits));
  tiling.workers = int(std::min<i64>(tiling.workers, tasks * tiling.splits));
  return tiling;
}

// The share of the workers' time that equal tasks keep busy.
double occupancy(i64 tasks, i64 workers) {
  return double(tasks) / double(ceil_div(tasks, workers) * workers);
}

// AttentionTiling::bias_entries. A pass of its own for dBias adds about half to the time.
int bias_entries(const AttentionProblem& problem, const AttentionTiling& tiling,
                 int element_bytes) {
  const AttentionArgs& args = problem.args;
  if (!problem.has(kDbias) || problem.has(kPacked) || tiling.splits > 1) return 0;
  const int sizes[] = {args.batch, args.heads_q, args.seq_len_q, args.seq_len_kv};
  const auto is_summed = [&](int axis) { return sizes[axis] > 1 && args.d_bias.stride[axis] == 0; };
  const int entries = is_summed(0) ? args.batch : 1;
  const i64 tasks = i64(args.batch / entries) * (args.heads_q / tiling.heads);
  const double bytes = double(tiling.heads) * args.seq_len_q * args.seq_len_kv * element_bytes;
  const bool pays = occupancy(tasks, tiling.workers) > 0.7 && bytes <= kMostBiasBytes &&
                    bytes * tiling.workers <= kScratchBytes / 2;
  return pays && !is_summed(1) && !is_summed(2) && !is_summed(3) ? entries : 0;
}

AttentionTiling backward_tiling(const AttentionProblem& problem, int element_bytes, Limits limits,
                                const Knobs& knobs, Choices& choices) {
  const AttentionArgs& args = problem.args;
  AttentionTiling tiling{.workers = limits.workers};
  tiling.heads = std::lcm(args.heads_q / args.heads_k, args.heads_q / args.heads_v);
  tiling.block_queries = std::min(limits.block_rows, args.seq_len_q);
  tiling.strip_rows = std::min(kBackwardStripRows, args.seq_len_q);
  const i64 groups = i64(args.batch) * (args.heads_q / tiling.heads);

  // With few groups, narrower tiles let each split have at least two.
  const i64 wanted_splits = ceil_div<i64>(limits.workers, groups);
  while (wanted_splits > 1 && limits.tile_keys > 2 * kFewestTileKeys &&
         args.seq_len_kv < 2 * wanted_splits * limits.tile_keys) {
    limits.tile_keys /= 2;
  }
  const i64 bytes_per_key = (3ll * args.head_dim_qk + 2ll * args.head_dim_v) * element_bytes;
  tiling.tile_keys =
      chosen_keys(tile_keys(problem, bytes_per_key, limits.tile_keys), knobs, choices);

  // Each split converts its keys again in every round, so take more only for a clear gain.
  const i64 strips = i64(tiling.heads) * ceil_div(args.seq_len_q, tiling.strip_rows);
  const i64 most_splits =
      std::min<i64>({strips, ceil_div(args.seq_len_kv, tiling.tile_keys), limits.workers});
  tiling.splits = 1;
  for (int splits = 2; splits <= most_splits; ++splits) {
    if (occupancy(groups * splits, limits.workers) >
        1.1 * occupancy(groups * tiling.splits, limits.workers)) {
      tiling.splits = splits;
    }
  }
  tiling.splits = choices.splits(knobs, most_splits, tiling.splits);
  tiling.bias_entries = bias_entries(problem, tiling, element_bytes);
  if (!problem.has(kDbias))
    tiling.workers = int(std::min<i64>(limits.workers, groups * tiling.splits));
  return tiling;
}

}  // namespace

AttentionJob job_of(const AttentionProblem& problem, const AttentionArgs& args,
                    const AttentionTiling& tiling) {
  return {args, problem.features, tiling, problem.program ? problem.program->code() : ScoreCode{}};
}

AttentionTiling choose_tiling(const AttentionProblem& problem, const AttentionKernel& kernel,
                              int element_bytes, int threads, const Knobs& knobs,
                              Choices& choices) {
  const auto tile = problem.backward ? backward_tiling : forward_tiling;
  // Workers add to the gradients of captures in any order.
  const bool is_serial = knobs.saves_workspace || (knobs.deterministic && problem.has(kDcaptures));
  Limits limits{is_serial ? 1 : useful_threads(problem, threads), kMostTileKeys, kMostBlockRows};
  if (problem.is_batch_invariant(knobs)) limits.block_rows = 2 * kFewestBlockRows;  // the least
  for (;;) {
    choices = {};
    const AttentionTiling tiling = tile(problem, element_bytes, limits, knobs, choices);
    const WorkspaceBytes bytes = kernel.measure(job_of(problem, problem.args, tiling));
    // What backward shares is set by the tensors; what forward shares, by the number of tasks.
    const size_t scratch =
        tiling.workers * bytes.per_worker + (problem.backward ? 0 : bytes.shared);
    if (tiling.workers == 1 || scratch <= kScratchBytes) return tiling;
    if (limits.block_rows > 2 * kFewestBlockRows) {
      limits.block_rows /= 2;
      limits.tile_keys /= 2;
    } else {
      limits.workers = tiling.workers * 7 / 8;
    }
  }
}

}  // namespace hipdnn::cpu
