// A matmul node as every engine sees it.
#pragma once

#include "common/matmul.h"
#include "engines/family.hpp"

namespace hipdnn {

struct MatmulProblem {
  // Trailing batch axes that share one b become more rows of a, where a's strides allow.
  explicit MatmulProblem(const Work& work);

  // Makes it c^T = b^T a^T, for a kernel that would rather have c's columns as its rows.
  void transpose();

  // `args` with the pointers of one execution.
  MatmulArgs bind(const Invocation& invocation) const;

  Operand a, b;
  DataType sum_type;           // see sum_type_of()
  MatmulArgs args{};           // complete but for pointers
  Axes row_axes, column_axes;  // for Fusion::over()
};

}  // namespace hipdnn
