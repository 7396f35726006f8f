// What backward needs to know about each query, besides its Q and dO.
#pragma once

#include "gpu/attention/scores.h"

namespace hipdnn::gpu {

struct alignas(2 * sizeof(Real)) RowTerms {
  Real stats;  // +inf for a row that sees nothing, which makes its every probability 0
  Real delta;  // dO . O - dstats
};

HIPDNN_INLINE RowTerms* row_terms(const BackwardLaunch& launch, const Rows& queries, int head) {
  return static_cast<RowTerms*>(launch.row_terms) + launch.term_space.first_row(queries, head);
}

}  // namespace hipdnn::gpu
