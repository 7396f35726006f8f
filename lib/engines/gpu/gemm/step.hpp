// The base of the portable GEMM steps: one main kernel, and perhaps the split-K kernel.
#pragma once

#include <optional>
#include <string>

#include "engines/family.hpp"
#include "engines/gpu/gemm/gemm.hpp"

namespace hipdnn::gpu {

class GemmStep : public Step {
 public:
  size_t workspace_size() const final;
  std::vector<KernelSource> sources() const final;
  void load(Gpu& gpu, std::span<const Kernel> kernels) final;

 protected:
  GemmStep(const Target& target, DataType accumulator_type)
      : target_(target), accumulator_type_(real_type(accumulator_type)) {}

  // The name "x/y" stands for the kernel y, in gpu/x/y.h.
  void use_kernel(std::string name, ConfigText config, int threads, int shared_bytes = 0);
  void use_kernel(std::string name, const Gemm& gemm, ConfigText config);
  // Adds the kernel that reduces the splits.
  void use_split_k(const SplitK& split_k);
  // These are compiled but not launched, so that another size finds its kernels in the cache.
  void precompile_kernel(ConfigText config, int shared_bytes);  // a variant of the main one
  void precompile_split_k() { precompiles_split_k_ = true; }

  // A grid with one block for each tile, so many times over. Throws unsupported() for too many.
  u32 blocks_for(const GemmLaunch& tiles, i64 copies) const;

  // Fills in what depends on one execution's pointers.
  void bind(GemmLaunch& argument, const Invocation& invocation, const void* a, const void* b) const;

  template <class Argument>
  void launch(const Argument& argument, u32 blocks, Stream stream) const {
    gpu_->launch(kernels_[0], {blocks, threads_, shared_bytes_}, argument, stream);
  }
  // Does nothing unless use_split_k() was called.
  void reduce_splits(const GemmLaunch& argument, Stream stream) const;

  const Target target_;
  const DataType accumulator_type_;
  Epilogue epilogue_;

 private:
  u32 countable(i64 blocks, int threads) const;

  std::string name_;
  ConfigText config_;
  unsigned threads_ = 0, shared_bytes_ = 0;

  std::vector<std::pair<ConfigText, unsigned>> precompiled_;

  std::optional<SplitK> split_k_;
  bool precompiles_split_k_ = false;
  int team_ = 1;
  u32 split_k_blocks_ = 0;

  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;
};

// Whether the result lies closer together along one of `axes` than along any of its others.
bool is_innermost(const Fusion& fusion, const Axes& axes);

std::unique_ptr<Step> plan_matmul(const Work& work);
std::unique_ptr<Step> plan_moe(const Work& work);  // and its backward

// This stands in for Hopper's kernels, and so compiles the same one at every size.
std::unique_ptr<Step> plan_fallback_moe(const Work& work);

}  // namespace hipdnn::gpu
