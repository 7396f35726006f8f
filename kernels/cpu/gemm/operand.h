// An operand of a GEMM, as a matrix from which blocks can be read. It need not lie in memory as
// one: it may be a filter, an im2col matrix, or the rows that a list picks.
#pragma once

#include "common/matmul.h"
#include "cpu/gemm/blocks.h"
#include "cpu/gemm/kernels.h"
#include "cpu/prefetches.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Im2col finds a tap's place once for each read, so that should take the tap's lines of many
// channels.
constexpr int kStagedLines = 128;

struct Span {
  i64 first;
  int count;

  // At most `most` of its positions, from the one at `offset` on.
  Span part(int offset, int most) const { return {first + offset, lesser(most, count - offset)}; }
};

// Block `index` of 0..size - 1. Its count is not positive if there is no such block.
HIPDNN_INLINE Span block_of(i64 index, int block, i64 size) {
  return {index * block, int(clamped<i64>(size - index * block, 0, block))};
}

// A block of a matrix, left where it lies. Its columns are cut into pieces, and in each piece every
// row is contiguous and has a pointer of its own.
template <class T>
struct RowPieces {
  // Shorter pieces are quicker to copy than to point at.
  static constexpr int kShortest = 16;
  static constexpr int most_for(int columns) { return columns / kShortestPiece + 2; }

  Matrix<const T*> starts;  // piece x row
  int* lengths;
  T* zeros;  // a row of them

  HIPDNN_INLINE bool are_zeros(const T* const* rows, int count) const {
    while (count > 0 && rows[count - 1] == zeros) --count;
    return count == 0;
  }

  struct Cut {
    int first_piece, skipped, count;  // `skipped` columns of the first are not in the block
  };

  // Sets the lengths, for a matrix whose pieces each have so many columns.
  Cut cut(Span columns, int piece) const {
    const int skipped = int(columns.first) % piece,
              count = ceil_div(skipped + columns.count, piece);
    for (int i = 0; i < count; ++i)
      lengths[i] =
          lesser((i + 1) * piece - skipped, columns.count) - greater(i * piece - skipped, 0);
    return {int(columns.first) / piece, skipped, count};
  }

  // As one piece, which is the number that it gives.
  int point_at(Matrix<T> block, int rows, int columns) const {
    for (int r = 0; r < rows; ++r) starts[0][r] = block[r];
    lengths[0] = columns;
    return 1;
  }
};

// It is read in lines, along whichever way is faster.
template <class T>
class GemmOperand {
 public:
  bool lines_are_rows = true;

  // Writes part of some lines to the rows of `to`, as read_block() does.
  virtual void read(Matrix<T> to, Span lines, Span part) const = 0;

  // The same where it lies, if the lines are evenly spaced and contiguous. Else its data is null.
  virtual TensorBlock in_place(Span /*lines*/, Span /*part*/) const { return {}; }

  // The same in whole vectors, padded with 0: where they lie if that can be, or else in `staging`.
  Matrix<T> view(Matrix<T> staging, Span lines, Span part) const {
    const int rest = part.count % kLanes<T>;
    if (const Matrix<T> block = native(lines, part); block.data && rest == 0) return block;
    zero_block(staging.from(0, part.count - rest), lines.count, rest);
    read(staging, lines, part);
    return staging;
  }

  // Points at a block, and gives the number of pieces, or 0 if it must be read instead. Rows that
  // lie nowhere as they are needed may be written to `spare`.
  virtual int point_at(const RowPieces<T>& pieces, Span rows, Span columns,
                       Matrix<T> /*spare*/) const {
    const Matrix<T> block = lines_are_rows ? native(rows, columns) : Matrix<T>{};
    return block.data ? pieces.point_at(block, rows.count, columns.count) : 0;
  }

  // What to prefetch for a block.
  virtual Region region(Span /*rows*/, Span /*columns*/) const { return {}; }
  // The same for a band of a, which may lie in many regions.
  virtual void list_band(PrefetchList& list, Span rows, Span columns) const {
    list.add(region(rows, columns));
  }

  // Writes a block of the matrix to the rows of `to`. `staging` has a row for each lane.
  virtual void read_rows(Matrix<T> to, Span rows, Span columns, Matrix<T> staging) const {
    if (lines_are_rows) return read(to, rows, columns);
    for (int c = 0; c < columns.count; c += kLanes<T>) {
      const Span lines = columns.part(c, kLanes<T>);
      transpose_block(to.from(0, c), view(staging, lines, rows), lines.count, rows.count);
    }
  }

 protected:
  ~GemmOperand() = default;

