// The passes of Hopper attention backward, and the cost model that picks among them.
#pragma once

#include <vector>

#include "engines/step.hpp"
#include "problems/attention.hpp"
#include "runtime/config_text.hpp"
#include "runtime/target.hpp"

namespace hipdnn::hopper {

// One launch of the kernel, and what it is compiled for. With no gradient it finds coarse stats.
struct Pass {
  bool finds_dq = false, finds_dk = false, finds_dv = false;
  bool owns_lines = false;  // see dq_sums.cuh
  int consumers = 2, block_n = 64;
  int owned_stages = 1;  // of K, or of Q
  int stages_b = 2, bias_stages = 0, result_stages = 0;

  bool owns_keys() const { return finds_dk || finds_dv; }
  bool finds_stats() const { return !owns_keys() && !finds_dq; }
  bool sums_dq() const { return owns_keys() && finds_dq; }
  bool adds_dq_atomically() const { return sums_dq() && !owns_lines; }
  int block_m() const { return 64 * consumers; }
};

// A way to all the gradients. Its key passes have the same blocks of queries.
struct Route {
  std::vector<Pass> passes;

  const Pass& key_pass() const { return *std::ranges::find_if(passes, &Pass::owns_keys); }
};

// Those for a problem's head dims and features. All are compiled together, so that no later length
// has to wait for one.
std::vector<Route> backward_routes(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs);
size_t choose_route(const AttentionProblem& problem, const Target& target,
                    const std::vector<Route>& routes);

// How tiles that have the same keys share the queries: see KeySplits.
struct KeyShares {
  int tile_heads, splits;
};

KeyShares choose_key_shares(const AttentionProblem& problem, const Target& target, const Pass& pass,
                            const Knobs& knobs, Choices& choices);

// Of a query's dQ accumulator.
inline int dq_width(const AttentionArgs& args) { return args.head_dim_qk > 64 ? 128 : 64; }

KernelSource backward_source(const AttentionProblem& problem, const Target& target,
                             const Pass& pass);

}  // namespace hipdnn::hopper
