#include "engines/hopper/products/tiles.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace hipdnn::hopper {
namespace {

// The knob `tile` numbers these, each with every kind of sharing.
// clang-format off
constexpr GemmTile kPlainTiles[] = {
    {128, 256, 2, false}, {256, 128, 2, false}, {128, 128, 2, true}, {64, 256, 2, true},
    {192, 128, 3, false}, {64, 128, 2, true},   {256, 64, 2, true},  {128, 64, 2, true},
    {128, 192, 2, true},  {192, 192, 3, false}, {256, 192, 2, false}, {128, 128, 2, false},
    {192, 256, 2, false, true}, {64, 256, 2, false, true},
};
// clang-format on
// FP8 needs registers for a second set of sums.
constexpr GemmTile kFp8Tiles[] = {{128, 128, 2, false}, {128, 192, 2, false}};
constexpr GemmTile kWideningTiles[] = {
    {128, 256, 2, false}, {128, 128, 2, false}, {128, 64, 2, false}};
constexpr Sharing kSharings[] = {Sharing::none, Sharing::a, Sharing::b};

std::span<const GemmTile> all_tiles(const GemmFormat& format) {
  if (format.widens_a()) return kWideningTiles;
  if (is_fp8(format.a_type))
    return std::span(kFp8Tiles).first(format.b_scales + format.a_scales ? 1 : 2);
  return kPlainTiles;
}

// Those that the cost model chooses among, and that are therefore compiled.
std::vector<GemmTile> usual_tiles(const GemmShape& shape, const GemmFormat& format) {
  const std::span<const GemmTile> all = all_tiles(format);
  if (format.widens_a()) return {all.begin(), all.end()};
  if (is_fp8(format.a_type)) return {all[0]};
  const bool are_rows_few = shape.batch != GemmShape::Batch::rows && shape.rows <= 64;
  if (are_rows_few) return {all[3], all[5]};
  if (shape.batch != GemmShape::Batch::columns) {
    if (shape.columns <= 64) return {all[6], all[7]};
    if (shape.columns <= 128) return {all[1], all[2], all[4], all[5]};
  }
  return {all[0], all[2], all[4], all[5]};
}

// An H100's rates, in bytes for each cycle.
constexpr double kMemoryRate = 1750, kL2Rate = 5000, kLoadRate = 80, kStoreRate = 24;
constexpr double kSharedCost = 0.65;                    // of a load that serves two blocks, to each
constexpr double kSecondKernel = 4000, kCluster = 500;  // in cycles

struct Candidate {
  GemmTile tile;
  Sharing sharing;
  int parts;
};

double cycles(const GemmShape& shape, const GemmFormat& format, const Candidate& candidate,
              const Target& target) {
  const auto [tile, sharing, parts] = candidate;
  const ResultAccess& results = format.results;
  const int pair_m = sharing == Sharing::b ? 2 : 1, pair_n = sharing == Sharing::a ? 2 : 1;
  const double row_tiles = shape.row_groups > 0
                               ? double(shape.rows) / tile.block_m + shape.row_groups / 2.0
                               : shape.row_tiles(tile.block_m * pair_m) * pair_m;
  const double tiles = double(shape.products) * parts * row_tiles * pair_n *
                       ceil_div(shape.columns, tile.block_n * pair_n);
  const double busy = std::min<double>(tiles, target.multiprocessors);
  const double waves = std::ceil(tiles * shape.fill / target.multiprocessors);
  const double steps = ceil_div(shape.steps, parts * std::max(shape.step_groups, 1));

  const int rows = std::min(tile.block_m, shape.rows),
            columns = std::min(tile.block_n, shape.columns);
  const double a_line = double(kStepBytes) * bits_of(format.a_type) / bits_of(format.b_type);
  const double a_bytes = rows * a_line, b_bytes = columns * kStepBytes;
  const double from_l2 = a_bytes * (sharing == Sharing::a ? kSharedCost : 1) +
                         b_bytes * (sharing == Sharing::b ? kSharedCost : 1);
  const double step = std::max({tile.block_m * tile.block_n / 32.0, from_l2 * busy / kL2Rate,
                                (a_bytes + b_bytes) / kLoadRate});
  const double loop = step * steps;
  const double finish =
      rows * columns *
      (parts > 1 ? sizeof(float) / kStoreRate
                 : std::max(results.bytes / kStoreRate, results.instructions / 128.0));
  const double working = tile.alternate ? waves * std::max(loop, (loop + finish) / 2) + finish
                                        : waves * (loop + finish);

  const double elements = double(shape.products) * shape.rows * shape.columns * shape.fill;
  const double factor_bytes = double(shape.products) * shape.steps * shape.fill /
                              std::max(shape.step_groups, 1) *
                              (shape.rows * a_line / shape.a_rereads +
                               double(shape.columns) * kStepBytes / shape.b_rereads);
  const double streaming = (factor_bytes + elements * results.bytes) / kMemoryRate;
  const double adding =
      parts > 1 ? kSecondKernel + elements * parts * sizeof(float) / kMemoryRate : 0;
  // The two never overlap perfectly.
  return std::max(working, streaming) + 0.1 * std::min(working, streaming) + adding +
         (sharing == Sharing::none ? 0 : kCluster);
}

// The cheapest of `tiles` and `sharings`, with the sum in `parts` if that is not 0.
Candidate cheapest(const GemmShape& shape, const GemmFormat& format,
                   std::span<const GemmTile> tiles, std::span<const Sharing> sharings, int parts,
                   const Target& target) {
  Candidate best{};
  double least = INFINITY;
  for (const GemmTile& tile : tiles) {
    const i64 count =
        shape.products * shape.row_tiles(tile.block_m) * ceil_div(shape.columns, tile.block_n);
    const int most =
        parts > 0 ? parts
                  : int(clamped<i64>(2 * target.multiprocessors / count, 1, shape.most_parts));
    for (int each = std::max(parts, 1); each <= most; ++each) {
      for (const Sharing sharing : sharings) {
        const Candidate candidate{tile, sharing, each};
        const double cost = cycles(shape, format, candidate, target);
        if (cost >= least) continue;
        least = cost;
        best = candidate;
      }
    }
  }
  return best;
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
  constexpr int kMostVectorRegisters = 16;
  const EpilogueArgs& layout = epilogue.layout();
  const std::span<const Instruction> program = epilogue.program();
  if (program.empty()) return;
  const DataType type = program.front().type;
  staged_type = type == DataType::HALF || type == DataType::BFLOAT16 ? type : DataType::FLOAT;
  only_stores = program.size() == 2 && type == staged_type;
  in_runs = layout.column_axes == 1 && product_columns % gpu::kResultRun == 0;
  instructions = only_stores ? 2 : 4 * int(program.size());
  run_registers = only_stores ? bits_of(staged_type) / 4 : 10;

  for (const Instruction& instruction : program) {
    if (held_type(instruction.type) != DataType::FLOAT ||
        (instruction.opcode == Opcode::compute && instruction.arithmetic != DataType::FLOAT))
      run_registers += 16;
    const bool has_memory =
        instruction.opcode == Opcode::read || instruction.opcode == Opcode::write;
    if (!has_memory && instruction.opcode != Opcode::index) continue;
    const i64* const strides = layout.tensors[instruction.operand].strides;
    in_runs &= !is_sub_byte(instruction.type) && (strides[0] == 0 || strides[0] == 1);
    if (strides[0] == 1) contiguous |= 1u << instruction.operand;
    in_runs &= has_countable_runs(layout, strides);
    run_registers += 1;
    if (!has_memory) continue;
    const int element_bytes = ceil_div(bits_of(instruction.type), 8);
    if (strides[0] != 0 && strides[1] != 0) bytes += element_bytes;
    if (instruction.opcode != Opcode::read) continue;
    if (strides[0] == 1) read_bytes |= unsigned(element_bytes) << 4 * instruction.operand;
    const bool is_row_vector =
        strides[0] == 1 && std::all_of(strides + 1, strides + layout.axes, std::logical_not());
    if (is_row_vector && element_bytes <= 4 && tile_registers < kMostVectorRegisters) {
      row_vectors |= 1u << instruction.operand;
      tile_registers += 2 * element_bytes;
    } else {
      run_registers += 2 * element_bytes;
    }
  }
  if (in_runs) return;
  contiguous = read_bytes = row_vectors = 0;
  instructions += 16;
}

int GemmTile::stages(const GemmFormat& format, const Target& target) const {
  constexpr int kBarrierBytes = 1024, kMostStages = 16;
  const int patch_bytes = consumers * 64 * kSlab * bits_of(format.results.staged_type) / 8;
  const int a_line = kStepBytes * bits_of(format.a_type) / bits_of(format.b_type);
  const int stage_bytes = block_m * (a_line + format.a_scales * int(sizeof(float))) +
                          block_n * (kStepBytes + format.b_scales * int(sizeof(float)));
  return std::min(kMostStages, (target.shared_bytes - patch_bytes - kBarrierBytes) / stage_bytes);
}

int GemmTile::runs_at_once(const GemmFormat& format) const {
  constexpr int kForAddresses = 24;
  const int all = consumers == 3 ? 160 : format.a_scales + format.b_scales > 0 ? 208 : 232;
  const int free = all - sum_registers() - kForAddresses - format.results.tile_registers;
  const int runs = free / std::max(format.results.run_registers, 1);
  return runs >= 4 ? 4 : runs >= 2 ? 2 : 1;
}

GemmChoices choose_tiles(const GemmShape& shape, const GemmFormat& format, const Target& target,
                         const Knobs& knobs, Choices& choices) {
  std::vector<GemmTile> tiles = usual_tiles(shape, format);
  std::span<const Sharing> sharings = std::span(kSharings).first(shape.may_share_b ? 3 : 2);
  const std::span<const GemmTile> all = all_tiles(format);
  const size_t count = all.size() * sharings.size();
  const size_t forced = std::getenv("GEMM_TILE") ? std::atoi(std::getenv("GEMM_TILE")) - 1 : count;
  if (const size_t asked = choices.tile(knobs, count, forced); asked < count) {
    tiles = {all[asked / sharings.size()]};
    sharings = sharings.subspan(asked % sharings.size(), 1);
  }

  Candidate best = cheapest(shape, format, tiles, sharings, 0, target);
  const int parts = choices.splits(knobs, shape.most_parts, best.parts);
  if (parts != best.parts) best = cheapest(shape, format, tiles, sharings, parts, target);
  const int chosen = int(std::ranges::find(tiles, best.tile) - tiles.begin());
  return {std::move(tiles), chosen, parts, best.sharing};
}

}  // namespace hipdnn::hopper
