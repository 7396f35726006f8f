#include "program/operand.hpp"

#include "graph/limits.hpp"

namespace hipdnn {

static_assert(kMaxAxes == kMaxRank);

void require_not_ragged(const Tensor& tensor) {
  if (tensor.ragged_offsets)
    unsupported(describe(tensor), " has ragged offsets, which only attention takes");
}

Operand::Operand(const Graph& graph, const Tensor* tensor) : StridedTensor{} {
  if (!tensor) return;
  require_not_ragged(*tensor);
  if (tensor->is_by_value())
    unsupported(describe(*tensor), " is passed by value, and must be in the device's memory here");
  slot = graph.slot_of(*tensor);
  type = tensor->type;
  rank = int(tensor->rank());
  for (int axis = 0; axis < rank; ++axis) {
    dims[axis] = tensor->dims[axis];
    strides[axis] = dims[axis] == 1 ? 0 : tensor->strides[axis];
  }
}

i64 Operand::elements() const {
  i64 count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= dims[axis];
  return count;
}

Scalar::Scalar(const Graph& graph, const Tensor* tensor, double otherwise) {
  unbound_.real = otherwise;
  if (!tensor) return;
  if (!is_loadable(tensor->type))
    unsupported(describe(*tensor), " is a scalar, and cannot have the type ", tensor->type);
  unbound_.type = tensor->type;
  slot_ = graph.slot_of(*tensor);
  is_by_value_ = tensor->is_by_value();
}

ScalarArg Scalar::bind(const Invocation& invocation) const {
  ScalarArg bound = unbound_;
  if (is_by_value_) {
    bound.real = load_element<double>(invocation.pointers[slot_], bound.type, 0);
  } else if (present()) {
    bound.data = invocation.pointers[slot_];
  }
  return bound;
}

}  // namespace hipdnn
