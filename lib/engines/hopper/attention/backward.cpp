// Plans and launches kernels/hopper/attention/backward_loads.cuh and the kernels around it.
#include <algorithm>
#include <utility>

#include "engines/gpu/attention/passes.hpp"
#include "engines/hopper/attention/backward_routes.hpp"
#include "engines/hopper/attention/layout.hpp"
#include "engines/hopper/attention/step.hpp"
#include "engines/hopper/attention/tile_counters.hpp"
#include "support/error.hpp"

namespace hipdnn::hopper {
namespace {

constexpr unsigned kHelperThreads = gpu::kHelperThreads;

BiasSums plan_bias_sums(const AttentionProblem& problem, const Knobs& knobs) {
  const AttentionArgs& args = problem.args;
  const i64* stride = args.d_bias.stride;
  if (knobs.deterministic || knobs.saves_workspace)
    unsupported("dbias is summed in the workspace, in no fixed order");
  if ((stride[2] == 0 && args.seq_len_q > 1) || (stride[3] == 0 && args.seq_len_kv > 1) ||
      (problem.has(kPacked) && (stride[2] == 0 || stride[3] == 0)))
    unsupported("dbias must have an element for each query and key");
  const u32 key_pitch = ceil_div(args.seq_len_q, 8);
  const double matrix = double(key_pitch) * ceil_div(args.seq_len_kv, 16);
  const double entry = matrix * (stride[1] ? args.heads_q : 1);
  const double pieces = entry * (stride[0] ? args.batch : 1);
  if (pieces > 1 << 21) unsupported("the float32 sums of dbias would take over 1 GiB");
  return {.batch_pitch = stride[0] ? u32(entry) : 0,
          .head_pitch = stride[1] ? u32(matrix) : 0,
          .key_pitch = key_pitch,
          .pieces = u32(pieces)};
}

class BackwardStep : public AttentionStep {
 public:
  BackwardStep(const AttentionProblem& given, const Target& target, const Knobs& knobs)
      : AttentionStep(given, {given, knobs}, target, knobs),
        routes_(backward_routes(problem_, target, knobs)),
        route_(routes_[choices.tile(
            knobs, routes_.size(),
            knobs.saves_workspace ? 0 : choose_route(problem_, target, routes_))]),
        refine_(given, gpu::Columns::whole, target) {
    const AttentionArgs& args = problem_.args;
    if (args.heads_k != args.heads_v) unsupported("backward needs as many heads in k as in v");
    if (problem_.has(kDstats) && args.dropout_scale.present())
      unsupported("dstats would be divided by dropout_scale, which may be 0");
    for (const TensorArg* tensor : {&args.q, &args.d_o, &args.dq})
      query_rows(problem_, 0, 0).check(*tensor);
    for (const TensorArg* tensor : {&args.k, &args.v, &args.dk, &args.dv})
      key_rows(problem_, 0, 0, 0).check(*tensor);
    if (loads_bias_by_tma(problem_)) bias_rows(args, 0).check(args.bias);
    if (problem_.has(kDbias)) plan_.bias_sums = plan_bias_sums(problem_, knobs);
    shares_ = choose_key_shares(problem_, target, keys_, knobs, choices);
    lay_out_workspace();
    order_passes();
    // Memory bounds so few queries, and the portable kernel reads K and V once for all gradients.
    declines_ = route_.passes.size() > 2 && !problem_.has(kInParts | kPacked) &&
                args.seq_len_q <= 16 && knobs.tile == 0 && knobs.splits == 0 &&
                !knobs.deterministic;
  }

 private:
  enum { kPrepare, kFinishDq, kMergeKeys, kFinishDbias, kDsinkKernel, kRefine, kFirstPass };

  struct PlannedPass {
    const Pass* pass;
    size_t kernel;
    Schedule schedule;
    bool follows_pass = false, is_dynamic = false;
  };

  // The passes that find gradients overlap. Those with few tiles go first, and the next fills the
  // multiprocessors that they leave.
  void order_passes() {
    size_t kernel = kFirstPass;
    for (const Route* earlier = routes_.data(); earlier != &route_; ++earlier)
      kernel += earlier->passes.size();
    for (const Pass& pass : route_.passes)
      passes_.push_back({&pass, kernel++, make_schedule(problem_, target_, work_of(pass))});
    const auto first = passes_.begin() + passes_[0].pass->finds_stats();
    std::stable_sort(first, passes_.end(), [](const PlannedPass& a, const PlannedPass& b) {
      return a.schedule.total < b.schedule.total;
    });
    for (auto each = passes_.begin(); each != passes_.end(); ++each) {
      each->follows_pass = each > first;
      each->is_dynamic = is_dynamic(problem_, target_, each->schedule) ||
                         (each->follows_pass && each->schedule.total > target_.multiprocessors);
    }
  }

