#include "engines/cpu/sweep.hpp"

#include <algorithm>

#include "cpu/sweep.h"
#include "engines/cpu/isa.hpp"
#include "engines/sweep/sweep.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

// A piece is read up to three times, and at this many packs it is 128 KiB at most: it stays in the
// second-level cache.
constexpr i64 kPiecePacks = 512;
// A task is at least this much work, so that small tensors wake no other thread.
constexpr i64 kTaskPacks = 256;

const SweepKernels& kernels_for(DataType real) {
  const Kernels& best = best_kernels();
  return *(real == DataType::FLOAT ? best : baseline::kKernels).sweeps;
}

int pack_width(const sweep::Sweep&, DataType real) {
  return kernels_for(real).pack_bytes / int(element_bytes(real));
}

// The number of threads plays no part, so it changes no sum.
i64 splits_for(const sweep::Grouping& grouping, const Target&) {
  constexpr i64 kMostSplits = 8192;  // one thread merges them
  return std::min(ceil_div(grouping.steps, kPiecePacks), kMostSplits);
}

class CpuSweepStep : public sweep::SweepStep {
 public:
  explicit CpuSweepStep(const Work& work) : SweepStep(work, {pack_width, splits_for}) {}

 private:
  void launch(size_t index, sweep::Args& args, Stream) const override {
    const sweep::Routine routine = sweeps_[index].routine;
    i64 units = args.windowing.packs, unit_packs = 1;
    if (folds_groups(routine)) {
      units = args.grouping.tiles * splits_of(args);
      unit_packs =
          splits_of(args) < args.grouping.splits ? args.grouping.splits : args.grouping.split_steps;
    }
    const i64 task_units = ceil_div(kTaskPacks, unit_packs);
    parallel_for(ceil_div(units, task_units), workers_, [&](i64 task, int) {
      kernels_.run(routine, real_, args, task * task_units,
                   std::min(units, (task + 1) * task_units));
    });
  }

  const SweepKernels& kernels_ = kernels_for(real_);
  const int workers_ = thread_count();
};

}  // namespace

std::unique_ptr<Step> plan_sweeps(const Work& work) { return std::make_unique<CpuSweepStep>(work); }

}  // namespace hipdnn::cpu
