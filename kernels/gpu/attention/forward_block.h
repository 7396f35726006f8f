// Attention forward. A block owns kBlockM queries, split by rows among its warps, and walks over
// the tiles of keys that they see, with a running maximum m and sum Z for each row:
//
//   S = scores(Q K^T)     P = exp(S - m)     O = O exp(m_old - m) + (M o P) V
//
// Shared memory holds one tile each of Q, K and V. V loads while S is computed, and the next K
// while P V is. A V wider than kWidthV is sliced among blocks; Q and K wider than kWidthQk stream
// through their tiles. When decoding, a block takes only part of the keys and merge.h finishes.
// With Config::stats_only there is no V, and only m and Z are found.
#pragma once

#include "gpu/attention/row_results.h"

namespace hipdnn::gpu {

constexpr int kWarpRows = kBlockM / kRowGroups;
using Scores = Tile<Real, kWarpRows, kBlockN>;
using Output = Tile<Real, kWarpRows, kWidthV / kColumnSplits>;
constexpr int kOwnRows = Scores::kOwnRows;

struct ForwardShared {
  SharedTile<kOperand, kBlockM, kWidthQk> q;
  SharedTile<kOperand, kBlockN, kWidthQk> k;
  SharedTile<kOperand, kBlockN, kWidthV, !Config::stats_only> v;
  ScoreTiles extras;
  SplitScores<Scores> scores;
};

// Where key j of one head lies in K or V, either of which may be the only one paged.
struct PagedRows {
  const TensorArg &pool, &table;
  Paging paging;
  int b, head, start;

  HIPDNN_INLINE i64 operator()(int j) const {
    return table.present() ? paged_offset(pool, table, paging, b, head, start + j)
                           : j * pool.stride[2];
  }
};

template <DataType kType>
HIPDNN_INLINE auto key_matrix(const TensorArg& tensor, const TensorArg& table, Paging paging,
                              const Rows& keys, int head, int columns) {
  if constexpr (kHas<kPaged>) {
    const i64* stride = tensor.stride;
    return Matrix<kType, PagedRows>::of(
        tensor.data, table.present() ? 0 : keys.offset<kFeatures>(tensor, head),
        {tensor, table, paging, keys.batch, head, kHas<kCacheRows> ? keys.start : 0},
        stride[0] | stride[1] | stride[2], stride[3], keys.length, columns);
  } else {
    return head_matrix<kType>(tensor, keys, head, columns);
  }
}

// The online softmax of a warp's rows. Scores are in units of `unit`, so that a plain call never
// multiplies them by the scale.
struct Softmax {
  Real unit;
  Real top[kOwnRows], own_sum[kOwnRows];

  HIPDNN_INLINE explicit Softmax(Real score_unit) : unit(score_unit) {
    repeat<kOwnRows>([&](int r) { top[r] = hidden_score(), own_sum[r] = 0; });
  }

  // Turns scores into weights, and brings `o` to the new maximum.
  HIPDNN_INLINE void advance(Scores& s, Output& o) {
    const Real to_log2 = unit * Real(kLog2E);
    Real base[kOwnRows], decay[kOwnRows];
    bool grew = false, large = false;
    repeat<kOwnRows>([&](int r) {
      Real next = top[r];
      repeat<Scores::kOwnColumns>([&](int c) { next = max(next, s.at[r][c]); });
      next = row_max(next);
      base[r] = next == hidden_score() ? 0 : next;
      decay[r] = exp2((top[r] - base[r]) * to_log2);
      grew |= next != top[r];
      large |= abs(base[r] * to_log2) > 1024;
      top[r] = next;
      own_sum[r] *= decay[r];
    });

    // Scaling and subtracting in one step rounds base * to_log2. That is too coarse for FLOAT, and
    // for a large base, where it could overflow.
    if (!kIs16Bit<kOperand> || large) {
      s.for_each([&](int r, int c) { s.at[r][c] -= base[r]; });
      repeat<kOwnRows>([&](int r) { base[r] = 0; });
    }
    s.for_each([&](int r, int c) {
      s.at[r][c] = exp2(s.at[r][c] * to_log2 - base[r] * to_log2);
      own_sum[r] += s.at[r][c];
    });

    // Without a branch here the exponentials overlap P V, 5 to 9% faster on an H100, but ptxas then
    // keeps every weight in a register until the end.
    if (!Config::few_spare_registers || grew)
      o.for_each([&](int r, int c) { o.at[r][c] *= decay[r]; });
  }

