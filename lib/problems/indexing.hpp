// Gather, rotary and adaptive pooling as every engine sees them: see kernels/common/indexing.h.
#pragma once

#include "common/indexing.h"
#include "problems/work.hpp"

namespace hipdnn::indexing {

class Problem {
 public:
  // The columns are the axis that is innermost in the result. With `needs_long_runs` they are the
  // innermost of those along which a run can lie, if there is one.
  Problem(const Work& work, bool needs_long_runs);

  Args bind(const Invocation& invocation) const;

  Routine routine;
  DataType held;  // the type that values are in: FLOAT, DOUBLE or INT64
  Args args{};    // with no pointers
  Epilogue epilogue;

 private:
  using AllAxes = std::vector<Args::Axis>;  // in the order of the result's dims

  // Each fills in the axes' strides.
  void read_gather(const Work& work, AllAxes& axes);
  void read_rotary(const Work& work, AllAxes& axes);
  void read_pool(const Work& work, AllAxes& axes);

  Operand inputs_[kInputs];
};

}  // namespace hipdnn::indexing
