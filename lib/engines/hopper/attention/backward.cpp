// Plans and launches kernels/hopper/attention/backward.cuh and the kernels around it.
#include <algorithm>
#include <bit>

#include "engines/gpu/attention/passes.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/attention/step.hpp"
#include "engines/hopper/attention/tile_counters.hpp"
#include "engines/hopper/wgmma_text.hpp"
#include "program/score_program.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

constexpr int kBlockM = 128;

// One launch of the kernel, and what it is compiled for.
struct Pass {
  bool finds_dq = false, finds_dk = false, finds_dv = false;
  int block_n = 64;
  int stages_b = 2, bias_stages = 0;

  bool owns_keys() const { return finds_dk || finds_dv; }
  bool sums_dq() const { return owns_keys() && finds_dq; }
};

// The ways to the gradients, for a problem's head dims and features. All are compiled together, so
// that no later length has to wait for one. Each starts with the pass that finds dK.
using Route = std::vector<Pass>;

bool folds_derivative(const AttentionProblem& problem) {
  return problem.has(kScoreDerivative) && !problem.has(kDropout | kDcaptures);
}

// A step must lie within one block of a block mask.
int dividing_block(const AttentionProblem& problem, int block_n) {
  const int widest = std::max(problem.args.head_dim_qk, problem.args.head_dim_v);
  if (block_n == 96 && widest <= 64 && !problem.has(kScoreRuleFeatures | kDropout)) return 128;
  return int(std::bit_floor(unsigned(block_n)));
}

std::vector<Route> routes_of(const AttentionProblem& problem, const Knobs& knobs) {
  const int widest = std::max(problem.args.head_dim_qk, problem.args.head_dim_v);
  const ScoreTraits traits = problem.score_traits();
  const bool needs_registers = traits.needs_registers;
  std::vector<Route> routes;
  const int padded_qk = round_up(problem.args.head_dim_qk, 64),
            padded_v = round_up(problem.args.head_dim_v, 64);
  if (widest > 128 && padded_qk + padded_v <= 320 && padded_v <= 192 && !needs_registers) {
    // dK and dV just fit a thread's registers together, beside small blocks of scores.
    routes = {{{.finds_dk = true, .finds_dv = true, .block_n = 48},
               {.finds_dq = true, .block_n = padded_qk <= 192 ? 96 : 64}}};
  } else if (widest > 128) {
    // dK and dV together would take all of a thread's registers.
    const int block_n = traits.is_expensive ? 48 : 64;
    routes = {{{.finds_dk = true, .block_n = block_n, .stages_b = 1},
               {.finds_dv = true},
               {.finds_dq = true, .block_n = block_n, .stages_b = 1}}};
  } else {
    // On an H100 at 4k and head dim 128, blocks of 80 queries gave 593 TFLOP/s and 64 gave 547.
    int block_n = widest <= 64 ? (needs_registers ? 96 : 128) : (needs_registers ? 64 : 80);
    if ((traits.has_derivative && !folds_derivative(problem)) ||
        (problem.has(kBias) && !loads_bias_by_tma(problem)))
      block_n = widest <= 64 ? 64 : 48;
    routes = {{{.finds_dk = true, .finds_dv = true, .block_n = block_n},
               {.finds_dq = true, .block_n = needs_registers ? 64 : 128}}};
    if (!knobs.deterministic)
      routes.push_back(
          {{.finds_dq = true, .finds_dk = true, .finds_dv = true, .block_n = block_n}});
  }
  for (Route& route : routes) {
    for (Pass& pass : route) {
      pass.bias_stages = loads_bias_by_tma(problem) ? 2 : 0;
      if (problem.has(kBlockKinds)) pass.block_n = dividing_block(problem, pass.block_n);
    }
  }
  return routes;
}

// Summing dQ in the key pass saves two GEMMs of seven, but zeroing and converting the sums costs
// the same however few keys a query sees. On an H100 the two break even at about 1,000 keys; the
// figure is halved for scores that are expensive to recompute.
size_t choose_route(const AttentionProblem& problem, const Target& target,
                    const std::vector<Route>& routes) {
  const Sequence longest{
      .q = {.length = problem.args.seq_len_q},
      .kv = {.length = problem.args.seq_len_kv},
      .diagonal = problem.args.bottom_right ? problem.args.seq_len_kv - problem.args.seq_len_q : 0,
      .left_bound = problem.args.left_bound,
      .right_bound = problem.args.right_bound};
  const int middle = longest.q.length / 2;
  const Range keys = longest.keys_seen_by(middle, middle);
  const int break_even = problem.score_traits().is_expensive ? 500 : 1000;
  // A few tiles of unequal length drift apart over a group's heads, and the sums then overflow L2.
  const double tiles =
      double(problem.args.batch) * problem.args.heads_k * problem.args.seq_len_kv / kBlockM;
  const bool drifts = problem.has(kRightBound) && problem.args.heads_q > problem.args.heads_k &&
                      tiles < 4 * target.multiprocessors;
  return keys.end - keys.begin > break_even && !drifts ? routes.size() - 1 : 0;
}

