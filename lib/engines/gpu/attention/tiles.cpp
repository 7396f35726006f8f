#include "engines/gpu/attention/tiles.hpp"

#include <algorithm>
#include <initializer_list>

#include "common/score_rule.h"
#include "support/error.hpp"

namespace hipdnn::gpu {
namespace {

// The size of a SharedTile. The kernels assert that their layouts fit the totals made from it.
int tile_bytes(DataType type, int rows, int columns, bool used = true) {
  return used ? rows * (columns * bits_of(type) / 8 + 16) : 16;
}

int extras_bytes(const Config& c) {
  const bool bias = c.features & kBias, drops = c.features & kDropout;
  return tile_bytes(c.bias_type, c.block_m, c.block_n, bias) +
         tile_bytes(c.mask_type, c.block_m, c.block_n, drops);
}

int split_scores_bytes(const Config& c) {
  return c.column_splits == 1 ? 16 : c.column_splits * c.block_m * c.block_n * c.real_bytes();
}

int forward_bytes(const Config& c) {
  const int loop = tile_bytes(c.operand_type, c.block_m + c.block_n, c.width_qk) +
                   tile_bytes(c.operand_type, c.block_n, c.width_v, !c.stats_only) +
                   extras_bytes(c) + split_scores_bytes(c);
  const DataType output = c.splits_keys ? DataType::UNSET : c.o_type;
  return std::max(loop, staging_bytes(c, output, c.block_m, c.width_v));
}

int backward_bytes(const Config& c) {
  const DataType type = c.operand_type;
  const bool needs_v = c.with_dq || c.with_dk || c.features & kDbias;
  const int stage = tile_bytes(type, c.block_m, c.width_qk) +
                    tile_bytes(type, c.block_m, c.width_v) + 4 * c.block_m * c.real_bytes() + 16 +
                    extras_bytes(c);
  const int loop = tile_bytes(type, c.block_n, c.width_qk) +
                   tile_bytes(type, c.block_n, c.width_v, needs_v) +
                   tile_bytes(type, c.block_n, c.block_m, c.with_dq) + c.stages * stage +
                   2 * split_scores_bytes(c);
  return std::max({loop, c.with_dq ? staging_bytes(c, c.dq_type, c.block_m, c.width_qk) : 0,
                   c.with_dk ? staging_bytes(c, c.dk_type, c.block_n, c.width_qk) : 0,
                   c.with_dv ? staging_bytes(c, c.dv_type, c.block_n, c.width_v) : 0});
}

// Head dims are rounded up to few enough widths that kernels are shared.
int padded(int head_dim) { return round_up(head_dim, head_dim <= 128 ? 32 : 64); }

// The width of a tile over `head_dim` columns, cut into equal slices of at most `limit`.
int slice_width(int head_dim, int limit) {
  return padded(ceil_div(head_dim, ceil_div(head_dim, limit)));
}

// The widest accumulator that a warp keeps for 16 rows: 128 registers in each of 32 lanes.
int widest_accumulator(const Config& c) { return 1024 / c.real_bytes(); }

bool on_tensor_cores(const Config& c) { return bits_of(c.operand_type) == 16; }

bool needs_registers(const Config& c) {
  return ScoreTraits::of(c.features).needs_registers || is_fp8(c.q_type);
}

struct Shape {
  int warps, block_m, block_n, stages = 1;
};

// Gives `c` the first shape that fits, and says whether one did.
bool fit(Config& c, std::initializer_list<Shape> shapes, int (*bytes)(const Config&),
         const Target& target) {
  for (const Shape& shape : shapes) {
    c.warps = shape.warps;
    c.block_m = shape.block_m;
    c.block_n = shape.block_n;
    c.stages = shape.stages;

    c.shared_bytes = bytes(c);
    if (c.shared_bytes <= target.shared_bytes) return true;
  }
  return false;
}

[[noreturn]] void refuse(const Target& target) {
  unsupported("no attention tile fits the ", target.shared_bytes, " bytes of shared memory of ",
              target.arch);
}

// Each warp has 16 rows and at most 128 columns. `streamed` is the most rows that pass them at
// once. The split depends only on the head dims, so all kernels find the same bits for a score.
Config fit_split_columns(Config c, HeadDims dims, bool owns_keys, int streamed,
                         const Target& target) {
  c.in_tf32_parts = c.operand_type == DataType::FLOAT;
  c.column_splits = std::max(dims.qk, dims.v) <= 256 ? 2 : 4;
  c.width_qk = round_up(dims.qk, 32 * c.column_splits);
  c.width_v = round_up(c.stats_only ? 1 : dims.v, 32 * c.column_splits);
  for (const int warps : {8, 4}) {
    const int owned = 16 * warps / c.column_splits;
    const bool fits =
        owns_keys ? fit(c, {{warps, streamed, owned, 2}, {warps, streamed, owned}}, backward_bytes,
                        target)
                  : fit(c, {{warps, owned, streamed}, {warps, owned, 16}}, forward_bytes, target);
    if (fits) return c;
  }
  refuse(target);
}

// Tries the whole of Q and K in shared memory, then ever narrower tiles for them to stream through.
Config fit_forward(Config c, HeadDims dims, std::initializer_list<Shape> shapes,
                   const Target& target) {
  for (const int limit : {576, 128, 64}) {
    c.width_qk = slice_width(dims.qk, limit);
    c.width_v = slice_width(dims.v, std::min(limit, widest_accumulator(c)));
    c.streams = dims.qk > c.width_qk;
    c.sliced = dims.v > c.width_v;
    if (!fit(c, shapes, forward_bytes, target)) continue;
    c.few_spare_registers = c.block_m / c.warps == 32 && c.width_v == 128;
    return c;
  }
  refuse(target);
}

// Only sm_90's shapes were timed: the rates are bfloat16 TFLOP/s on an H100 at 4k tokens. Other
// NVIDIA GPUs take the same ones, unless they spill or leave room for only four warps.
Shape best_forward_shape(const Config& c, HeadDims dims, const Target& target) {
  const int width = padded(std::max(dims.qk, dims.v));
  if (!on_tensor_cores(c)) return {4, 64, width <= 128 && c.real_bytes() == 4 ? 32 : 16};
  if (!capabilities_of(target).async_copies) return {4, 64, target.lanes == 64 ? 64 : 32};
  if (needs_registers(c)) return {4, 64, dims.v <= 128 ? 64 : 32};
  const bool sm_8x = target.arch.starts_with("sm_8");
  if (width <= 64) return {4, 128, sm_8x ? 64 : 128};  // 327, and 289 with 64 keys
  if (target.shared_bytes < 128 * 1024) return {8, 128, width <= 128 ? 64 : 32};
  const bool spills = sm_8x || (target.arch.starts_with("sm_10") && c.features & kPaged);
  if (width <= 128) return {4, 128, spills ? 32 : 64};  // 344, and 278 with 64 rows
  return {4, 64, 64};                                   // 286, and 278 with eight warps
}

Shape best_backward_shape(const Config& c, const Target& target) {
  if (!on_tensor_cores(c)) return {4, 16, 64};
  const int columns = (c.with_dk ? c.width_qk : 0) + (c.with_dv ? c.width_v : 0);
  const bool has_program = c.features & kScoreProgram;
  // With 32 lanes, wide accumulators or a program leave room for the scores of only 16 queries.
  if (!capabilities_of(target).async_copies)
    return {4, target.lanes == 32 && (columns > 192 || has_program) ? 16 : 32, 64};
  if (!c.with_dk && !c.with_dv) return {4, 64, 64};
  if (columns <= 128 && !needs_registers(c))
    return {4, 32, 128, 2};  // 299, and 216 with eight warps
  const bool spills = target.arch == "sm_80" || target.arch.starts_with("sm_10");
  const bool few_spare_registers = columns > 256 ||
                                   (has_program && target.arch.starts_with("sm_8")) ||
                                   (columns > 128 && (needs_registers(c) || spills));
  return {8, few_spare_registers ? 32 : 64, 128, 2};  // 256, and 238 with four warps
}

}  // namespace

DataType operand_type(const AttentionArgs& args) {
  const auto any = [&](DataType type) {
    return args.q.type == type || args.k.type == type || args.v.type == type ||
           args.d_o.type == type;
  };
  if (any(DataType::DOUBLE)) return DataType::DOUBLE;
  if (any(DataType::FLOAT) || (any(DataType::HALF) && any(DataType::BFLOAT16))) {
    return DataType::FLOAT;
  }
  return any(DataType::BFLOAT16) ? DataType::BFLOAT16 : DataType::HALF;
}

// Up to 256 columns, the larger tiles of two 16-bit passes are quicker, unless memory is the bound.
Columns columns_for(DataType operand_type, HeadDims dims, bool has_few_queries,
                    const Target& target) {
  const int widest = std::max(dims.qk, dims.v);
  const int narrowest = operand_type == DataType::FLOAT || has_few_queries ? 128 : 256;
  const bool has_fast_tf32 = target.arch == "sm_80" || target.arch == "sm_90";
  return has_fast_tf32 && operand_type != DataType::DOUBLE && widest > narrowest && widest <= 512
             ? Columns::split
             : Columns::whole;
}

i64 concurrent_blocks(const Config& c, const Target& target) {
  const int by_registers = 8 / c.warps;  // eight warps can each have all 255
  const int by_shared_memory = (target.shared_bytes + 1024) / (c.shared_bytes + 1024);
  return i64(target.multiprocessors) * std::max(1, std::min(by_registers, by_shared_memory));
}

int staging_bytes(const Config& c, DataType type, int rows, int columns) {
  const DataType real = c.real_bytes() == 8 ? DataType::DOUBLE : DataType::FLOAT;
  return tile_bytes(type == c.operand_type ? type : real, rows, columns);
}

std::vector<Config> forward_tiles(const Config& c, HeadDims dims, const Target& target) {
  if (!on_tensor_cores(c) && columns_for(c.operand_type, dims, false, target) == Columns::split)
    return {fit_split_columns(c, dims, false, 32, target)};
  const Shape best = best_forward_shape(c, dims, target);
  const int block_n = std::min(best.block_n, 32);
  std::vector tiles{
      fit_forward(c, dims, {best, {4, 64, block_n}, {4, 64, 16}, {2, 32, 16}}, target)};
  // Smaller tiles make more blocks, which a short problem may need to fill the GPU.
  for (const Shape shape : {Shape{4, 64, 64}, Shape{4, 64, 32}, Shape{2, 32, 16}}) {
    if (shape.block_n > tiles.front().block_n) continue;
    const Config other = fit_forward(c, dims, {shape, {2, 32, 16}}, target);
    if (std::ranges::count(tiles, other) == 0) tiles.push_back(other);
  }
  return tiles;
}

Config with_decoding_tiles(Config c, HeadDims dims, int rows, const Target& target) {
  c.splits_keys = true;
  const int block_n = on_tensor_cores(c) ? 32 : 16;
  // One warp of a Radeon has too few registers to copy such wide rows.
  const bool spills = target.platform == Platform::hip && target.lanes == 32 && dims.qk > 256;
  if (rows <= kMostRowsOfOneWarp && !spills)
    return fit_forward(c, dims, {{1, 16, block_n}, {1, 16, 16}}, target);
  return fit_forward(c, dims, {{4, 64, block_n}, {4, 64, 16}, {2, 32, 16}}, target);
}

Config with_stats_tiles(Config c, HeadDims dims, Columns columns, const Target& target) {
  c.stats_only = true;
  if (columns == Columns::split) return fit_split_columns(c, dims, false, 16, target);
  return fit_forward(c, {dims.qk, 1}, {{4, 64, on_tensor_cores(c) ? 32 : 16}, {2, 32, 16}}, target);
}

bool holds_dk_and_dv(const Config& c, HeadDims dims, const Target& target) {
  const int columns =
      slice_width(dims.qk, widest_accumulator(c)) + slice_width(dims.v, widest_accumulator(c));
  return columns * c.real_bytes() * 16 / target.lanes <= 160 * 4;
}

Config with_backward_tiles(Config c, HeadDims dims, Columns columns, const Target& target) {
  if (columns == Columns::split) {
    const bool is_widest = on_tensor_cores(c) && std::max(dims.qk, dims.v) > 256;
    return fit_split_columns(c, dims, true, is_widest ? 32 : 16, target);
  }
  for (const int limit : {widest_accumulator(c), 128, 64, 32}) {
    c.width_qk = slice_width(dims.qk, limit);
    c.width_v = slice_width(dims.v, limit);
    c.streams = dims.qk > c.width_qk || dims.v > c.width_v;
    const Shape best = best_backward_shape(c, target);
    const Shape one_stage{best.warps, best.block_m, best.block_n};
    const int block_m = std::min(best.block_m, 32);
    if (fit(c, {best, one_stage, {4, block_m, 64}, {4, 16, 64}, {2, 16, 32}}, backward_bytes,
            target)) {
      return c;
    }
  }
  refuse(target);
}

}  // namespace hipdnn::gpu
