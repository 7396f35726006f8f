// The host's side of an epilogue: see common/epilogue.h.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/pointwise.h"
#include "program/operand.hpp"

namespace hipdnn {

// An epilogue whose kernel has chosen its rows and columns. A step keeps one.
class Epilogue {
 public:
  // For the kernel's argument. The result must not outlive this object.
  EpilogueArgs bind(const Invocation& invocation) const;

  // Defines hipdnn::gpu::Epilogue, or Prologue for a program that returns a value. It goes in front
  // of the kernel's text, and holds no size.
  std::string gpu_text() const;

  std::span<const Instruction> program() const { return program_; }
  // The sizes and strides, with no pointers.
  const EpilogueArgs& layout() const { return args_; }

 private:
  friend class Fusion;
  static constexpr int kNoSlot = -1;

  EpilogueArgs args_{};
  std::vector<Instruction> program_;
  std::vector<int> tensor_slots_;  // kNoSlot for an index
  std::vector<int> scalar_slots_;
  std::optional<u8> returned_;
};

}  // namespace hipdnn
