// The arguments of attention, and the index rules that every engine shares. For batch entry b,
// query head h, query i and key j:
//
//   S = Q K^T under the score rule (common/score_rule.h), and -inf where j is hidden
//   P = softmax(S), with exp(sink[h]) added to the denominator
//   O = (dropout_scale * M o P) V                       stats = log of the denominator
#pragma once

#include "common/tensor.h"

namespace hipdnn {

// What a problem uses beyond unmasked attention. Kernels are specialised on these bits.
enum AttentionFeature : u32 {
  kLeftBound = 1u << 0,
  kRightBound = 1u << 1,  // causal is a right bound of 0
  kStats = 1u << 2,       // forward only: backward always has them
  kLengths = 1u << 3,     // lengths_q or lengths_kv
  kPacked = 1u << 4,      // starts_q and starts_kv
  kRagged = 1u << 5,      // some tensor has ragged offsets
  kBias = 1u << 6,        // additive, unless kKeepMask is set too
  kAlibi = 1u << 7,
  kSoftcap = 1u << 8,
  kSink = 1u << 9,
  kDropoutGenerator = 1u << 10,
  kDropoutMask = 1u << 11,  // never together with the generator
  kPaged = 1u << 12,        // K, V or both
  kBlockMask = 1u << 13,
  kMaxOrSumExp = 1u << 14,
  kRngDump = 1u << 15,
  kScales = 1u << 16,  // any of the FP8 scales and descales
  kAmax = 1u << 17,
  kDbias = 1u << 18,
  kDstats = 1u << 19,
  kDsink = 1u << 20,
  kKeepMask = 1u << 21,    // the bias is BOOLEAN
  kCacheRows = 1u << 22,   // cache_batch_idx, cache_leftpad or kAppends
  kAppends = 1u << 23,     // see cache_append.h
  kHeadScales = 1u << 24,  // a descale of Q, K or V has more than one element
  // See score_program.h for these.
  kScoreMod = 1u << 25,
  kScoreDerivative = 1u << 26,  // that of the score_mod is not 1
  kMaskMod = 1u << 27,
  kDcaptures = 1u << 28,
  kBlockKinds = 1u << 29,  // with kBlockMask: the mask has a BlockKind for each block, not a bit
  // The last two bits are taken in hopper/attention/params.h.

  kBand = kLeftBound | kRightBound,
  kDropout = kDropoutGenerator | kDropoutMask,
  kScoreProgram = kScoreMod | kMaskMod,
  // These decide where a batch entry's rows are.
  kRowPlacement = kLengths | kPacked | kRagged | kCacheRows,
};

// A tensor as [batch, head, row, column]. An axis of size 1 has stride 0, so it broadcasts.
struct TensorArg {
  void* data;
  i64 stride[4];  // in elements
  // If ragged: the element offset of each batch entry, in place of stride[0].
  const void* ragged_offsets;
  int ragged_offsets_stride;
  int ragged_multiplier;  // the elements in one unit of the offsets
  // The largest offset at which one row of every head fits the buffer. A kernel's arguments must
  // fit 4 KiB, so this shares a word with the types.
  i64 ragged_limit : 48;
  DataType type;         // UNSET when the node has no such tensor
  DataType ragged_type;  // INT32 or INT64; UNSET when the tensor is not ragged

  HIPDNN_INLINE constexpr bool present() const { return type != DataType::UNSET; }
  HIPDNN_INLINE constexpr bool ragged() const { return ragged_type != DataType::UNSET; }
  HIPDNN_INLINE i64 ragged_offset(int b) const {
    const i64 index = i64(b) * ragged_offsets_stride;
    const i64 units = ragged_type == DataType::INT64
                          ? static_cast<const i64*>(ragged_offsets)[index]
                          : static_cast<const int*>(ragged_offsets)[index];
    return i64(u64(units) * u64(ragged_multiplier));  // It may wrap, and is clamped after.
  }
  // Entry b of an INT32 tensor that has one for each batch entry.
  HIPDNN_INLINE int index_at(int b) const { return static_cast<const int*>(data)[b * stride[0]]; }
};

// K or V as a pool [pages, heads, page_size, D], with an INT32 table [B, 1, T, 1].
struct Paging {
  int pages, page_size;
};

// How a descale differs among batch entries and heads.
struct DescaleSteps {
  int batch, head;  // strides
  int group;        // query heads that share an element