  HIPDNN_INLINE RowTotal total(int r) const { return {top[r] * unit, row_sum(own_sum[r])}; }
};

struct ForwardBlock {
  const ForwardLaunch& launch;
  const AttentionArgs& args;
  Sequence sequence;
  PackedHeads heads;
  int row;     // the first of the block's rows
  int column;  // the first of its columns of V and O
  int split;   // which of the splits of the keys it takes

  HIPDNN_INLINE int own_row(int r) const { return row_group() * kWarpRows + tile_row(r); }
  HIPDNN_INLINE int first_query() const { return heads.query(row); }
  HIPDNN_INLINE int last_query() const {
    return lesser(heads.query(row + kBlockM - 1), sequence.q.length - 1);
  }

  // The keys that this block reads.
  HIPDNN_INLINE Range keys() const {
    Range seen = sequence.keys_seen_by<kFeatures>(first_query(), last_query());
    if (last_query() < first_query() || seen.end <= seen.begin) return {0, 0};
    if constexpr (Config::splits_keys) {
      const int first = seen.begin / kBlockN * kBlockN;
      const int share =
          ceil_div(ceil_div(seen.end - first, kBlockN), launch.split.splits) * kBlockN;
      seen = {greater(seen.begin, first + split * share),
              lesser(seen.end, first + (split + 1) * share)};
    }
    return seen;
  }

  // The first tile from `key` on that the block mask keeps.
  HIPDNN_INLINE int kept_tile(int key, int end) const {
    while (kHas<kBlockMask> && key < end &&
           block_mask_hides(args, sequence.q.batch, heads.first, row, key)) {
      key += kBlockN;
    }
    return key;
  }

  template <class Tile>
  HIPDNN_INLINE ScoreResults<Real> program_at(const Tile& s, int r, int c, int key) const {
    return run_program(args, s.at[r][c], sequence.q.batch, heads.head(row + own_row(r)),
                       heads.query(row + own_row(r)), key + tile_column(c));
  }

  template <class Extras>
  HIPDNN_INLINE void adjust(Scores& s, const Rule& rule, const Extras& extras, int key) const {
    repeat<kOwnRows>([&](int r) {
      const Real slope = rule.slope(args, sequence.q.batch, heads.head(row + own_row(r)));
      const int distance = key - heads.query(row + own_row(r)) - sequence.diagonal;
      repeat<Scores::kOwnColumns>([&](int c) {
        s.at[r][c] =
            rule(s.at[r][c], extras.bias(r, c), slope, Real(distance + tile_column(c))).value;
        if constexpr (kHas<kScoreMod>) s.at[r][c] = program_at(s, r, c, key).score;
      });
    });
  }

  HIPDNN_INLINE void apply_mask_mod(Scores& s, int key) const {
    if constexpr (kHas<kMaskMod>) {
      if (!block_needs_mask(kFeatures, args.block_mask, sequence.q.batch, heads.first, row, key))
        return;
      s.for_each([&](int r, int c) {
        if (!program_at(s, r, c, key).is_visible) s.at[r][c] = hidden_score();
      });
    }
  }

  HIPDNN_INLINE void hide(Scores& s, int key) const {
    repeat<kOwnRows>([&](int r) {
      const int i = heads.query(row + own_row(r));
      const Range seen = sequence.keys_seen_by<kFeatures>(i, i);
      const int lane_key = key + tile_column(0);
      const int begin = seen.begin - lane_key, end = seen.end - lane_key;
      repeat<Scores::kOwnColumns>([&](int c) {
        const int j = column_step(c);
        if (j >= end || (kHas<kLeftBound> && j < begin)) s.at[r][c] = hidden_score();
      });
    });
  }

