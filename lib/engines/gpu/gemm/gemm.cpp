#include "engines/gpu/gemm/gemm.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <utility>

#include "common/element.h"

namespace hipdnn::gpu {
namespace {

constexpr int kChunkBytes = 16;

int bytes_of(DataType type) { return bits_of(type) / 8; }

DataType value_type(const OperandLayout& layout) {
  return layout.scaled_type == DataType::UNSET ? layout.type : layout.scaled_type;
}

// The narrowest type that holds both operands exactly. The 16-bit types multiply on tensor cores.
DataType operand_type_of(DataType a, DataType b, DataType accumulator_type) {
  const auto either_is = [&](DataType type) { return a == type || b == type; };
  if (real_type(accumulator_type) == DataType::DOUBLE) return DataType::DOUBLE;
  if (bits_of(a) > 16 || bits_of(b) > 16 || either_is(DataType::FP8_E8M0)) return DataType::FLOAT;
  if (!either_is(DataType::BFLOAT16)) return DataType::HALF;
  return either_is(DataType::HALF) ? DataType::FLOAT : DataType::BFLOAT16;
}

// How far apart neighbouring indices lie, and then how soon they jump: the less, the better for
// neighbouring threads. Indices that never move count as the farthest apart.
std::pair<i64, i64> spacing(const Dimensions& dimensions) {
  for (const Dimension& dimension : dimensions) {
    if (dimension.size > 1 && dimension.stride != 0)
      return {std::abs(dimension.stride), -dimension.size};
  }
  return {LLONG_MAX, 0};
}

// An operand in whole, aligned 16-byte runs loads 16 bytes at a time. Others load element by
// element: for example three-channel images, and channels-first images under a filter of several
// taps.
Gemm::Reading reading_of(const OperandLayout& layout, DataType operand_type) {
  const bool along_depth = spacing(layout.depth) <= spacing(layout.outer);
  Dimensions others = along_depth ? layout.outer : layout.depth;
  others.insert(others.end(), layout.others.begin(), layout.others.end());
  return {layout.type, along_depth,
          layout.scaled_type == DataType::UNSET &&
              has_aligned_runs(layout.type, kChunkBytes / bytes_of(operand_type),
                               along_depth ? layout.depth : layout.outer, others)};
}

// The size of a SharedTile. The kernels assert that their layouts fit the totals made from it.
int tile_bytes(DataType type, int rows, int columns) {
  return rows * (columns * bytes_of(type) + kChunkBytes);
}

}  // namespace

bool has_aligned_runs(DataType type, int length, const Dimensions& along,
                      const Dimensions& others) {
  if (is_sub_byte(type) || type == DataType::FP8_E8M0) return false;
  const auto keeps_alignment = [&](const Dimension& dimension) {
    return dimension.size == 1 || dimension.stride % length == 0;
  };
  i64 contiguous = 1;
  auto next = along.begin();
  for (; next != along.end() && contiguous % length != 0; ++next) {
    if (next->breaks_chunks || (next->size > 1 && next->stride != contiguous)) return false;
    contiguous *= next->size;
  }
  return contiguous % length == 0 && std::all_of(next, along.end(), keeps_alignment) &&
         std::ranges::all_of(others, keeps_alignment);
}

DataType real_type(DataType accumulator_type) {
  return accumulator_type == DataType::FLOAT ? DataType::FLOAT : DataType::DOUBLE;
}

Gemm::Gemm(const OperandLayout& left, const OperandLayout& right, DataType accumulator_type,
           int rows, int columns, const Target& target, const Knobs& knobs)
    : operand_type(operand_type_of(value_type(left), value_type(right), accumulator_type)),
      tf32(operand_type == DataType::FLOAT && knobs.tf32 && target.platform == Platform::cuda &&
           capabilities_of(target).bfloat16_tensor_cores),
      a(reading_of(left, operand_type)),
      b(reading_of(right, operand_type)) {
  const bool is_double = operand_type == DataType::DOUBLE, is_16_bit = bits_of(operand_type) == 16;
  const auto side = [&](int size) {
    return size <= kLeastTileSide ? kLeastTileSide : size <= 64 || is_double ? 64 : 128;
  };
  block_m = side(rows);
  block_n = side(columns);

  // Copies that bypass the registers leave room for deeper tiles, and for more accumulators in each
  // warp.
  const auto is_copied = [&](const Reading& operand) {
    return operand.in_chunks && operand.type == operand_type;
  };
  const bool is_asynchronous =
      capabilities_of(target).async_copies && (is_16_bit || tf32) && is_copied(a) && is_copied(b);
  const bool is_large = block_m * block_n >= 128 * 64;
  block_k = (is_16_bit ? 32 : 16) * (is_asynchronous && !left.has_large_places ? 2 : 1);
  warps = is_large && !is_asynchronous && target.lanes == 32 ? 8 : 4;

  const auto operand_bytes = [&](const Reading& operand, int outer) {
    return operand.along_depth ? tile_bytes(operand_type, outer, block_k)
                               : tile_bytes(operand_type, block_k, outer);
  };
  const int stage_bytes = operand_bytes(a, block_m) + operand_bytes(b, block_n);
  // A third stage must leave room for a second block on the multiprocessor.
  stages = is_asynchronous && 2 * 3 * stage_bytes <= target.shared_bytes ? 3 : 2;
  shared_bytes =
      std::max(stages * stage_bytes, tile_bytes(real_type(accumulator_type), block_m / 2, block_n));
}

SplitK Gemm::split_k_for(const GemmShape& shape, const Target& target, const Knobs& knobs,
                         Choices& choices) const {
  const i64 resident =
      clamped(target.shared_bytes / shared_bytes, 1, block_m * block_n > 128 * 32 ? 2 : 4);
  const i64 room = resident * target.multiprocessors / shape.gemms / ceil_div(shape.rows, block_m) /
                   ceil_div(shape.columns, block_n);
  const i64 most = shape.depth / kLeastSplitDepth;
  const int wanted = choices.splits(knobs, most, clamped<i64>(room, 1, most));
  const int depth = round_up(ceil_div(shape.depth, wanted), block_k);
  return {.count = (shape.depth - 1) / depth + 1,
          .depth = depth,
          .rows = shape.gemms * shape.rows,
          .columns = shape.columns};
}

ConfigText Gemm::config() const {
  ConfigText text;
  text.set("operand_type", operand_type).set("tf32", tf32);
  text.set("a_type", a.type).set("a_along_depth", a.along_depth).set("a_in_chunks", a.in_chunks);
  text.set("b_type", b.type).set("b_along_depth", b.along_depth).set("b_in_chunks", b.in_chunks);
  text.set("block_m", block_m).set("block_n", block_n).set("block_k", block_k);
  text.set("warps", warps).set("stages", stages).set("shared_bytes", shared_bytes);
  return text.set("always_splits", always_splits).set("may_split", may_split);
}

}  // namespace hipdnn::gpu
