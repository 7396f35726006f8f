#include "engines/cpu/reduce/step.hpp"

#include <algorithm>

#include "cpu/reduce/kernels.h"
#include "engines/cpu/isa.hpp"
#include "engines/reduce/step.hpp"
#include "runtime/thread_pool.hpp"

namespace hipdnn::cpu {
namespace {

// A split is read up to three times. At this many packs it is 128 KiB at most, and stays in the
// second-level cache.
constexpr i64 kSplitPacks = 512;
// A task is at least this much work, so that small tensors wake no other thread.
constexpr i64 kTaskPacks = 256;

const ReduceKernels& kernels_for(DataType real) {
  const Kernels& best = best_kernels();
  return *(real == DataType::FLOAT ? best : baseline::kKernels).reduce;
}

int pack_width(const reduce::Pass&, DataType real) {
  return kernels_for(real).pack_bytes / int(element_bytes(real));
}

// This ignores the number of threads, so that results do not depend on it.
i64 splits_for(const reduce::PlannedPass& pass) {
  constexpr i64 kMostSplits = 8192;  // one thread merges them
  constexpr i64 kLeastLinePacks = 16;
  const reduce::Grouping& grouping = pass.args.grouping;
  // With a line in each split, the tasks go through memory in order.
  if (!pass.has_sums() && grouping.line_steps >= kLeastLinePacks &&
      grouping.line_steps <= kSplitPacks) {
    return grouping.steps / grouping.line_steps;
  }
  return std::min(ceil_div(grouping.steps, kSplitPacks), kMostSplits);
}

// Whether cpu/reduce/direct.h takes it.
bool is_direct(const reduce::PlannedPass& pass) {
  using namespace reduce;
  const Args& args = pass.args;
  const Grouping& grouping = args.grouping;
  const int pack_axis = !reduces_groups(pass.routine) ? args.windowing.pack_axis
                        : grouping.across             ? grouping.reduced_axes
                                                      : 0;
  const auto are_plain = [&](std::initializer_list<Role> roles) {
    return std::ranges::all_of(roles, [&](Role role) {
      const DataType type = pass.views[role].type;
      const bool is_plain = role == kIndex ? type == DataType::INT32 : is_direct_type(type);
      return type == DataType::UNSET || (is_plain && args.axes[pack_axis].strides[role] == 1);
    });
  };
  switch (pass.routine) {
    case Routine::reduce:
    case Routine::softmax:
    case Routine::normalize_channels:
    case Routine::channel_gradients:
      return are_plain({kX, kDy});
    case Routine::normalize_rows:
      return !grouping.across && are_plain({kX, kScale, Role::kBias});
    case Routine::row_gradients:
      return !grouping.across && grouping.reduced_axes == 1 && splits_for(pass) == 1 &&
             are_plain({kX, kDy, kScale});
    case Routine::pool:
    case Routine::pool_gradient:
      return pass.dims.size() == 4 && !pass.is_dilated() &&
             (pack_axis == kMaxAxes - 3 || pack_axis == kMaxAxes - 1) &&
             are_plain({kX, kDy, kIndex});
    default:
      return false;
  }
}

// Whether cpu/reduce/scatter.h takes a pass that is direct. It counts positions in ints.
bool scatters(const reduce::PlannedPass& pass) {
  const reduce::Windowing& windowing = pass.args.windowing;
  const auto is_small = [](const reduce::Window& window) {
    return window.size + window.padding + double(window.stride) * window.source_size < 1 << 30;
  };
  return pass.routine == reduce::Routine::pool_gradient &&
         pass.views[reduce::kIndex].type != DataType::UNSET &&
         windowing.pack_axis == kMaxAxes - 1 && pass.dims[3] <= kScatterBand &&
         std::ranges::all_of(windowing.windows, is_small) &&
         windowing.windows[kMaxAxes - 2].plane_stride == pass.dims[3];
}

// Whether cpu/reduce/average_lines.h may take a pass that is direct, in tasks of whole lines.
bool averages_lines(const reduce::PlannedPass& pass) {
  return !reduces_groups(pass.routine) && pass.args.pooling == reduce::Pooling::mean_of_window &&
         pass.args.windowing.pack_axis != kMaxAxes - 1;
}

class CpuReduceStep : public reduce::ReduceStep {
 public:
  explicit CpuReduceStep(const Work& work) : ReduceStep(work, pack_width) {
    for (const reduce::PlannedPass& pass : passes_)
      is_direct_.push_back(real_ == DataType::FLOAT && kernels_.run_direct && is_direct(pass));
    if (work.knobs.saves_workspace && sums_columns(0)) is_direct_[0] = false;
    if (sums_columns(0)) {
      sum_columns_with_rows(ceil_div(passes_[0].args.grouping.groups, kRowsPerSplit));
      return;
    }
    for (reduce::PlannedPass& pass : passes_) {
      if (reduces_groups(pass.routine)) split(pass, splits_for(pass), work.knobs);
    }
  }

 private:
  bool sums_columns(size_t index) const {
    return is_direct_[index] && passes_[index].routine == reduce::Routine::row_gradients;
  }

  void launch(size_t index, const reduce::Args& args, const Invocation&) const override {
    const reduce::PlannedPass& pass = passes_[index];
    const reduce::Routine routine = pass.routine;
    const bool by_planes = is_direct_[index] && scatters(pass);
    i64 units = args.windowing.packs, unit_packs = 1;
    if (by_planes) {
      unit_packs = pass.dims[2] * args.windowing.line_packs;
      units /= unit_packs;
    } else if (reduces_groups(routine)) {
      units = args.grouping.tiles * (merges(args.stage) ? 1 : args.grouping.splits);
      unit_packs = merges(args.stage) ? args.grouping.splits : args.grouping.split_steps;
    }
    i64 task_units = sums_columns(index) ? kRowsPerSplit : ceil_div(kTaskPacks, unit_packs);
    if (is_direct_[index] && averages_lines(pass))
      task_units = round_up(task_units, pass.dims[3] * args.windowing.line_packs);
    parallel_for(ceil_div(units, task_units), workers_, [&](i64 task, int) {
      const i64 first = task * task_units, end = std::min(units, first + task_units);
      if (by_planes) return kernels_.scatter_planes(args, first, end);
      is_direct_[index] && !merges(args.stage) ? kernels_.run_direct(routine, args, first, end)
                                               : kernels_.run(routine, real_, args, first, end);
    });
  }

  const ReduceKernels& kernels_ = kernels_for(real_);
  const int workers_ = thread_count();
  std::vector<bool> is_direct_;  // for each pass
};

}  // namespace

std::unique_ptr<Step> plan_reduce(const Work& work) {
  return std::make_unique<CpuReduceStep>(work);
}

}  // namespace hipdnn::cpu
