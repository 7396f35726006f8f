// What matmul, convolution and the grouped matmul all ask of their two operands.
#pragma once

#include "common/matmul.h"
#include "problems/work.hpp"

namespace hipdnn {

// The narrowest type that the accumulators may have: DOUBLE if an operand or the compute type is,
// INT32 under an integer compute type, and otherwise FLOAT. Throws unsupported() for INT64
// operands, and for an integer compute type with floating-point operands.
DataType accumulator_type_of(const Work& work, const Operand& a, const Operand& b);

// Throws unsupported() for a size over the limit.
int limited_size(const char* what, i64 size, int limit = kMaxMatmulSize);

// The last two axes.
MatrixArg matrix_of(const Operand& operand);

}  // namespace hipdnn
