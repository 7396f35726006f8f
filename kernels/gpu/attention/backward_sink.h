// The sink's gradient, -sum exp(sink - stats) delta over a head's queries. A block takes one head.
#pragma once

#include "gpu/attention/row_terms.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kHelperThreads, 1) void attention_backward_sink(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  wait_for_previous_kernel();
  constexpr int kWarps = kHelperThreads / kLanes;
  const AttentionArgs& args = launch.args;
  const int head = block_index();
  const Real sink = load_element<Real>(args.sink.data, args.sink.type, head * args.sink.stride[1]);

  Real sum = 0;
  for (int b = 0; b < args.batch; ++b) {
    const Rows queries = Sequence::of<kFeatures>(args, b).q;
    const RowTerms* terms = row_terms(launch, queries, head);
    for (int i = thread_index(); i < queries.length; i += kHelperThreads) {
      sum -= exp2((sink - terms[i].shift) * Real(kLog2E) - terms[i].rest_log2) * terms[i].delta;
    }
  }

  auto& warp_sums = shared_memory<Real[kWarps], Config::shared_bytes>();
  sum = team_sum(sum, kLanes);
  if (lane_index() == 0) warp_sums[warp_index()] = sum;
  barrier();
  if (thread_index() != 0) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += warp_sums[warp];
  store_element(args.d_sink.data, args.d_sink.type, head * args.d_sink.stride[1], sum);
}

}  // namespace hipdnn::gpu
