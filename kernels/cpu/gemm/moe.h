// The grouped matmul and its backward: a GEMM for each group, whose size the offsets give. A group
// of a few rows, as when generating text, runs as a GEMV, which reads its expert once.
#pragma once

#include "cpu/gemm/gemm.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// The tokens of a group.
template <class T>
class RoutedTokens final : public TensorOperand<T> {
 public:
  RoutedTokens(const MoeArgs& args, int first) : args_(args), first_(first) {}

  void read(Matrix<T> to, Span lines, Span part) const override { read_as(to, lines, part); }
  void read_codes(Matrix<u16> to, Span lines, Span part) const override {
    read_as(to, lines, part);
  }

 private:
  template <class To>
  void read_as(Matrix<To> to, Span lines, Span part) const {
    const auto& [data, row_stride, column_stride, type] = args_.token;
    for (int line = 0; line < lines.count; ++line) {
      const int token = args_.source(first_ + int(lines.first) + line);
      const i64 offset = token * row_stride + part.first * column_stride;
      read_block(to.from(line), {data, type, offset, 0, column_stride}, 1, part.count);
    }
  }

  const MoeArgs& args_;
  int first_;
};

template <class T>
struct MoeGemm {
  using Job = MoeJob;

  MoeGemm(const Job& job, i64 index) : job(job), index(int(index)) {}

  void store(Span rows, Span columns, Matrix<T> values, Matrix<T>) const {
    const int together = args.routing == MoeRouting::scatter ? 1 : rows.count;
    for (int r = 0; r < rows.count; r += together) {
      const int row = args.destination(group.first + int(rows.first) + r);
      store_result(job.result, {row, columns.first, together, columns.count}, values[r],
                   values.stride);
    }
  }
  ResultPlace place(Span columns) const {
    return {args.routing != MoeRouting::scatter, group.first, columns.first};
  }

  const Job& job;
  const int index;
  const MoeArgs& args = job.args;
  const GroupRows group = args.rows_of(index);
  const int rows = group.count, depth = args.depth;
  const RoutedTokens<T> a{args, group.first};
  const StridedOperand<T> b = strided_operand<T>(
      args.weight, args.expert_stride*(index % args.experts), depth, args.columns);
};

template <class T>
void run_moe(const MoeJob& job, std::byte* memory) {
  // The groups cover every row after the first one's start, but a scatter may leave any row out.
  const MoeArgs& args = job.args;
  const int unwritten =
      args.routing == MoeRouting::scatter ? args.output_rows : args.rows_of(0).first;
  const GemmTiling& tiling = job.tiling;
  const auto store_zeros = [&](i64 task, int, const TileScratch<T>& scratch) {
    const Span rows = block_of(task, tiling.block_rows, unwritten);
    fill_row(scratch.c[0], tiling.block_columns, T(0));
    for (int column = 0; column < args.columns; column += tiling.block_columns) {
      const int count = lesser(tiling.block_columns, args.columns - column);
      store_result(job.result, {rows.first, column, rows.count, count}, scratch.c[0], 0);
    }
  };
  GemmWorkspace<T>(job, memory).run(ceil_div(unwritten, tiling.block_rows), store_zeros);
  run_gemms<T, MoeGemm<T>>(job, memory);
}

// One of token and output is transposed to give the rows, and the group's rows are the depth.
template <class T>
struct MoeBackwardGemm {
  using Job = MoeJob;

  MoeBackwardGemm(const Job& job, i64 index) : job(job), index(index) {}

  void store(Span rows, Span columns, Matrix<T> values, Matrix<T>) const {
    store_stacked(job, index, rows, columns, values);
  }
  ResultPlace place(Span columns) const { return stacked_place(job, index, columns); }

  const Job& job;
  const i64 index;
  const GroupRows group = job.args.rows_of(int(index));
  const i64 rows = job.shape.rows, depth = group.count;
  const MatrixArg& left = job.transposed ? job.args.output : job.args.token;
  const MatrixArg& right = job.transposed ? job.args.token : job.args.output;
  const StridedOperand<T> a{left.data,
                            left.type,
                            i64(group.first) * left.row_stride,
                            {rows, left.column_stride},
                            {depth, left.row_stride}};
  const StridedOperand<T> b =
      strided_operand<T>(right, i64(group.first) * right.row_stride, depth, job.shape.columns);
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
