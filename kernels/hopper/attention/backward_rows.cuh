// The memory-bound kernels before and after the passes of attention backward. They are specialised
// on the tensors' type and head dims.
#pragma once

#include "gpu/numbers.h"
#include "hopper/attention/params.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

constexpr int kDqWidth = Config::dq_width;
constexpr DataType kType = Config::type;
using Element = gpu::Stored<kType>;

// The queries of one head that a block of threads has.
struct QueryBlock {
  Rows queries;
  int head, first;
  i64 scratch_row;

  HIPDNN_INLINE explicit QueryBlock(const BackwardRowsParams& params) {
    const AttentionArgs& args = params.args;
    const int block = params.scratch.block, index = blockIdx.x / args.heads_q;
    const u32 blocks = ceil_div<u32>(args.seq_len_q, block);
    head = blockIdx.x % args.heads_q;
    const TilePlace place =
        args.starts_q.present()
            ? TilePlace::of_packed(args.starts_q, args.tokens_q, args.batch, index, block)
            : TilePlace{int(index / blocks), int(index % blocks * block)};
    queries = Sequence::of<kLengths | kPacked>(args, place.batch).q;
    first = place.row;
    scratch_row = head * params.scratch.rows_per_head + i64(index) * block;
  }

  HIPDNN_INLINE i64 offset(const TensorArg& tensor, int row) const {
    return queries.offset<kPacked>(tensor, head) + (first + row) * tensor.stride[2];
  }
  HIPDNN_INLINE Element* row_data(const TensorArg& tensor, int row) const {
    return static_cast<Element*>(tensor.data) + offset(tensor, row);
  }
};

HIPDNN_INLINE float dot(u32 a, u32 b) {
  if (kType == DataType::FLOAT) return __uint_as_float(a) * __uint_as_float(b);
  return unpack<kType>(a, 0) * unpack<kType>(b, 0) + unpack<kType>(a, 1) * unpack<kType>(b, 1);
}

// For the whole grid.
HIPDNN_INLINE void clear(float* sums, i64 floats) {
  const i64 threads = i64(gridDim.x) * blockDim.x;
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < floats / 4; i += threads)
    reinterpret_cast<float4*>(sums)[i] = {};
}

