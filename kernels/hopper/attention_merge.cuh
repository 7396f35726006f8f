// The two small kernels around attention forward. Neither is specialised.
#pragma once

#include "hopper/attention_params.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

// Zeroes a Schedule's counter. Unlike a memset, it lets the kernel that follows start at once.
extern "C" __global__ void hipdnn_hopper_zero_counter(u32* counter) {
  let_next_kernel_start();
  *counter = 0;
}

// Joins the splits of one row of O a block: O = sum of exp(stats[split] - stats) O[split].
extern "C" __global__ void hipdnn_hopper_attention_merge(
    const __grid_constant__ ForwardParams params) {
  const AttentionArgs& args = params.args;
  const int rows = gridDim.x, row = blockIdx.x, splits = params.schedule.splits;
  const int query = row % args.seq_len_q, head = row / args.seq_len_q % args.heads_q;
  const Rows queries =
      Sequence::of<kLengths | kPacked>(args, row / args.seq_len_q / args.heads_q).q;
  wait_for_previous_kernel();
  if (query >= rows_written(args.o, args.starts_q, queries, args.seq_len_q)) return;

  const int column = threadIdx.x;
  float highest = -infinity(), denominator = 0, value = 0;
#pragma unroll 8
  for (int split = 0; split < splits; ++split) {
    const float stats = params.partial_stats[split * rows + row];
    const float part = params.partial_o[i64(split * rows + row) * args.head_dim_v + column];
    if (stats == -infinity()) continue;
    const float raised = fmaxf(highest, stats);
    const float kept = __expf(highest - raised), weight = __expf(stats - raised);
    denominator = denominator * kept + weight;
    value = value * kept + part * weight;
    highest = raised;
  }
  store_element(args.o.data, args.o.type,
                queries.offset<kPacked>(args.o, head) + query * args.o.stride[2] + column,
                denominator == 0 ? 0 : value / denominator);
  if (args.stats.present() && column == 0) {
    static_cast<float*>(
        args.stats.data)[queries.offset<kPacked>(args.stats, head) + query * args.stats.stride[2]] =
        highest + __logf(denominator);
  }
}

}  // namespace hipdnn::hopper
