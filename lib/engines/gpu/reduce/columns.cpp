#include "engines/gpu/reduce/columns.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "engines/gpu/reduce/batches.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::gpu {
namespace {

using namespace reduce;

constexpr int kColumnThreads = ColumnsLaunch::kThreads;
constexpr int kDepth = 4;             // packs in a batch
constexpr int kMostThreadRows = 512;  // no thread adds many more floats in a row
constexpr int kMostSplits = 1024;
constexpr int kLanes[] = {2, 4, 8, 16, 32, 256};

bool is_quick_in_double(const Target& target) {
  constexpr std::string_view kQuick[] = {"sm_80", "sm_90", "sm_100", "gfx90a", "gfx942", "gfx950"};
  return std::ranges::count(kQuick, target.arch) > 0;
}

bool has_routine(const PlannedPass& pass) {
  const auto has = [&](Role role) { return pass.views[role].type != DataType::UNSET; };
  const ReduceOp& op = pass.args.op;
  switch (pass.routine) {
    case Routine::reduce:
      return op.term == ReduceOp::Term::value && op.combine == ReduceOp::Combine::add;
    case Routine::normalize_channels:
      return pass.has_sums();
    case Routine::channel_gradients:
      return has(kInvVariance);
    default:
      return false;
  }
}

bool has_layout(const PlannedPass& pass) {
  const Grouping& grouping = pass.args.grouping;
  const auto is_plain = [](const View& view) {
    return view.type == DataType::UNSET ||
           (!view.is_by_value && !view.total && held_type(view.type) == DataType::FLOAT);
  };
  const std::optional<BatchLayout> layout = batch_layout(pass);
  return grouping.across && grouping.axes <= (pass.routine == Routine::reduce ? 3 : 2) &&
         grouping.groups <= INT_MAX / kMostSplits && layout && layout->width == pass.width &&
         layout->repeats == 0 && std::ranges::all_of(pass.views, is_plain);
}

int shared_bytes(int thread_sums) {
  constexpr int kTerms = 5;
  return (thread_sums * (kColumnThreads + 8) + ColumnsLaunch::kMostTotals) * sizeof(double) +
         kTerms * ColumnsLaunch::kMostChannels * sizeof(float);
}

}  // namespace

std::optional<Columns> Columns::plan(PlannedPass& pass, const Work& work, Choices& choices) {
  if (!is_quick_in_double(work.target) || !has_routine(pass) || !has_layout(pass))
    return std::nullopt;
  Columns columns(pass, work.target);
  columns.choose_shape(work.knobs, choices);
  if (columns.shape_.splits > 1) pass.stages = {Stage::split_sums, Stage::apply};
  return columns;
}

Columns::Columns(const PlannedPass& pass, const Target& target)
    : routine_(pass.routine),
      width_(pass.width),
      sums_(routine_ == Routine::reduce ? 1 : 2),
      rows_(int(pass.args.axes[0].size)),
      columns_(int(pass.args.axes[1].size)),
      matrices_(pass.args.grouping.groups / columns_),
      multiprocessors_(target.multiprocessors),
      most_cluster_(target.arch == "sm_90" ? 8 : 1) {
  const int passes = routine_ == Routine::reduce               ? 1
                     : routine_ == Routine::normalize_channels ? 3
                                                               : 5;
  bytes_ = double(matrices_) * rows_ * columns_ * passes * element_bytes(pass.views[kX].type);
  batches_epilogue_ = routine_ != Routine::reduce && repeats_across(*pass.epilogue, width_);
}

i64 Columns::teams(const Shape& shape) const {
  return matrices_ * ceil_div(columns_, shape.lanes * width_);
}

// Large clusters leave some multiprocessors out.
int Columns::wave(int cluster) const {
  return multiprocessors_ * (sums_ == 1 ? 3 : 2) * (cluster > 2 ? 15 : 16) / 16;
}

// The batches that a thread loads, in all passes.
i64 Columns::batches(const Shape& shape) const {
  const i64 rows =
      ceil_div<i64>(rows_, i64(shape.splits) * shape.cluster * kColumnThreads / shape.lanes);
  return ceil_div<i64>(rows, routine_ == Routine::channel_gradients ? kDepth : 2 * kDepth) +
         (sums_ == 1 ? 0 : ceil_div<i64>(rows, kDepth));
}

// Set by hand from 250 timings of 20 layers on an H100.
double Columns::microseconds(const Shape& shape) const {
  constexpr double kBlock = 1.5, kBatch = 0.7, kCluster = 0.7, kLaunch = 2.5, kPartial = 0.008;
  const double bytes_a_microsecond = shape.lanes == 2 ? 2e6 : shape.lanes == 4 ? 2.7e6 : 3e6;
  const i64 blocks = teams(shape) * shape.cluster * shape.splits;
  // Clusters that share multiprocessors start later, and are spread unevenly.
  const double crowding = blocks > multiprocessors_ ? std::log2(shape.cluster) : 0;
  const double waiting = ceil_div<i64>(blocks, wave(shape.cluster)) *
                         (kBlock + 0.5 * crowding + kBatch * batches(shape));
  const double moving = bytes_ / bytes_a_microsecond * (1 + (sums_ == 1 ? 0.1 : 0.01) * crowding);
  const double merging = kLaunch + kPartial * shape.splits * shape.lanes * sums_;
  return std::hypot(waiting, moving) + (shape.cluster > 1) * kCluster +
         (shape.splits > 1) * merging;
}

