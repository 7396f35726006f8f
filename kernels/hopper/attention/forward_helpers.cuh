// The small kernels around attention forward. None is specialised.
#pragma once

#include "hopper/attention/params.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

// The kConvertedKeys keys of FP8 V that one block converts.
struct ValueBlock {
  const u8* values;  // of the head
  i64 line;
  int first, end;  // no query sees the keys from `end` on

  HIPDNN_INLINE explicit ValueBlock(const ConvertParams& params) {
    const AttentionArgs& args = params.args;
    const u32 blocks = params.padded_keys / kConvertedKeys, index = blockIdx.x / blocks;
    const Sequence sequence = Sequence::of<kLengths>(args, index / args.heads_v);
    values =
        static_cast<const u8*>(args.v.data) + sequence.kv.offset<0>(args.v, index % args.heads_v);
    line = index;
    first = blockIdx.x % blocks * kConvertedKeys;
    end = sequence.keys_seen_by(0, sequence.q.length - 1).end;
  }
};

extern "C" __global__ void hipdnn_hopper_widen_values(
    const __grid_constant__ ConvertParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const ValueBlock block(params);
  const int chunks = args.head_dim_v / 8, keys = lesser(kConvertedKeys, block.end - block.first);
  uint4* out = reinterpret_cast<uint4*>(params.values) +
               (block.line * params.padded_keys + block.first) * chunks;
#pragma unroll 8
  for (int task = threadIdx.x; task < keys * chunks; task += blockDim.x) {
    const u8* row = block.values + (block.first + task / chunks) * args.v.stride[2];
    const uint2 codes = __ldg(reinterpret_cast<const uint2*>(row) + task % chunks);
    const auto widen = [&](u16 pair) {
      u32 e4m3;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(e4m3) : "h"(pair));
      return args.v.type == DataType::FP8_E4M3 ? e4m3 : __byte_perm(pair, 0, 0x1404);
    };
    out[task] = {widen(codes.x), widen(codes.x >> 16), widen(codes.y), widen(codes.y >> 16)};
  }
}

// The keys go in the order of fp8_column. Those that no query sees become zeros.
extern "C" __global__ void hipdnn_hopper_transpose_values(
    const __grid_constant__ ConvertParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const auto [values, line, first, end] = ValueBlock(params);
  const int words = args.head_dim_v / 4;

  // A thread turns four columns of a strip, and so writes whole 32-byte sectors.
  for (int task = threadIdx.x; task < words * (kConvertedKeys / 16); task += blockDim.x) {
    const int column = task % words * 4, first_key = first + task / words * 16;
    u32 in[16];
    HIPDNN_UNROLL
    for (int place = 0; place < 16; ++place) {
      const int key = first_key + fp8_column(place);
      in[place] =
          key < end ? *reinterpret_cast<const u32*>(values + key * args.v.stride[2] + column) : 0;
    }
    uint4* strip = reinterpret_cast<uint4*>(
        params.values + (line * params.padded_keys + first_key) * args.head_dim_v);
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

// Joins the splits of O's rows: each counts in proportion to its denominator. A thread has four
// columns of one row.
extern "C" __global__ void hipdnn_hopper_attention_merge(
    const __grid_constant__ ForwardParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const int rows = params.split_rows, splits = params.schedule.splits;
  const int row_threads = args.head_dim_v / 4, column = threadIdx.x % row_threads * 4;
  const int row = blockIdx.x * (blockDim.x / row_threads) + threadIdx.x / row_threads;
  if (row >= rows) return;
  const i64 packed_row = (params.first_split_row + row) / params.packed_heads;
  const i64 first_head = packed_row / args.tokens_q * params.packed_heads;
  const int head = first_head % args.heads_q + (params.first_split_row + row) % params.packed_heads;
  const auto [queries, query] = StoredQuery::at<kLengths | kPacked>(args, first_head / args.heads_q,
                                                                    packed_row % args.tokens_q);
  const i64 place = queries.offset<kPacked>(args.o, head) + query * args.o.stride[2] + column;
  if (query >= rows_written(args.o, args.starts_q, queries, args.seq_len_q)) return;

  float highest = -infinity(), denominator = 0, values[4] = {};
  // Loads come in batches, since their latency is nearly all of this kernel's time.
  constexpr int kBatch = 16;
  for (int first = 0; first < splits; first += kBatch) {
    float raised = highest;
    float2 sums[kBatch];  // as RowSum
    for (float2& each : sums) each = {-infinity(), 0};
    float4 partials[kBatch];
    HIPDNN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= splits) break;
      const i64 index = (first + i) * rows + row;
      const float* partial = params.partial_o + index * args.head_dim_v + column;
      sums[i] = __ldcg(reinterpret_cast<const float2*>(params.partial_sums) + index);
      partials[i] = __ldcg(reinterpret_cast<const float4*>(partial));
    }
    HIPDNN_UNROLL
    for (int i = 0; i < kBatch; ++i) raised = fmaxf(raised, sums[i].x);
    const float offset = raised == -infinity() ? 0 : raised, kept = __expf(highest - offset);
    denominator *= kept;
    for (float& value : values) value *= kept;
    HIPDNN_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= splits) break;
      const float weight = __expf(sums[i].x - offset) * sums[i].y;
      denominator += weight;
      values[0] += weight * partials[i].x;
      values[1] += weight * partials[i].y;
      values[2] += weight * partials[i].z;
      values[3] += weight * partials[i].w;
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
