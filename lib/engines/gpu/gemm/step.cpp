#include "engines/gpu/gemm/step.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>

#include "engines/gpu/occupancy.hpp"

namespace hipdnn::gpu {

size_t GemmStep::workspace_size() const {
  return split_k_ ? split_k_->offset(split_k_->count, 0, 0) * (bits_of(accumulator_type_) / 8) : 0;
}

std::vector<KernelSource> GemmStep::sources() const {
  const std::string epilogue = epilogue_.gpu_text();
  const auto source = [&](const std::string& name, const ConfigText& config,
                          unsigned shared_bytes) {
    return KernelSource{name.substr(name.rfind('/') + 1),
                        epilogue + config.including("gpu/" + name + ".h"), shared_bytes};
  };
  std::vector sources{source(name_, config_, shared_bytes_)};
  if (split_k_ || precompiles_split_k_) {
    const ConfigText config = ConfigText().set("accumulator_type", accumulator_type_);
    append(sources, {source("gemm/split_k", config, 0)}, !split_k_);
  }
  for (const auto& [config, shared_bytes] : precompiled_)
    append(sources, {source(name_, config, shared_bytes)}, true);
  return sources;
}

void GemmStep::load(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.end());
}

void GemmStep::use_kernel(std::string name, ConfigText config, int threads, int shared_bytes) {
  name_ = std::move(name);
  config_ = std::move(config);
  threads_ = threads;
  shared_bytes_ = shared_bytes;
}

void GemmStep::use_kernel(std::string name, const Gemm& gemm, ConfigText config) {
  use_kernel(std::move(name), std::move(config), gemm.warps * target_.lanes, gemm.shared_bytes);
}

void GemmStep::precompile_kernel(ConfigText config, int shared_bytes) {
  precompiled_.emplace_back(std::move(config), shared_bytes);
}

void GemmStep::use_split_k(const SplitK& split_k) {
  split_k_ = split_k;
  team_ = int(std::bit_floor(u32(clamped(split_k.count / 8, 1, target_.lanes))));
  split_k_blocks_ = countable(
      ceil_div<i64>(split_k.rows * split_k.row_runs(), kDirectThreads / team_), kDirectThreads);
}

u32 GemmStep::countable(i64 blocks, int threads) const {
  const i64 limit =
      target_.platform == Platform::hip ? UINT_MAX / threads : INT_MAX;  // HIP counts threads
  if (blocks > limit) {
    unsupported("this GEMM needs ", blocks, " blocks in one GPU launch, and the limit is ", limit,
                ": split the batch");
  }
  return u32(blocks);
}

u32 GemmStep::blocks_for(const GemmLaunch& tiles, i64 copies) const {
  return countable(countable(i64(tiles.row_tiles) * tiles.column_tiles, threads_) * copies,
                   threads_);
}

void GemmStep::bind(GemmLaunch& argument, const Invocation& invocation, const void* a,
                    const void* b) const {
  argument.epilogue = epilogue_.bind(invocation);
  argument.split_k = split_k_.value_or(SplitK{});
  argument.split_k.partials = invocation.workspace;
  argument.aligned = (reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b)) % 16 == 0;
}

void GemmStep::reduce_splits(const GemmLaunch& argument, Stream stream) const {
  if (!split_k_) return;
  gpu_->launch(kernels_[1], spread_shape(split_k_blocks_, kDirectThreads, target_),
               SplitKLaunch{argument, team_}, stream);
}

bool is_innermost(const Fusion& fusion, const Axes& axes) {
  const auto spacing = [&](int axis) {
    return fusion.dims()[axis] > 1 ? std::abs(fusion.strides()[axis]) : INT64_MAX;
  };
  const int innermost = std::ranges::min(axes_from(0, int(fusion.dims().size())), {}, spacing);
  return std::ranges::count(axes, innermost) > 0;
}

}  // namespace hipdnn::gpu