  template <class T>
  HIPDNN_INLINE T read(const ScalarArg& descale, int b, int query_head) const {
    if (!descale.data || group == 0) return descale.as<T>();
    return load_element<T>(descale.data, descale.type,
                           i64(b) * batch + i64(query_head / group) * head);
  }
};

constexpr int kMaxCaptures = 8, kMaxCaptureAxes = 20;

// The tensors that a score program reads. Their axes follow each other in one list.
struct Captures {
  struct Axis {
    u32 last;  // index
    int stride;
  };

  const void* data[kMaxCaptures];
  void* gradients[kMaxCaptures];
  Axis axes[kMaxCaptureAxes];
};

// Lengths are at most this, so sums of a few lengths and bounds fit an int.
constexpr int kMaxSeqLen = 1 << 28;

struct AttentionArgs {
  int batch, heads_q, heads_k, heads_v;
  int head_dim_qk, head_dim_v;
  // The longest length. A packed sequence may exceed it, since max_seqlen is only a hint.
  int seq_len_q, seq_len_kv;
  int length_limit_q, length_limit_kv;  // lengths on the device are clamped to these
  int tokens_q, tokens_kv;  // the rows that packed sequences share; seq_len if they are not packed

  // Query i sees keys i + diagonal - left_bound to i + diagonal + right_bound. An open side has
  // a bound of 2 * kMaxSeqLen.
  int left_bound, right_bound;
  bool bottom_right;

  double softcap, softcap_inverse;
  ScalarArg scale;
  ScalarArg descale_q, descale_k, descale_v, descale_s, scale_s, scale_o;  // each 1 by default
  DescaleSteps steps_q, steps_k, steps_v;

  u32 dropout_threshold;  // see dropout.h
  ScalarArg seed, offset;
  ScalarArg dropout_scale;      // 1 / (1 - p) by default, and so 1 with no dropout
  ScalarArg dropout_scale_inv;  // if absent, use 1 / dropout_scale

  TensorArg q, k, v, o, stats;
  TensorArg bias, dropout_mask, block_mask, sink;  // sink is indexed by stride[1]
  TensorArg alibi_slopes;                          // absent for the standard slopes
  TensorArg lengths_q, lengths_kv;                 // INT32, one for each batch entry
  TensorArg starts_q, starts_kv;                   // INT32, batch + 1 cumulative lengths
  TensorArg page_table_k, page_table_v;
  Paging paging_k, paging_v;
  TensorArg cache_batch_idx, cache_leftpad;  // INT32, one for each batch entry
  int cache_entries;  // kCacheRows: the batch of K and V, or of their page tables. Otherwise 0
  int new_keys;       // appended to each entry. A packed one gets a key for each query instead
  TensorArg max, sum_exp, rng_dump, amax_s, amax_o;
  TensorArg d_o, d_stats, dq, dk, dv, d_bias, d_sink;
  Captures captures;

  // Q holds [stored_batch, heads_q, tokens_q] rows.
  HIPDNN_INLINE int stored_batch() const { return starts_q.present() ? 1 : batch; }

  template <class T>
  HIPDNN_INLINE T descale_scores(int b, int head) const {
    return steps_q.read<T>(descale_q, b, head) * steps_k.read<T>(descale_k, b, head);
  }
  template <class T>
  HIPDNN_INLINE T descale_values(int b, int head) const {
    return steps_v.read<T>(descale_v, b, head);
  }
};

// The queries or the keys of one batch entry.
struct Rows {
  int batch;   // for keys, the entry of the cache
  int start;   // the first row: among the shared ones if packed, or after a cache's left padding
  int length;  // rows that take part

