// A bfloat16 operand as one of half the depth, each of whose floats has the bits of two terms: see
// bfloat16_pairs.h.
#pragma once

#include "cpu/gemm/bfloat16_pairs.h"
#include "cpu/gemm/operand.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

enum class Side { kLeft, kRight };

class PairedOperand final : public GemmOperand<float> {
 public:
  // `depth` counts terms. `staging` has a row for each term of up to kStagedLines pairs.
  PairedOperand(const TensorOperand<float>& terms, Side side, i64 depth, Matrix<u16> staging)
      : terms_(terms), side_(side), depth_(depth), staging_(staging) {
    lines_are_rows = terms.lines_are_rows;
    if (const auto [data, count] = terms.staged_pairs; data)
      pair_neighbours({data, 0}, {reinterpret_cast<u16*>(data), 0}, 1, 2 * count);
  }

  int point_at(const RowPieces<float>& pieces, Span rows, Span columns,
               Matrix<float> spare) const override {
    return terms_.staged_pairs.data ? terms_.point_at(pieces, rows, columns, spare) : 0;
  }

  void read(Matrix<float> to, Span lines, Span part) const override {
    if (lines_run_along_depth()) {
      const Span terms = terms_of(part);
      const Matrix<u16> spare{reinterpret_cast<u16*>(to.data), 2 * to.stride};
      return pair_neighbours(to, codes(spare, lines, terms), lines.count, terms.count);
    }
    for (int line = 0; line < lines.count; line += kStagedLines) {
      const Span terms = terms_of(lines.part(line, kStagedLines));
      pair_lines(to.from(line), codes(staging_, terms, part), terms.count, part.count);
    }
  }

  // Whole squares are paired on their way to being transposed.
  void read_rows(Matrix<float> to, Span rows, Span columns, Matrix<float> staging) const override {
    const int whole =
        lines_are_rows || !lines_run_along_depth() ? 0 : whole_in_place(columns, rows);
    const int done = whole > 0 ? columns.count / kLanes<float> * kLanes<float> : 0;
    if (done > 0) {
      transpose_pairs(to, codes_in_place(columns, {rows.first, whole}), done, whole);
      if (whole < rows.count)
        GemmOperand::read_rows(to.from(whole), rows.part(whole, rows.count), {columns.first, done},
                               staging);
    }
    GemmOperand::read_rows(to.from(0, done), rows, columns.part(done, columns.count), staging);
  }

  Region region(Span rows, Span columns) const override {
    return side_ == Side::kLeft ? terms_.region(rows, terms_of(columns))
                                : terms_.region(terms_of(rows), columns);
  }

  void list_band(PrefetchList& list, Span rows, Span columns) const override {
    terms_.list_band(list, rows, terms_of(columns));
  }

  // How much of each line, in whole vectors of whole pairs, may be read from codes_in_place().
  int whole_in_place(Span lines, Span part) const {
    const Matrix<const u16> from = codes_in_place(lines, part);
    const bool along = lines_run_along_depth();
    if (!from.data || (along ? from.stride : terms_of(lines).count) % 2 != 0) return 0;
    return (along ? terms_of(part).count / 2 : part.count) / kLanes<float> * kLanes<float>;
  }

  // The terms of a block where they lie, or null. Whoever reads those calls note().
  Matrix<const u16> codes_in_place(Span lines, Span part) const {
    return codes_of(lines_run_along_depth() ? terms_.in_place(lines, terms_of(part))
                                            : terms_.in_place(terms_of(lines), part));
  }
  void note(const LeastExponent& seen) const { least_.merge(seen); }

  // Of the numbers read so far.
  int least_exponent() const { return least_.value(); }

 private:
  bool lines_run_along_depth() const { return lines_are_rows == (side_ == Side::kLeft); }

  Span terms_of(Span pairs) const {
    return {2 * pairs.first, int(lesser<i64>(2 * pairs.count, depth_ - 2 * pairs.first))};
  }

  static Matrix<const u16> codes_of(const TensorBlock& block) {
    if (!block.data) return {};
    return {static_cast<const u16*>(block.data) + block.offset, block.line_stride};
  }

  // Where they lie if that can be, or else in `spare`.
  Matrix<const u16> codes(Matrix<u16> spare, Span lines, Span part) const {
    if (const Matrix<const u16> from = codes_of(terms_.in_place(lines, part)); from.data)
      return from;
    terms_.read_codes(spare, lines, part);
    return {spare.data, spare.stride};
  }

  __attribute__((noinline)) void pair_neighbours(Matrix<float> to, Matrix<const u16> from,
                                                 int lines, int terms) const {
    ReadPairedNeighbours read;
    write<kLanes<u16>>(to, lines, terms, [&](int line, int first, int count) {
      return read(from[line] + first, count);
    });
    note(read.least);
  }

  void pair_lines(Matrix<float> to, Matrix<const u16> from, int terms, int length) const {
    ReadPairedLines read{{}, from.stride};
    const int pairs = terms / 2;
    write<kLanes<u32>>(to, pairs, length, [&](int line, int first, int count) {
      return read(from[2 * line] + first, count);
    });
    write<kLanes<u32>>(to.from(pairs), terms % 2, length, [&](int, int first, int count) {
      return read(from[2 * pairs] + first, count, false);
    });
    note(read.least);
  }

  // Both sizes are whole vectors.
  void transpose_pairs(Matrix<float> to, Matrix<const u16> from, int lines, int pairs) const {
    constexpr int kSide = kLanes<float>;
    ReadPairedNeighbours read;
    for (int line = 0; line < lines; line += kSide) {
      for (int first = 0; first < pairs; first += kSide) {
        Vector<float> square[kSide];
        HIPDNN_UNROLL
        for (int i = 0; i < kSide; ++i) square[i] = read(from[line + i] + 2 * first, 2 * kSide);
        transpose(square);
        HIPDNN_UNROLL
        for (int i = 0; i < kSide; ++i) store(to[first + i] + line, square[i]);
      }
    }
    note(read.least);
  }

  // Each vector is pairs_of(line, first, count), and comes from kStep elements of the line.
  template <int kStep, class PairsOf>
  static HIPDNN_INLINE void write(Matrix<float> to, int lines, int count, const PairsOf& pairs_of) {
    const int whole = count / kStep, rest = count % kStep;
    for (int line = 0; line < lines; ++line) {
      for (int v = 0; v < whole; ++v)
        store(to[line] + v * kLanes<float>, pairs_of(line, v * kStep, kStep));
      if (rest > 0) store(to[line] + whole * kLanes<float>, pairs_of(line, whole * kStep, rest));
    }
  }

  const TensorOperand<float>& terms_;
  const Side side_;
  const i64 depth_;
  const Matrix<u16> staging_;
  mutable LeastExponent least_;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
