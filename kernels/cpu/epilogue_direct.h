// Interprets the usual pointwise program, which needs no conversions: all its values are FLOAT, and
// its tensors' rows are contiguous or constant. It reads them where they lie, and its last formula
// stores to memory.
#pragma once

#include "cpu/epilogue_rows.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class DirectInterpreter {
 public:
  static bool takes(const EpilogueArgs& args, const ResultTile& tile) {
    if (tile.column_step != 1 || lesser(tile.columns, args.sizes[0]) < kLanes<float>) return false;
    for (int i = 0; i < args.instruction_count; ++i) {
      const Instruction& instruction = args.program[i];
      const Opcode opcode = instruction.opcode;
      if (instruction.type != DataType::FLOAT) return false;
      if (opcode == Opcode::compute && instruction.arithmetic != DataType::FLOAT) return false;
      if (opcode != Opcode::read && opcode != Opcode::write) continue;
      const i64 stride = args.tensors[instruction.operand].strides[0];
      if (stride != 1 && stride != 0) return false;
    }
    return true;
  }

  explicit DirectInterpreter(const EpilogueArgs& args)
      : args_(args),
        capacity_(lesser(kMostCapacity,
                         kRoom / args.instruction_count / kLanes<float> * kLanes<float>)) {}

  // Leaves to run_narrow(part, its result) each part of the tile that is narrower than a vector.
  template <class RunNarrow>
  void run(const ResultTile& tile, const Rows<float>& result, const RunNarrow& run_narrow) {
    for (i64 r = 0, rows; r < tile.rows; r += rows) {
      rows = even_rows(args_, tile, r);
      for (i64 c = 0, done; c < tile.columns; c += done) {
        const i64 columns = done = even_columns(args_, tile, c);
        ResultTile part{tile.row + r * tile.row_step, tile.column + c, rows, columns,
                        tile.row_step};
        float* const values = result.data ? result.data + r * result.stride + c : nullptr;
        if (columns < kLanes<float>) {
          run_narrow(part, values);
        } else if (rows == 1 && args_.column_axes > 1 && columns == args_.sizes[0]) {
          // The lines of one row are evenly spaced too, along the second axis of its columns.
          part.rows = lesser((tile.columns - c) / columns,
                             args_.sizes[1] - part.column / columns % args_.sizes[1]);
          run_even(part, {values, columns}, [&](int t) { return args_.tensors[t].strides[1]; });
          done *= part.rows;
        } else {
          run_even(part, {values, result.stride},
                   [&](int t) { return row_stride_in(args_, t) * tile.row_step; });
        }
      }
    }
  }

 private:
  // In floats: the registers of a whole program, and one of them.
  static constexpr int kRoom = 8192, kMostCapacity = 1024;

  template <class RowStride>
  void run_even(const ResultTile& part, const Rows<float>& result, const RowStride& row_stride) {
    i64 offsets[kMaxEpilogueTensors] = {};
    args_.advance(offsets, args_.tensor_count, part.row, args_.column_axes, args_.axes);
    args_.advance(offsets, args_.tensor_count, part.column, 0, args_.column_axes);
    const int chunk_rows = int(greater<i64>(capacity_ / part.columns, 1));
    for (i64 r = 0; r < part.rows; r += chunk_rows) {
      for (i64 c = 0, count; c < part.columns; c += count) {
        // The last chunk of a row is never shorter than a vector.
        const i64 left = part.columns - c;
        count = left <= capacity_ ? left : lesser<i64>(capacity_, left - kLanes<float>);
        for (int t = 0; t < args_.tensor_count; ++t) {
          float* const data = static_cast<float*>(args_.tensors[t].data) + offsets[t];
          tensors_[t] = {data + r * row_stride(t) + c * args_.tensors[t].strides[0], row_stride(t)};
        }
        run_chunk({result.data ? result.data + r * result.stride + c : nullptr, result.stride},
                  int(lesser<i64>(chunk_rows, part.rows - r)), int(count));
      }
    }
  }

  void run_chunk(const Rows<float>& result, int rows, int count) {
    for (int i = 0; i < args_.instruction_count; ++i) {
      const Instruction& instruction = args_.program[i];
      float* const own = registers_ + i * capacity_;
      switch (instruction.opcode) {
        case Opcode::result:
          values_[i] = result;
          break;
        case Opcode::scalar:
          store(own, broadcast(bits_as<float>(u32(args_.scalars[instruction.operand]))));
          values_[i] = {own, 0, true};
          break;
        case Opcode::read:
          values_[i] = tensors_[instruction.operand];
          if (args_.tensors[instruction.operand].strides[0] == 1) break;
          for (int r = 0; r < rows; ++r)
            store(own + r * kLanes<float>, broadcast(*values_[i].at(r, 0)));
          values_[i] = {own, kLanes<float>, true};
          break;
        case Opcode::compute: {
          const u8* const in = instruction.inputs;
          const Rows<float> inputs[] = {values_[in[0]], values_[in[1]], values_[in[2]]};
          const Rows<float>* const destination = destination_of(i, inputs, count);
          values_[i] = destination ? *destination : Rows<float>{own, count};
          loop_of<float>(instruction.formula, kEveryFormula)(values_[i], inputs,
                                                             instruction.parameters, rows, count);
          break;
        }
        default: {
          const Rows<float>&to = tensors_[instruction.operand],
                &from = values_[instruction.inputs[0]];
          for (int r = 0; r < rows && to.data != from.data; ++r)
            copy(to.at(r, 0), from.at(r, 0), count);
        }
      }
    }
  }

  // The tensor that formula i may store to at once, or null. An output may lie where an input does,
  // so only the last formula may, and not if it would read again what an overlapping vector has
  // changed.
  const Rows<float>* destination_of(int i, const Rows<float> (&inputs)[3], int count) const {
    const Instruction& last = args_.program[args_.instruction_count - 1];
    if (last.inputs[0] != i) return nullptr;
    if (args_.program[i + 1].opcode != Opcode::write) return nullptr;
    const Rows<float>& to = tensors_[last.operand];
    for (const Rows<float>& input : inputs) {
      if (input.data == to.data && count % kLanes<float> != 0) return nullptr;
    }
    return &to;
  }

  const EpilogueArgs& args_;
  const int capacity_;
  Rows<float> tensors_[kMaxEpilogueTensors], values_[kMaxInstructions];
  alignas(kCacheLineBytes) float registers_[kRoom];
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
