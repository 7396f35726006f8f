// Turns the pointwise nodes of a group into the program of an epilogue.
#pragma once

#include "program/epilogue.hpp"
#include "program/group.hpp"

namespace hipdnn {

using Axes = std::vector<int>;

// first, first + 1, ..., end - 1
Axes axes_from(int first, int end);

// A step's main result, with the pointwise nodes that the planner fused after it.
class Fusion {
 public:
  // Only stores `result`. A step may make one to store any other output the same way.
  Fusion(const Graph& graph, const Tensor& result);
  // For a group that has a shape.
  Fusion(const Graph& graph, const Group& group);
  // For a group that has a prologue. Its program takes no main result, and returns a value.
  static Fusion prologue_of(const Graph& graph, const Group& group);

  // The layout that the stores favour, as strides for the result's dims. Put the axis with the
  // smallest stride last among the columns, if the kernel is free to.
  const Numbers& strides() const { return strides_; }
  const Numbers& dims() const { return dims_; }
  i64 elements() const;

  // The rows and the columns are each numbered in row-major order over a list of the result's axes.
  // Every axis longer than 1 is in one of the lists. A matmul [B, M, N] has over({0, 1}, {2}), and
  // a convolution has over({0, 2, 3}, {1}) or over({0, 1}, {2, 3}) in any layout.
  Epilogue over(const Axes& rows, const Axes& columns) const;
  // One row of all the elements, in the order of strides().
  Epilogue over_all() const;

 private:
  struct Access {
    int slot;
    Numbers strides;  // for the result's dims
  };

  Fusion(const Graph& graph, const Group& group, std::span<const NodePtr> nodes);

  // Each returns the number of the value.
  u8 add(const Instruction& instruction, int slot = Epilogue::kNoSlot);
  u8 value_of(const Graph& graph, const Tensor& tensor);
  u8 index_along(int64_t axis);

  void add_node(const Graph& graph, const Node& node);
  u8 add_tensor(int slot, const Tensor& tensor);
  void add_write(const Graph& graph, u8 value);

  Numbers dims_, strides_;
  std::vector<Instruction> program_;
  std::vector<int> value_slots_;  // the tensor that each instruction's value is
  std::vector<Access> tensors_;
  std::vector<int> scalar_slots_;
  std::optional<u8> returned_;
};

}  // namespace hipdnn
