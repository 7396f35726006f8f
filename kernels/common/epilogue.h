// An epilogue is what happens to a kernel's main result on its way to memory: at least a store, and
// perhaps the pointwise nodes that were fused into the kernel. The kernel sees its result as a
// matrix of rows and columns, and hands over each finished element exactly once, through
// cpu/epilogue.h or gpu/epilogue.h. It never addresses the result itself, which may not be stored.
#pragma once

#include "common/element.h"
#include "common/tensor.h"

namespace hipdnn {

// What one kernel takes on. These keep its argument under 1 KiB.
constexpr int kMaxEpilogueTensors = 8, kMaxEpilogueScalars = 16, kMaxEpilogueNodes = 32;

struct Instruction;  // common/pointwise.h

struct EpilogueArgs {
  // Axes run from the innermost outwards. The first `column_axes`, at least one, number the
  // columns, and the others the rows.
  struct Tensor {
    void* data;
    i64 strides[kMaxAxes + 1];
  };

  int column_axes, axes;
  i64 sizes[kMaxAxes + 1];
  Tensor tensors[kMaxEpilogueTensors];
  u64 scalars[kMaxEpilogueScalars];  // the bits of those passed by value

  // The CPU interprets this. A GPU kernel has it compiled in.
  const Instruction* program;
  int instruction_count, tensor_count;

  // Adds to each of the first `count` offsets that of position `index` among the axes first..end-1.
  HIPDNN_INLINE void advance(i64* offsets, int count, i64 index, int first, int end) const {
    HIPDNN_NO_UNROLL
    for (int axis = first; axis < end; ++axis) {
      const i64 outer = axis + 1 < end ? i64(u64(index) / u64(sizes[axis])) : 0;
      const i64 along = index - outer * sizes[axis];
      for (int t = 0; t < count; ++t) offsets[t] += along * tensors[t].strides[axis];
      index = outer;
    }
  }
};

}  // namespace hipdnn
