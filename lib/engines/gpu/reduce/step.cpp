// Chooses each pass's GPU kernel: the first of these, under kernels/gpu/reduce/, that fits.
//
//   rows.h           softmax, and layer and RMS norms, whose rows fit a block's registers
//   columns.h        sums of columns, and batch norm's training with channels last
//   batched_split.h  norms and reductions in float32 arithmetic, on contiguous packs
//   tiled_pooling.h  pooling in float32 arithmetic, on contiguous packs, with small windows
//   gather.h         other pooling, and block scales
//   device.h         other norms and reductions, in any layout
//
// Fusion never changes which reduction kernel runs, and all pooling kernels add in one order. So
// results are bit-identical, fused or not. Misaligned pointers take a slower branch of each kernel.
#include "engines/gpu/reduce/step.hpp"

#include <algorithm>
#include <bit>
#include <climits>

#include "engines/gpu/reduce/batches.hpp"
#include "engines/gpu/reduce/columns.hpp"
#include "engines/gpu/reduce/flat_planes.hpp"
#include "engines/gpu/reduce/tiled_pooling.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::gpu {
namespace {

using reduce::Grouping;
using reduce::PlannedPass;
using reduce::Routine;

constexpr int kThreads = 256, kLeastRowThreads = 128;
constexpr int kRegisters = 65536;  // of a multiprocessor
// What a thread loads of each tensor at once, and in how many packs at most.
constexpr int kBatchElements = 32, kMostDepth = 8;
// With rows of 128 elements on an H200, teams of 4 ran 1.16 times as fast as teams of 8.
constexpr i64 kLeastRowTeam = 4;
// No thread adds many more terms in a row than this.
constexpr i64 kMostThreadPacks = 256;

// As Routine spells them.
constexpr std::string_view kNames[] = {"reduce",
                                       "normalize_rows",
                                       "normalize_channels",
                                       "row_gradients",
                                       "channel_gradients",
                                       "parameter_gradients",
                                       "softmax",
                                       "pool",
                                       "pool_gradient",
                                       "quantize",
                                       "dequantize"};
static_assert(std::size(kNames) == reduce::kRoutines);

// How a pass's kernel is shaped.
struct Schedule {
  std::optional<BatchLayout> batches{};
  std::optional<TiledPooling> tiled{};  // these two have kernels of their own
  std::optional<Columns> columns{};
  bool holds_rows = false;
  bool only_merges = false;  // the partial dscale and dbias of a pass that holds its rows
  int threads = kThreads, team = 1;
  int depth = 4;     // packs in a batch, or else about how many each thread takes
  int resident = 1;  // blocks that a multiprocessor must have registers for
  i64 blocks = 0;    // of every stage but a merge
};

// 16 bytes of the usual types.
int pack_width(const reduce::Pass& pass, DataType real) {
  const DataType type =
      pass.views[pass.routine == Routine::pool_gradient ? reduce::kDy : reduce::kX].type;
  return real == DataType::FLOAT && bits_of(type) <= 16 ? 8 : 4;
}

int power_of_two_for(i64 count, int most) {
  return int(std::min<u64>(std::bit_ceil(u64(count)), most));
}

// Across the groups, a block keeps neighbouring tiles: a cache line or more, with few to spare.
int neighbours_for(const PlannedPass& pass) {
  const Grouping& grouping = pass.args.grouping;
  if (!grouping.across) return 1;
  int neighbours = power_of_two_for(grouping.tiles, 32);
  while (neighbours * pass.width > 64 && grouping.tiles % neighbours != 0) neighbours /= 2;
  return neighbours;
}

int team_for(const PlannedPass& pass, i64 steps, int depth) {
  return power_of_two_for(ceil_div<i64>(steps, depth), kThreads / neighbours_for(pass));
}

i64 blocks_for(const Grouping& grouping, int team) {
  return ceil_div<i64>(grouping.tiles, kThreads / team);
}

// Splitting costs launches, so it has to fill a GPU that would otherwise be idle.
i64 splits_for(const PlannedPass& pass, const Schedule& schedule, const Target& target) {
  const Grouping& grouping = pass.args.grouping;
  const int team = team_for(pass, grouping.steps, schedule.depth);
  const i64 thread_packs = ceil_div<i64>(grouping.steps, team), blocks = blocks_for(grouping, team);
  const i64 least = ceil_div(thread_packs, kMostThreadPacks);
  // On an H200, two waves of blocks took up to 1.2 times as long as one, and four 1.6 times.
  const i64 wave = i64(target.multiprocessors) * std::max(schedule.resident, 2);
  if (least == 1 && (5 * blocks >= 3 * wave || thread_packs < 4 * schedule.depth)) return 1;
  const i64 filling = round_up(blocks * least, wave) / blocks;
  return std::max(least, std::min(filling, thread_packs / schedule.depth));
}

// The most threads that a multiprocessor has registers for, if each holds so many elements of a
// row. These counts spill little or nothing. Fused nodes read `fused_bytes` for an element.
int row_threads_for(const PlannedPass& pass, i64 elements, int fused_bytes) {
  const auto bytes = [&](reduce::Role role) { return bits_of(pass.views[role].type) / 8; };
  const int row = bytes(reduce::kX) + bytes(reduce::kDy);
  const int others = bytes(reduce::kScale) + bytes(reduce::kBias) + fused_bytes;
  // Going backward it has two rows, and a little over two floats for the columns' sums.
  const i64 registers = pass.routine != Routine::row_gradients
                            ? 16 + elements * (row + others) / 4
                            : 40 + elements * (2 * row + others + 9) / 4;
  // Each quarter of a multiprocessor takes whole warps, whose registers come in eights.
  return int(kRegisters / 128 / round_up(std::clamp<i64>(registers, 64, 512), 8) * 128);
}

int fused_bytes_of(const PlannedPass& pass) {
  int bytes = 0;
  for (const std::optional<Epilogue>* fused : {&pass.prologue, &pass.epilogue}) {
    if (!*fused) continue;
    for (const Instruction& instruction : (*fused)->program()) {
      if (instruction.opcode == Opcode::read) bytes += bits_of(instruction.type) / 8;
    }
  }
  return bytes;
}

// Shapes a team to hold one row, with few packs to spare. False if the rows are too long.
bool hold_rows(Schedule& schedule, const PlannedPass& pass, const Target& target) {
  const Grouping& grouping = pass.args.grouping;
  const bool is_forward =
      pass.routine == Routine::normalize_rows || pass.routine == Routine::softmax;
  if (!is_forward && pass.routine != Routine::row_gradients) return false;
  if (grouping.across || grouping.reduced_axes > 1) return false;

  // A deeper batch has less overhead for each element, so it wins a tie. Forward has registers for
  // a quarter more, which suits such widths as 1,280 and 5,120.
  // Backward would spill on RDNA with a whole batch.
  const bool is_rdna = target.platform == Platform::hip && target.lanes == 32;
  const int quarters = is_forward ? 5 : is_rdna ? 3 : 4;
  const int most_depth = std::min(kBatchElements * quarters / 4 / pass.width, kMostDepth);
  i64 least_packs = LLONG_MAX;
  for (int most = most_depth; most >= ceil_div(most_depth, 2); --most) {
    const i64 members =
        std::max(ceil_div<i64>(grouping.steps, most), std::min<i64>(grouping.steps, kLeastRowTeam));
    const i64 team = members < target.lanes ? power_of_two_for(members, target.lanes)
                                            : round_up(members, target.lanes);
    const i64 depth = ceil_div(grouping.steps, team);
    const int room = row_threads_for(pass, depth * pass.width, 0);
    if (room < std::max<i64>(team, kThreads) || team * depth >= least_packs) continue;
    least_packs = team * depth;
    schedule.team = int(team);
    schedule.depth = int(depth);
  }
  if (least_packs == LLONG_MAX) return false;

  schedule.holds_rows = true;
  schedule.threads = schedule.team * std::max(1, kLeastRowThreads / schedule.team);
  const auto resident_with = [&](int fused_bytes) {
    return std::max(
        1, row_threads_for(pass, schedule.depth * pass.width, fused_bytes) / schedule.threads);
  };
  schedule.resident = resident_with(fused_bytes_of(pass));
  schedule.blocks = ceil_div<i64>(grouping.tiles, schedule.threads / schedule.team);
  if (!is_forward) {
    // Each block stores partial sums of the columns, so their number must not depend on fusion.
    const i64 wave = i64(target.multiprocessors) * resident_with(0);
    schedule.blocks =
        std::min(schedule.blocks, ceil_div(schedule.blocks, wave * kMostThreadPacks) * wave);
  }
  return true;
}

Schedule schedule_gather(PlannedPass& pass, DataType real) {
  Schedule schedule;
  if (pass.routine == Routine::pool || pass.routine == Routine::pool_gradient) {
    if (real == DataType::FLOAT) schedule.tiled = TiledPooling::plan(pass);
    if (schedule.tiled) return schedule;
    // Lanes along a pooled axis load one by one. On an H200, four were 1.5 times as fast as eight.
    if (pass.routine == Routine::pool && pass.args.windowing.pack_axis == kMaxAxes - 1)
      pass.set_width(4);
    schedule.batches = pooling_layout(pass);
    if (real == DataType::FLOAT) schedule.resident = 3;
  }
  schedule.blocks = ceil_div<i64>(pass.args.windowing.packs, kThreads);
  return schedule;
}

class GpuReduceStep : public reduce::ReduceStep {
 public:
  explicit GpuReduceStep(const Work& work) : ReduceStep(work, pack_width) {
    for (PlannedPass& pass : passes_) {
      const Schedule schedule = schedule_for(pass, work);
      if (pass.prologue && !(schedule.holds_rows && schedule.batches->prologue_repeats)) {
        unsupported("it cannot hold its rows in registers, so it takes no prologue");
      }
      // HIP counts a launch's threads in 32 bits.
      const i64 limit =
          work.target.platform == Platform::hip ? UINT_MAX / schedule.threads : INT_MAX;
      if (schedule.blocks > limit) {
        unsupported("it needs ", schedule.blocks, " blocks in one GPU launch, and the limit is ",
                    limit, ": split the batch");
      }
      schedules_.push_back(schedule);
    }
  }

