#include "problems/gemm_operands.hpp"

namespace hipdnn {

DataType accumulator_type_of(const Work& work, const Operand& a, const Operand& b) {
  DataType compute = work.node.compute_type;
  if (compute == DataType::UNSET) compute = work.graph.attributes.compute_type;
  const auto either_is = [&](DataType type) { return a.type == type || b.type == type; };
  if (either_is(DataType::INT64))
    unsupported("INT64 operands are not supported; use INT32 or DOUBLE");
  if (!is_integer(compute))
    return compute == DataType::DOUBLE || either_is(DataType::DOUBLE) ? DataType::DOUBLE
                                                                      : DataType::FLOAT;
  if (compute != DataType::INT32 || !is_integer(a.type) || !is_integer(b.type)) {
    unsupported("compute type ", compute, " is not supported on ", a.type, " and ", b.type,
                " operands; use FLOAT or DOUBLE, or INT32 on integers");
  }
  return DataType::INT32;
}

int limited_size(const char* what, i64 size, int limit) {
  if (size > limit) unsupported(what, " is ", size, ", and at most ", limit, " is supported");
  return int(size);
}

MatrixArg matrix_of(const Operand& operand) {
  return {.row_stride = operand.strides[operand.rank - 2],
          .column_stride = operand.strides[operand.rank - 1],
          .type = operand.type};
}

}  // namespace hipdnn
