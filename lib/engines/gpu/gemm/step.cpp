#include "engines/gpu/gemm/step.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>

namespace hipdnn::gpu {

size_t ProductStep::workspace_size() const {
  return parts_ ? parts_->offset(parts_->count, 0, 0) * (bits_of(sum_type_) / 8) : 0;
}

std::vector<KernelSource> ProductStep::sources() const {
  const std::string epilogue = epilogue_.gpu_text();
  const auto source = [&](const std::string& name, const ConfigText& config,
                          unsigned shared_bytes) {
    return KernelSource{name.substr(name.rfind('/') + 1),
                        epilogue + config.including("gpu/" + name + ".h"), shared_bytes};
  };
  std::vector sources{source(name_, config_, shared_bytes_)};
  if (parts_ || compiles_sum_)
    sources.push_back(source("gemm/split_k", ConfigText().set("sum_type", sum_type_), 0));
  for (const auto& [config, shared_bytes] : spares_)
    sources.push_back(source(name_, config, shared_bytes));
  return sources;
}

void ProductStep::load(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.end());
}

void ProductStep::use_kernel(std::string name, ConfigText config, int threads, int shared_bytes) {
  name_ = std::move(name);
  config_ = std::move(config);
  threads_ = threads;
  shared_bytes_ = shared_bytes;
}

void ProductStep::use_kernel(std::string name, const Gemm& gemm, ConfigText config) {
  use_kernel(std::move(name), std::move(config), gemm.warps * target_.lanes, gemm.shared_bytes);
}

void ProductStep::spare_kernel(ConfigText config, int shared_bytes) {
  spares_.emplace_back(std::move(config), shared_bytes);
}

void ProductStep::use_parts(const Parts& parts) {
  parts_ = parts;
  team_ = int(std::bit_floor(u32(clamped(parts.count / 8, 1, target_.lanes))));
  sum_blocks_ = countable(ceil_div<i64>(parts.rows * parts.row_runs(), kDirectThreads / team_),
                          kDirectThreads);
}

u32 ProductStep::countable(i64 blocks, int threads) const {
  const i64 limit =
      target_.platform == Platform::hip ? UINT_MAX / threads : INT_MAX;  // HIP counts threads
  if (blocks > limit) {
    unsupported("this product needs ", blocks, " blocks in one GPU launch, and the limit is ",
                limit, ": split the batch");
  }
  return u32(blocks);
}

u32 ProductStep::blocks_for(const ProductLaunch& tiles, i64 copies) const {
  return countable(countable(i64(tiles.row_tiles) * tiles.column_tiles, threads_) * copies,
                   threads_);
}

void ProductStep::bind(ProductLaunch& argument, const Invocation& invocation, const void* a,
                       const void* b) const {
  argument.epilogue = epilogue_.bind(invocation);
  argument.parts = parts_.value_or(Parts{});
  argument.parts.sums = invocation.workspace;
  argument.aligned = (reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b)) % 16 == 0;
}

void ProductStep::sum_parts(const ProductLaunch& argument, Stream stream) const {
  if (!parts_) return;
  gpu_->launch(kernels_[1], {sum_blocks_, kDirectThreads}, SumPartsLaunch{argument, team_}, stream);
}

bool is_innermost(const Fusion& fusion, const Axes& axes) {
  const auto spacing = [&](int axis) {
    return fusion.dims()[axis] > 1 ? std::abs(fusion.strides()[axis]) : INT64_MAX;
  };
  const int innermost = std::ranges::min(axes_from(0, int(fusion.dims().size())), {}, spacing);
  return std::ranges::count(axes, innermost) > 0;
}

}  // namespace hipdnn::gpu
