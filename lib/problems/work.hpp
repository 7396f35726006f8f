// What an engine is asked to plan.
#pragma once

#include <cstdint>

#include "program/fusion.hpp"

namespace hipdnn {

// What a caller can choose through an engine config. planner/knobs.cpp names them.
struct Knobs {
  int64_t deterministic = 0;  // 1: gradients are bit-identical from run to run
  int64_t approximate = 0;    // 1: a kernel may use a faster, less accurate formula
  int64_t tf32 = 0;           // 1: a GEMM may round FLOAT operands to TF32
  int64_t fuse = 1;  // 1: pointwise nodes share kernels, with each other and with the node before
  int64_t lazy = 0;  // 1: a spare kernel is compiled only if it is launched
  int64_t tile = 0, splits = 0;  // steps read these through Choices
  int64_t workspace_limit = INT64_MAX;

  // The planner meets the limit by planning again with these, so no step has to read it.
  int64_t split_cap = INT64_MAX;  // the most splits that a cost model may choose
  bool saves_workspace = false;   // a step does without scratch space if it can, however slowly

  bool operator==(const Knobs&) const = default;
};

// One node to plan. It has passed the rules. The references end with the call.
struct Work {
  const Graph& graph;
  const Node& node;
  const Target& target;
  const Knobs& knobs;
  const Fusion* fusion;              // null unless the family has a main result, or is pointwise
  const Fusion* prologue = nullptr;  // only for a row norm on a GPU

  Operand operand(Field<const Tensor*> field) const { return {graph, node.get(field)}; }
  Scalar scalar(Field<const Tensor*> field, double otherwise = 0) const {
    return {graph, node.get(field), otherwise};
  }
};

}  // namespace hipdnn
