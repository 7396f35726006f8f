// What the host passes to the Hopper attention kernels.
#pragma once

#include "gpu/attention/launch.h"
#include "nvidia/params.h"

namespace hipdnn::hopper {

// A row's softmax denominator is exp(logit) * sum.
struct alignas(8) RowSum {
  float logit, sum;
};

struct ForwardParams {
  RowsMap q, k, v, bias;
  Schedule schedule;
  // Heads that share K and V and one tile, whose rows are then (query, head) pairs.
  int packed_heads;
  int packed_heads_reciprocal;   // 2^16 / packed_heads, rounded up: exact for dividing a row by
  int queries_per_consumer;      // at most 64 / packed_heads
  int page_rows_k, page_rows_v;  // rows in one load from a page pool
  // The tiles that are split hold the last split_rows rows of O, counting in the order [stored
  // batch, head / packed_heads, token, head % packed_heads]. Each split writes its own copy of
  // them.
  i64 first_split_row;
  int split_rows;
  float* partial_o;
  RowSum* partial_sums;
  const u8* value_strips;  // as in ConvertParams
  int padded_keys;
  void* carried_o;  // CarriedSums for each consumer of each block, unless shared memory holds them
  AttentionArgs args;
};

// What backward keeps for each query between its kernels. Each batch entry's queries are padded to
// whole blocks of `block` rows.
struct QueryScratch {
  int block;
  i64 rows_per_head;
  // P = exp2((S - shift) log2(e) - stats). The shift is 0 but in coarse rows (common/row_stats.h).
  float* shift;
  float* stats;    // +inf for a query that sees nothing
  float* delta;    // sum of dO o O, less dStats
  float* dq_sums;  // null unless the key pass finds dQ; see backward.cuh for its order
  gpu::RefinedStats refined;

  HIPDNN_INLINE i64 first_row(const AttentionArgs& args, const Rows& queries, int head) const {
    const i64 blocks_before = args.starts_q.present()
                                  ? u32(queries.start) / block + queries.batch
                                  : i64(queries.batch) * ceil_div<u32>(args.seq_len_q, block);
    return head * rows_per_head + blocks_before * block;
  }
};

// FP8 V is first copied to the workspace. By default it becomes HALF: [batch, head, key, column].
// An FP8 GEMM needs its keys contiguous instead, in strips of 16: [batch, head, strip, column,
// key].
struct ConvertParams {
  u8* values;
  int padded_keys;  // a multiple of kConvertedKeys
  AttentionArgs args;
};

constexpr int kConvertedKeys = 128;  // by one block

struct BackwardParams {
  RowsMap q, k, v, d_o, bias;
  Schedule schedule;
  QueryScratch scratch;
  AttentionArgs args;
};

// For the kernels before and after the passes.
struct BackwardRowsParams {
  QueryScratch scratch;
  AttentionArgs args;
};

}  // namespace hipdnn::hopper
