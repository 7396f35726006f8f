// Runs the commonest programs in registers, in one pass over memory: a value meets sums, products
// and ReLUs one after another, and is written. It takes only what DirectInterpreter does.
#pragma once

#include "cpu/convert.h"
#include "cpu/epilogue_rows.h"
#include "cpu/partial.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class Chain {
 public:
  explicit Chain(const EpilogueArgs& args) : args_(args), is_valid_(find_links()) {}

  bool is_valid() const { return is_valid_; }

  // Tensor t's rows start at offsets[t], and are row_stride(t) apart. If they are the lines
  // of one row of the result, each most likely runs on into the next row.
  template <class RowStride>
  void run(const Rows<float>& result, const i64* offsets, const RowStride& row_stride, i64 rows,
           i64 columns, bool are_lines) {
    for (Link* link = links_; link <= last_; ++link) {
      const Instruction& operand = *link->operand;
      const int t = operand.operand;
      if (operand.opcode == Opcode::result) {
        link->place(result.data, DataType::FLOAT, 0, result.stride, 1);
      } else if (operand.opcode == Opcode::scalar) {
        link->place(&args_.scalars[t], operand.type, 0, 0, 0);
      } else if (operand.opcode != Opcode::compute) {
        link->place(args_.tensors[t].data, operand.type, offsets[t], row_stride(t),
                    args_.tensors[t].strides[0]);
        const bool is_one_run = rows == 1 || link->row_stride == columns || are_lines;
        const i64 stream_ahead = kStreamAheadBytes * 8 / bits_of(operand.type);
        link->ahead = link->stride != 1 ? 0 : is_one_run ? stream_ahead : rows * link->row_stride;
      }
    }
    run_rows(rows, columns);
  }

 private:
  static constexpr int kMostLinks = 8, kVectors = 4, kWidth = kLanes<float>;
  using Group = Vector<float>[kVectors];

  // The first link reads the value, the last writes it, and each between applies a formula.
  struct Link {
    const Instruction *instruction, *operand;
    DataType rounding;  // of the value after it
    DataType type;      // of the operand's memory
    void* data;
    i64 offset, row_stride, stride;
    i64 ahead;  // where to prefetch, unless it is 0

    void place(const void* base, DataType stored, i64 first, i64 down, i64 along) {
      type = stored, data = const_cast<void*>(base), offset = first, row_stride = down,
      stride = along;
    }
  };

  // The vectors of a group start here, and each is so many rows and columns after the last.
  struct Place {
    i64 row, column, row_step, column_step;
    int lanes;
  };

  bool find_links() {
    const Instruction* const program = args_.program;
    int value = -1;  // the instruction that gave it
    for (int i = 0; i < args_.instruction_count; ++i) {
      const Instruction& next = program[i];
      if (next.opcode != Opcode::compute && next.opcode != Opcode::write) continue;
      const u8* const in = next.inputs;
      if (value < 0) {
        value = in[0];
        const Instruction& first = program[value];
        *last_ = {&first, &first, first.opcode == Opcode::result ? first.type : DataType::FLOAT};
      }
      if (next.opcode == Opcode::write) {
        last_->rounding = DataType::FLOAT;  // A write rounds by itself.
        *++last_ = {&next, &next};
        return i == args_.instruction_count - 1 && in[0] == value;
      }
      const Instruction& other = program[in[0] == value ? in[1] : in[0]];
      const bool is_in_memory = other.opcode == Opcode::result ? other.type == DataType::FLOAT
                                                               : other.opcode != Opcode::compute;
      if (!is_common(next.formula) || (in[0] != value && in[1] != value) ||
          (next.formula != Formula::RELU_FWD && !is_in_memory) || last_ == links_ + kMostLinks - 2)
        return false;
      *++last_ = {&next, &other, next.type};
      value = i;
    }
    return false;
  }

  // Groups lie along the rows, and then down the columns that are left.
  __attribute__((flatten, noinline)) void run_rows(i64 rows, i64 columns) const {
    const i64 wide = columns - columns % (kVectors * kWidth);
    for (i64 r = 0, together; r < rows; r += together) {
      together = r + kVectors <= rows ? kVectors : 1;
      for (i64 row = r; row < r + together; ++row) {
        for (i64 c = 0; c < wide; c += kVectors * kWidth) run_group({row, c, 0, kWidth, kWidth});
      }
      i64 c = wide;
      for (; c + kWidth <= columns; c += kWidth) run_group({r, c, together > 1, 0, kWidth});
      if (c < columns) run_group({r, c, together > 1, 0, int(columns - c)});
    }
  }

  HIPDNN_INLINE void run_group(const Place& at) const {
    using Formulas = RealFormulas<float, Vector<float>, Vector<u32>>;
    Group values, others;
    read(values, links_[0], at);
    round(values, links_[0].rounding);
    for (const Link* link = links_ + 1; link < last_; ++link) {
      if (link->instruction->formula == Formula::RELU_FWD) {
        const FormulaParameters& parameters = link->instruction->parameters;
        each([&](int v) {
          values[v] =
              Formulas::apply<Formula::RELU_FWD>(values[v], values[v], values[v], parameters);
        });
      } else if (read(others, *link, at); link->instruction->formula == Formula::ADD) {
        each([&](int v) { values[v] += others[v]; });
      } else {
        each([&](int v) { values[v] *= others[v]; });
      }
      round(values, link->rounding);
    }
    write(values, *last_, at);
  }

  template <class Visit>
  static HIPDNN_INLINE void each(const Visit& visit) {
    HIPDNN_UNROLL
    for (int v = 0; v < kVectors; ++v) visit(v);
  }

  // A row for each vector of the group.
  template <class Element>
  static HIPDNN_INLINE Matrix<Element> group_of(const Link& link, const Place& at) {
    const Matrix<Element> all{static_cast<Element*>(link.data) + link.offset, link.row_stride};
    const Matrix<Element> group{all[at.row] + at.column * link.stride,
                                at.row_step * link.row_stride + at.column_step * link.stride};
    if (link.ahead) each([&](int v) { prefetch_ahead(group[v], 1, link.ahead); });
    return group;
  }

  static HIPDNN_INLINE void read(Group& to, const Link& link, const Place& at) {
    const auto read_as = [&]<class Element>(Element, auto widen) {
      const auto take = [&](int v, Vector<Element, kWidth> elements) {
        Element copy[kWidth];
        store(copy, elements);
        to[v] = widen(copy);
      };
      const Matrix<Element> from = group_of<Element>(link, at);
      if (link.stride == 0) {
        each([&](int v) { take(v, *from[v] - Vector<Element, kWidth>{}); });
      } else {
        each([&](int v) { take(v, load_first<kWidth>(from[v], at.lanes)); });
      }
    };
    if (link.type == DataType::FLOAT) return read_as(float(), ReadNative<float>());
    with_16_bits(link.type, [&](auto widen, auto) { read_as(u16(), widen); });
  }

  static HIPDNN_INLINE void write(const Group& values, const Link& link, const Place& at) {
    if (link.type == DataType::FLOAT) {
      const Matrix<float> to = group_of<float>(link, at);
      return each([&](int v) { store_first(to[v], values[v], at.lanes); });
    }
    const Matrix<u16> to = group_of<u16>(link, at);
    with_16_bits(link.type, [&](auto, auto narrow) {
      each([&](int v) {
        u16 codes[kWidth];
        narrow(codes, values[v]);
        store_first(to[v], load<u16, kWidth>(codes), at.lanes);
      });
    });
  }

  static HIPDNN_INLINE void round(Group& values, DataType type) {
    if (type == DataType::FLOAT) return;
    with_16_bits(type, [&](auto widen, auto narrow) {
      each([&](int v) { values[v] = rounded(values[v], widen, narrow); });
    });
  }

  const EpilogueArgs& args_;
  Link links_[kMostLinks], *last_ = links_;
  const bool is_valid_;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
