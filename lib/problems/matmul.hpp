// A matmul node as every engine sees it.
#pragma once

#include "common/matmul.h"
#include "problems/work.hpp"

namespace hipdnn {

// Turns the last batch axis into rows, if that is the same GEMM.
bool fold_last_batch_axis(MatmulArgs& args);

// The arguments of c^T = b^T a^T.
MatmulArgs transposed(MatmulArgs args);

struct MatmulProblem {
  // Trailing batch axes that share one b become more rows of a, where a's strides allow.
  explicit MatmulProblem(const Work& work);

  // Makes it c^T = b^T a^T, for a kernel that would rather have c's columns as its rows.
  void transpose();

  // `args` with the pointers of one execution.
  MatmulArgs bind(const Invocation& invocation) const;

  Operand a, b;
  DataType accumulator_type;   // see accumulator_type_of()
  MatmulArgs args{};           // complete but for pointers
  Axes row_axes, column_axes;  // for Fusion::over()

 protected:
  // With these in place of the node's operands, and no batch axis folded.
  MatmulProblem(const Work& work, const Operand& left, const Operand& right);
};

}  // namespace hipdnn
