// A pointwise program: the instructions of an epilogue. Instruction i makes value i.
#pragma once

#include "common/epilogue.h"

namespace hipdnn {

enum class Opcode : u8 {
  result,  // the kernel's main result, rounded to `type`
  write,   // stores inputs[0] in tensor `operand`
};

struct Instruction {
  Opcode opcode;
  DataType type;  // of the value
  u8 operand = 0;
  u8 inputs[3] = {};
};

}  // namespace hipdnn