  // Refined stats come first.
  void lay_out_workspace() {
    const AttentionArgs& args = problem_.args;
    const int block = keys_.block_n;
    const int64_t blocks = args.starts_q.present()
                               ? packed_tiles(args.tokens_q, args.batch, block)
                               : int64_t(args.batch) * ceil_div(args.seq_len_q, block);
    if (double(args.heads_q) * blocks > 1 << 30)
      unsupported("attention has more than 2^30 tiles of work");
    query_blocks_ = unsigned(args.heads_q * blocks);
    plan_.scratch.block = block;
    plan_.scratch.rows_per_head = blocks * block;
    const size_t rows = size_t(query_blocks_) * block, lines = size_t(args.batch) * args.heads_k;
    // A pass with another block size may load, and then hide, terms past the last block.
    term_rows_ = rows + 256;

    size_t dq_rows = keys_.adds_dq_atomically() ? rows : 0;
    if (keys_.owns_lines && args.seq_len_kv > keys_.block_m())
      dq_rows = rows / lines * std::min<size_t>(lines, target_.multiprocessors);
    KeySplits& splits = plan_.key_splits;
    if (shares_.splits > 1 || shares_.tile_heads < args.heads_q / args.heads_k) {
      splits.copies = keys_.adds_dq_atomically() ? 1 : shares_.splits;
      splits.floats = i64(args.stored_batch()) * args.tokens_kv * args.heads_k *
                      (args.head_dim_qk + args.head_dim_v);
    }

    bytes_ = refine_.workspace_size();
    const auto reserve = [&](size_t floats) {
      return std::exchange(bytes_, bytes_ + aligned_up(floats * sizeof(float)));
    };
    offsets_ = {reserve(3 * term_rows_), reserve(dq_rows * dq_width(args)),
                reserve(size_t(plan_.bias_sums.pieces) * 128),
                reserve(splits.floats * splits.copies)};
  }

  size_t attention_workspace_size() const override { return bytes_; }

  std::vector<KernelSource> attention_sources() const override {
    const AttentionArgs& args = problem_.args;
    const std::string rows =
        ConfigText()
            .set("type", args.o.type)
            .set("d_bias_type", problem_.has(kDbias) ? args.d_bias.type : DataType::FLOAT)
            .set("head_dim_qk", args.head_dim_qk)
            .set("head_dim_v", args.head_dim_v)
            .set("dq_width", dq_width(args))
            .including("hopper/attention/backward_rows.cuh");
    std::vector<KernelSource> sources{{"hipdnn_hopper_attention_prepare", rows}};
    append(sources, {{"hipdnn_hopper_attention_finish_dq", rows}}, !keys_.adds_dq_atomically());
    append(sources, {{"hipdnn_hopper_attention_merge_keys", rows}}, plan_.key_splits.copies == 0);
    append(sources, {{"hipdnn_hopper_attention_finish_dbias", rows}}, !problem_.has(kDbias));
    append(sources, {{"hipdnn_hopper_attention_dsink", rows}}, !problem_.has(kDsink));
    sources.push_back(refine_.sources().front());
    for (const Route& route : routes_) {
      for (const Pass& pass : route.passes)
        append(sources, {backward_source(problem_, target_, pass)}, &route != &route_);
    }
    return sources;
  }

  void load_own(Gpu& gpu, std::span<const Kernel> kernels) override {
    AttentionStep::load_own(gpu, kernels);
    refine_.load(gpu, kernels.subspan(kRefine, 1));
  }