  std::vector<KernelSource> sources() const override {
    std::vector<KernelSource> sources;
    for (size_t index = 0; index < passes_.size(); ++index) sources.push_back(source(index));
    return sources;
  }

  void load(Gpu& gpu, std::span<const Kernel> kernels) override {
    gpu_ = &gpu;
    kernels_.assign(kernels.begin(), kernels.end());
  }

 private:
  Schedule schedule_for(PlannedPass& pass, const Work& work) {
    if (!reduces_groups(pass.routine)) return schedule_gather(pass, real_);
    if (!schedules_.empty() && schedules_.front().holds_rows) return {.only_merges = true};

    Schedule schedule;
    if (real_ == DataType::FLOAT) {
      if (const auto columns = Columns::plan(pass, work, choices)) {
        reserve_bytes(pass, columns->workspace_size());
        return {.columns = columns};
      }
      if (auto flat = flatten_planes(pass, work)) pass = *flat;
      schedule.batches = batch_layout(pass);
    }
    if (schedule.batches) {
      // A reduction's packs may lie along a batch or a length, and a new size must not compile. So
      // the kernel keeps its width, and has a slower branch for sizes that do not fill it.
      if (pass.routine != Routine::reduce) pass.set_width(schedule.batches->width);
      if (hold_rows(schedule, pass, work.target)) {
        if (pass.routine == Routine::row_gradients) {
          schedule.blocks = choices.splits(work.knobs, schedule.blocks, schedule.blocks);
          passes_[1].set_width(1);
          sum_columns_with_rows(schedule.blocks);
        }
        return schedule;
      }
      schedule.depth = std::min(kBatchElements / pass.width, kMostDepth);
      // As many blocks as fit with no spills.
      const bool is_light = pass.routine == Routine::reduce &&
                            pass.args.op.combine != reduce::ReduceOp::Combine::multiply;
      schedule.resident = is_light ? 4 : pass.width < 4 ? 3 : 2;
    }
    split(pass, splits_for(pass, schedule, work.target), work.knobs);
    const Grouping& grouping = pass.args.grouping;
    schedule.team = team_for(pass, grouping.split_steps, schedule.depth);
    schedule.blocks = blocks_for(grouping, schedule.team) * grouping.splits;
    return schedule;
  }

