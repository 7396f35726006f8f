// What the host passes to the Hopper attention kernels.
#pragma once

#include "gpu/attention/launch.h"
#include "nvidia/params.h"

namespace hipdnn::hopper {

constexpr float kLog2E = 1.44269504089f, kLn2 = 0.69314718056f;

// Features that a problem gains when its inputs are rewritten in the workspace (inputs.cuh).
constexpr u32 kKeyMask = 1u << 30;  // in place of a BOOLEAN bias that depends only on b and j
constexpr u32 kInParts = 1u << 31;  // Q, K, V and dO were FLOAT: see parts.cuh

constexpr int kFloatParts = 3;

// With kKeyMask, `bias` has one for each batch entry. A bit for each key follows it.
struct alignas(16) KeyMask {
  static constexpr int kSpareWords = 8;  // a block of keys may be read past the end

  Range kept;   // from the first key that it keeps to the last
  Range solid;  // the same if it keeps all between, and otherwise empty

  static HIPDNN_INLINE KeyMask& of(const TensorArg& masks, int b) {
    return *reinterpret_cast<KeyMask*>(static_cast<u8*>(masks.data) + b * masks.stride[0]);
  }
  HIPDNN_INLINE u32* words() { return reinterpret_cast<u32*>(this + 1); }
};

struct SurveyParams {
  TensorArg mask, results;
  int keys;
};

struct RowsCopy {
  TensorArg source, target;
  gpu::Divisor extents[3], chunks;  // a row has chunks of eight columns
  int columns;
  u32 blocks;
};

struct SplitParams {
  RowsCopy copies[4];
};

// The places in a kernel's RowsMaps. The results are O, or backward's da and db.
enum MapIndex { kMapQ, kMapK, kMapV, kMapBias, kMapResult, kMapSecondResult, kMapDo };

// A row's softmax denominator is exp(logit) * sum.
struct alignas(8) RowSum {
  float logit, sum;
};

struct ForwardParams {
  RowsMaps<kMapResult + 1> maps;
  bool stores_by_tma;
  Schedule schedule;
  gpu::Divisor groups[2];  // query heads for each head of K, and of V
  // Heads that share K and V and one tile, whose rows are then (query, head) pairs.
  int packed_heads;
  int packed_heads_reciprocal;  // 2^16 / packed_heads, rounded up: exact for dividing a row by
  int queries_per_consumer;     // at most 64 / packed_heads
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

// Where the parts of a split tile are kept, and which of them this is.
struct Slots {
  int index, count;  // count is 0 in a slot that is not used
  int first, second, step;

  HIPDNN_INLINE int of(int part) const { return part == 0 ? first : second + (part - 1) * step; }
};

// What a slot of the workspace holds: see serving_schedule.cuh.
struct Part : Slots {
  Rows queries;
  int head, first_query;
};

// K or V in pages. An unpaged cache has one for each entry.
struct CacheLayout {
  gpu::Divisor page_size;
  int pages;
  int box_rows;                           // in one TMA load
  u32 page_pitch, head_pitch, row_pitch;  // in 16 bytes
};

// Of the schedule it uses only the heads and the counter. A slot has split_rows rows, and with none
// no tile is split.
struct ServingParams : ForwardParams {
  CacheLayout caches[2];  // K and V
  gpu::Divisor tile_queries;
  int key_alignment;  // blocks of keys start at a multiple of this power of two
  int sharing_lines;  // that have the same K and V
  bool reads_once;    // a tile that is cut is the only reader of its keys' lines in L2
  gpu::Divisor gang;  // lines whose pieces run side by side
  u32 gangs;          // in a sequence
  u32 blocks_in_l2;
  u32 split_slots;
  gpu::Divisor merging_blocks;  // for each slot
  Part* parts;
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
  float* dq_sums;  // null unless the key pass finds dQ; see dq_sums.cuh
  gpu::RefinedStats refined;

  HIPDNN_INLINE i64 first_row(const AttentionArgs& args, const Rows& queries, int head) const {
    const i64 blocks_before = args.starts_q.present()
                                  ? u32(queries.start) / block + queries.batch
                                  : i64(queries.batch) * ceil_div<u32>(args.seq_len_q, block);
    return head * rows_per_head + blocks_before * block;
  }

  HIPDNN_INLINE void set_stats(i64 row, RowStats<float> found) const {
    shift[row] = found.shift;
    stats[row] = found.rest * kLog2E;
  }
};

// The float32 sums of dBias, in the order of a key pass's accumulators: [batch][head][key / 16]
// [query / 8][lane] float4. An axis along which the bias broadcasts has a pitch of 0.
struct BiasSums {
  float* data;
  u32 batch_pitch, head_pitch, key_pitch;  // in pieces of 16 keys by 8 queries
  u32 pieces;

  HIPDNN_INLINE float* piece(int b, int head, u32 key, u32 query) const {
    return data + u64(b * batch_pitch + head * head_pitch + key / 16 * key_pitch + query / 8) * 128;
  }
};

// Where several tiles of a key pass have the same keys, they leave float32 rows of dK and then dV,
// in the order [stored batch][key][head][copy]. A pass that adds dQ atomically adds these to one
// copy too. In any other, each split of the queries has its own.
struct KeySplits {
  float* rows;
  int copies;  // 0 if tiles are whole
  i64 floats;  // in a copy

  HIPDNN_INLINE float* row(const AttentionArgs& args, const Rows& keys, int head, int key,
                           int copy) const {
    const i64 first = args.starts_kv.present() ? keys.start : i64(keys.batch) * args.tokens_kv;
    const i64 index = (first + key) * args.heads_k + head;
    return rows + (index * copies + copy) * (args.head_dim_qk + args.head_dim_v);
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

// For the kernels before and after the passes.
struct BackwardRowsParams {
  QueryScratch scratch;
  BiasSums bias_sums;
  KeySplits key_splits;
  AttentionArgs args;
};

struct BackwardParams : BackwardRowsParams {
  Schedule schedule;
  gpu::Divisor group;  // query heads for each of K and V
  int tile_heads;      // those that a tile of a key pass takes: the group, or one
  bool follows_pass;   // whose results it does not need, so that the two may overlap
  RowsMaps<kMapDo + 1> maps;
};

static_assert(sizeof(BackwardParams) <= 4096 && sizeof(ServingParams) <= 4096);

}  // namespace hipdnn::hopper