class BackwardStep : public AttentionStep {
 public:
  BackwardStep(const AttentionProblem& problem, const Target& target, const Knobs& knobs)
      : AttentionStep(problem, target, knobs),
        routes_(routes_of(problem, knobs)),
        route_(choices.tile(knobs, routes_.size(),
                            knobs.saves_workspace ? 0 : choose_route(problem, target, routes_))),
        passes_(routes_[route_]),
        refine_(problem, target) {
    const AttentionArgs& args = problem.args;
    if (args.heads_k != args.heads_v) unsupported("backward needs as many heads in k as in v");
    if (problem.has(kDstats) && args.dropout_scale.present())
      unsupported("dstats would be divided by dropout_scale, which may be 0");
    for (const TensorArg* tensor : {&args.q, &args.d_o}) query_rows(args, 0, 0).check(*tensor);
    for (const TensorArg* tensor : {&args.k, &args.v}) key_rows(args, 0, 0, 0).check(*tensor);
    if (loads_bias_by_tma(problem)) bias_rows(args, 0).check(args.bias);
    for (size_t earlier = 0; earlier < route_; ++earlier) first_pass_ += routes_[earlier].size();
    const int block = passes_[0].block_n;
    const int64_t blocks = args.starts_q.present()
                               ? packed_tiles(args.tokens_q, args.batch, block)
                               : int64_t(args.batch) * ceil_div(args.seq_len_q, block);
    if (double(args.heads_q) * blocks > 1 << 30)
      unsupported("attention has more than 2^30 tiles of work");
    query_blocks_ = unsigned(args.heads_q * blocks);
    scratch_.block = block;
    scratch_.rows_per_head = blocks * block;
    // A pass with another block size may load, and then hide, terms past the last block.
    scratch_rows_ = size_t(scratch_.rows_per_head) * args.heads_q + 2 * kBlockM;
    for (const Pass& pass : passes_)
      schedules_.push_back(make_schedule(problem, target, work_of(pass)));
  }

 private:
  enum { kPrepare, kFinishDq, kDsinkKernel, kFirstPass };

  // The workspace holds refined stats, and then the QueryScratch.
  size_t own_workspace_size() const override {
    return refine_.workspace_size() + scratch_rows_ * (3 + dq_floats()) * sizeof(float);
  }

  std::vector<KernelSource> own_sources() const override {
    const AttentionArgs& args = problem_.args;

    const std::string rows = ConfigText()
                                 .set("type", args.q.type)
                                 .set("head_dim_qk", args.head_dim_qk)
                                 .set("head_dim_v", args.head_dim_v)
                                 .set("dq_width", dq_width_)
                                 .including("hopper/attention/backward_rows.cuh");
    std::vector<KernelSource> sources{{"hipdnn_hopper_attention_prepare", rows}};
    append(sources, {{"hipdnn_hopper_attention_finish_dq", rows}}, !passes_[0].sums_dq());
    append(sources, {{"hipdnn_hopper_attention_dsink", rows}}, !problem_.has(kDsink));
    for (const Route& route : routes_) {
      for (const Pass& pass : route) append(sources, {source_of(pass)}, &route != &routes_[route_]);
    }
    sources.push_back(refine_.sources().front());
    return sources;
  }

  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override {
    AttentionStep::load_own(gpu, kernels);
    refine_.load(gpu, kernels.last(1));
  }

  void launch(const AttentionArgs& args, const Invocation& invocation) const override {
    const Stream stream = invocation.stream;
    BackwardRowsParams rows{scratch_, args};
    rows.scratch.refined = refine_.results_in(invocation.workspace);
    float* floats = reinterpret_cast<float*>(invocation.workspace + refine_.workspace_size());
    if (passes_[0].sums_dq()) rows.scratch.dq_sums = floats;
    rows.scratch.shift = floats + scratch_rows_ * dq_floats();
    rows.scratch.stats = rows.scratch.shift + scratch_rows_;
    rows.scratch.delta = rows.scratch.stats + scratch_rows_;

    // The search for coarse stats runs under the next kernel, which waits for it only in such rows.
    refine_.run(invocation);
    const LaunchShape by_query_block{.blocks = query_blocks_, .threads = 4u * scratch_.block};
    gpu_->launch(kernels_[kPrepare], by_query_block, rows, stream);
    for (size_t i = 0; i < passes_.size(); ++i) launch_pass(i, rows, stream);
    if (passes_[0].sums_dq()) gpu_->launch(kernels_[kFinishDq], by_query_block, rows, stream);
    if (problem_.has(kDsink)) {
      gpu_->launch(kernels_[kDsinkKernel], {.blocks = unsigned(rows.args.heads_q), .threads = 1024},
                   rows, stream);
    }
  }

