// Adds up the partial tiles that backward_bias.h left. A team of lanes takes one element of dBias.
#pragma once

#include "gpu/attention/tensors.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kHelperThreads, 1) void attention_backward_bias_sum(
    const HIPDNN_GRID_CONSTANT BackwardLaunch launch) {
  wait_for_previous_kernel();
  const AttentionArgs& args = launch.args;
  const BiasGrid& grid = launch.bias;
  const i64* stride = args.d_bias.stride;
  const u32 rows = stride[2] ? args.seq_len_q : 1, columns = stride[3] ? args.seq_len_kv : 1;
  const u32 elements = grid.kept[0] * grid.kept[1] * rows * columns;

  // Spare teams repeat the last one's work, since shuffles need every lane.
  const u32 wanted = block_index() * (kHelperThreads / grid.team) + thread_index() / grid.team;
  const u32 element = lesser(wanted, elements - 1), member = thread_index() % grid.team;
  const u32 j = element % columns, i = element / columns % rows, head = element / columns / rows;
  const i64 tile = (i64(head) * grid.kept[2] + i / kBlockM) * grid.kept[3] + j / kBlockN;
  const Real* first = static_cast<const Real*>(grid.partials) +
                      (tile * grid.splits * kBlockN + j % kBlockN) * kBlockM + i % kBlockM;

  const u32 queries = stride[2] ? 1 : kBlockM, keys = stride[3] ? 1 : kBlockN;
  Real sum = 0;
  for (u32 term = member; term < grid.splits * keys * queries; term += grid.team) {
    const u32 query = term % queries, key = term / queries % keys, split = term / queries / keys;
    sum += first[(split * kBlockN + key) * kBlockM + query];
  }
  sum = team_sum(sum, grid.team);

  if (wanted < elements && member == 0) {
    const i64 offset = head / grid.kept[1] * stride[0] + head % grid.kept[1] * stride[1] +
                       i * stride[2] + j * stride[3];
    store_element(args.d_bias.data, Config::d_bias_type, offset, sum);
  }
}

}  // namespace hipdnn::gpu
