// The arguments of the grouped matmul of a mixture of experts, and its routing. For each row r of
// group g, whose expert is e = g mod experts:
//
//   forward   output[destination(r), :] = token[source(r), :] weight[e]
//   backward  weight[e] += token[r, :]^T output[r, :]
//
// A gradient has the name of its tensor: x stands for dx too. Rows of the output that nothing
// writes are 0. Offsets and indices come from the device unchecked, so they are clamped to the
// declared dims here.
#pragma once

#include "common/matmul.h"

namespace hipdnn {

enum class MoeRouting : int { none, gather, scatter };

// INT32 entries.
struct IndexList {
  const void* data;
  i64 stride;

  HIPDNN_INLINE int operator[](int index) const {
    return static_cast<const int*>(data)[index * stride];
  }
};

struct GroupRows {
  int first, count;
};

struct MoeArgs {
  int tokens, output_rows;  // of token and of output
  int rows;                 // that the groups share
  int depth, columns;       // each expert is depth x columns
  int groups, experts;
  MoeRouting routing;
  int top_k;

  MatrixArg token, weight, output;  // the result has no data: it goes to an epilogue
  i64 expert_stride;                // of weight
  IndexList first_token_offset, token_index, token_ks;

  HIPDNN_INLINE GroupRows rows_of(int group) const {
    const int first = clamped(first_token_offset[group], 0, rows);
    const int end = group + 1 < groups ? clamped(first_token_offset[group + 1], first, rows) : rows;
    return {first, end - first};
  }

  HIPDNN_INLINE int source(int row) const {
    return routing == MoeRouting::gather ? clamped(token_index[row], 0, tokens - 1) : row;
  }

  HIPDNN_INLINE int destination(int row) const {
    if (routing != MoeRouting::scatter) return row;
    return int(clamped(i64(token_index[row]) * top_k + token_ks[row], 0ll, output_rows - 1ll));
  }
};

}  // namespace hipdnn