// Fills the QueryScratch, and clears the sums. Four lanes to a query.
extern "C" __global__ void hipdnn_hopper_attention_prepare(
    const __grid_constant__ BackwardRowsParams params) {
  // It runs beside gpu/attention/backward_stats.h, which has waited for all earlier work. So only
  // the rows that need that kernel's results wait, and one block, so that this one ends later.
  if (blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  clear(params.bias_sums.data, 128 * params.bias_sums.pieces);
  if (params.scratch.dq_sums) clear(params.key_splits.rows, params.key_splits.floats);
  const QueryBlock block(params);
  if (block.first >= block.queries.length) return;

  const int row = threadIdx.x / 4;
  const bool exists = block.first + row < block.queries.length;
  float delta = 0, stats = -infinity();
  if (exists) {
    stats = static_cast<const float*>(args.stats.data)[block.offset(args.stats, row)];
    const uint4* o = reinterpret_cast<const uint4*>(block.row_data(args.o, row));
    const uint4* d_o = reinterpret_cast<const uint4*>(block.row_data(args.d_o, row));
    constexpr int kChunks = Config::head_dim_v * sizeof(Element) / 16;
    HIPDNN_UNROLL
    for (int first = 0; first < kChunks; first += 4) {
      const int chunk = first + threadIdx.x % 4;
      if (kChunks % 4 != 0 && chunk >= kChunks) break;
      const uint4 a = __ldcs(o + chunk), b = __ldg(d_o + chunk);
      delta += dot(a.x, b.x) + dot(a.y, b.y) + dot(a.z, b.z) + dot(a.w, b.w);
    }
  }
  if (params.scratch.dq_sums) {
    float4* sums = reinterpret_cast<float4*>(params.scratch.dq_sums + block.scratch_row * kDqWidth);
    HIPDNN_UNROLL
    for (int i = 0; i < kDqWidth / 16; ++i) sums[i * blockDim.x + threadIdx.x] = {};
  }
  delta = row_sum(delta);
  if (threadIdx.x % 4 != 0) return;

  const float kept = __fdividef(1, args.dropout_scale.as<float>());
  delta *= args.dropout_scale_inv.present() ? args.dropout_scale_inv.as<float>() : kept;
  const bool sees_keys = stats != -infinity();
  if (sees_keys && args.d_stats.present()) {
    delta -= kept * load_element<float>(args.d_stats.data, args.d_stats.type,
                                        block.offset(args.d_stats, row));
  }
  RowStats<float> split{0, sees_keys ? stats : infinity()};
  if (is_coarse(stats, kType)) {
    wait_for_previous_kernel();
    *params.scratch.refined.is_used = 1;
    split = params.scratch.refined.at<float>(block.queries, block.head, block.first + row);
  }
  params.scratch.set_stats(block.scratch_row + row, split);
  params.scratch.delta[block.scratch_row + row] = sees_keys ? delta : 0;
}

// Scales the dQ sums and writes them as dQ. One warp to eight queries.
extern "C" __global__ void hipdnn_hopper_attention_finish_dq(
    const __grid_constant__ BackwardRowsParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const QueryBlock block(params);
  const int row = threadIdx.x / 4, query = block.first + row;
  const bool summed = block.first < block.queries.length, exists = query < block.queries.length;
  const bool written = query < rows_written(args.dq, args.starts_q, block.queries, args.seq_len_q);
  const float factor = args.scale.as<float>() * args.dropout_scale.as<float>();
  const float4* sums =
      reinterpret_cast<const float4*>(params.scratch.dq_sums + block.scratch_row * kDqWidth);

  constexpr int kGroups = (Config::head_dim_qk + 31) / 32 * 2;
  float4 values[kGroups];
  HIPDNN_UNROLL
  for (int group = 0; group < kGroups; ++group) {
    values[group] = summed ? __ldcs(sums + group * blockDim.x + threadIdx.x) : float4{};
  }
  HIPDNN_UNROLL
  for (int group = 0; group < kGroups; group += 2) {
    const uint4 words = transposed_chunk<kType>(values[group], values[group + 1], factor);
    const int column = group * 16 + threadIdx.x % 4 * 8;
    if (written && column < Config::head_dim_qk) {
      *reinterpret_cast<uint4*>(block.row_data(args.dq, row) + column) = exists ? words : uint4{};
    }
  }
}

// Adds up the KeySplits. A thread has four columns of one row.
extern "C" __global__ void hipdnn_hopper_attention_merge_keys(
    const __grid_constant__ BackwardRowsParams params) {
  constexpr u32 kColumns = Config::head_dim_qk + Config::head_dim_v;
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const u64 task = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (4 * task >= params.key_splits.floats) return;
  const u32 row = task / (kColumns / 4), column = task % (kColumns / 4) * 4;
  const u32 head = row % args.heads_k, token = row / args.heads_k % args.tokens_kv;
  Rows keys{int(row / args.heads_k / args.tokens_kv), 0, args.tokens_kv};
  if (args.starts_kv.present()) {
    const auto start = [&](int b) { return args.starts_kv.index_at(b); };
    keys = Sequence::of<kLengths | kPacked>(args, last_entry_at_or_before(token, args.batch, start))
               .kv;
  }
  const u32 key = token - keys.start;
  if (key >= keys.length) return;  // no sequence owns the token
  const float* terms = params.key_splits.row(args, keys, head, key, 0) + column;
  float4 sum{};
#pragma unroll 8
  for (int copy = 0; copy < params.key_splits.copies; ++copy) {
    const float4 v = __ldcg(reinterpret_cast<const float4*>(terms + copy * kColumns));
    sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
  }
  const bool is_dk = column < Config::head_dim_qk;
  const TensorArg& tensor = is_dk ? args.dk : args.dv;
  Element* out = static_cast<Element*>(tensor.data) + keys.offset<kPacked>(tensor, head) +
                 key * tensor.stride[2] + (is_dk ? column : column - Config::head_dim_qk);
  if constexpr (kType == DataType::FLOAT) {
    *reinterpret_cast<float4*>(out) = sum;
  } else {
    *reinterpret_cast<uint2*>(out) = {pack<kType>(sum.x, sum.y), pack<kType>(sum.z, sum.w)};
  }
}

// Writes the BiasSums as dBias. One warp to a piece.
extern "C" __global__ void hipdnn_hopper_attention_finish_dbias(
    const __grid_constant__ BackwardRowsParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const BiasSums& sums = params.bias_sums;
  const u32 task = blockIdx.x * blockDim.x + threadIdx.x;
  u32 rest = task / 32;
  if (rest >= sums.pieces) return;
  const float4 values = __ldcs(reinterpret_cast<const float4*>(sums.data) + task);
  const auto index = [&](u32 pitch) {
    const u32 found = pitch == 0 ? 0 : rest / pitch;
    rest -= found * pitch;
    return found;
  };
  const int b = index(sums.batch_pitch), head = index(sums.head_pitch);
  const int first_key = index(sums.key_pitch) * 16 + lane_index() / 4;
  const TensorArg& tensor = args.d_bias;
  HIPDNN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int query = rest * 8 + first_lane_column() + i % 2, key = first_key + i / 2 * 8;
    const float value = (&values.x)[i] * args.dropout_scale.as<float>();
    if (query >= args.seq_len_q || key >= args.seq_len_kv) continue;
    static_cast<gpu::Stored<Config::d_bias_type>*>(
        tensor.data)[Rows{b}.offset<0>(tensor, head) + query * tensor.stride[2] +
                     key * tensor.stride[3]] = gpu::from_real<Config::d_bias_type>(value);
  }
}

// dSink = -sum of exp(sink - stats) delta over a head's queries. One block of 1,024 to a head.
extern "C" __global__ void hipdnn_hopper_attention_dsink(
    const __grid_constant__ BackwardRowsParams params) {
  wait_for_previous_kernel();
  const AttentionArgs& args = params.args;
  const int head = blockIdx.x;
  const float sink =
      load_element<float>(args.sink.data, args.sink.type, head * args.sink.stride[1]);
  float sum = 0;
  for (int b = 0; b < args.batch; ++b) {
    const Rows queries = Sequence::of<kLengths | kPacked>(args, b).q;
    const i64 first = params.scratch.first_row(args, queries, head);
    for (int i = threadIdx.x; i < queries.length; i += blockDim.x) {
      const QueryScratch& terms = params.scratch;
      sum -= fast_exp2((sink - terms.shift[first + i]) * kLog2E - terms.stats[first + i]) *
             terms.delta[first + i];
    }
  }
  auto warp_sum = [](float value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
    return value;
  };
  __shared__ float of_warp[32];
  sum = warp_sum(sum);
  if (lane_index() == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = warp_sum(of_warp[lane_index()]) * args.dropout_scale.as<float>();
  if (threadIdx.x == 0)
    store_element(args.d_sink.data, args.d_sink.type, head * args.d_sink.stride[1], sum);
}

}  // namespace hipdnn::hopper
