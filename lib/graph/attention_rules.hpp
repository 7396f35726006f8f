// The rules of attention, and the sizes that they and the planner work from.
#pragma once

#include <array>
#include <cstdint>

#include "graph/requirements.hpp"

namespace hipdnn {

using Dims4 = std::array<int64_t, 4>;

struct AttentionShape {
  // Checks q, k, v and whatever else decides a size. `Op` is Sdpa or SdpaBackward.
  template <class Op>
  static AttentionShape of(const Node& node);

  // The dims of a tensor with a row for each query, and of one with an entry for each score.
  Dims4 per_query(int64_t columns) const { return {q[0], q[1], q[2], columns}; }
  Dims4 scores() const { return {batch, q[1], seq_len_q, seq_len_kv}; }

  Dims4 q, k, v;  // as declared: a packed one is [1, H, tokens, D], a paged one a pool
  int64_t batch;
  int64_t entries;  // of K and V or their page tables: the batch, unless cache_batch_idx chooses
  int64_t seq_len_q, seq_len_kv;  // of the longest batch entry
};

// `count` entries along one axis, and size 1 on every other. It passes a field that is not set.
void require_entries(const Node& node, TensorField field, int64_t count, const char* of_what);

// padding_mask needs lengths from somewhere, and length tensors need their shape and type.
template <class Op>
void check_lengths(const Node& node, const AttentionShape& shape);

// The number of entries of a tensor with size 1 on all axes but one; 0 for any other tensor.
int64_t vector_entries(const Tensor& tensor);

}  // namespace hipdnn
