#include "engines/hopper/gemm/operand.hpp"

#include <climits>

#include "engines/gpu/gemm/gemm.hpp"

namespace hipdnn::hopper {
namespace {

SlabLayout layout_of(const MatmulArgs& args, DataType operand_type) {
  return SlabLayout::of_matrix(args.a.type, {args.rows, args.a.row_stride},
                               {args.depth, args.a.column_stride}, operand_type);
}

}  // namespace

GemmOperand::GemmOperand(std::string_view name, MatmulArgs args, DataType operand_type,
                         std::optional<OperandCopy> copy, bool copies_odd_strides) {
  const SlabLayout given = layout_of(args, operand_type);
  const bool is_odd = copies_odd_strides && !given.suits_tma();
  if (!copy && ((is_fp8(operand_type) && !given.along_depth) || is_odd))
    copy = OperandCopy{is_fp8(operand_type) ? args.a.type : operand_type};
  if (copy) {
    // Only FP8 must lie along the depth. Any other operand that is only padded keeps its layout.
    const bool only_pads = copy->type == args.a.type && !is_fp8(copy->type) &&
                           copy->scale_type == DataType::UNSET && is_odd &&
                           given.axes[0].stride == 1;
    const auto exchange_axes = [&] {
      if (!only_pads || given.along_depth) return;
      std::swap(args.rows, args.depth);
      std::swap(args.a.row_stride, args.a.column_stride);
    };
    exchange_axes();
    plan_copy(args, *copy, only_pads);
    exchange_axes();
  }
  layout_ = layout_of(args, operand_type);
  plan_batch(args);
  layout_.check(name);
}

void GemmOperand::plan_copy(MatmulArgs& args, const OperandCopy& copy, bool only_pads) {
  const int bytes = bits_of(copy.type) / 8, chunk = 16 / bytes;
  const bool is_scaled = copy.scale_type != DataType::UNSET, gathers = copy.gathered_from > 0;
  CopyLaunch launch{
      .args = args,
      .scale = copy.scale,
      .source_rows = copy.gathered_from,
      .pitch = round_up(args.depth, only_pads && args.depth > kSlab * chunk ? 8 * chunk : chunk)};

  // Each matrix is copied once, however many GEMMs read it.
  gpu::Dimensions others;
  i64 matrices = 1;
  if (double(args.batch) * args.rows * launch.pitch > 1e18) unsupported("an operand is too large");
  for (int axis = args.batch_axes - 1; axis >= 0; --axis) {
    BatchAxis& along = args.batch_axis[axis];
    const i64 scale_stride = is_scaled ? copy.scale_matrices.batch_axis[axis].a_stride : 0;
    const int count = along.a_stride == 0 && scale_stride == 0 ? 1 : along.size / along.a_repeat;
    launch.args.batch_axis[axis] = {count, 1, 1, along.a_stride, scale_stride};
    others.push_back({count, along.a_stride});
    along.a_stride = count == 1 ? 0 : matrices * args.rows * launch.pitch;
    matrices *= count;
  }

  const gpu::Dimension rows{gathers ? copy.gathered_from : args.rows, args.a.row_stride, gathers};
  const gpu::Dimension depth{args.depth, args.a.column_stride};
  const bool along_depth = layout_of(args, copy.type).along_depth;
  others.push_back(along_depth ? rows : depth);
  const bool in_chunks =
      !is_scaled && gpu::has_aligned_runs(args.a.type, chunk, {along_depth ? depth : rows}, others);
  const int side = in_chunks && bytes <= 2 ? 128 : 64;
  copy_config_.set("from", args.a.type).set("to", copy.type).set("scale_type", copy.scale_type);
  copy_config_.set("gathers", gathers).set("along_depth", along_depth);
  copy_config_.set("in_chunks", in_chunks).set("only_pads", only_pads);
  const int block_rows = only_pads ? CopyLaunch::kThreads / 32 : side;
  const int block_terms = only_pads ? 1024 / bytes : side;
  copy_config_.set("block_rows", block_rows).set("block_terms", block_terms);

  const i64 blocks = matrices * ceil_div(args.rows, block_rows) * ceil_div(args.depth, block_terms);
  if (blocks > INT_MAX) unsupported("an operand is too large");
  copy_blocks_ = unsigned(blocks);
  copy_bytes_ = aligned_up(matrices * args.rows * launch.pitch * bytes);
  copy_ = launch;
  args.a = {.row_stride = launch.pitch, .column_stride = 1, .type = copy.type};
}

// Batch axes that the operand steps through evenly become one axis of its map.
void GemmOperand::plan_batch(const MatmulArgs& args) {
  std::vector<BatchAxis> axes;  // innermost first
  for (int index = args.batch_axes - 1; index >= 0; --index) {
    BatchAxis axis = args.batch_axis[index];
    if (axis.size == 1) continue;
    if (axis.a_stride == 0) axis.a_repeat = 1;
    if (!axes.empty() && axis.a_repeat == 1 && axes.back().a_repeat == 1 &&
        axis.a_stride == axes.back().a_stride * axes.back().size) {
      axes.back().size *= axis.size;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.size() > MatricesMap::kBatchAxes)
    unsupported("an operand has more than ", MatricesMap::kBatchAxes,
                " batch axes that do not merge");
  axes.resize(MatricesMap::kBatchAxes, {1, 1, 1, 0, 0});

  for (int index = 0; index < MatricesMap::kBatchAxes; ++index) {
    const BatchAxis& axis = axes[index];
    const int repeat = axis.a_stride == 0 ? axis.size : axis.a_repeat;
    layout_.axes[2 + index] = {axis.size / repeat, axis.a_stride};
    unbound_.sizes[index] = gpu::Divisor::of(axis.size);
    unbound_.repeats[index] = gpu::Divisor::of(repeat);
  }
}

void GemmOperand::add_sources(std::vector<KernelSource>& sources) const {
  if (!copy_) return;
  sources.push_back(
      {"hipdnn_hopper_copy_operand", copy_config_.including("hopper/gemm/copy_operand.cuh")});
}

std::span<const Kernel> GemmOperand::load(Gpu& gpu, std::span<const Kernel> kernels) {
  if (!copy_) return kernels;
  gpu_ = &gpu;
  kernel_ = kernels.front();
  return kernels.subspan(1);
}

MatricesMap GemmOperand::prepare(const Pointers& pointers, std::byte* workspace, Stream stream,
                                 SlabFormat format) const {
  if (copy_) {
    CopyLaunch argument = *copy_;
    argument.args.a.data = pointers.data;
    argument.scale.data = pointers.scale;
    argument.index = pointers.index;
    argument.copy = workspace;
    gpu_->launch(kernel_, {copy_blocks_, CopyLaunch::kThreads}, argument, stream);
  }
  MatricesMap matrices = unbound_;
  const void* const data = copy_ ? workspace : pointers.data;
  matrices.map = layout_.map(data, format);
  matrices.short_from = INT_MAX;
  const i64 lines = layout_.axes[1].size;
  if (const int last = layout_.along_depth ? lines % format.lines : 0; last > 0) {
    matrices.short_map = layout_.map(data, {last, format.rounds_to_tf32});
    matrices.short_from = int(lines - last);
    matrices.short_bytes = last * layout_.axes[0].box * bits_of(layout_.type) / 8;
  }
  return matrices;
}

}  // namespace hipdnn::hopper