  int dq_floats() const { return passes_[0].sums_dq() ? dq_width_ : 0; }

  TiledLines work_of(const Pass& pass) const {
    const AttentionArgs& args = problem_.args;
    const int64_t row_bytes = 2 * (args.head_dim_qk + args.head_dim_v),
                  group = args.heads_q / args.heads_k;
    if (!pass.owns_keys()) {
      return {.heads = args.heads_q,
              .tiles_per_line = ceil_div(args.seq_len_q, kBlockM),
              .streamed_bytes_per_line = ceil_div(row_bytes * args.seq_len_kv, group)};
    }
    return {.heads = args.heads_k,
            .tiles_per_line = ceil_div(args.seq_len_kv, kBlockM),
            .streamed_bytes_per_line = (row_bytes + 4 * dq_floats()) * args.seq_len_q * group,
            .rows_are_queries = false};
  }

  KernelSource source_of(const Pass& pass) const {
    const AttentionArgs& args = problem_.args;
    std::set<int> widths{pass.block_n, args.head_dim_qk, args.head_dim_v};
    if (pass.sums_dq() && dq_width_ == 64) widths.insert(pass.block_n / 2);
    // Wider heads leave no shared memory for staged values, or for sums of diagonals.
    const bool is_narrow = std::max(args.head_dim_qk, args.head_dim_v) <= 128;
    const bool sums_diagonals = problem_.has(kDcaptures) && pass.finds_dk && is_narrow;
    const int alignment = problem_.has(kDropoutGenerator) || pass.bias_stages > 0 ? 16 : 1;
    const ConfigText config =
        attention_config(problem_, target_)
            .set("key_alignment", problem_.has(kBlockKinds) ? pass.block_n : alignment)
            .set("diagonal_terms", sums_diagonals ? problem_.program->diagonal_terms() : 0u)
            .set("dq_width", dq_width_)
            .set("folds_derivative", folds_derivative(problem_))
            .set("finds_dq", pass.finds_dq)
            .set("finds_dk", pass.finds_dk)
            .set("finds_dv", pass.finds_dv)
            .set("block_n", pass.block_n)
            .set("staged_slots", is_narrow ? staged_slots(problem_) : 0)
            .set("stages_b", pass.stages_b)
            .set("bias_stages", pass.bias_stages);
    return {"hipdnn_hopper_attention_backward",
            problem_.program_text() + wgmma_text(args.q.type, widths) +
                config.including("hopper/attention/backward.cuh"),
            unsigned(target_.shared_bytes)};
  }

  void launch_pass(size_t index, const BackwardRowsParams& rows, Stream stream) const {
    const Pass& pass = passes_[index];
    const AttentionArgs& args = rows.args;
    const int queries = pass.owns_keys() ? pass.block_n : kBlockM,
              keys = pass.owns_keys() ? kBlockM : pass.block_n;
    BackwardParams params{.q = query_rows(args, args.head_dim_qk, queries).map(args.q),
                          .k = key_rows(args, args.heads_k, args.head_dim_qk, keys).map(args.k),
                          .v = key_rows(args, args.heads_v, args.head_dim_v, keys).map(args.v),
                          .d_o = query_rows(args, args.head_dim_v, queries).map(args.d_o),
                          .schedule = schedules_[index],
                          .scratch = rows.scratch,
                          .args = args};
    if (pass.bias_stages > 0) params.bias = bias_rows(args, queries).map(args.bias);
    if (is_dynamic(problem_, target_, params.schedule))
      params.schedule.counter = tile_counter_for(stream);
    gpu_->launch(kernels_[first_pass_ + index],
                 persistent_shape(params.schedule.total, kBlockM / 64), params, stream);
  }

  const std::vector<Route> routes_;
  const size_t route_;
  const Route& passes_;
  gpu::RefineStatsStep refine_;
  const int dq_width_ = problem_.args.head_dim_qk > 64 ? 128 : 64;  // of a query's dQ accumulator
  size_t first_pass_ = kFirstPass;
  std::vector<Schedule> schedules_;
  QueryScratch scratch_{};
  size_t scratch_rows_;
  unsigned query_blocks_;
};

}  // namespace

std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs) {
  return std::make_unique<BackwardStep>(problem, target, knobs);
}

}  // namespace hipdnn::hopper
