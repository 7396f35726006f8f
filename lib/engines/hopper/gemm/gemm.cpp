#include "engines/hopper/gemm/gemm.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "engines/gpu/occupancy.hpp"
#include "engines/hopper/fallback_step.hpp"
#include "engines/hopper/wgmma_text.hpp"
#include "runtime/tensor_map.hpp"

namespace hipdnn::hopper {
namespace {

using gpu::Divisor;

GemmProblem checked(GemmProblem problem) {
  GemmShape& shape = problem.shape;
  const double most_tiles = double(shape.gemms) * (shape.rows / kSlab + shape.row_groups + 2) *
                            (shape.columns / kSlab + 2);
  if (problem.result_rows > INT_MAX || most_tiles > INT_MAX || shape.row_groups > 1 << 20)
    unsupported("the result has too many rows, tiles or groups");
  // Partial sums are stored in pairs of columns.
  if (shape.columns % 2 != 0 && shape.columns != problem.result_columns) shape.may_split = false;
  const i64 split_bytes =
      gpu::SplitK{.rows = problem.result_rows, .columns = problem.result_columns}.offset(1, 0, 0) *
      sizeof(float);
  shape.most_splits =
      shape.may_split ? int(clamped<i64>(shape.workspace_limit / split_bytes, 1, shape.steps)) : 1;
  return problem;
}

TileOrder order_of(const GemmShape& shape, const GemmChoices& choices, const Target& target) {
  const int cluster_m = choices.tile().block_m * (choices.multicast == Multicast::b ? 2 : 1);
  const int cluster_n = choices.width * (choices.multicast == Multicast::a ? 2 : 1);
  const int rows = shape.row_tiles(cluster_m), columns = ceil_div(shape.columns, cluster_n);
  // The tiles that run together read least if they form a square.
  const double area = double(target.multiprocessors) * choices.tile().block_m * choices.width;
  const int band = clamped(int(std::sqrt(area) / cluster_m + 0.5), 1, rows);
  return {.total = u32(shape.gemms * choices.splits * rows * columns),
          .gemm_tiles = Divisor::of(rows * columns),
          .splits = Divisor::of(choices.splits),
          .bands = Bands::of(rows, columns, band),
          .width = choices.width,
          .multicast = choices.multicast};
}

}  // namespace

void check_precision(DataType operand_type, i64 depth, const Knobs& knobs) {
  if (operand_type == DataType::FLOAT && !knobs.tf32 && depth < kLeastFullPrecisionDepth)
    unsupported("a sum of FLOAT terms must have at least ", kLeastFullPrecisionDepth);
}

SlabLayout SlabLayout::of_matrix(DataType type, Axis outer, Axis depth, DataType operand_type) {
  if (operand_type == DataType::UNSET) operand_type = type;
  const bool along_depth = depth.stride == 1 || (depth.size == 1 && outer.stride != 1);
  outer.box = slab_width(operand_type, along_depth);
  depth.box = step_depth(operand_type);
  return {type, {along_depth ? depth : outer, along_depth ? outer : depth}, along_depth};
}

bool SlabLayout::suits_tma() const {
  const int chunk = 128 / bits_of(type);
  const auto is_steppable = [&](const Axis& axis) {
    return axis.size == 1 ||
           (axis.stride > 0 && axis.stride % chunk == 0 && axis.stride / chunk < i64(1) << 36);
  };
  return (axes[0].size == 1 || axes[0].stride == 1) &&
         std::all_of(axes.begin() + 1, axes.end(), is_steppable);
}

void SlabLayout::check(std::string_view name) const {
  if (suits_tma()) return;
  unsupported(name,
              " needs a stride of 1, and other strides that are positive multiples of 16 bytes");
}

SlabMap SlabLayout::map(const void* data, SlabFormat format) const {
  // Elements of 4 bits move in pairs.
  const auto bytes = [&](i64 elements) { return u64(ceil_div<i64>(elements * bits_of(type), 8)); };
  TensorMapSpec spec{.base = const_cast<void*>(data),
                     .span_bytes = bytes(axes[0].size),
                     .element_bytes = int(bytes(1)),
                     .rank = int(axes.size()),
                     .extent = {bytes(axes[0].size) / bytes(1)},
                     .box = {u32(bytes(axes[0].box) / bytes(1))},
                     .swizzle_bytes = int(bytes(axes[0].box)),
                     .rounds_to_tf32 = format.rounds_to_tf32};
  for (size_t i = 1; i < axes.size(); ++i) {
    spec.extent[i] = axes[i].size;
    spec.box[i] = i == 1 && along_depth ? format.lines : axes[i].box;
    spec.stride_bytes[i] = axes[i].size == 1 ? 16 : bytes(axes[i].stride);
    spec.span_bytes += (axes[i].size - 1) * spec.stride_bytes[i];
  }
  return std::bit_cast<SlabMap>(encode_tensor_map(spec));
}

Gemm::Gemm(GemmProblem problem, const Work& work, Choices& choices)
    : problem_(checked(std::move(problem))),
      target_(work.target),
      format_{.a_type = problem_.a_type,
              .b_type = problem_.b_type,
              .a_along_depth = problem_.a_along_depth,
              .b_along_depth = problem_.b_along_depth,
              .full_precision = problem_.a_type == DataType::FLOAT && !work.knobs.tf32,
              .a_scales = problem_.a_scales,
              .b_scales = problem_.b_scales,
              .results = ResultAccess(problem_.epilogue, problem_.shape.columns),
              .shifts = problem_.shifts,
              .step_bytes = problem_.step_bytes},
      choices_(choose_tiles(problem_.shape, format_, target_, work.knobs, choices)) {
  const GemmShape& shape = problem_.shape;
  unbound_.split_k = {.count = choices_.splits,
                      .depth = ceil_div(shape.steps, choices_.splits),
                      .rows = problem_.result_rows,
                      .columns = problem_.result_columns};
  unbound_.order = order_of(shape, choices_, target_);

  // Weights that are read once are evicted from L2 first, which gains 10% on an H200. Weights small
  // enough to stay in L2 get no such hint.
  const auto is_streamed = [&](int size) {
    const double bytes = double(size) * shape.steps * kStepBytes;
    return shape.gemms == 1 && bytes > 0.5 * target_.l2_bytes && bytes < 4.0 * target_.l2_bytes;
  };
  using enum GemmShape::Batch;
  unbound_.reads_a_once =
      shape.batch == columns && shape.columns <= choices_.width && is_streamed(shape.rows);
  unbound_.reads_b_once = shape.batch == rows && row_tiles() == 1 && is_streamed(shape.columns);
}

void Gemm::sum_operand(bool of_a, const Epilogue& result) {
  constexpr int kMostSummingTiles = 4;
  const GemmShape& shape = problem_.shape;
  const int readers = of_a ? ceil_div(shape.columns, choices_.width) : row_tiles();
  const int warps = 4 * (tile().alternate ? 1 : tile().consumers);
  unbound_.summing_tiles = std::bit_floor(u32(std::min(readers, kMostSummingTiles)));
  unbound_.operand_sums = {.count = choices_.splits * int(unbound_.summing_tiles) * warps,
                           .rows = 1,
                           .columns = of_a ? shape.rows : shape.columns};
  sums_ = result;
  sums_a_ = of_a;
}

size_t Gemm::workspace_size() const {
  const gpu::SplitK& sums = unbound_.operand_sums;
  return partials_bytes() + sums.offset(sums.count, 0, 0) * sizeof(float);
}

size_t Gemm::partials_bytes() const {
  const bool has_partials = choices_.splits > 1 || problem_.only_partials;
  return has_partials ? unbound_.split_k.offset(choices_.splits, 0, 0) * sizeof(float) : 0;
}

gpu::SplitK Gemm::split_k(std::byte* workspace) const {
  gpu::SplitK split_k = unbound_.split_k;
  if (partials_bytes() > 0) split_k.partials = workspace;
  return split_k;
}

std::vector<KernelSource> Gemm::sources() const {
  std::vector<KernelSource> sources;
  for (const GemmTile& each : choices_.tiles) append(sources, {source_of(each)}, each != tile());
  const auto reduction = [&](const Epilogue& epilogue) -> KernelSource {
    const ConfigText config = ConfigText().set("accumulator_type", DataType::FLOAT);
    return {"split_k", epilogue.gpu_text() + config.including("gpu/gemm/split_k.h")};
  };
  if (sums_) sources.push_back(reduction(*sums_));
  if (reduces_splits())
    append(sources, {reduction(problem_.epilogue)},
           choices_.splits == 1 && !problem_.clears_result);
  return sources;
}

KernelSource Gemm::source_of(const GemmTile& tile) const {
  ConfigText config = problem_.config;
  const DataType operand_type = format_.widens_a() ? problem_.b_type : problem_.a_type;
  const ResultAccess& results = format_.results;
  config.set("operand_type", operand_type).set("a_type", problem_.a_type);
  config.set("a_scales", problem_.a_scales).set("b_scales", problem_.b_scales);
  config.set("a_scale_fits", problem_.a_scale_fits).set("full_precision", format_.full_precision);
  config.set("b_scale_spans_tile", problem_.b_scale_columns % tile.block_n == 0);
  config.set("a_along_depth", problem_.a_along_depth).set("b_along_depth", problem_.b_along_depth);
  config.set("block_m", tile.block_m).set("block_n", tile.block_n);
  const int narrow_width = tile.narrow_width(problem_.shape, format_);
  config.set("narrow_width", narrow_width);
  config.set("shifts", format_.shifts).set("step_bytes", format_.step_bytes);
  config.set("consumers", tile.consumers).set("alternate", tile.alternate);
  config.set("stages", tile.stages(format_, target_)).set("shared_bytes", target_.shared_bytes);
  config.set("staged_type", results.staged_type).set("in_runs", results.in_runs);
  config.set("contiguous", results.contiguous).set("result_tensor", results.result_tensor);
  config.set("residual_tensor", results.residual_tensor).set("epilogue_buffers", results.buffers());
  config.set("is_direct", results.is_direct && !problem_.only_partials);
  config.set("lanes_take_columns", results.lanes_take_columns);
  config.set("read_bytes", results.read_bytes).set("row_vectors", results.row_vectors);
  config.set("sums_a", sums_ && sums_a_).set("sums_b", sums_ && !sums_a_);
  config.set("may_start_early", problem_.may_start_early);
  config.set("runs_at_once", tile.runs_at_once(format_))
      .set("only_partials", problem_.only_partials);
  return {"hipdnn_hopper_" + problem_.name.substr(problem_.name.rfind('/') + 1),
          (problem_.only_partials ? "" : problem_.epilogue.gpu_text()) +
              wgmma_text(operand_type, {narrow_width, tile.block_n}, problem_.b_type) +
              config.including("hopper/" + problem_.name + ".cuh"),
          unsigned(target_.shared_bytes)};
}

void Gemm::load(Gpu& gpu, std::span<const Kernel> kernels) {
  gpu_ = &gpu;
  kernels_.assign(kernels.begin(), kernels.begin() + kernel_count());
}

bool Gemm::accepts(const Invocation& invocation) const {
  const EpilogueArgs args = problem_.epilogue.bind(invocation);
  for (int t = 0; t < args.tensor_count; ++t) {
    if (format_.results.contiguous >> t & 1 && !are_aligned(args.tensors[t].data)) return false;
  }
  return true;
}

void Gemm::launch(GemmLaunch& argument, size_t bytes, const Invocation& invocation,
                  std::byte* workspace) const {
  argument = unbound_;
  argument.epilogue = problem_.epilogue.bind(invocation);
  argument.split_k = split_k(workspace);
  if (sums_) argument.operand_sums.partials = workspace + partials_bytes();
  if (problem_.clears_result)
    reduce(kernels_.back(), argument.epilogue, argument.split_k, 0, invocation.stream);
  const u32 cluster = choices_.multicast == Multicast::none ? 1 : 2;
  gpu_->launch(
      kernels_[choices_.chosen],
      {.blocks = cluster * std::min(argument.order.total, target_.multiprocessors / cluster),
       .threads = 128u * (1 + choices_.tile().consumers + format_.rewrites()),
       .shared_bytes = unsigned(target_.shared_bytes),
       .cluster = cluster},
      &argument, bytes, invocation.stream);
  if (choices_.splits > 1 && !problem_.only_partials)
    reduce(kernels_.back(), argument.epilogue, argument.split_k, choices_.splits,
           invocation.stream);
  if (sums_) {
    reduce(kernels_[choices_.tiles.size()], sums_->bind(invocation), argument.operand_sums,
           argument.operand_sums.count, invocation.stream);
  }
}

// Adds `count` partial sums. With none, it writes zeros.
void Gemm::reduce(Kernel kernel, const EpilogueArgs& epilogue, gpu::SplitK partials, int count,
                  Stream stream) const {
  gpu::SplitKLaunch reduction{{epilogue, partials}};
  reduction.split_k.count = count;
  reduction.team = int(std::bit_floor(u32(clamped(count / 4, 1, 32))));
  const i64 runs = reduction.split_k.rows * reduction.split_k.row_runs();
  const auto blocks = unsigned(ceil_div<i64>(runs, gpu::kDirectThreads / reduction.team));
  gpu_->launch(kernel, gpu::spread_shape(blocks, gpu::kDirectThreads, target_), reduction, stream);
}

}  // namespace hipdnn::hopper