  KernelSource source(size_t index) const {
    const PlannedPass& pass = passes_[index];
    const Schedule& schedule = schedules_[index];
    const BatchLayout batches = schedule.batches.value_or(BatchLayout{});
    const std::string name(kNames[int(pass.routine)]);
    if (schedule.tiled) return schedule.tiled->source(pass, name);
    if (schedule.columns) return schedule.columns->source(pass, name);
    std::vector<DataType> types;
    unsigned by_value = 0;
    for (const reduce::View& view : pass.views) {
      by_value |= unsigned(view.is_by_value) << types.size();
      types.push_back(view.type);
    }
    std::string text;
    if (schedule.batches && reduces_groups(pass.routine)) text += "#define HIPDNN_HAS_BATCHES\n";
    if (pass.epilogue) text += "#define HIPDNN_HAS_EPILOGUE\n" + pass.epilogue->gpu_text();
    if (pass.prologue) text += "#define HIPDNN_HAS_PROLOGUE\n" + pass.prologue->gpu_text();
    text += ConfigText()
                .set("rank", int(pass.windows.size()))
                .set("pack_axis", pass.args.windowing.pack_axis)
                .set("pooling", int(pass.args.pooling))
                .set("is_dilated", pass.is_dilated())
                .set("unpooled", unpooled_axes(pass))
                .set("types", types)
                .set("by_value", by_value)
                .set("real", real_)
                .set("width", pass.width)
                .set("across", pass.args.grouping.across)
                .set("is_centered", pass.args.is_centered)
                .set("term", int(pass.args.op.term))
                .set("combine", int(pass.args.op.combine))
                .set("finish", int(pass.args.op.finish))
                .set("depth", schedule.depth)
                .set("contiguous", batches.contiguous)
                .set("has_whole_packs", !reduces_groups(pass.routine) && batches.width > 1)
                .set("repeats", batches.repeats)
                .set("batches_epilogue", batches.epilogue_repeats.has_value())
                .set("epilogue_repeats", batches.epilogue_repeats.value_or(0))
                .set("prologue_repeats", batches.prologue_repeats.value_or(0))
                .set("flattens_planes", pass.plane_size > 1)
                .set("holds_rows", schedule.holds_rows)
                .set("only_merges", schedule.only_merges)
                .set("row_team", schedule.holds_rows ? schedule.team : 1)
                .set("threads", schedule.threads)
                .set("resident", schedule.resident)
                .set("shared_bytes", int(shared_bytes(index)))
                .including("gpu/reduce/kernels.h");
    text += concat("extern \"C\" HIPDNN_KERNEL(Config::threads, Config::resident) void ", name,
                   "(const HIPDNN_GRID_CONSTANT hipdnn::gpu::ReduceLaunch launch) {\n"
                   "  hipdnn::gpu::run_routine<hipdnn::reduce::Routine::",
                   name, ">(launch);\n}\n");
    return {name, text, shared_bytes(index)};
  }

