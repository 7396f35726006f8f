#include "engines/hopper/convolution/staging.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "problems/gemm_operands.hpp"
#include "runtime/config_text.hpp"

namespace hipdnn::hopper {

using gpu::Divisor;

bool Images::is_steppable(const Axis& axis) const {
  return axis.size == 1 ||
         (axis.stride > 0 && axis.stride % chunk_of(type) == 0 && axis.stride < i64(1) << 36);
}

bool Images::is_readable() const {
  return channels.stride == 1 && is_steppable(batch) &&
         std::ranges::all_of(space, [&](const Axis& axis) { return is_steppable(axis); });
}

std::optional<Images::Axis> Images::pixels(bool with_batch) const {
  Axis all{1, 0};
  for (const Axis& axis : {space[2], space[1], space[0], with_batch ? batch : Axis{1, 0}}) {
    if (axis.size == 1) continue;
    if (all.size == 1) all.stride = axis.stride;
    if (axis.stride != __int128(all.stride) * all.size) return std::nullopt;
    all.size *= axis.size;
  }
  return all;
}

Images images_of(const ConvolutionArgs& args, bool of_y) {
  const i64* const strides = (of_y ? args.y : args.x).strides;
  Images images{(of_y ? args.y : args.x).type,
                {args.batch, strides[0]},
                {args.groups * (of_y ? args.filters : args.channels), strides[1]}};
  for (int axis = 0; axis < kSpatialAxes; ++axis)
    images.space[axis] = {of_y ? args.axis[axis].output : args.axis[axis].input, strides[2 + axis]};
  return images;
}

Images weights_of(const ConvolutionArgs& args) {
  const i64* const strides = args.w.strides;
  Images weights{args.w.type, {args.filters, strides[0]}, {args.channels, strides[1]}};
  for (int axis = 0; axis < kSpatialAxes; ++axis)
    weights.space[axis] = {args.axis[axis].filter, strides[2 + axis]};
  return weights;
}

Images Staging::add(int operand, const Images& source, StagedForm form) {
  const int channels = source.channels.size * form.bundle_groups, chunk = chunk_of(source.type);
  if (form.pitch == 0) form.pitch = round_up(channels, chunk);
  const int images = limited_size(
      "the number of images",
      i64(source.batch.size) * round_up(form.groups, form.bundle_groups) + form.blank_images);

  Images staged{source.type, {images}, {channels, 1}, source.space, bytes_};
  if (form.columns != 0) staged.space[2].size = form.columns;
  StagingCopy& copy = unbound_.copies[operand];
  copy.strides = {.origin = form.origin, .lead = source.batch.stride};
  int pixels = 1;
  for (int axis = kSpatialAxes - 1; axis >= 0; --axis) {
    copy.strides.at[axis] = source.space[axis].stride;
    copy.pixels.sizes[axis] = Divisor::of(staged.space[axis].size);
    staged.space[axis].stride = i64(pixels) * form.pitch;
    pixels = limited_size("the pixels of an image", i64(pixels) * staged.space[axis].size);
  }
  staged.batch.stride = i64(pixels) * form.pitch;
  copy.pixels.count = limited_size("the pixels of all images", i64(pixels) * images);

  copy.first_column = form.first_column;
  copy.columns = source.space[2].size;
  copy.channels = source.channels.size;
  copy.channel_stride = source.channels.stride;
  copy.pitch = form.pitch;
  copy.group_images = Divisor::of(source.batch.size);
  copy.bundle_groups = Divisor::of(form.bundle_groups);
  copy.groups = form.groups;
  copy.group_stride = form.group_stride;

  copy.piece = form.pitch % chunk == 0 ? chunk : chunk / 2;
  const int pieces = form.pitch / copy.piece;
  const int piece_threads =
      int(std::bit_floor(u32(std::min(pieces, std::abs(source.channels.stride) == 1 ? 8 : 2))));
  copy.piece_threads = Divisor::of(piece_threads);
  copy.piece_tiles = Divisor::of(ceil_div(pieces, piece_threads));
  const int block_pixels = kHelperThreads / piece_threads * StagingCopy::kThreadPixels;
  copy.blocks =
      limited_size("the blocks of a copy",
                   ceil_div<i64>(copy.pixels.count, block_pixels) * copy.piece_tiles.value);

  offsets_[operand] = bytes_;
  bytes_ += aligned_up(size_t(bits_of(source.type) / 8) * images * staged.batch.stride);
  return staged;
}

KernelSource Staging::source(DataType type) {
  return {"hipdnn_hopper_staging",
          ConfigText().set("bits", bits_of(type)).including("hopper/convolution/staging.cuh")};
}

void Staging::run(Gpu& gpu, Kernel kernel, std::array<const void*, 2> operands,
                  const Invocation& invocation, bool is_early) const {
  StagingLaunch argument = unbound_;
  argument.is_early = is_early;
  u32 blocks = 0;
  for (int operand = 0; operand < 2; ++operand) {
    StagingCopy& copy = argument.copies[operand];
    copy.from = operands[operand];
    copy.to = invocation.workspace + offsets_[operand];
    blocks += copy.blocks;
  }
  gpu.launch(kernel, {blocks, kHelperThreads}, argument, invocation.stream);
}

}  // namespace hipdnn::hopper
