// How a step refers to the graph's tensors. It keeps these from planning, and binds them to an
// invocation's pointers each time it runs.
#pragma once

#include "common/tensor.h"
#include "graph/graph.hpp"
#include "runtime/invocation.hpp"

namespace hipdnn {

// A tensor in the device's memory. Its type, dims and strides are known at once; `data` stays null.
struct Operand : StridedTensor {
  Operand() : StridedTensor{} {}
  // A null tensor gives an operand that is not present(). An axis of size 1 gets stride 0. Throws
  // unsupported() for a tensor that is ragged or passed by value.
  Operand(const Graph& graph, const Tensor* tensor);

  i64 elements() const;

  void* pointer(const Invocation& invocation) const {
    return present() ? invocation.pointers[slot] : nullptr;
  }
  StridedTensor bind(const Invocation& invocation) const {
    StridedTensor bound = *this;
    bound.data = pointer(invocation);
    return bound;
  }

  int slot = -1;
};

// A tensor of one element, such as an epsilon: stored in the graph, passed by value at each
// execution, or in the device's memory.
class Scalar {
 public:
  Scalar() = default;
  // A null tensor gives `otherwise`. Throws unsupported() for a type that load_element lacks.
  Scalar(const Graph& graph, const Tensor* tensor, double otherwise = 0);

  bool present() const { return unbound_.present(); }
  ScalarArg bind(const Invocation& invocation) const;

 private:
  ScalarArg unbound_{};
  int slot_ = -1;
  bool is_by_value_ = false;
};

// Throws unsupported() for a ragged tensor, which only attention takes.
void require_not_ragged(const Tensor& tensor);

}  // namespace hipdnn
