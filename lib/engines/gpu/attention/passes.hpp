// What the forward and backward steps share: kernel launches over one workspace.
#pragma once

#include <memory>
#include <vector>

#include "engines/gpu/attention/tiles.hpp"
#include "engines/step.hpp"
#include "gpu/attention/launch.h"
#include "problems/attention.hpp"

namespace hipdnn::gpu {

// One kernel launch. A default one launches nothing.
struct Pass {
  size_t kernel = 0;  // its index in sources()
  LaunchShape shape{.blocks = 0};
  BlockOrder order{};
};

// The blocks of a launch: one for each slice of each tile of each head of each batch entry.
struct Grid {
  int batch, heads, tiles;
  int slices = 1;
  i64 head_bytes = 0;  // the data that the tiles of one head share, if they differ in length
};

class PassStep : public Step {
 public:
  size_t workspace_size() const final { return workspace_size_; }
  std::vector<KernelSource> sources() const final;
  void load(Gpu& gpu, std::span<const Kernel> kernels) final;

 protected:
  PassStep(const AttentionProblem& problem, const Target& target);

  // A Config with the operand type, and those of `features` that the problem has. Naming no more
  // than a kernel reads lets more plans share it.
  Config config_for(unsigned features) const;

  // Has a kernel compiled whether or not this shape launches it, so that no later shape has to.
  // Gives its index in sources().
  size_t name_kernel(std::string_view name, const Config& config);

  // A block for each tile of `rows` queries or keys of `heads` heads: see OwnTile.
  Grid grid_of(bool of_keys, int heads, int rows, int slices = 1, i64 head_bytes = 0,
               int token_rows = 1) const;

  // A launch of blocks of config.warps warps.
  Pass tile_pass(std::string_view name, const Config& config, const Grid& grid);
  // A launch of blocks of kHelperThreads threads.
  Pass helper_pass(std::string_view name, const Config& config, i64 blocks);

  // Returns the offset of a new part of the workspace.
  size_t reserve(size_t bytes);
  // How many lanes should share a sum of so many terms.
  int team_for(i64 terms) const;
  // Throws unsupported() for more blocks, or other units of work, than 32-bit indices can number.
  static u32 countable(i64 count);

  HeadDims head_dims() const { return {args_.head_dim_qk, args_.head_dim_v}; }

  // What every kernel's argument starts with. launch() sets its order.
  Launch bind(const Invocation& invocation) const;

  template <class Argument>
  void launch(const Pass& pass, Argument& argument, Stream stream) const {
    if (pass.shape.blocks == 0) return;
    argument.order = pass.order;
    gpu_->launch(kernels_[pass.kernel], pass.shape, argument, stream);
  }

  const AttentionProblem problem_;
  const AttentionArgs& args_ = problem_.args;
  const Target target_;
  Gpu* gpu_ = nullptr;

 private:
  Pass make_pass(std::string_view name, const Config& config, i64 blocks, int threads);

  std::vector<std::pair<std::string, Config>> configs_;  // each kernel's, with its name
  std::vector<Kernel> kernels_;
  size_t workspace_size_ = 0;
};

// The features that decide a score.
constexpr unsigned kScoreFeatures =
    kRowPlacement | kBand | kScoreRuleFeatures | kMaskMod | kBlockMask | kBlockKinds;

// `config` with the types of Q, K, V, the bias and the dropout mask.
Config with_input_types(Config config, const AttentionArgs& args);

// The launch of gpu/attention/backward_stats.h, with which backward starts on every GPU engine.
class RefineStatsStep : public PassStep {
 public:
  // `columns` is as in the kernels that will find the scores again.
  RefineStatsStep(const AttentionProblem& problem, Columns columns, const Target& target);

  void run(const Invocation& invocation) const override;
  // Its results lie at the start of the workspace.
  RefinedStats results_in(std::byte* workspace) const {
    return {query_space_, workspace + 16, reinterpret_cast<int*>(workspace)};
  }

 protected:
  const RowSpace query_space_ = RowSpace::of(args_, args_.tokens_q);

 private:
  Pass refine_;
};

enum class Decoding { never, where_it_pays };
enum class Queries { few, many };  // that the tiles suit; either takes any number

std::unique_ptr<Step> plan_forward(const AttentionProblem& problem, const Target& target,
                                   const Knobs& knobs, Decoding decoding);
std::unique_ptr<Step> plan_backward(const AttentionProblem& problem, const Target& target,
                                    const Knobs& knobs, Queries queries);

}  // namespace hipdnn::gpu
