// A pointwise program: the instructions of an epilogue. Instruction i makes value i.
#pragma once

#include "common/epilogue.h"

namespace hipdnn {

// The pointwise modes, numbered as in serialized graphs.
// clang-format off
enum class Formula : u8 {
  UNSET, ABS, ADD, ADD_SQUARE, BINARY_SELECT, CEIL, CMP_EQ, CMP_GE, CMP_GT, CMP_LE, CMP_LT, CMP_NEQ,
  DIV, ELU_BWD, ELU_FWD, ERF, EXP, FLOOR, GELU_APPROX_TANH_BWD, GELU_APPROX_TANH_FWD, GELU_BWD,
  GELU_FWD, GEN_INDEX, IDENTITY, LOG, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, MAX_OP, MIN_OP, MUL,
  NEG, RECIPROCAL, RELU_BWD, RELU_FWD, RSQRT, SIGMOID_BWD, SIGMOID_FWD, SIN, SOFTPLUS_BWD,
  SOFTPLUS_FWD, SQRT, SUB, SWISH_BWD, SWISH_FWD, TAN, TANH_BWD, TANH_FWD,
};
// clang-format on
constexpr int kFormulas = int(Formula::TANH_FWD) + 1;

// ReLU has all three. ELU's alpha and the betas of softplus and swish are `factor`.
struct FormulaParameters {
  float factor, low, high;
};

enum class Opcode : u8 {
  result,   // the kernel's main result, rounded to `type`
  read,     // tensor `operand`
  scalar,   // scalar `operand`
  index,    // the offset in tensor `operand`, which has no memory, as an INT64
  compute,  // `formula` of the inputs, worked out in `arithmetic` and rounded to `type`
  write,    // stores inputs[0] in tensor `operand`
};

struct Instruction {
  Opcode opcode;
  DataType type;  // of the value
  u8 operand = 0;
  u8 inputs[3] = {};  // a formula that takes fewer repeats its first
  Formula formula = Formula::UNSET;
  DataType arithmetic = DataType::UNSET;  // FLOAT, DOUBLE or INT64
  FormulaParameters parameters{};
};

// A result, then the tensors and scalars, and one for each node.
constexpr int kMaxInstructions = 1 + kMaxEpilogueTensors + kMaxEpilogueScalars + kMaxEpilogueNodes;

// Which of FLOAT, DOUBLE and INT64 holds a value between instructions. It holds it exactly.
HIPDNN_INLINE constexpr DataType held_type(DataType type) {
  if (type == DataType::INT32 || type == DataType::INT64) return DataType::INT64;
  return type == DataType::DOUBLE ? type : DataType::FLOAT;
}

// Whether integers can work the formula out. ReLU must then have its default parameters.
HIPDNN_INLINE constexpr bool has_integer_form(Formula formula) {
  switch (formula) {
    case Formula::ABS:
    case Formula::ADD:
    case Formula::ADD_SQUARE:
    case Formula::BINARY_SELECT:
    case Formula::CEIL:
    case Formula::CMP_EQ:
    case Formula::CMP_GE:
    case Formula::CMP_GT:
    case Formula::CMP_LE:
    case Formula::CMP_LT:
    case Formula::CMP_NEQ:
    case Formula::DIV:
    case Formula::FLOOR:
    case Formula::GEN_INDEX:
    case Formula::IDENTITY:
    case Formula::LOGICAL_AND:
    case Formula::LOGICAL_NOT:
    case Formula::LOGICAL_OR:
    case Formula::MAX_OP:
    case Formula::MIN_OP:
    case Formula::MUL:
    case Formula::NEG:
    case Formula::RELU_BWD:
    case Formula::RELU_FWD:
    case Formula::SUB:
      return true;
    default:
      return false;
  }
}

}  // namespace hipdnn
