// Writes the whole dropout mask as zeros and ones, hidden scores included. A block takes one row.
#pragma once

#include "gpu/attention/scores.h"

namespace hipdnn::gpu {

extern "C" HIPDNN_KERNEL(kHelperThreads, 1) void attention_rng_dump(
    const HIPDNN_GRID_CONSTANT ForwardLaunch launch) {
  wait_for_previous_kernel();
  const AttentionArgs& args = launch.args;
  const u32 flat_head = block_index() / args.seq_len_q;
  const int b = flat_head / args.heads_q, head = flat_head % args.heads_q;
  const int i = block_index() % args.seq_len_q;
  const auto offset = [&](const TensorArg& tensor, int j) {
    return b * tensor.stride[0] + head * tensor.stride[1] + i * tensor.stride[2] +
           j * tensor.stride[3];
  };
  const DropoutStream stream = DropoutStream::of(args, b, head);
  const TensorArg &mask = args.dropout_mask, &dump = args.rng_dump;
  for (int j = thread_index(); j < args.seq_len_kv; j += kHelperThreads) {
    bool kept = true;
    if (kHas<kDropoutGenerator>) kept = stream.keeps(stream.draws(i, j), i, j);
    if (kHas<kDropoutMask>) kept = load_element<float>(mask.data, mask.type, offset(mask, j)) != 0;
    store_element(dump.data, dump.type, offset(dump, j), float(kept));
  }
}

}  // namespace hipdnn::gpu
