// The small kernels around attention forward. None is specialised.
#pragma once

#include "hopper/attention/params.h"
#include "hopper/attention/widen.cuh"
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
    const auto widen = [&](u16 pair) { return widen_to_halves(pair, args.v.type); };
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
  } else if (tensor.type == DataType::FLOAT) {
    static_cast<float4*>(tensor.data)[place / 4] = {x[0], x[1], x[2], x[3]};
  } else {
    for (int i = 0; i < 4; ++i) store_element(tensor.data, tensor.type, place + i, x[i]);
  }
}

// Four columns of a row of O, joined from splits that count in proportion to their denominators.
struct MergedColumns {
  float highest = -infinity(), denominator = 0, values[4] = {};

  // Adds kBatch splits at a time, since the latency of their loads is nearly all of a merge's time.
  // row_of(split) is a row of the partial results.
  template <int kBatch, class RowOf>
  HIPDNN_INLINE void add(const ForwardParams& params, int splits, int column, RowOf row_of) {
    for (int first = 0; first < splits; first += kBatch) {
      float2 sums[kBatch];  // as RowSum
      for (float2& each : sums) each = {-infinity(), 0};
      float4 partials[kBatch];
      HIPDNN_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= splits) break;
        const i64 row = row_of(first + i);
        const float* partial = params.partial_o + row * params.args.head_dim_v + column;
        sums[i] = __ldcg(reinterpret_cast<const float2*>(params.partial_sums) + row);
        partials[i] = __ldcg(reinterpret_cast<const float4*>(partial));
      }
      float raised = highest;
      for (const float2& each : sums) raised = fmaxf(raised, each.x);
      const float offset = raise_to(raised);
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
    }
  }

  // Adds what the lane `distance` away has gathered.
  HIPDNN_INLINE void add_lane(int distance) {
    const auto other = [&](float value) { return __shfl_xor_sync(kAllLanes, value, distance); };
    raise_to(fmaxf(highest, other(highest)));
    denominator += other(denominator);
    for (float& value : values) value += other(value);
  }

  HIPDNN_INLINE void write(const AttentionArgs& args, const Rows& queries, int head, int query,
                           int column) {
    for (float& value : values) value = denominator == 0 ? 0 : __fdividef(value, denominator);
    const auto place = [&](const TensorArg& tensor) {
      return queries.offset<kPacked>(tensor, head) + query * tensor.stride[2];
    };
    store_four(args.o, place(args.o) + column, values);
    if (args.stats.present() && column == 0)
      static_cast<float*>(args.stats.data)[place(args.stats)] = highest + logf(denominator);
  }

 private:
  // Gives what to subtract from a logit.
  HIPDNN_INLINE float raise_to(float raised) {
    const float offset = raised == -infinity() ? 0 : raised, kept = __expf(highest - offset);
    denominator *= kept;
    for (float& value : values) value *= kept;
    highest = raised;
    return offset;
  }
};

// Joins the splits that the host planned. A thread has four columns of one row.
extern "C" __global__ void hipdnn_hopper_attention_merge(
    const __grid_constant__ ForwardParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const int rows = params.split_rows, splits = params.schedule.splits.value;
  const int row_threads = args.head_dim_v / 4, column = threadIdx.x % row_threads * 4;
  const int row = blockIdx.x * (blockDim.x / row_threads) + threadIdx.x / row_threads;
  if (row >= rows) return;
  const i64 packed_row = (params.first_split_row + row) / params.packed_heads;
  const i64 first_head = packed_row / args.tokens_q * params.packed_heads;
  const int head = first_head % args.heads_q + (params.first_split_row + row) % params.packed_heads;
  const auto [queries, query] = StoredQuery::at<kLengths | kPacked>(args, first_head / args.heads_q,
                                                                    packed_row % args.tokens_q);
  if (query >= rows_written(args.o, args.starts_q, queries, args.seq_len_q)) return;

  MergedColumns merged;
  merged.add<16>(params, splits, column, [&](int split) { return split * rows + row; });
  merged.write(args, queries, head, query, column);
}

// Joins the parts of serving.cuh. The blocks of each part do an equal share of its tile, in which
// a team of lanes has four columns of one row.
extern "C" __global__ void hipdnn_hopper_attention_merge_parts(
    const __grid_constant__ ServingParams params) {
  constexpr int kBatch = 8;
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const Part part = params.parts[params.merging_blocks.quotient(blockIdx.x)];
  if (part.count == 0) return;
  const int written = rows_written(args.o, args.starts_q, part.queries, args.seq_len_q);
  const u32 queries = lesser<int>(written - part.first_query, params.tile_queries.value);
  const u32 runs = args.head_dim_v / 4, tasks = queries * params.packed_heads * runs;
  const int team_bits = lesser(32 - __clz((part.count - 1) / kBatch), 5), width = 32 >> team_bits;
  const int member = lane_index() >> (5 - team_bits);
  const u32 warps = params.merging_blocks.value * blockDim.x / 32;
  const u32 warp = (params.merging_blocks.remainder(blockIdx.x) * blockDim.x + threadIdx.x) / 32;

  for (u32 first = (warp * part.count + part.index) * width; first < tasks;
       first += warps * part.count * width) {
    const u32 task = first + (lane_index() & (width - 1)), row = lesser(task, tasks - 1) / runs;
    const int column = (task - row * runs) % runs * 4;
    MergedColumns merged;
    merged.add<kBatch>(params, ((part.count - 1 - member) >> team_bits) + 1, column, [&](int i) {
      return part.of((i << team_bits) + member) * params.split_rows + row;
    });
    for (int distance = width; distance < 32; distance *= 2) merged.add_lane(distance);
    const int query = row * params.packed_heads_reciprocal >> 16;
    if (member == 0 && task < tasks) {
      merged.write(args, part.queries, part.head + row - query * params.packed_heads,
                   part.first_query + query, column);
    }
  }
}

}  // namespace hipdnn::hopper