void Columns::choose_shape(const Knobs& knobs, Choices& choices) {
  std::vector<Shape> shapes;
  for (const int lanes : kLanes) {
    for (int cluster = 1; cluster <= most_cluster_; cluster *= 2) {
      if (cluster * lanes * width_ * sums_ > ColumnsLaunch::kMostTotals ||
          (sums_ > 1 && lanes * width_ > ColumnsLaunch::kMostChannels)) {
        continue;
      }
      const int team_rows = cluster * kColumnThreads / lanes;
      const int least = ceil_div(ceil_div(rows_, team_rows), kMostThreadRows);
      const Shape whole{lanes, cluster, std::min(least, kMostSplits)};
      const i64 blocks = teams(whole) * cluster;
      const i64 filling = std::min(round_up(blocks * least, wave(cluster)) / blocks,
                                   i64(ceil_div(rows_, team_rows * kDepth)));
      const Shape split{lanes, cluster, int(clamped<i64>(filling, whole.splits, kMostSplits))};
      shapes.push_back(microseconds(split) < microseconds(whole) ? split : whole);
    }
  }
  const auto best =
      std::ranges::min_element(shapes, {}, [&](const Shape& shape) { return microseconds(shape); });
  shape_ = shapes[choices.tile(knobs, shapes.size(), best - shapes.begin())];
  const int offered = std::min(rows_ / kColumnThreads, kMostSplits);
  shape_.splits = choices.splits(knobs, std::max(shape_.splits, offered), shape_.splits);
}

size_t Columns::workspace_size() const {
  const i64 totals = teams(shape_) * shape_.splits * shape_.lanes * width_ * sums_;
  return shape_.splits > 1 ? totals * sizeof(double) : 0;
}

KernelSource Columns::source(const PlannedPass& pass, const std::string& name) const {
  std::vector<DataType> types;
  for (const View& view : pass.views) types.push_back(view.type);
  const int bytes = shared_bytes(sums_ * width_);
  ConfigText config;
  config.set("routine", int(routine_)).set("types", types).set("shared_bytes", bytes);
  config.set("depth", kDepth).set("width", width_).set("across", true);
  config.set("averages", pass.args.op.finish == ReduceOp::Finish::mean);
  describe_across(config, batches_epilogue_ ? &*pass.epilogue : nullptr, width_);
  const std::string epilogue =
      pass.epilogue ? "#define HIPDNN_HAS_EPILOGUE\n" + pass.epilogue->gpu_text() : "";
  return {name,
          concat(epilogue, config.including("gpu/reduce/columns.h"), "extern \"C\" HIPDNN_KERNEL(",
                 kColumnThreads, ", ", sums_ == 1 ? 3 : 2, ") void ", name,
                 "(const HIPDNN_GRID_CONSTANT hipdnn::gpu::ColumnsLaunch launch) {\n"
                 "  hipdnn::gpu::run_on_columns<hipdnn::reduce::Routine::",
                 name, ">(launch);\n}\n"),
          unsigned(bytes)};
}

void Columns::launch(Gpu& gpu, Kernel kernel, const Args& args, Stream stream) const {
  // A second launch needs no clusters, and for a sum only one block for each team.
  Shape shape = shape_;
  if (args.stage == Stage::apply) {
    const i64 most =
        std::min<i64>(wave(1) / teams(shape), rows_ / (kColumnThreads / shape.lanes * kDepth));
    shape = {shape.lanes, 1, sums_ == 1 ? 1 : std::max(int(most), shape.splits * shape.cluster)};
  }
  ColumnsLaunch launch{.rows = rows_,
                       .columns = columns_,
                       .column_blocks = Divisor::of(u32(teams(shape) / matrices_)),
                       .splits = Divisor::of(shape.splits),
                       .lanes_log2 = std::countr_zero(u32(shape.lanes)),
                       .cluster_log2 = std::countr_zero(u32(shape.cluster)),
                       .stage = args.stage,
                       .partials = static_cast<double*>(args.workspace),
                       .partial_splits = shape_.splits,
                       .is_aligned = !batches_epilogue_ || is_aligned(args.epilogue, width_),
                       .epsilon = args.epsilon,
                       .momentum = args.momentum,
                       .epilogue = args.epilogue};
  for (int role = 0; role < kRoles; ++role) {
    const Buffer& tensor = args.tensors[role];
    launch.tensors[role] = {tensor.data, args.axes[2].strides[role], args.axes[1].strides[role],
                            int(args.axes[0].strides[role])};
    if (tensor.data && (role == kX || role == kDy))
      launch.is_aligned &= starts_a_pack(tensor.data, tensor.type, width_);
  }
  const unsigned blocks = unsigned(teams(shape) * shape.splits * shape.cluster);
  gpu.launch(
      kernel,
      {blocks, kColumnThreads, unsigned(shared_bytes(sums_ * width_)), unsigned(shape.cluster)},
      launch, stream);
}

}  // namespace hipdnn::gpu
