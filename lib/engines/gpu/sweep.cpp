#include "engines/gpu/sweep.hpp"

#include <algorithm>
#include <bit>
#include <climits>

#include "engines/config_text.hpp"
#include "engines/sweep/sweep.hpp"

namespace hipdnn::gpu {
namespace {

using sweep::Grouping;

constexpr int kThreads = 256;
// A team has enough threads to leave each about this many packs.
constexpr i64 kThreadPacks = 4;
// No thread adds many more terms in a row than this.
constexpr i64 kMostThreadPacks = 256;

// As sweep::Routine spells them.
constexpr std::string_view kNames[] = {"reduce",        "normalize_rows",    "normalize_channels",
                                       "row_gradients", "channel_gradients", "parameter_gradients",
                                       "pool",          "pool_gradient",     "quantize",
                                       "dequantize"};
static_assert(std::size(kNames) == sweep::kRoutines);

// 16 bytes of the usual types.
int pack_width(const sweep::Sweep& sweep, DataType real) {
  const DataType type =
      sweep.views[sweep.routine == sweep::Routine::pool_gradient ? sweep::kDy : sweep::kX].type;
  return real == DataType::FLOAT && bits_of(type) <= 16 ? 8 : 4;
}

int power_of_two_for(i64 count, int most) {
  return int(std::min<u64>(std::bit_ceil(u64(count)), most));
}

// Across the groups, a block keeps up to eight neighbouring tiles, which is a cache line.
int team_for(const Grouping& grouping, i64 steps) {
  const int neighbours = grouping.across ? power_of_two_for(grouping.tiles, 8) : 1;
  return power_of_two_for(ceil_div(steps, kThreadPacks), kThreads / neighbours);
}

i64 blocks_for(const Grouping& grouping, int team) {
  return ceil_div<i64>(grouping.tiles, kThreads / team);
}

// Splitting costs launches, so it has to fill a GPU that would otherwise be idle.
i64 splits_for(const Grouping& grouping, const Target& target) {
  const int team = team_for(grouping, grouping.steps);
  const i64 thread_packs = ceil_div<i64>(grouping.steps, team), blocks = blocks_for(grouping, team);
  const i64 least = ceil_div(thread_packs, kMostThreadPacks);
  if (blocks >= 4 * target.multiprocessors || thread_packs < 4 * kThreadPacks) return least;
  const i64 filling = ceil_div<i64>(8 * target.multiprocessors, blocks);
  return std::max(least, std::min(filling, thread_packs / kThreadPacks));
}

class GpuSweepStep : public sweep::SweepStep {
 public:
  explicit GpuSweepStep(const Work& work) : SweepStep(work, {pack_width, splits_for}) {
    // HIP counts a launch's threads in 32 bits.
    const i64 limit = work.target.platform == Platform::hip ? UINT_MAX / kThreads : INT_MAX;
    for (Planned& sweep : sweeps_) {
      sweep::Args& args = sweep.args;
      if (folds_groups(sweep.routine))
        args.team = team_for(args.grouping, args.grouping.split_steps);
      if (const i64 blocks = blocks_of(sweep.routine, args); blocks > limit) {
        unsupported("it needs ", blocks, " blocks in one GPU launch, and the limit is ", limit,
                    ": split the batch");
      }
    }
  }

  std::vector<KernelSource> sources() const override {
    std::vector<KernelSource> sources;
    for (const Planned& sweep : sweeps_) {
      const std::string name(kNames[int(sweep.routine)]);
      std::vector<DataType> types;
      unsigned by_value = 0;
      for (const sweep::View& view : sweep.views) {
        by_value |= unsigned(view.is_by_value) << types.size();
        types.push_back(view.type);
      }
      std::string text;
      if (sweep.epilogue) text += "#define HIPDNN_HAS_EPILOGUE\n" + sweep.epilogue->gpu_text();
      text += ConfigText()
                  .set("types", types)
                  .set("by_value", by_value)
                  .set("real", real_)
                  .set("width", sweep.width)
                  .set("rank", int(sweep.windows.size()))
                  .set("across", sweep.args.grouping.across)
                  .set("threads", kThreads)
                  .set("shared_bytes", int(shared_bytes(sweep)))
                  .including("gpu/sweep.h");
      text += concat("extern \"C\" HIPDNN_KERNEL(Config::threads, 1) void ", name,
                     "(const HIPDNN_GRID_CONSTANT hipdnn::sweep::Args args) {\n"
                     "  hipdnn::gpu::run_sweep<hipdnn::sweep::Routine::",
                     name, ">(args);\n}\n");
      sources.push_back({name, text, shared_bytes(sweep)});
    }
    return sources;
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) override {
    gpu_ = &gpu;
    kernels_.assign(kernels.begin(), kernels.end());
  }

 private:
  static i64 blocks_of(sweep::Routine routine, const sweep::Args& args) {
    return folds_groups(routine) ? blocks_for(args.grouping, args.team) * splits_of(args)
                                 : ceil_div<i64>(args.windowing.packs, kThreads);
  }

  // A total for each group of each thread.
  unsigned shared_bytes(const Planned& sweep) const {
    if (!folds_groups(sweep.routine)) return 0;
    return kThreads * (sweep.args.grouping.across ? sweep.width : 1) * element_bytes(real_);
  }

  void launch(size_t index, sweep::Args& args, Stream stream) const override {
    const Planned& sweep = sweeps_[index];
    if (folds_groups(sweep.routine)) {
      const Grouping& grouping = args.grouping;
      const bool merges = splits_of(args) < grouping.splits;
      args.team = team_for(grouping, merges ? grouping.splits : grouping.split_steps);
    }
    const LaunchShape shape{unsigned(blocks_of(sweep.routine, args)), kThreads,
                            shared_bytes(sweep)};
    gpu_->launch(kernels_[index], shape, args, stream);
  }

  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Step> plan_sweeps(const Work& work) { return std::make_unique<GpuSweepStep>(work); }

}  // namespace hipdnn::gpu
