#include "program/epilogue.hpp"

#include <bit>

#include "runtime/config_text.hpp"

namespace hipdnn {
namespace {

using std::to_string;

std::string float_text(float value) {
  return "bits_as<float>(" + to_string(std::bit_cast<u32>(value)) + "u)";
}

std::string compute_text(const Instruction& instruction) {
  const auto [factor, low, high] = instruction.parameters;
  std::string text = "compute<Formula(" + to_string(int(instruction.formula)) + "), " +
                     type_text(instruction.arithmetic) + ", " + type_text(instruction.type) + ">(";
  for (const u8 input : instruction.inputs) text.append("v").append(to_string(input)).append(", ");
  if (factor == 0 && low == 0 && high == 0) return text + "{})";
  return text + "{" + float_text(factor) + ", " + float_text(low) + ", " + float_text(high) + "})";
}

std::string method_text(const char* name, const Instruction& instruction) {
  return "run.template " + std::string(name) + "<" + type_text(instruction.type) + ">(";
}

// A call of gpu/epilogue.h.
std::string call_text(const Instruction& instruction) {
  const std::string operand = to_string(instruction.operand);
  switch (instruction.opcode) {
    case Opcode::result:
      return method_text("result", instruction) + "values)";
    case Opcode::read:
      return method_text("read", instruction) + "loaded" + operand + ")";
    case Opcode::scalar:
      return method_text("scalar", instruction) + operand + ")";
    case Opcode::index:
      return "run.index(" + operand + ")";
    case Opcode::write:
      return method_text("write", instruction) + operand + ", v" +
             to_string(instruction.inputs[0]) + ")";
    default:
      return compute_text(instruction);
  }
}

}  // namespace

EpilogueArgs Epilogue::bind(const Invocation& invocation) const {
  EpilogueArgs args = args_;
  args.program = program_.data();
  for (int t = 0; t < args.tensor_count; ++t) {
    if (tensor_slots_[t] != kNoSlot) args.tensors[t].data = invocation.pointers[tensor_slots_[t]];
  }
  for (const Instruction& instruction : program_) {
    if (instruction.opcode != Opcode::scalar) continue;
    const void* const value = invocation.pointers[scalar_slots_[instruction.operand]];
    args.scalars[instruction.operand] = load_code(value, instruction.type, 0);
  }
  return args;
}

std::string Epilogue::gpu_text() const {
  std::string text = "#include \"gpu/epilogue.h\"\nnamespace hipdnn::gpu {\n";
  text += returned_ ? "struct Prologue {\n" : "struct Program {\n";
  text += "  static constexpr int kTensors = " + to_string(args_.tensor_count) + ";\n";
  text += "  template <class Run, class T>\n";
  text += "  static HIPDNN_INLINE auto apply(const Run& run, const T* values) {\n";
  for (const Instruction& instruction : program_) {
    if (instruction.opcode != Opcode::read) continue;
    const std::string tensor = to_string(instruction.operand);
    text += "    const auto loaded" + tensor + " = " + method_text("load", instruction) + tensor +
            ");\n";
  }
  for (size_t i = 0; i < program_.size(); ++i) {
    text +=
        program_[i].opcode == Opcode::write ? "    " : "    const auto v" + to_string(i) + " = ";
    text += call_text(program_[i]) + ";\n";
  }
  if (returned_) return text + "    return v" + to_string(*returned_) + ";\n  }\n};\n}\n";
  return text + "  }\n};\nusing Epilogue = EpilogueOf<Program>;\n}\n";
}

}  // namespace hipdnn
