// The host's side of an epilogue: see common/epilogue.h.
#pragma once

#include <string>
#include <vector>

#include "common/pointwise.h"
#include "engines/operand.hpp"

namespace hipdnn {

using Axes = std::vector<int>;

// first, first + 1, ..., end - 1
Axes axes_from(int first, int end);

// An epilogue whose kernel has chosen its rows and columns. A step keeps one.
class Epilogue {
 public:
  // For the kernel's argument. The result must not outlive this object.
  EpilogueArgs bind(const Invocation& invocation) const;

  // Defines hipdnn::gpu::Epilogue. It goes in front of the kernel's text, and holds no size.
  std::string gpu_text() const;

 private:
  friend class Fusion;

  EpilogueArgs args_{};
  std::vector<Instruction> program_;
  std::vector<int> tensor_slots_;
};

// A step's main result, with the pointwise nodes that the planner fused after it.
class Fusion {
 public:
  // Only stores `result`. A step may make one for any other output that it wants to store so.
  Fusion(const Graph& graph, const Tensor& result);

  // The layout that the stores favour, as strides for the result's dims. Put the axis with the
  // smallest stride last among the columns, if the kernel is free to.
  const Numbers& strides() const { return strides_; }
  const Numbers& dims() const { return dims_; }

  // The rows and the columns are each numbered in row-major order over a list of the result's axes.
  // Every axis longer than 1 is in one of the lists. A matmul [B, M, N] has over({0, 1}, {2}), and
  // a convolution has over({0, 2, 3}, {1}) or over({0, 1}, {2, 3}) in any layout.
  Epilogue over(const Axes& rows, const Axes& columns) const;

 private:
  struct Access {
    int slot;
    Numbers strides;  // for the result's dims
  };

  Numbers dims_, strides_;
  std::vector<Instruction> program_;
  std::vector<Access> tensors_;
};

}  // namespace hipdnn
