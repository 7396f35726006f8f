// The small kernels around attention forward. None is specialised.
#pragma once

#include "hopper/attention/params.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

// Writes kTransposedKeys keys of FP8 V a block, in the order of fp8_column. Keys that no query sees
// become zeros.
extern "C" __global__ void hipdnn_hopper_transpose_values(
    const __grid_constant__ TransposeParams params) {
  let_next_kernel_start();
  const AttentionArgs& args = params.args;
  const int pieces = params.padded_keys / kTransposedKeys, line = blockIdx.x / pieces;
  const int first = blockIdx.x % pieces * kTransposedKeys, words = args.head_dim_v / 4;
  const Sequence sequence = Sequence::of<kLengths>(args, line / args.heads_v);
  const int end = sequence.keys_seen_by(0, sequence.q.length - 1).end;
  const u8* values =
      static_cast<const u8*>(args.v.data) + sequence.kv.offset<0>(args.v, line % args.heads_v);

  // A thread turns four columns of a strip, and so writes whole 32-byte sectors.
  for (int task = threadIdx.x; task < words * (kTransposedKeys / 16); task += blockDim.x) {
    const int column = task % words * 4, first_key = first + task / words * 16;
    u32 in[16];
    HIPDNN_UNROLL
    for (int place = 0; place < 16; ++place) {
      const int key = first_key + fp8_column(place);
      in[place] =
          key < end ? *reinterpret_cast<const u32*>(values + key * args.v.stride[2] + column) : 0;
    }
    uint4* strip = reinterpret_cast<uint4*>(
        params.strips + (i64(line) * params.padded_keys + first_key) * args.head_dim_v);
    HIPDNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      auto four = [&](int place) {
        const u32 select = (4 + i) << 4 | i;
        return __byte_perm(__byte_perm(in[place], in[place + 1], select),
                           __byte_perm(in[place + 2], in[place + 3], select), 0x5410);
      };
      strip[column + i] = {four(0), four(4), four(8), four(12)};
    }
  }
}

// `place` is a multiple of four, and the tensor's rows are aligned.
HIPDNN_INLINE void store_four(const TensorArg& tensor, i64 place, const float (&x)[4]) {
  constexpr DataType kBfloat16 = DataType::BFLOAT16, kHalf = DataType::HALF;
  uint2* words = static_cast<uint2*>(tensor.data) + place / 4;
  if (tensor.type == kBfloat16) {
    *words = {pack<kBfloat16>(x[0], x[1]), pack<kBfloat16>(x[2], x[3])};
  } else if (tensor.type == kHalf) {
    *words = {pack<kHalf>(x[0], x[1]), pack<kHalf>(x[2], x[3])};
  } else {
    for (int i = 0; i < 4; ++i) store_element(tensor.data, tensor.type, place + i, x[i]);
  }
}

// Joins the splits of O's rows: O = sum of exp(stats[split] - stats) O[split]. A thread has four
// columns of one row.
extern "C" __global__ void hipdnn_hopper_attention_merge(
    const __grid_constant__ ForwardParams params) {
  const AttentionArgs& args = params.args;
  const int rows = params.split_rows, splits = params.schedule.splits;
  const int row_threads = args.head_dim_v / 4, column = threadIdx.x % row_threads * 4;
  const int row = blockIdx.x * (blockDim.x / row_threads) + threadIdx.x / row_threads;
  if (row >= rows) return;
  const i64 packed_row = (params.first_split_row + row) / params.packed_heads;
  const i64 first_head = packed_row / args.seq_len_q * params.packed_heads;
  const int query = packed_row % args.seq_len_q;
  const int head = first_head % args.heads_q + (params.first_split_row + row) % params.packed_heads;
  const Rows queries = Sequence::of<kLengths | kPacked>(args, first_head / args.heads_q).q;
  const i64 place = queries.offset<kPacked>(args.o, head) + query * args.o.stride[2] + column;
  if (query >= rows_written(args.o, args.starts_q, queries, args.seq_len_q)) return;
  wait_for_previous_kernel();

  float highest = -infinity(), denominator = 0, values[4] = {};
  // Loads come in batches, since their latency is nearly all of this kernel's time.
  constexpr int kBatch = 16;
  for (int first = 0; first < splits; first += kBatch) {
    float stats[kBatch], raised = highest;
    for (float& each : stats) each = -infinity();
    float4 parts[kBatch];
    HIPDNN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= splits) break;
      const i64 index = (first + i) * rows + row;
      const float* part = params.partial_o + index * args.head_dim_v + column;
      stats[i] = __ldcg(params.partial_stats + index);
      parts[i] = __ldcg(reinterpret_cast<const float4*>(part));
    }
    HIPDNN_UNROLL
    for (int i = 0; i < kBatch; ++i) raised = fmaxf(raised, stats[i]);
    const float offset = raised == -infinity() ? 0 : raised, kept = __expf(highest - offset);
    denominator *= kept;
    for (float& value : values) value *= kept;
    HIPDNN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= splits) break;
      const float weight = __expf(stats[i] - offset);
      denominator += weight;
      values[0] += weight * parts[i].x;
      values[1] += weight * parts[i].y;
      values[2] += weight * parts[i].z;
      values[3] += weight * parts[i].w;
    }
    highest = raised;
  }
  for (float& value : values) value = denominator == 0 ? 0 : __fdividef(value, denominator);
  store_four(args.o, place, values);
  if (args.stats.present() && column == 0) {
    static_cast<float*>(
        args.stats.data)[queries.offset<kPacked>(args.stats, head) + query * args.stats.stride[2]] =
        highest + __logf(denominator);
  }
}

}  // namespace hipdnn::hopper