  void launch(const AttentionArgs& args, const AttentionArgs& given,
              const Invocation& invocation) const override {
    const auto floats_at = [&](size_t offset) {
      return reinterpret_cast<float*>(invocation.workspace + offset);
    };
    BackwardRowsParams rows = plan_;
    rows.args = given;
    rows.scratch.refined = refine_.results_in(invocation.workspace);
    rows.scratch.shift = floats_at(offsets_.terms);
    rows.scratch.stats = rows.scratch.shift + term_rows_;
    rows.scratch.delta = rows.scratch.stats + term_rows_;
    if (keys_.adds_dq_atomically()) rows.scratch.dq_sums = floats_at(offsets_.dq);
    rows.bias_sums.data = floats_at(offsets_.bias);
    rows.key_splits.rows = floats_at(offsets_.splits);
    const auto run = [&](int kernel, size_t blocks, unsigned threads) {
      if (blocks > 0)
        gpu_->launch(kernels_[kernel], {unsigned(blocks), threads}, rows, invocation.stream);
    };

    // The search for coarse stats runs under the next kernel, which waits for it only in such rows.
    refine_.run(invocation);
    run(kPrepare, query_blocks_, 4 * keys_.block_n);
    BackwardParams params{rows};
    params.args = args;
    params.group = gpu::Divisor::of(args.heads_q / args.heads_k);
    params.scratch.dq_sums = floats_at(offsets_.dq);
    params.tile_heads = shares_.tile_heads;
    for (const PlannedPass& pass : passes_) launch_pass(pass, params, invocation.stream);
    if (keys_.adds_dq_atomically()) run(kFinishDq, query_blocks_, 4 * keys_.block_n);
    run(kMergeKeys, ceil_div<size_t>(rows.key_splits.floats / 4, kHelperThreads), kHelperThreads);
    run(kFinishDbias, ceil_div(32 * rows.bias_sums.pieces, kHelperThreads), kHelperThreads);
    if (problem_.has(kDsink)) run(kDsinkKernel, args.heads_q, 1024);
  }

  TiledLines work_of(const Pass& pass) const {
    const AttentionArgs& args = problem_.args;
    const int64_t row_bytes = 2 * (stored_columns(problem_, args.head_dim_qk) +
                                   stored_columns(problem_, args.head_dim_v)),
                  group = args.heads_q / args.heads_k;
    if (!pass.owns_keys()) {
      return {.heads = args.heads_q,
              .tiles_per_line = ceil_div(args.seq_len_q, pass.block_m()),
              .streamed_bytes_per_line = ceil_div(row_bytes * args.seq_len_kv, group)};
    }
    const int sum_bytes = pass.sums_dq() ? 4 * dq_width(args) : 0;
    return {
        .heads = args.heads_q / shares_.tile_heads,
        .tiles_per_line = pass.owns_lines ? 1 : ceil_div(args.seq_len_kv, pass.block_m()),
        .splits = shares_.splits,
        .streamed_bytes_per_line = (row_bytes + sum_bytes) * args.seq_len_q * shares_.tile_heads,
        .rows_are_queries = false};
  }

  void launch_pass(const PlannedPass& planned, BackwardParams& params, Stream stream) const {
    const Pass& pass = *planned.pass;
    const AttentionArgs& args = params.args;
    const int queries = pass.owns_keys() ? pass.block_n : pass.block_m(),
              keys = pass.owns_keys() ? pass.block_m() : pass.block_n;
    query_rows(problem_, args.head_dim_qk, queries).map(args.q, params.maps, kMapQ);
    key_rows(problem_, args.heads_k, args.head_dim_qk, keys).map(args.k, params.maps, kMapK);
    key_rows(problem_, args.heads_v, args.head_dim_v, keys).map(args.v, params.maps, kMapV);
    query_rows(problem_, args.head_dim_v, queries).map(args.d_o, params.maps, kMapDo);
    if (pass.bias_stages > 0) bias_rows(args, queries).map(args.bias, params.maps, kMapBias);
    if (pass.result_stages > 0 && pass.owns_keys()) {
      key_rows(problem_, args.heads_k, args.head_dim_qk, 16).map(args.dk, params.maps, kMapResult);
      key_rows(problem_, args.heads_v, args.head_dim_v, 16)
          .map(args.dv, params.maps, kMapSecondResult);
    } else if (pass.result_stages > 0) {
      query_rows(problem_, args.head_dim_qk, 16).map(args.dq, params.maps, kMapResult);
    }
    params.schedule = planned.schedule;
    params.follows_pass = planned.follows_pass;
    if (planned.is_dynamic) params.schedule.counter = tile_counter_for(stream);
    gpu_->launch(kernels_[planned.kernel], persistent_shape(params.schedule.total, pass.consumers),
                 params, stream);
  }

  const std::vector<Route> routes_;
  const Route& route_;
  const Pass& keys_ = route_.key_pass();
  gpu::RefineStatsStep refine_;
  KeyShares shares_;
  std::vector<PlannedPass> passes_;
  BackwardRowsParams plan_{};  // but for the pointers of a call
  struct {
    size_t terms, dq, bias, splits;
  } offsets_;
  size_t bytes_, term_rows_;
  unsigned query_blocks_;
};

}  // namespace

std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs) {
  return std::make_unique<BackwardStep>(problem, target, knobs);
}

}  // namespace hipdnn::hopper
