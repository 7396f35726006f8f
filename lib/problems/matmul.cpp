#include "problems/matmul.hpp"

#include <utility>

#include "graph/operations.hpp"
#include "problems/gemm_operands.hpp"

namespace hipdnn {

bool fold_last_batch_axis(MatmulArgs& args) {
  const BatchAxis& axis = args.batch_axis[args.batch_axes - 1];
  if (axis.size > 1) {
    if (axis.b_stride != 0 || axis.a_repeat != 1 || axis.size > kMaxMatmulSize / args.rows)
      return false;
    if (args.rows == 1) args.a.row_stride = axis.a_stride;
    if (axis.a_stride != args.rows * args.a.row_stride) return false;
  }
  args.rows *= axis.size;
  args.batch /= axis.size;
  --args.batch_axes;
  return true;
}

MatmulArgs transposed(MatmulArgs args) {
  std::swap(args.a, args.b);
  std::swap(args.rows, args.columns);
  for (MatrixArg* matrix : {&args.a, &args.b}) std::swap(matrix->row_stride, matrix->column_stride);
  for (BatchAxis& axis : args.batch_axis) {
    std::swap(axis.a_repeat, axis.b_repeat);
    std::swap(axis.a_stride, axis.b_stride);
  }
  return args;
}

MatmulProblem::MatmulProblem(const Work& work)
    : MatmulProblem(work, work.operand(Matmul::a), work.operand(Matmul::b)) {
  while (args.batch_axes > 0 && fold_last_batch_axis(args)) continue;
}

MatmulProblem::MatmulProblem(const Work& work, const Operand& left, const Operand& right)
    : a(left), b(right), accumulator_type(accumulator_type_of(work, a, b)) {
  const int rank = a.rank;
  args.rows = limited_size("the number of a's rows", a.dims[rank - 2]);
  args.depth = limited_size("the number of a's columns", a.dims[rank - 1]);
  args.columns = limited_size("the number of b's columns", b.dims[rank - 1]);
  args.a = matrix_of(a);
  args.b = matrix_of(b);
  args.batch = 1;
  args.batch_axes = rank - 2;
  for (int axis = 0; axis < args.batch_axes; ++axis) {
    const int size = limited_size("a batch dim", greater(a.dims[axis], b.dims[axis]));
    args.batch = limited_size("the batch", i64(args.batch) * size);
    args.batch_axis[axis] = {size, int(size / a.dims[axis]), int(size / b.dims[axis]),
                             a.strides[axis], b.strides[axis]};
  }
  row_axes = axes_from(0, rank - 1);
  column_axes = {rank - 1};
}

void MatmulProblem::transpose() {
  const Axes own_rows(row_axes.begin() + args.batch_axes, row_axes.end());
  row_axes.resize(args.batch_axes);
  row_axes.insert(row_axes.end(), column_axes.begin(), column_axes.end());
  column_axes = own_rows;

  std::swap(a, b);
  args = transposed(args);
}

MatmulArgs MatmulProblem::bind(const Invocation& invocation) const {
  MatmulArgs bound = args;
  bound.a.data = a.pointer(invocation);
  bound.b.data = b.pointer(invocation);
  return bound;
}

}  // namespace hipdnn
