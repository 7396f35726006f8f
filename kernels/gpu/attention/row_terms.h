// What backward needs to know about each query, besides its Q and dO.
#pragma once

#include "gpu/attention/scores.h"

namespace hipdnn::gpu {

struct alignas(16) RowTerms {
  Real shift;      // as in RowStats; +inf for a row that sees nothing, so that its every P is 0
  Real rest_log2;  // its rest, as a base-2 logarithm
  Real delta;      // dO . O - dstats
  Real unused;
};

HIPDNN_INLINE RowTerms* row_terms(const BackwardLaunch& launch, const Rows& queries, int head) {
  return static_cast<RowTerms*>(launch.row_terms) + launch.refined.space.first_row(queries, head);
}

HIPDNN_INLINE Real stats_of(const AttentionArgs& args, const Rows& queries, int head, int i) {
  const i64 offset = queries.offset<kFeatures>(args.stats, head) + i * args.stats.stride[2];
  return load_element<Real>(args.stats.data, Config::stats_type, offset);
}

}  // namespace hipdnn::gpu