  // The element offset of row 0 of a head, in a tensor with one row for each query or key.
  template <u32 kFeatures = ~0u>
  HIPDNN_INLINE i64 offset(const TensorArg& tensor, int head) const {
    i64 base = batch * tensor.stride[0];
    if (kFeatures & (kPacked | kCacheRows)) base += start * tensor.stride[2];
    if (kFeatures & kRagged && tensor.ragged()) {
      base = clamped(tensor.ragged_offset(batch), 0ll,
                     tensor.ragged_limit - (length - 1) * tensor.stride[2]);
    }
    return base + head * tensor.stride[1];
  }
};

// Index data comes from the device unchecked, so it is clamped to the tensors here.
template <u32 kFeatures>
HIPDNN_INLINE Rows find_rows(int b, int longest, int tokens, const TensorArg& data,
                             const TensorArg& lengths, const TensorArg& starts) {
  Rows rows{b, 0, longest};
  if (kFeatures & kPacked && starts.present()) {
    rows.start = clamped(starts.index_at(b), 0, tokens);
    rows.length = lesser(longest, clamped(starts.index_at(b + 1), rows.start, tokens) - rows.start);
  }
  if (kFeatures & kLengths && lengths.present()) {
    rows.length = clamped(lengths.index_at(b), 0, rows.length);
  } else if (kFeatures & kRagged && data.ragged()) {
    const i64 elements = i64(u64(data.ragged_offset(b + 1)) - u64(data.ragged_offset(b)));
    rows.length = int(clamped(elements / greater(data.stride[2], 1ll), 0ll, i64(longest)));
  }
  if (kFeatures & kRagged && data.ragged()) {  // an entry that runs past the buffer ends there
    const i64 room = data.ragged_limit - greater(data.ragged_offset(b), 0ll);
    if (room < (rows.length - 1) * data.stride[2])
      rows.length = room < 0 ? 0 : int(room / data.stride[2]) + 1;
  }
  return rows;
}

// The row of the cache at which a batch entry's new keys begin.
HIPDNN_INLINE int cache_end(const AttentionArgs& args, int b) {
  if (!args.lengths_kv.present()) return args.length_limit_kv;
  return clamped(args.lengths_kv.index_at(b), 0, args.length_limit_kv);
}

// A batch entry's keys in a cache, with those of its new ones that fit.
HIPDNN_INLINE Rows cached_rows(const AttentionArgs& args, const Rows& queries) {
  const int b = queries.batch;
  const int added = args.new_keys > 0 && args.starts_q.present() ? queries.length : args.new_keys;
  const int end = lesser(cache_end(args, b) + added, args.length_limit_kv);
  Rows rows{b, 0, 0};
  if (args.cache_batch_idx.present())
    rows.batch = clamped(args.cache_batch_idx.index_at(b), 0, args.cache_entries - 1);
  if (args.cache_leftpad.present()) rows.start = clamped(args.cache_leftpad.index_at(b), 0, end);
  rows.length = end - rows.start;
  return rows;
}

struct Range {
  int begin, end;  // empty when end <= begin
};

// One batch entry: its queries, its keys, and which of them meet.
struct Sequence {
  Rows q, kv;
  int diagonal;  // the key on the diagonal of query 0
  int left_bound, right_bound;

  // A kernel passes the features it was specialised on, and pays for no others.
  template <u32 kFeatures = ~0u>
  static HIPDNN_INLINE Sequence of(const AttentionArgs& args, int b) {
    const Rows q = find_rows<kFeatures>(b, args.length_limit_q, args.tokens_q, args.q,
                                        args.lengths_q, args.starts_q);
    const Rows kv = kFeatures & kCacheRows && args.cache_entries > 0
                        ? cached_rows(args, q)
                        : find_rows<kFeatures>(b, args.length_limit_kv, args.tokens_kv, args.k,
                                               args.lengths_kv, args.starts_kv);
    return {q, kv, args.bottom_right ? kv.length - q.length : 0, args.left_bound, args.right_bound};
  }

  // The keys that at least one of the queries first..last sees. With the arguments swapped, the
  // keys that all of them see.
  template <u32 kFeatures = ~0u>
  HIPDNN_INLINE Range keys_seen_by(int first, int last) const {
    return {kFeatures & kLeftBound ? greater(0, first + diagonal - left_bound) : 0,
            kFeatures & kRightBound ? lesser(kv.length - 1, last + diagonal + right_bound) + 1
                                    : kv.length};
  }

