#include "engines/hopper/gemm/result_access.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <functional>
#include <optional>

#include "gpu/gemm/launch.h"

namespace hipdnn::hopper {
namespace {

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

// The tensor that direct_results.cuh would take for the residual, or -1. Nothing if it cannot run
// the program, of which there is a copy for each of a lane's values.
std::optional<int> direct_residual(std::span<const Instruction> program,
                                   const ResultAccess& access) {
  using enum DataType;
  constexpr int kMostInstructions = 20;
  if (!access.in_runs || access.instructions > kMostInstructions) return std::nullopt;
  int residual = -1;
  for (const Instruction& each : program) {
    const bool is_contiguous = access.contiguous >> each.operand & 1;
    bool suits = each.type == FLOAT || each.type == HALF || each.type == BFLOAT16;
    if (each.opcode == Opcode::compute) suits &= each.arithmetic == FLOAT;
    if (each.opcode == Opcode::write) suits &= is_contiguous && &each == &program.back();
    if (each.opcode == Opcode::read && !(access.row_vectors >> each.operand & 1)) {
      suits &= is_contiguous && residual < 0 && bits_of(each.type) == bits_of(program.back().type);
      residual = each.operand;
    }
    if (!suits) return std::nullopt;
  }
  return residual;
}

}  // namespace

ResultAccess::ResultAccess(const Epilogue& epilogue, int gemm_columns) {
  constexpr int kMostVectorRegisters = 16;
  const EpilogueArgs& layout = epilogue.layout();
  const std::span<const Instruction> program = epilogue.program();
  if (program.empty()) return;
  bytes = 0;
  const DataType type = program.front().type;
  staged_type = type == DataType::HALF || type == DataType::BFLOAT16 ? type : DataType::FLOAT;
  const bool only_stores = program.size() == 2 && type == staged_type;
  in_runs = layout.column_axes == 1 && gemm_columns % gpu::kResultRun == 0;
  instructions = only_stores ? 2 : 2 * int(program.size());
  run_registers = 10;

  for (const Instruction& instruction : program) {
    if (held_type(instruction.type) != DataType::FLOAT ||
        (instruction.opcode == Opcode::compute && instruction.arithmetic != DataType::FLOAT))
      run_registers += 16;
    // The other formulas need an exponential or the like.
    if (instruction.opcode == Opcode::compute && !has_integer_form(instruction.formula))
      instructions += 20;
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
  const std::optional<int> residual = direct_residual(program, *this);
  is_direct = residual.has_value();
  if (is_direct) {
    residual_tensor = *residual;
    staged_type = program.back().type;
    result_tensor = program.back().operand;
    instructions = int(program.size()) / 2;
  }
  if (in_runs) return;
  const auto has_sub_bytes = [](const Instruction& each) { return is_sub_byte(each.type); };
  lanes_take_columns = gemm_columns > 2 * gpu::kResultRun &&
                       layout.tensors[program.back().operand].strides[0] == 1 &&
                       std::ranges::none_of(program, has_sub_bytes);
  tile_registers = 6 * layout.tensor_count;
  contiguous = read_bytes = row_vectors = 0;
  instructions += lanes_take_columns ? 10 : 16;
}

}  // namespace hipdnn::hopper
