#include "engines/hopper/products/tiles.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace hipdnn::hopper {
namespace {

// clang-format off
constexpr GemmTile kTiles[] = {
    {128, 256, 2, false}, {256, 128, 2, false}, {128, 128, 2, true}, {64, 256, 2, true},
    {192, 128, 3, false}, {64, 128, 2, true},   {256, 64, 2, true},  {128, 64, 2, true},
    {128, 192, 2, true},  {192, 192, 3, false}, {256, 192, 2, false}, {128, 128, 2, false},
    {64, 64, 2, true},
};
// clang-format on
constexpr Sharing kSharings[] = {Sharing::none, Sharing::a, Sharing::b};

// An H100's rates, in bytes for each cycle.
constexpr double kMemoryRate = 1750, kL2Rate = 6500, kLoadRate = 64, kStoreRate = 24;
// In cycles.
constexpr double kSecondKernel = 5000;

std::vector<GemmTile> usual_tiles(const GemmShape& shape, DataType operand_type) {
  if (is_fp8(operand_type)) return {kTiles[11]};
  const bool are_rows_few = shape.batch != GemmShape::Batch::rows && shape.rows <= 64;
  if (are_rows_few) return {kTiles[3], kTiles[5]};
  if (shape.batch != GemmShape::Batch::columns) {
    if (shape.columns <= 64) return {kTiles[6], kTiles[7]};
    if (shape.columns <= 128) return {kTiles[2], kTiles[4], kTiles[5]};
  }
  return {kTiles[0], kTiles[2], kTiles[4], kTiles[5]};
}

double cycles(const GemmShape& shape, const GemmTile& tile, Sharing sharing, int parts,
              const ResultAccess& results, const Target& target) {
  const int pair_m = sharing == Sharing::b ? 2 : 1, pair_n = sharing == Sharing::a ? 2 : 1;
  const double tiles = double(shape.products) * parts * pair_m * pair_n *
                       ceil_div(shape.rows, tile.block_m * pair_m) *
                       ceil_div(shape.columns, tile.block_n * pair_n);
  const double busy = std::min<double>(tiles, target.multiprocessors);
  const double waves = std::ceil(tiles * shape.fill / target.multiprocessors);

  const int rows = std::min(tile.block_m, shape.rows),
            columns = std::min(tile.block_n, shape.columns);
  const double step_bytes = kStepBytes * (double(rows) / pair_n + double(columns) / pair_m);
  const double step = std::max(tile.block_m * tile.block_n / 32.0,
                               step_bytes / std::min(kLoadRate, kL2Rate / busy));
  const double loop = step * ceil_div(shape.steps, parts);
  const double result_bytes = parts > 1 ? sizeof(float) : results.bytes;
  const double finish =
      rows * columns *
      std::max(result_bytes / kStoreRate, parts > 1 ? 0 : results.instructions / 128.0);
  const double working = tile.alternate ? waves * std::max(loop, (loop + finish) / 2) + finish
                                        : waves * (loop + finish);

  const double elements = double(shape.products) * shape.rows * shape.columns * shape.fill;
  const double factor_bytes = double(shape.products) * shape.steps * kStepBytes * shape.fill *
                              (shape.rows / shape.a_rereads + shape.columns / shape.b_rereads);
  const double streaming = (factor_bytes + elements * results.bytes) / kMemoryRate;
  const double adding =
      parts > 1 ? kSecondKernel + elements * parts * sizeof(float) / kMemoryRate : 0;
  // The two never overlap perfectly.
  return std::max(working, streaming) + 0.1 * std::min(working, streaming) + adding;
}

// Whether each row of a tensor starts on a whole run, at an offset that the kernel's ints can hold.
bool has_countable_runs(const EpilogueArgs& layout, const i64* strides) {
  const int unit = strides[0] == 0 ? 1 : gpu::kResultRun;
  double span = 0;
  for (int axis = 0; axis < layout.axes; ++axis) {
    if (axis > 0 && strides[axis] % unit != 0) return false;
    span += std::abs(double(strides[axis])) * layout.sizes[axis];
  }
  return span / unit < INT_MAX;
}

}  // namespace

