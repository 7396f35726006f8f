// A grouped matmul node, or its backward, as every engine sees it.
#pragma once

#include "common/moe.h"
#include "problems/work.hpp"

namespace hipdnn {

struct MoeProblem {
  explicit MoeProblem(const Work& work);

  // `args` with the pointers of one execution.
  MoeArgs bind(const Invocation& invocation) const;

  bool backward;
  // The output, or backward the weights' gradient, for Fusion(graph, result). The planner fuses
  // nothing into it, so a kernel may store a row as 0 and then again.
  const Tensor* result;
  Operand token, weight, output;  // the result is not present()
  Operand first_token_offset, token_index, token_ks;
  DataType accumulator_type;  // see accumulator_type_of()
  MoeArgs args{};             // complete but for pointers
};

}  // namespace hipdnn
