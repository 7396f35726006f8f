// Norms, reductions, pooling and block scales as every engine sees them. A node is one or two
// passes, and each pass runs one routine of kernels/common/reduce.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "common/reduce/args.h"
#include "problems/work.hpp"

namespace hipdnn::reduce {

// A tensor as a pass sees it.
struct View {
  DataType type = DataType::UNSET;
  Numbers strides;  // for the pass's dims
  int slot = -1;
  std::optional<Total> total;  // in place of a slot: what the node's first pass stored
  bool is_by_value = false;
};

// The window of an axis that is neither pooled nor in blocks.
constexpr Window same_index(i64 size) {
  return {
      .size = 1, .stride = 1, .padding = 0, .dilation = 1, .source_size = size, .plane_stride = 0};
}

constexpr bool is_unpooled(const Window& window, i64 size) {
  return window.size == 1 && window.stride == 1 && window.padding == 0 &&
         window.source_size == size;
}

// One routine over some dims.
struct Pass {
  Routine routine;
  Numbers dims;
  std::array<View, kRoles> views{};
  bool has_result = false;  // the node's main result: it has these dims, or a reduction's kept ones
  Args args{};              // the routine's options, and then all that planning settles

  // For a routine that reduces groups.
  std::vector<bool> is_reduced{};

  // For the others.
  std::vector<Window> windows{};

  // Gives the role to a tensor whose axes are the pass's, or are 1 where it is broadcast.
  void add(Role role, const Operand& operand);
  // Likewise for one whose axes longer than 1 are those among first..end - 1, whatever its rank.
  void add(Role role, const Operand& operand, int first, int end);
};

struct Problem {
  DataType real;  // FLOAT, DOUBLE or INT64
  std::vector<Pass> passes;
  Scalar epsilon{}, momentum{};
};

// For a norm, reduction, resample or block-scale node.
Problem problem_of(const Work& work);

}  // namespace hipdnn::reduce