ResultAccess::ResultAccess(const Epilogue& epilogue, int product_columns) {
  const EpilogueArgs& layout = epilogue.layout();
  const std::span<const Instruction> program = epilogue.program();
  if (program.empty()) return;
  const DataType type = program.front().type;
  staged_type = type == DataType::HALF || type == DataType::BFLOAT16 ? type : DataType::FLOAT;
  only_stores = program.size() == 2 && type == staged_type;
  in_runs = layout.column_axes == 1 && product_columns % gpu::kResultRun == 0;
  instructions = only_stores ? 2 : 4 * int(program.size());
  registers = only_stores ? 12 : 16;

  for (const Instruction& instruction : program) {
    if (held_type(instruction.type) != DataType::FLOAT ||
        (instruction.opcode == Opcode::compute && instruction.arithmetic != DataType::FLOAT))
      registers += 16;
    const bool has_memory =
        instruction.opcode == Opcode::read || instruction.opcode == Opcode::write;
    if (!has_memory && instruction.opcode != Opcode::index) continue;
    const i64* const strides = layout.tensors[instruction.operand].strides;
    in_runs &= !is_sub_byte(instruction.type) && (strides[0] == 0 || strides[0] == 1);
    if (strides[0] == 1) contiguous |= 1u << instruction.operand;
    in_runs &= has_countable_runs(layout, strides);
    registers += 2;
    if (!has_memory) continue;
    const int element_bytes = ceil_div(bits_of(instruction.type), 8);
    if (strides[0] != 0 && strides[1] != 0) bytes += element_bytes;
    if (instruction.opcode == Opcode::read) registers += 2 * element_bytes;
  }
  if (in_runs) return;
  contiguous = 0;
  instructions += 16;
}

int GemmTile::stages(const ResultAccess& results, const Target& target) const {
  constexpr int kBarrierBytes = 1024, kMostStages = 12;
  const int patch_bytes = consumers * 64 * kSlab * bits_of(results.staged_type) / 8;
  return std::min(kMostStages, (target.shared_bytes - patch_bytes - kBarrierBytes) /
                                   ((block_m + block_n) * kStepBytes));
}

int GemmTile::runs_at_once(const ResultAccess& results) const {
  constexpr int kForAddresses = 24;
  const int free = (consumers == 3 ? 160 : 232) - sum_registers() - kForAddresses;
  return free >= 4 * results.registers ? 4 : free >= 2 * results.registers ? 2 : 1;
}

GemmChoices choose_tiles(const GemmShape& shape, DataType operand_type, const ResultAccess& results,
                         const Target& target, const Knobs&) {
  GemmChoices best{usual_tiles(shape, operand_type)};
  int forced_sharing = -1, forced_parts = 0;
  if (const char* text = std::getenv("GEMM_TILE"); text && std::atoi(text) > 0) {
    best.tiles = {kTiles[(std::atoi(text) - 1) / 3]};
    forced_sharing = (std::atoi(text) - 1) % 3;
  }
  if (const char* text = std::getenv("GEMM_SPLITS")) forced_parts = std::atoi(text);
  double least = INFINITY;
  for (int index = 0; index < std::ssize(best.tiles); ++index) {
    const GemmTile& tile = best.tiles[index];
    const i64 tiles =
        shape.products * ceil_div(shape.rows, tile.block_m) * ceil_div(shape.columns, tile.block_n);
    const int most_parts =
        int(clamped<i64>(2 * target.multiprocessors / tiles, 1, shape.most_parts));
    for (int parts = 1; parts <= (forced_parts ? 1 : most_parts); ++parts) {
      for (const Sharing sharing : kSharings) {
        if (sharing == Sharing::b && !shape.may_share_b) continue;
        if (forced_sharing >= 0 && sharing != kSharings[forced_sharing]) continue;
        const double cost = cycles(shape, tile, sharing, parts, results, target);
        if (cost >= least) continue;
        least = cost;
        best.chosen = index;
        best.parts = forced_parts ? forced_parts : parts;
        best.sharing = sharing;
      }
    }
  }
  return best;
}

}  // namespace hipdnn::hopper
