// Interprets the usual pointwise program: all its values are FLOAT or 16-bit floats, and its
// tensors' rows are contiguous or constant. It reads FLOAT tensors where they lie, and its last
// formula stores to memory. A program that is a Chain runs as one.
#pragma once

#include "cpu/convert.h"
#include "cpu/epilogue_chain.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class DirectInterpreter {
 public:
  static bool takes(const EpilogueArgs& args, const ResultTile& tile) {
    if (tile.column_step != 1 || lesser(tile.columns, args.sizes[0]) < kNarrowest) return false;
    for (int i = 0; i < args.instruction_count; ++i) {
      const Instruction& instruction = args.program[i];
      const Opcode opcode = instruction.opcode;
      if (instruction.type != DataType::FLOAT && bits_of(instruction.type) != 16) return false;
      if (opcode == Opcode::compute && instruction.arithmetic != DataType::FLOAT) return false;
      if (opcode != Opcode::read && opcode != Opcode::write) continue;
      const i64 stride = args.tensors[instruction.operand].strides[0];
      if (stride != 1 && stride != 0) return false;
    }
    return true;
  }

  explicit DirectInterpreter(const EpilogueArgs& args)
      : args_(args),
        chain_(args),
        capacity_(lesser(kMostCapacity,
                         kRoom / args.instruction_count / kLanes<float> * kLanes<float>)) {}

  // Leaves to run_narrow(part, its result) each part of the tile that is too narrow.
  template <class RunNarrow>
  void run(const ResultTile& tile, const Rows<float>& result, const RunNarrow& run_narrow) {
    for (i64 r = 0, rows; r < tile.rows; r += rows) {
      rows = even_rows(args_, tile, r);
      for (i64 c = 0, done; c < tile.columns; c += done) {
        const i64 columns = done = even_columns(args_, tile, c);
        ResultTile part{tile.row + r * tile.row_step, tile.column + c, rows, columns,
                        tile.row_step};
        float* const values = result.data ? result.data + r * result.stride + c : nullptr;
        if (columns < (chain_.is_valid() ? kNarrowest : kLanes<float>)) {
          run_narrow(part, values);
        } else if (rows == 1 && args_.column_axes > 1 && columns == args_.sizes[0]) {
          // The lines of one row are evenly spaced too, along the second axis of its columns.
          part.rows = lesser((tile.columns - c) / columns,
                             args_.sizes[1] - part.column / columns % args_.sizes[1]);
          run_even(
              part, {values, columns}, [&](int t) { return args_.tensors[t].strides[1]; }, true);
          done *= part.rows;
        } else {
          run_even(part, {values, result.stride},
                   [&](int t) { return row_stride_in(args_, t) * tile.row_step; });
        }
      }
    }
  }

 private:
  // The columns that a chain needs. Other programs need a whole vector.
  static constexpr int kNarrowest = kLanes<float> / 2;
  // In floats: the registers of a whole program, and one of them.
  static constexpr int kRoom = 8192, kMostCapacity = 1024;

  template <class RowStride>
  void run_even(const ResultTile& part, const Rows<float>& result, const RowStride& row_stride,
                bool are_lines = false) {
    i64 offsets[kMaxEpilogueTensors] = {};
    args_.advance(offsets, args_.tensor_count, part.row, args_.column_axes, args_.axes);
    args_.advance(offsets, args_.tensor_count, part.column, 0, args_.column_axes);
    if (chain_.is_valid())
      return chain_.run(result, offsets, row_stride, part.rows, part.columns, are_lines);
    const int chunk_rows = int(greater<i64>(capacity_ / part.columns, 1));
    for (i64 r = 0; r < part.rows; r += chunk_rows) {
      for (i64 c = 0, count; c < part.columns; c += count) {
        // The last chunk of a row is never shorter than a vector.
        const i64 left = part.columns - c;
        count = left <= capacity_ ? left : lesser<i64>(capacity_, left - kLanes<float>);
        for (int t = 0; t < args_.tensor_count; ++t) {
          tensors_[t] = {offsets[t] + r * row_stride(t) + c * args_.tensors[t].strides[0],
                         row_stride(t)};
        }
        run_chunk({result.data ? result.data + r * result.stride + c : nullptr, result.stride},
                  int(lesser<i64>(chunk_rows, part.rows - r)), int(count));
      }
    }
  }

  template <class Element>
  HIPDNN_INLINE Rows<Element> rows_of(int tensor) const {
    return {static_cast<Element*>(args_.tensors[tensor].data) + tensors_[tensor].offset,
            tensors_[tensor].row_stride};
  }

  // No Rows is copied whole. That would wait for every store before it, also those that miss.
  void run_chunk(const Rows<float>& result, int rows, int count) {
    Prefetches prefetches = list_next_chunk(rows, count);
    for (int i = 0; i < args_.instruction_count; ++i) {
      const Instruction& instruction = args_.program[i];
      const u8* const in = instruction.inputs;
      Rows<float>& value = values_[i];
      switch (instruction.opcode) {
        case Opcode::result:
          value = {result.data, result.stride};
          round(i, rows, count);
          break;
        case Opcode::scalar:
          value = {register_of(i), 0, true};
          store(value.data,
                broadcast(value_of<float>(args_.scalars[instruction.operand], instruction.type)));
          break;
        case Opcode::read:
          read(i, rows, count);
          break;
        case Opcode::compute:
          place(i, count);
          loop_of<float>(instruction.formula, kEveryFormula)(value, values_[in[0]], values_[in[1]],
                                                             values_[in[2]], instruction.parameters,
                                                             rows, count, prefetches);
          round(i, rows, count);
          break;
        default:
          write(instruction.operand, instruction.type, values_[in[0]], rows, count);
      }
    }
  }

  float* register_of(int i) { return registers_ + i * capacity_; }

  // The hardware loses track of a stream that takes turns with a kernel's own.
  // What the formulas have too few steps for is prefetched at once.
  Prefetches list_next_chunk(int rows, int count) {
    next_chunk_.clear();
    int vector_steps = 0;
    for (int i = 0; i < args_.instruction_count; ++i) {
      const Instruction& instruction = args_.program[i];
      if (instruction.opcode == Opcode::compute)
        vector_steps += prefetch_steps(instruction.formula);
      if (instruction.opcode != Opcode::read && instruction.opcode != Opcode::write) continue;
      const EpilogueArgs::Tensor& tensor = args_.tensors[instruction.operand];
      const auto& [offset, row_stride] = tensors_[instruction.operand];
      if (tensor.strides[0] == 0 || (rows > 1 && row_stride != count)) continue;
      next_chunk_.add(Region::of(tensor.data, bits_of(instruction.type) / 8, offset + rows * count,
                                 0, 1, rows * count));
    }
    const int steps = vector_steps * rows * ceil_div(count, kLanes<float>);
    next_chunk_.prefetch(steps, next_chunk_.size());
    return next_chunk_.spread_over(steps);
  }

  // Calls visit(to, from) for each vector of each row. A row's last overlaps the one before it.
  template <class To, class From, class Visit>
  static HIPDNN_INLINE void each_vector(const Rows<To>& to, const Rows<From>& from, int rows,
                                        int count, Visit visit) {
    const int last = count - kLanes<float>;
    for (int r = 0; r < rows; ++r) {
      To* const z = to.at(r, 0);
      const From* const x = from.at(r, 0);
      for (i64 c = 0; c < last; c += kLanes<float>) visit(z + c, x + c);
      visit(z + last, x + last);
    }
  }

  HIPDNN_INLINE void read(int i, int rows, int count) {
    const int tensor = args_.program[i].operand;
    const DataType type = args_.program[i].type;
    const i64 row_stride = tensors_[tensor].row_stride;
    Rows<float>& value = values_[i];
    if (args_.tensors[tensor].strides[0] == 0) {
      value = {register_of(i), kLanes<float>, true};
      const TensorRow column{args_.tensors[tensor].data, type, tensors_[tensor].offset, row_stride};
      for (int r = 0; r < rows; ++r) {
        store(value.at(r, 0),
              broadcast(type == DataType::FLOAT ? column.begin<float>()[r * row_stride]
                                                : read_element<float>(column, r)));
      }
    } else if (type == DataType::FLOAT) {
      value = rows_of<float>(tensor);
    } else {
      value = {register_of(i), row_stride == 0 ? 0 : count};
      with_16_bits(type, [&](auto widen, auto) {
        each_vector(value, rows_of<u16>(tensor), row_stride == 0 ? 1 : rows, count,
                    [=](float* to, const u16* from) { store(to, widen(from)); });
      });
    }
  }

  HIPDNN_INLINE void write(int tensor, DataType type, const Rows<float>& values, int rows,
                           int count) const {
    if (type == DataType::FLOAT) {
      const Rows<float> to = rows_of<float>(tensor);
      for (int r = 0; r < rows && to.data != values.data; ++r)
        copy(to.at(r, 0), values.at(r, 0), count);
      return;
    }
    with_16_bits(type, [&](auto, auto narrow) {
      each_vector(rows_of<u16>(tensor), values, rows, count,
                  [=](u16* to, const float* from) { narrow(to, load(from)); });
    });
  }

  // To value i's own type. A write rounds by itself, so the last value is left as it is.
  HIPDNN_INLINE void round(int i, int rows, int count) {
    const DataType type = args_.program[i].type;
    if (type == DataType::FLOAT || is_last_value(i)) return;
    const Rows<float> own{register_of(i), count};
    with_16_bits(type, [&](auto widen, auto narrow) {
      each_vector(own, values_[i], rows, count, [=](float* to, const float* from) {
        store(to, rounded(load(from), widen, narrow));
      });
    });
    values_[i] = {register_of(i), count};
  }

  bool is_last_value(int i) const { return args_.program[i + 1].opcode == Opcode::write; }

  // In a tensor, if formula i may store to it at once. An output may lie where an input does, so
  // only the last formula may, and not if it would read again what an overlapping vector has
  // changed.
  HIPDNN_INLINE void place(int i, int count) {
    values_[i] = {register_of(i), count};
    const Instruction& last = args_.program[args_.instruction_count - 1];
    if (last.inputs[0] != i || last.type != DataType::FLOAT || !is_last_value(i)) return;
    const Rows<float> to = rows_of<float>(last.operand);
    for (const u8 input : args_.program[i].inputs) {
      if (values_[input].data == to.data && count % kLanes<float> != 0) return;
    }
    values_[i] = {to.data, to.stride};
  }

  const EpilogueArgs& args_;
  Chain chain_;
  const int capacity_;
  struct {
    i64 offset, row_stride;
  } tensors_[kMaxEpilogueTensors];  // of the chunk
  PrefetchList next_chunk_;
  Rows<float> values_[kMaxInstructions];
  alignas(kCacheLineBytes) float registers_[kRoom];
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