  // The queries that see at least one of the keys first..last; swapped, those that see them all.
  template <u32 kFeatures = ~0u>
  HIPDNN_INLINE Range queries_seeing(int first, int last) const {
    return {
        kFeatures & kRightBound ? greater(0, first - diagonal - right_bound) : 0,
        kFeatures & kLeftBound ? lesser(q.length - 1, last - diagonal + left_bound) + 1 : q.length};
  }
};

// The last of `batch` entries whose `start` is at most `place`, or else 0.
template <class Start>
HIPDNN_INLINE int last_entry_at_or_before(int place, int batch, Start start) {
  int b = 0;
  for (int end = batch; end - b > 1;) {
    const int middle = (b + end) / 2;
    (start(middle) <= place ? b : end) = middle;
  }
  return b;
}

// Packed sequences, cut into tiles of `rows` rows, take packed_tiles() numbers in all. Sequence b
// has those from start / rows + b on, and may leave the last without a row.
HIPDNN_INLINE constexpr i64 packed_tiles(i64 tokens, int batch, int rows) {
  return tokens / rows + batch;
}

struct TilePlace {
  int batch;
  int row;  // the first; at least the sequence's length if the tile is empty

  // Each token has `token_rows` rows.
  static HIPDNN_INLINE TilePlace of_packed(const TensorArg& starts, int tokens, int batch, int tile,
                                           int rows, int token_rows = 1) {
    const auto first_tile = [&](int b) {
      return clamped(starts.index_at(b), 0, tokens) * token_rows / rows + b;
    };
    const int b = last_entry_at_or_before(tile, batch, first_tile);
    return {b, tile < first_tile(b) ? tokens * token_rows : (tile - first_tile(b)) * rows};
  }
};

// A row of Q as it is stored, as a query of its sequence.
struct StoredQuery {
  Rows queries;
  int index;  // at least queries.length for padding, and for a token that no sequence owns

  template <u32 kFeatures>
  static HIPDNN_INLINE StoredQuery at(const AttentionArgs& args, int b, int token) {
    if (kFeatures & kPacked && args.starts_q.present())
      b = last_entry_at_or_before(token, args.batch,
                                  [&](int entry) { return args.starts_q.index_at(entry); });
    const Rows queries = Sequence::of<kFeatures>(args, b).q;
    return {queries, token < queries.start ? queries.length : token - queries.start};
  }
};

// How many rows of an output a batch entry writes. Rows past its length are padding, and get zeros
// (or -inf statistics), unless they belong to the next entry of a packed or ragged tensor.
HIPDNN_INLINE int rows_written(const TensorArg& output, const TensorArg& starts, const Rows& rows,
                               int longest) {
  return starts.present() || output.ragged() ? rows.length : longest;
}

// The id of a cache entry's page number `slot`, as the caller gave it.
HIPDNN_INLINE int page_id(const TensorArg& table, int entry, int slot) {
  return static_cast<const int*>(table.data)[entry * table.stride[0] + slot * table.stride[2]];
}

// The element offset of row j of a head in a page pool.
HIPDNN_INLINE i64 paged_offset(const TensorArg& pool, const TensorArg& table, Paging paging, int b,
                               int head, int j) {
  const int page = clamped(page_id(table, b, j / paging.page_size), 0, paging.pages - 1);
  return page * pool.stride[0] + head * pool.stride[1] + j % paging.page_size * pool.stride[2];
}

constexpr int kBlockMaskTile = 128;

// An empty block is hidden and a full one visible. In any other, the mask_mod decides.
enum class BlockKind : u8 { empty, partial, full };

// Of the block that holds query i and key j.
HIPDNN_INLINE BlockKind block_kind(const TensorArg& kinds, int b, int head, int i, int j) {
  return static_cast<const BlockKind*>(kinds.data)[b * kinds.stride[0] + head * kinds.stride[1] +
                                                   u32(i) / kBlockMaskTile * kinds.stride[2] +
                                                   u32(j) / kBlockMaskTile * kinds.stride[3]];
}

// Whether the mask_mod has a say in that block.
HIPDNN_INLINE bool block_needs_mask(u32 features, const TensorArg& kinds, int b, int head, int i,
                                    int j) {
  return features & kMaskMod &&
         (!(features & kBlockKinds) || block_kind(kinds, b, head, i, j) != BlockKind::full);
}

// Whether the block mask keeps any of it.
HIPDNN_INLINE bool block_kept(u32 features, const TensorArg& mask, int b, int head, int i, int j) {
  if (features & kBlockKinds) return block_kind(mask, b, head, i, j) != BlockKind::empty;
  const int tile = j / kBlockMaskTile;
  const i64 byte = b * mask.stride[0] + head * mask.stride[1] +
                   i / kBlockMaskTile * mask.stride[2] + tile / 8 * mask.stride[3];
  return static_cast<const u8*>(mask.data)[byte] >> tile % 8 & 1;
}

}  // namespace hipdnn
