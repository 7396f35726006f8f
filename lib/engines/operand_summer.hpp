// A matmul's step that can also sum an operand over the depth, as a bias gradient does.
#pragma once

#include <memory>

#include "engines/step.hpp"

namespace hipdnn {

// y[j] = the sum over i of x[i][j], where x's rows are contiguous.
struct ColumnSums {
  DataType type;
  i64 rows, columns, pitch;
  Epilogue result;
};

class OperandSummer {
 public:
  // x starts where the matmul's operand in `slot` does. If it is that operand, and the step can sum
  // it, this takes the reduction's own step, as a fallback, and leaves `reduction` null.
  virtual void try_to_sum(int slot, const ColumnSums& sums, std::unique_ptr<Step>& reduction) = 0;

 protected:
  ~OperandSummer() = default;
};

}  // namespace hipdnn
