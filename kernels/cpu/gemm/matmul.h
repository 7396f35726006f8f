// Matmul: a GEMM for each matrix of the batch.
#pragma once

#include "cpu/gemm/gemm.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
struct MatmulGemm {
  using Job = MatmulJob;

  MatmulGemm(const Job& job, i64 index) : job(job), index(index) {}

  void store(Span rows, Span columns, Matrix<T> values, Matrix<T>) const {
    store_stacked(job, index, rows, columns, values);
  }
  ResultPlace place(Span columns) const { return stacked_place(job, index, columns); }

  const Job& job;
  const i64 index;
  const int rows = job.args.rows, depth = job.args.depth;
  const MatrixOffsets offsets = job.args.offsets(int(index));
  const StridedOperand<T> a = strided_operand<T>(job.args.a, offsets.a, rows, depth);
  const StridedOperand<T> b = strided_operand<T>(job.args.b, offsets.b, depth, job.args.columns);
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
