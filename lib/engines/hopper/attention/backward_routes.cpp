#include "engines/hopper/attention/backward_routes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/wgmma_text.hpp"
#include "program/score_program.hpp"

namespace hipdnn::hopper {
namespace {

int widest_head(const AttentionProblem& problem) {
  return std::max(problem.args.head_dim_qk, problem.args.head_dim_v);
}

bool folds_derivative(const AttentionProblem& problem) {
  return problem.has(kScoreDerivative) && !problem.has(kDropout | kDcaptures | kInParts);
}

// Wider heads leave no shared memory for these two, and nor do parts.
int staged_slots_of(const AttentionProblem& problem) {
  return widest_head(problem) <= 128 ? staged_slots(problem) : 0;
}

unsigned diagonal_terms(const AttentionProblem& problem, const Pass& pass) {
  const bool sums = problem.has(kDcaptures) && pass.finds_dk && widest_head(problem) <= 128;
  return sums ? problem.program->diagonal_terms() : 0;
}

// At least the size of backward_shared.cuh's Shared.
int shared_bytes_of(const AttentionProblem& problem, const Pass& pass) {
  const int a = shared_row_bytes(problem, problem.args.head_dim_qk),
            b = shared_row_bytes(problem, problem.args.head_dim_v);
  const int m = pass.block_m(), n = pass.block_n;
  const int terms = pass.owns_keys() ? round_up(12 * n, 128) : 0;
  const int staged = 4 * staged_slots_of(problem) * (m + n);
  const int padding = pass.sums_dq() && pass.result_stages == 0 ? 0 : 2048;  // after empty Buffers
  const int result = std::max(pass.finds_dv ? b : 0, pass.finds_dk || pass.finds_dq ? a : 0);
  return m * (pass.owned_stages * a + (pass.finds_dk || pass.finds_dq ? b : 0)) +
         2 * (n * a + terms + staged) + pass.stages_b * n * b + pass.result_stages * m * result +
         pass.bias_stages * 2 * m * (pass.owns_keys() ? n : round_up(n, 64)) +
         pass.sums_dq() * 4 * m * n + pass.adds_dq_atomically() * 4 * n * dq_width(problem.args) +
         (diagonal_terms(problem, pass) ? 256 * (n + 8) : 0) + 1024 + padding;
}

// Spare shared memory shortens the gap between tiles. A pass that sums dQ needs K to the very end.
void add_stages(const AttentionProblem& problem, const Target& target, Pass& pass) {
  const auto grow = [&](int& stages) {
    ++stages;
    if (shared_bytes_of(problem, pass) > target.shared_bytes) --stages;
  };
  if (problem.has(kInParts)) return;
  if (pass.sums_dq()) grow(pass.owned_stages);
  grow(pass.result_stages);
  if (pass.finds_dk && pass.finds_dv) grow(pass.result_stages);
}

// A step must lie within one block of a block mask.
int dividing_block(const AttentionProblem& problem, int block_n) {
  if (block_n == 96 && widest_head(problem) <= 64 && !problem.has(kScoreRuleFeatures | kDropout))
    return 128;
  return int(std::bit_floor(unsigned(block_n)));
}

// Parts take three times the shared memory, and each GEMM's sum needs registers of its own.
Route route_for_parts(const AttentionProblem& problem) {
  if (widest_head(problem) > 64) {
    return {{{.block_n = 32},
             {.finds_dk = true, .consumers = 1, .block_n = 32},
             {.finds_dv = true, .block_n = 32},
             {.finds_dq = true, .consumers = 1, .block_n = 32}}};
  }
  const int block_n = problem.score_traits().needs_registers ? 48 : 64;
  return {{{}, {.finds_dk = true, .finds_dv = true, .block_n = block_n}, {.finds_dq = true}}};
}

Route route_for_wide_heads(const AttentionProblem& problem) {
  const ScoreTraits traits = problem.score_traits();
  const AttentionArgs& args = problem.args;
  const int padded = round_up(args.head_dim_qk, 64) + round_up(args.head_dim_v, 64);
  if (args.head_dim_qk + args.head_dim_v <= 320 && args.head_dim_v <= 192 && padded <= 384 &&
      !traits.needs_registers) {
    // dK and dV just fit a thread's registers together, beside small blocks of scores.
    return {{{.finds_dk = true, .finds_dv = true, .block_n = 48},
             {.finds_dq = true, .block_n = args.head_dim_qk <= 192 && padded <= 320 ? 96 : 64}}};
  }
  const int block_n = traits.is_expensive ? 48 : 64;
  return {{{.finds_dk = true, .block_n = block_n, .stages_b = 1},
           {.finds_dv = true},
           {.finds_dq = true, .block_n = block_n, .stages_b = 1}}};
}

// Two passes, and then single ones.
std::vector<Route> routes_for_narrow_heads(const AttentionProblem& problem, const Knobs& knobs) {
  const ScoreTraits traits = problem.score_traits();
  const bool is_narrowest = widest_head(problem) <= 64;
  Pass keys{.finds_dk = true, .finds_dv = true};
  // On an H100 at head dim 128, a single pass is 5% faster with blocks of 80 queries than of 64.
  keys.block_n =
      is_narrowest ? (traits.needs_registers ? 96 : 128) : (traits.needs_registers ? 64 : 80);
  if ((traits.has_derivative && !folds_derivative(problem)) ||
      (problem.has(kBias) && !loads_bias_by_tma(problem)))
    keys.block_n = is_narrowest ? 64 : 48;
  const bool is_plain = !problem.has(kScoreRuleFeatures | kDropout) && staged_slots(problem) <= 4;
  std::vector<Route> routes{{{keys, {.finds_dq = true, .block_n = is_plain ? 128 : 64}}}};

  if (!is_narrowest) routes[0].passes[0].block_n = std::min(keys.block_n, 64);

  keys.finds_dq = true;
  if (!knobs.deterministic) routes.push_back({{keys}});
  if (!problem.has(kPacked | kBlockKinds) && !problem.args.lengths_q.present()) {
    keys.owns_lines = true;
    if (!is_narrowest) keys.block_n = std::min(keys.block_n, 64);
    routes.push_back({{keys}});
  }
  return routes;
}

// A block's sums and the queries that it reads again must stay in L2, and there must be lines
// enough to keep the multiprocessors busy.
bool suits_whole_lines(const AttentionProblem& problem, const Target& target) {
  const AttentionArgs& args = problem.args;
  const double waves = double(args.batch) * args.heads_k / target.multiprocessors;
  const double queries = double(args.heads_q / args.heads_k) * args.seq_len_q;
  if (args.seq_len_kv <= 128) return waves > 0.5 || queries <= 512;
  // Padding makes lines unequal, and then they take many waves to even out.
  return waves > 0.85 * std::ceil(waves) && (!problem.has(kKeyMask | kLengths) || waves > 7) &&
         8 * queries * dq_width(args) * target.multiprocessors <= 0.75 * target.l2_bytes;
}

// Most block masks are nearly causal.
bool has_shrinking_tiles(const AttentionProblem& problem) {
  return problem.has(kRightBound | kBlockKinds) && !problem.has(kLeftBound);
}

// Tiles of unequal length reach their group's next head at different times, and soon stream more
// heads at once than L2 has room for. On an H100, giving each head its own tiles made groups of 12
// run 1.5 times as fast, and groups of 4 about 5% slower.
bool drifts_out_of_l2(const AttentionProblem& problem) {
  return has_shrinking_tiles(problem) && problem.args.heads_q > 4 * problem.args.heads_k;
}

}  // namespace

std::vector<Route> backward_routes(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs) {
  std::vector<Route> routes;
  if (problem.has(kInParts)) {
    routes = {route_for_parts(problem)};
  } else if (widest_head(problem) > 128) {
    routes = {route_for_wide_heads(problem)};
  } else {
    routes = routes_for_narrow_heads(problem, knobs);
  }
  for (Route& route : routes) {
    for (Pass& pass : route.passes) {
      pass.bias_stages = loads_bias_by_tma(problem) ? 2 : 0;
      if (problem.has(kBlockKinds)) pass.block_n = dividing_block(problem, pass.block_n);
      add_stages(problem, target, pass);
    }
  }
  return routes;
}

// Summing dQ in the key pass saves two GEMMs of seven, but zeroing and converting atomic sums costs
// the same however few keys a query sees. The keys at which the two break even were measured
// on an H100. They are fewer for scores that are expensive to recompute, and more where dbias
// already keeps L2 busy with atomic sums.
size_t choose_route(const AttentionProblem& problem, const Target& target,
                    const std::vector<Route>& routes) {
  const AttentionArgs& args = problem.args;
  if (routes.back().key_pass().owns_lines && suits_whole_lines(problem, target))
    return routes.size() - 1;
  if (routes.size() == 1 || !routes[1].key_pass().adds_dq_atomically()) return 0;
  const Sequence longest{.q = {.length = args.seq_len_q},
                         .kv = {.length = args.seq_len_kv},
                         .diagonal = args.bottom_right ? args.seq_len_kv - args.seq_len_q : 0,
                         .left_bound = args.left_bound,
                         .right_bound = args.right_bound};
  const Range seen = longest.keys_seen_by(args.seq_len_q / 2, args.seq_len_q / 2);
  const double keys = (seen.end - seen.begin) * (problem.has(kBlockKinds) ? 0.5 : 1) *
                      (drifts_out_of_l2(problem) ? 0.8 : 1);
  if (problem.score_traits().is_expensive) return keys > (problem.has(kDbias) ? 3000 : 600);
  return keys > (dq_width(args) == 128 ? 1400 : 800);
}

KeyShares choose_key_shares(const AttentionProblem& problem, const Target& target, const Pass& pass,
                            const Knobs& knobs, Choices& choices) {
  const AttentionArgs& args = problem.args;
  const int group =
      pass.adds_dq_atomically() && drifts_out_of_l2(problem) ? 1 : args.heads_q / args.heads_k;
  const double tiles =
      double(args.batch) * (args.heads_q / group) * ceil_div(args.seq_len_kv, pass.block_m());
  const int blocks = ceil_div(args.seq_len_q, pass.block_n);
  // Splits cost memory for each row, so only a few tiles are ever split.
  int most = int(std::clamp<double>(6 * target.multiprocessors / tiles, 1, blocks));
  if (pass.owns_lines || problem.has(kPacked)) most = 1;

  // In steps. Opening a tile takes about one, writing float32 rows another, and the merge three.
  const auto cost = [&](int splits) {
    const double steps = double(group) * ceil_div(blocks, splits), extra = splits > 1 ? 2 : 1;
    const double waves = tiles * splits / target.multiprocessors;
    const double time = has_shrinking_tiles(problem)
                            ? std::max(steps + extra, waves * (0.6 * steps + extra))
                            : std::ceil(waves) * (steps + extra);
    return time + (splits > 1 ? 3 + waves / 2 : 0);
  };
  int best = 1;
  for (int splits = 2; splits <= most; ++splits) {
    if (cost(splits) < 0.95 * cost(best)) best = splits;
  }
  return {group, choices.splits(knobs, most, best)};
}

KernelSource backward_source(const AttentionProblem& problem, const Target& target,
                             const Pass& pass) {
  const AttentionArgs& args = problem.args;
  std::set<int> widths{pass.block_n, args.head_dim_qk, args.head_dim_v};
  if (pass.sums_dq() && dq_width(args) == 64) widths.insert(pass.block_n / 2);
  const int alignment = problem.has(kDropoutGenerator) || pass.bias_stages > 0 ? 16 : 1;
  const ConfigText config =
      attention_config(problem, target)
          .set("output_type", args.dq.type)
          .set("key_alignment", problem.has(kBlockKinds) ? pass.block_n : alignment)
          .set("diagonal_terms", diagonal_terms(problem, pass))
          .set("gradient_terms", problem.has(kDcaptures) ? problem.program->code().term_count : 0)
          .set("dq_width", dq_width(args))
          .set("folds_derivative", folds_derivative(problem))
          .set("finds_dq", pass.finds_dq)
          .set("finds_dk", pass.finds_dk)
          .set("finds_dv", pass.finds_dv)
          .set("owns_lines", pass.owns_lines)
          .set("consumers", pass.consumers)
          .set("block_n", pass.block_n)
          .set("staged_slots", staged_slots_of(problem))
          .set("owned_stages", pass.owned_stages)
          .set("result_stages", pass.result_stages)
          .set("stages_b", pass.stages_b)
          .set("bias_stages", pass.bias_stages);
  return {"hipdnn_hopper_attention_backward",
          problem.program_text() + wgmma_text(args.q.type, widths) +
              config.including("hopper/attention/backward_loads.cuh"),
          unsigned(target.shared_bytes)};
}

}  // namespace hipdnn::hopper