  // FP8 rounding and dropout, which the row sums do not see.
  template <class Extras>
  HIPDNN_INLINE void round_and_drop(Scores& p, const Extras& extras, Real scale_s) const {
    p.for_each([&](int r, int c) {
      Real& weight = p.at[r][c];
      if constexpr (kRoundsWeights) weight = round_to_fp8<Config::q_type>(weight * scale_s);
      weight *= extras.keep(r, c);
    });
  }

  HIPDNN_INLINE Softmax attend(Output& o) const {
    auto& shared = shared_memory<ForwardShared, Config::shared_bytes>();
    const Range seen = keys();
    const Range seen_by_all = sequence.keys_seen_by<kFeatures>(last_query(), first_query());
    const auto q =
        heads.matrix<Config::q_type>(args.q, sequence.q.offset<kFeatures>(args.q, heads.first),
                                     sequence.q.length, args.head_dim_qk);
    const auto k = key_matrix<Config::k_type>(args.k, args.page_table_k, args.paging_k, sequence.kv,
                                              launch.key_head(heads.first), args.head_dim_qk)
                       .only_rows(seen.begin, seen.end);
    const auto v = key_matrix<Config::v_type>(args.v, args.page_table_v, args.paging_v, sequence.kv,
                                              launch.value_head(heads.first), args.head_dim_v)
                       .only_rows(seen.begin, seen.end);
    const auto extras = shared.extras.of_warp([](auto view) { return own_rows(view); });

    int key = kept_tile(seen.begin / kBlockN * kBlockN, seen.end);
    if (seen.end <= seen.begin) key = seen.end;
    if (!Config::streams && key < seen.end) {
      load<kThreads>(shared.q, q, row, 0);
      load<kThreads>(shared.k, k, key, 0);
    }

    // Only a positive scale can wait until after the maximum is taken.
    const Rule rule = score_rule(args, sequence.q.batch, heads.first);
    const bool defers_scale =
        ScoreTraits::of(kFeatures).only_scales && !Config::stats_only && rule.scale > 0;
    const Real scale_s = kRoundsWeights ? args.scale_s.as<Real>() : 1;
    Softmax softmax(defers_scale ? rule.scale : 1);

    while (key < seen.end) {
      finish_loads();  // K is here, and every warp is done with the last V and extras
      if constexpr (!Config::stats_only) load<kThreads>(shared.v, v, key, column);
      shared.extras.load(args, sequence, heads, row, key);

      Scores s;
      if constexpr (Config::streams) {
        for (int depth = 0; depth < args.head_dim_qk; depth += kWidthQk) {
          barrier();  // every warp is done with the last columns
          load<kThreads>(shared.q, q, row, depth);
          load<kThreads>(shared.k, k, key, depth);
          finish_loads();
          add_dot_products(s, shared.q, shared.k);
        }
      } else {
        add_dot_products(s, shared.q, shared.k);
      }

      shared.scores.put(s);
      finish_loads();  // V and the extras are here, and every warp is done with K
      const int next = kept_tile(key + kBlockN, seen.end);
      if (!Config::streams && next < seen.end) load<kThreads>(shared.k, k, next, 0);

      shared.scores.take(s);
      if (!defers_scale) adjust(s, rule, extras, key);
      if (key < seen_by_all.begin || key + kBlockN > seen_by_all.end) hide(s, key);
      apply_mask_mod(s, key);
      softmax.advance(s, o);
      round_and_drop(s, extras, scale_s);
      if constexpr (!Config::stats_only) add_product(o, s, own_columns(shared.v.view()));
      key = next;
    }
    return softmax;
  }
};

}  // namespace hipdnn::gpu