  // Two totals for each group, or for each column, of each thread.
  unsigned shared_bytes(size_t index) const {
    const PlannedPass& pass = passes_[index];
    const Schedule& schedule = schedules_[index];
    if (!reduces_groups(pass.routine)) return 0;
    const bool sums_columns = schedule.holds_rows && pass.routine == Routine::row_gradients &&
                              schedule.team < schedule.threads;
    const int totals = 2 * (pass.args.grouping.across || sums_columns ? pass.width : 1);
    return schedule.threads * totals * element_bytes(real_);
  }

  void launch(size_t index, const reduce::Args& args, const Invocation& invocation) const override {
    const PlannedPass& pass = passes_[index];
    const Schedule& schedule = schedules_[index];
    if (schedule.columns)
      return schedule.columns->launch(*gpu_, kernels_[index], args, invocation.stream);
    if (schedule.tiled) {
      const PoolTileLaunch launch = schedule.tiled->bind(args);
      const LaunchShape shape{ceil_div<u32>(launch.tiles, launch.kThreads), launch.kThreads};
      return gpu_->launch(kernels_[index], shape, launch, invocation.stream);
    }
    ReduceLaunch launch{
        args, u32(schedule.blocks), std::countr_zero(unsigned(schedule.team)), {}, {}, {}, false};
    const Grouping& grouping = launch.args.grouping;
    if (pass.prologue) launch.prologue = pass.prologue->bind(invocation);
    if (merges(args.stage)) {
      if (pass.plane_size > 1) join_channels(pass, launch.args);
      // A merge waits on one load after another, so a block takes only eight groups.
      const int neighbours = grouping.across ? std::max(1, 8 / pass.width) : 1;
      const int team = power_of_two_for(grouping.splits, kThreads / neighbours);
      launch.team_log2 = std::countr_zero(unsigned(team));
      launch.blocks = u32(blocks_for(grouping, team));
    }
    if (schedule.batches) {
      launch.line_steps = Divisor::of(u32(std::max<i64>(grouping.line_steps, 1)));
      launch.plane_size = Divisor::of(u32(merges(args.stage) ? 1 : pass.plane_size));
      launch.is_plain = is_aligned(*schedule.batches, launch) &&
                        (reduces_groups(pass.routine) ? schedule.batches->width == pass.width
                                                      : has_small_offsets(args));
    }
    const LaunchShape shape{launch.blocks, unsigned(schedule.threads), shared_bytes(index)};
    gpu_->launch(kernels_[index], shape, launch, invocation.stream);
  }

  std::vector<Schedule> schedules_;  // one for each pass
  Gpu* gpu_ = nullptr;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Step> plan_reduce(const Work& work) {
  return std::make_unique<GpuReduceStep>(work);
}

}  // namespace hipdnn::gpu
