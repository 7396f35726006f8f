#include "engines/hopper/products/gemm.hpp"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

#include "engines/hopper/fallback_step.hpp"
#include "engines/hopper/wgmma_text.hpp"
#include "runtime/tensor_map.hpp"

namespace hipdnn::hopper {
namespace {

using gpu::Divisor;

GemmProblem checked(GemmProblem problem) {
  using enum DataType;
  const DataType a = problem.a_type, b = problem.b_type;
  const auto is_ocp_fp8 = [](DataType type) { return type == FP8_E4M3 || type == FP8_E5M2; };
  if (is_ocp_fp8(a) && is_ocp_fp8(b)) {
    if (!problem.a_along_depth || !problem.b_along_depth)
      unsupported("FP8 factors must be contiguous along the axis that is summed");
  } else if (a != b || (a != HALF && a != BFLOAT16)) {
    unsupported("the factors must both be HALF, both BFLOAT16, or each FP8_E4M3 or FP8_E5M2");
  }
  GemmShape& shape = problem.shape;
  const double most_tiles =
      double(shape.products) * (shape.rows / kSlab + 2) * (shape.columns / kSlab + 2);
  if (problem.result_rows > INT_MAX || most_tiles > INT_MAX)
    unsupported("the result has 2^31 rows or tiles, or more");
  // Parts are stored in pairs of columns.
  if (shape.columns % 2 != 0 && shape.columns != problem.result_columns) shape.may_split = false;
  const i64 part_bytes =
      gpu::Parts{.rows = problem.result_rows, .columns = problem.result_columns}.offset(1, 0, 0) *
      sizeof(float);
  shape.most_parts =
      shape.may_split ? int(clamped<i64>(shape.workspace_limit / part_bytes, 1, shape.steps)) : 1;
  return problem;
}

TileOrder order_of(const GemmShape& shape, const GemmChoices& choices, const Target& target) {
  const int cluster_m = choices.tile().block_m * (choices.sharing == Sharing::b ? 2 : 1);
  const int cluster_n = choices.tile().block_n * (choices.sharing == Sharing::a ? 2 : 1);
  const int rows = ceil_div(shape.rows, cluster_m), columns = ceil_div(shape.columns, cluster_n);
  // The tiles that run together read least if they form a square.
  const double area =
      double(target.multiprocessors) * choices.tile().block_m * choices.tile().block_n;
  const int band = clamped(int(std::sqrt(area) / cluster_m + 0.5), 1, rows);
  const int bands = ceil_div(rows, band);
  return {.total = u32(shape.products * choices.parts * rows * columns),
          .product_tiles = Divisor::of(rows * columns),
          .parts = Divisor::of(choices.parts),
          .band_tiles = Divisor::of(band * columns),
          .band_rows = Divisor::of(band),
          .last_band_rows = Divisor::of(rows - (bands - 1) * band),
          .last_band = u32(bands - 1),
          .sharing = choices.sharing};
}

}  // namespace

SlabLayout SlabLayout::of_matrix(DataType type, Axis outer, Axis depth) {
  outer.box = kSlab;
  depth.box = step_depth(type);
  const bool along_depth = depth.stride == 1 || (depth.size == 1 && outer.stride != 1);
  return {type, {along_depth ? depth : outer, along_depth ? outer : depth}, along_depth};
}

void SlabLayout::check(std::string_view name) const {
  const int bytes = bits_of(type) / 8;
  const auto is_steppable = [&](const Axis& axis) {
    return axis.size == 1 || (axis.stride > 0 && axis.stride < (i64(1) << 40) / bytes &&
                              axis.stride * bytes % 16 == 0);
  };
  if ((axes[0].size > 1 && axes[0].stride != 1) ||
      !std::all_of(axes.begin() + 1, axes.end(), is_steppable)) {
    unsupported(name,
                " needs a stride of 1, and other strides that are positive multiples of 16 bytes");
  }
}

SlabMap SlabLayout::map(const void* data) const {
  const int bytes = bits_of(type) / 8;
  TensorMapSpec spec{.base = const_cast<void*>(data),
                     .span_bytes = u64(axes[0].size * bytes),
                     .element_bytes = bytes,
                     .rank = int(axes.size()),
                     .swizzle_bytes = kStepBytes};
  for (size_t i = 0; i < axes.size(); ++i) {
    spec.extent[i] = axes[i].size;
    spec.box[i] = axes[i].box;
    spec.stride_bytes[i] = axes[i].size == 1 ? 16 : axes[i].stride * bytes;
    if (i > 0) spec.span_bytes += (axes[i].size - 1) * spec.stride_bytes[i];
  }
  return std::bit_cast<SlabMap>(encode_tensor_map(spec));
}

Gemm::Gemm(GemmProblem problem, const Work& work)
    : problem_(checked(std::move(problem))),
      target_(work.target),
      results_(problem_.epilogue, problem_.shape.columns),
      choices_(choose_tiles(problem_.shape, problem_.a_type, results_, target_, work.knobs)) {
  const GemmShape& shape = problem_.shape;
  unbound_.parts = {.count = choices_.parts,
                    .depth = ceil_div(shape.steps, choices_.parts),
                    .rows = problem_.result_rows,
                    .columns = problem_.result_columns};
  unbound_.order = order_of(shape, choices_, target_);
}

size_t Gemm::workspace_size() const {
  const bool has_parts = choices_.parts > 1 || problem_.only_parts;
  return has_parts ? unbound_.parts.offset(choices_.parts, 0, 0) * sizeof(float) : 0;
}

gpu::Parts Gemm::parts(std::byte* workspace) const {
  gpu::Parts parts = unbound_.parts;
  if (workspace_size() > 0) parts.sums = workspace;
  return parts;
}

std::vector<KernelSource> Gemm::sources() const {
  std::vector<KernelSource> sources;
  for (const GemmTile& tile : choices_.tiles) sources.push_back(source_of(tile));
  if (adds_parts()) {
    const ConfigText config = ConfigText().set("sum_type", DataType::FLOAT);
    sources.push_back(
        {"sum_parts", problem_.epilogue.gpu_text() + config.including("gpu/products/sum_parts.h")});
  }
  return sources;
}

KernelSource Gemm::source_of(const GemmTile& tile) const {
  ConfigText config = problem_.config;
  config.set("operand_type", problem_.a_type);
  config.set("a_along_depth", problem_.a_along_depth).set("b_along_depth", problem_.b_along_depth);
  config.set("block_m", tile.block_m).set("block_n", tile.block_n);
  config.set("consumers", tile.consumers).set("alternate", tile.alternate);
  config.set("stages", tile.stages(results_, target_)).set("shared_bytes", target_.shared_bytes);
  config.set("staged_type", results_.staged_type).set("in_runs", results_.in_runs);
  config.set("contiguous", results_.contiguous).set("only_stores", results_.only_stores);
  config.set("runs_at_once", tile.runs_at_once(results_)).set("only_parts", problem_.only_parts);
  return {"hipdnn_hopper_" + problem_.name.substr(problem_.name.rfind('/') + 1),
          (problem_.only_parts ? "" : problem_.epilogue.gpu_text()) +
              wgmma_text(problem_.a_type, {tile.block_n}, problem_.b_type) +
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
    if (results_.contiguous >> t & 1 && !are_aligned(args.tensors[t].data)) return false;
  }
  return true;
}

void Gemm::launch(GemmLaunch& argument, size_t bytes, const Invocation& invocation,
                  std::byte* workspace) const {
  argument = unbound_;
  argument.epilogue = problem_.epilogue.bind(invocation);
  argument.parts = parts(workspace);
  const u32 cluster = choices_.sharing == Sharing::none ? 1 : 2;
  gpu_->launch(
      kernels_[choices_.chosen],
      {.blocks = cluster * std::min(argument.order.total, target_.multiprocessors / cluster),
       .threads = 128u * (1 + choices_.tile().consumers),
       .shared_bytes = unsigned(target_.shared_bytes),
       .cluster = cluster,
       .overlaps_previous = true},
      &argument, bytes, invocation.stream);
  if (choices_.parts == 1 || !adds_parts()) return;

  gpu::SumPartsLaunch sum{{argument.epilogue, argument.parts}};
  sum.team = int(std::bit_floor(u32(clamped(choices_.parts / 8, 1, 32))));
  const i64 runs = sum.parts.rows * sum.parts.row_runs();
  gpu_->launch(kernels_.back(),
               {unsigned(ceil_div<i64>(runs, gpu::kDirectThreads / sum.team)), gpu::kDirectThreads},
               sum, invocation.stream);
}

}  // namespace hipdnn::hopper
