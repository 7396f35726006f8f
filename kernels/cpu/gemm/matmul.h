// Matmul: a product for each matrix of the batch.
#pragma once

#include "cpu/gemm/product.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
struct MatmulProduct {
  using Job = MatmulJob;

  MatmulProduct(const Job& job, i64 index) : job(job), index(index) {}

  void store(Span rows, Span columns, Matrix<T> values, Matrix<T>) const {
    store_stacked(job, index, rows, columns, values);
  }

  const Job& job;
  const i64 index;
  const int rows = job.args.rows, depth = job.args.depth;
  const MatrixOffsets offsets = job.args.offsets(int(index));
  const Grid<T> a = grid_of<T>(job.args.a, offsets.a, rows, depth);
  const Grid<T> b = grid_of<T>(job.args.b, offsets.b, depth, job.args.columns);
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
