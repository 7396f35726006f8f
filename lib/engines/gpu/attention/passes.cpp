#include "engines/gpu/attention/passes.hpp"

#include <algorithm>
#include <bit>
#include <climits>

#include "program/score_program.hpp"
#include "support/error.hpp"

namespace hipdnn::gpu {

PassStep::PassStep(const AttentionProblem& problem, const Target& target)
    : problem_(problem), target_(target) {}

std::vector<KernelSource> PassStep::sources() const {
  std::vector<KernelSource> sources;
  for (const auto& [name, config] : configs_) sources.push_back(config.source(name));
  return sources;
}

void PassStep::load(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.end());
}

Config PassStep::config_for(unsigned features) const {
  return {.features = problem_.features & features,
          .operand_type = operand_type(args_),
          .program = problem_.has(features & kScoreProgram) ? problem_.program_text() : ""};
}

size_t PassStep::name_kernel(std::string_view name, const Config& config) {
  const std::pair named(std::string(name), config);
  const size_t kernel = std::ranges::find(configs_, named) - configs_.begin();
  if (kernel == configs_.size()) configs_.push_back(named);
  return kernel;
}

Pass PassStep::make_pass(std::string_view name, const Config& config, i64 blocks, int threads) {
  const LaunchShape shape{countable(blocks), unsigned(threads), unsigned(config.shared_bytes)};
  if (target_.platform == Platform::hip) countable(blocks * threads / 2);  // HIP counts threads
  return {name_kernel(name, config), shape};
}

Grid PassStep::grid_of(bool of_keys, int heads, int rows, int slices, i64 head_bytes,
                       int token_rows) const {
  const i64 stored_rows = countable(i64(of_keys ? args_.tokens_kv : args_.tokens_q) * token_rows);
  if (!problem_.has(kPacked))
    return {args_.batch, heads, int(ceil_div<i64>(stored_rows, rows)), slices, head_bytes};
  const int tiles = countable(packed_tiles(stored_rows, args_.batch, rows));
  return {1, heads, tiles, slices, head_bytes * args_.batch};
}

Pass PassStep::tile_pass(std::string_view name, const Config& config, const Grid& grid) {
  const i64 heads = countable(i64(grid.batch) * grid.heads), tiles = countable(heads * grid.tiles);
  // Tiles of equal length gain nothing from sections, so they go head by head. Otherwise the last
  // section has two rounds of blocks, so that its short tiles fill in beside its long ones.
  i64 section_heads = 1, last_heads = 1;
  if (grid.head_bytes > 0 && problem_.has(kRightBound | kBlockKinds)) {
    section_heads = clamped<i64>(target_.l2_bytes / 2 / grid.head_bytes, 1, heads);
    last_heads = ceil_div(2 * concurrent_blocks(config, target_), i64(grid.tiles) * grid.slices);
  }
  const i64 whole_sections = std::max(heads - last_heads, 0ll) / section_heads;
  Pass pass = make_pass(name, config, tiles * grid.slices, config.warps * target_.lanes);
  pass.order = {.tiles = grid.tiles,
                .whole_sections = u32(whole_sections),
                .slices = Divisor::of(grid.slices),
                .section_tiles = Divisor::of(section_heads * grid.tiles),
                .section_heads = Divisor::of(section_heads),
                .last_section_heads = Divisor::of(heads - whole_sections * section_heads),
                .batch_heads = Divisor::of(grid.heads)};
  return pass;
}

Pass PassStep::helper_pass(std::string_view name, const Config& config, i64 blocks) {
  return make_pass(name, config, blocks, kHelperThreads);
}

Launch PassStep::bind(const Invocation& invocation) const {
  return {.args = problem_.bind(invocation),
          .key_group = Divisor::of(args_.heads_q / args_.heads_k),
          .value_group = Divisor::of(args_.heads_q / args_.heads_v)};
}

u32 PassStep::countable(i64 count) {
  if (count > INT_MAX) {
    unsupported("this attention has ", count,
                " units of work for one GPU launch, and the limit is ", INT_MAX,
                ": split the batch");
  }
  return u32(count);
}

int PassStep::team_for(i64 terms) const {
  return int(std::min<u64>(std::bit_ceil(u64(ceil_div(terms, 4ll))), target_.lanes));
}

size_t PassStep::reserve(size_t bytes) {
  const size_t offset = workspace_size_;
  workspace_size_ += round_up(bytes, size_t{256});
  return offset;
}

RefineStatsStep::RefineStatsStep(const AttentionProblem& problem, Columns columns,
                                 const Target& target)
    : PassStep(problem, target) {
  Config config = with_input_types(config_for(kScoreFeatures | kSink), args_);
  config.stats_type = args_.stats.type;
  config = with_stats_tiles(config, head_dims(), columns, target);
  reserve(16 + args_.heads_q * query_space_.head_rows * 2 * config.real_bytes());
  refine_ = tile_pass("backward_stats", config,
                      grid_of(false, args_.heads_q, kScannedTiles * config.block_m));
}

void RefineStatsStep::run(const Invocation& invocation) const {
  if (problem_.has(kDcaptures)) {
    for (const auto memory : problem_.program->gradients(invocation))
      gpu_->fill_zero(memory.data(), memory.size(), invocation.stream);
  }
  StatsLaunch argument{{bind(invocation)}, results_in(invocation.workspace)};
  launch(refine_, argument, invocation.stream);
}

Config with_input_types(Config config, const AttentionArgs& args) {
  config.q_type = args.q.type;
  config.k_type = args.k.type;
  config.v_type = args.v.type;
  if (config.features & kBias) config.bias_type = args.bias.type;
  if (config.features & kDropoutMask) config.mask_type = args.dropout_mask.type;
  return config;
}

}  // namespace hipdnn::gpu