 private:
  Matrix<T> native(Span lines, Span part) const {
    const TensorBlock block = in_place(lines, part);
    if (block.type != kTypeOf<T>) return {};
    return {static_cast<T*>(const_cast<void*>(block.data)) + block.offset, block.line_stride};
  }
};

// One whose elements are those of a tensor.
template <class T>
class TensorOperand : public GemmOperand<T> {
 public:
  // If it has any, point_at() leads there, and counts in pairs of terms: see PairedOperand.
  struct {
    T* data;
    int count;
  } staged_pairs{};

  // As read(), with no conversion, for a type of 16 bits.
  virtual void read_codes(Matrix<u16> to, Span lines, Span part) const = 0;

 protected:
  ~TensorOperand() = default;
};

// Up to four axes of a tensor, whose positions are numbered together in row-major order.
class NestedAxes {
 public:
  NestedAxes() = default;
  NestedAxes(i64 size, i64 stride) { append(size, stride); }

  // Adds an innermost axis. Axes that are one run of memory become one.
  NestedAxes& append(i64 size, i64 stride) {
    if (size <= 1) return *this;
    if (sizes_[last_] > 1 && strides_[last_] != size * stride) sizes_[++last_] = 1;
    sizes_[last_] *= size;
    strides_[last_] = stride;
    return *this;
  }

  i64 stride() const { return strides_[last_]; }

  // How many of the positions, from the first on, are a stride() apart.
  int run_length(Span positions) const {
    if (last_ == 0) return positions.count;
    return int(lesser<i64>(positions.count, sizes_[last_] - positions.first % sizes_[last_]));
  }

  i64 offset(i64 position) const {
    i64 offset = 0;
    for (int axis = last_; axis > 0; --axis) {
      offset += position % sizes_[axis] * strides_[axis];
      position /= sizes_[axis];
    }
    return offset + position * strides_[0];
  }

  // Roughly the cycles that each element takes to read along these axes.
  float cost() const {
    const i64 distance = greater(stride(), -stride());
    return 3.f / float(sizes_[last_]) + (stride() == 1 ? 0 : distance < 16 ? 1 : 2);
  }

 private:
  i64 sizes_[4] = {1}, strides_[4] = {};
  int last_ = 0;
};

// A tensor, with some of its axes as the rows and others as the columns.
template <class T>
class StridedOperand : public TensorOperand<T> {
 public:
  StridedOperand(const void* data, DataType type, i64 offset, const NestedAxes& rows,
                 const NestedAxes& columns)
      : data_(data), type_(type), offset_(offset) {
    this->lines_are_rows = columns.cost() <= rows.cost();
    across_ = this->lines_are_rows ? rows : columns;
    along_ = this->lines_are_rows ? columns : rows;
  }

  StridedOperand transposed() const {
    StridedOperand other = *this;
    other.lines_are_rows = !this->lines_are_rows;
    return other;
  }

  void read(Matrix<T> to, Span lines, Span part) const override { read_as(to, lines, part); }
  void read_codes(Matrix<u16> to, Span lines, Span part) const override {
    read_as(to, lines, part);
  }

  TensorBlock in_place(Span lines, Span part) const override {
    if (along_.stride() != 1 || along_.run_length(part) < part.count ||
        across_.run_length(lines) < lines.count)
      return {};
    return {data_, type_, offset_ + across_.offset(lines.first) + along_.offset(part.first),
            across_.stride(), 1};
  }

  Region region(Span rows, Span columns) const override {
    const Span lines = this->lines_are_rows ? rows : columns,
               part = this->lines_are_rows ? columns : rows;
    if (along_.stride() != 1) return {};
    return Region::of(data_, bits_of(type_) / 8,
                      offset_ + across_.offset(lines.first) + along_.offset(part.first),
                      across_.stride(), across_.run_length(lines), along_.run_length(part));
  }

 private:
  template <class To>
  void read_as(Matrix<To> to, Span lines, Span part) const {
    for (int line = 0, line_count; line < lines.count; line += line_count) {
      line_count = across_.run_length(lines.part(line, lines.count));
      const i64 start = offset_ + across_.offset(lines.first + line);
      for (int i = 0, count; i < part.count; i += count) {
        count = along_.run_length(part.part(i, part.count));
        const i64 offset = start + along_.offset(part.first + i);
        read_block(to.from(line, i), {data_, type_, offset, across_.stride(), along_.stride()},
                   line_count, count);
      }
    }
  }

  const void* data_;
  DataType type_;
  i64 offset_;
  NestedAxes across_, along_;  // the lines, and the elements of each
};

template <class T>
StridedOperand<T> strided_operand(const MatrixArg& matrix, i64 offset, i64 rows, i64 columns) {
  return {
      matrix.data, matrix.type, offset, {rows, matrix.row_stride}, {columns, matrix.column_stride}};
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
