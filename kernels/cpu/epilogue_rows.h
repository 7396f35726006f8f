// What the two interpreters of pointwise programs share: a loop for each formula, and how a tile
// falls into evenly spaced rows.
#pragma once

#include "common/formulas.h"
#include "cpu/epilogue.h"
#include "cpu/prefetches.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Where the values of some rows lie. A constant row is one vector over and over.
template <class T>
struct Rows {
  T* data;
  i64 stride;
  bool is_constant;

  T* at(int row, int column) const {
    return data + row * stride + (column & (int(is_constant) - 1));
  }
};

template <class T>
using FormulaLoop = void (*)(const Rows<T>& out, const Rows<T>& a, const Rows<T>& b,
                             const Rows<T>& c, const FormulaParameters& parameters, int rows,
                             int count, Prefetches& prefetches);

// These follow most GEMMs, and take less time than the general loop's addressing does.
constexpr bool is_common(Formula formula) {
  return formula == Formula::ADD || formula == Formula::MUL || formula == Formula::RELU_FWD;
}

// For each vector. The other formulas take long enough to hide the wait for several tensors.
constexpr int prefetch_steps(Formula formula) { return is_common(formula) ? 0 : 3; }

// A row's last vector overlaps the one before it, or else runs on past a row that is shorter.
template <class T, Formula kFormula>
void formula_loop(const Rows<T>& out, const Rows<T>& first_input, const Rows<T>& second_input,
                  const Rows<T>& third_input, const FormulaParameters& given, int rows, int count,
                  Prefetches& shared) {
  // No store can change these copies.
  const Rows<T> to = out, a = first_input, b = second_input, c = third_input;
  const FormulaParameters parameters = given;
  Prefetches prefetches = shared;
  const int last = greater(count - kLanes<T>, 0);
  for (int r = 0; r < rows; ++r) {
    if constexpr (std::is_same_v<T, i64>) {
      for (int i = 0; i < count; ++i)
        *to.at(r, i) = integer_formula<kFormula>(*a.at(r, i), *b.at(r, i), *c.at(r, i));
    } else {
      using Formulas = RealFormulas<T, Vector<T>, Vector<BitsOf<T>>>;
      if constexpr (is_common(kFormula) && sizeof(T) == 4) {
        if (count % (2 * kLanes<T>) == 0 && !a.is_constant && !b.is_constant) {
          T *const z = to.at(r, 0), *const x = a.at(r, 0), *const y = b.at(r, 0);
          for (i64 i = 0; i < count; i += 2 * kLanes<T>) {
            for (const i64 at : {i, i + kLanes<T>})
              store(z + at, Formulas::template apply<kFormula>(load(x + at), load(y + at),
                                                               Vector<T>{}, parameters));
          }
          continue;
        }
      }
      for (int first = 0; first < count; first += kLanes<T>) {
        const int i = lesser(first, last);
        for (int step = 0; step < (sizeof(T) == 4 ? prefetch_steps(kFormula) : 0); ++step)
          prefetches.step();
        store(to.at(r, 0) + i,
              Formulas::template apply<kFormula>(load(a.at(r, i)), load(b.at(r, i)),
                                                 load(c.at(r, i)), parameters));
      }
    }
  }
  shared.position = prefetches.position;
}

constexpr std::make_integer_sequence<int, kFormulas> kEveryFormula;

template <class T, int... kNumber>
FormulaLoop<T> loop_of(Formula formula, std::integer_sequence<int, kNumber...>) {
  static constexpr FormulaLoop<T> kLoops[] = {
      formula_loop < T, !std::is_same_v<T, i64> || has_integer_form(Formula(kNumber))
                            ? Formula(kNumber)
                            : Formula::IDENTITY > ...};
  return kLoops[int(formula)];
}

// Without a call, which would cost as much as a short row does.
template <class Code>
HIPDNN_INLINE void copy(Code* to, const Code* from, int count) {
  if (count < kLanes<Code>) {
    __builtin_memcpy(to, from, count * sizeof(Code));
    return;
  }
  const int last = count - kLanes<Code>;
  for (int i = 0; i < last; i += kLanes<Code>) store(to + i, load(from + i));
  store(to + last, load(from + last));
}

// How many of the tile's rows from r on, or of its columns from c on, are evenly spaced.
inline i64 even_rows(const EpilogueArgs& args, const ResultTile& tile, i64 r) {
  if (args.axes <= args.column_axes + 1) return tile.rows - r;
  const i64 size = args.sizes[args.column_axes];
  return lesser(tile.rows - r,
                ceil_div(size - (tile.row + r * tile.row_step) % size, tile.row_step));
}

inline i64 even_columns(const EpilogueArgs& args, const ResultTile& tile, i64 c) {
  if (args.column_axes == 1) return tile.columns - c;
  const i64 size = args.sizes[0], column = tile.column + c * tile.column_step;
  return lesser(tile.columns - c, ceil_div(size - column % size, tile.column_step));
}

// Between neighbouring rows that are evenly spaced.
inline i64 row_stride_in(const EpilogueArgs& args, int tensor) {
  return args.axes == args.column_axes ? 0 : args.tensors[tensor].strides[args.column_axes];
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
