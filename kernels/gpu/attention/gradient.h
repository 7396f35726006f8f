// The step that every backward kernel repeats: for kBlockN keys and kBlockM queries of one head,
//
//   P = exp(scores(Q K^T) - stats)     dS = P o (dropout_scale M o (dO V^T) - delta)
//
// Both come out transposed, with the keys split by rows among the warps, so that they are the left
// operands of dV and dK without leaving the registers.
//
// Head dims wider than the tiles are sliced among blocks. Each block then streams every slice
// through its tiles, and loads its own again for its gradients. The slices go in one order, so that
// every block finds the same bits for a score.
#pragma once

#include "gpu/attention/row_terms.h"

namespace hipdnn::gpu {

constexpr int kWarpKeys = kBlockN / kRowGroups;
using Scores = Tile<Real, kWarpKeys, kBlockM>;

// dV alone needs no dS, and so no V.
constexpr bool kNeedsDs = Config::with_dq || Config::with_dk || kHas<kDbias>;

struct QueryTiles {
  SharedTile<kOperand, kBlockM, kWidthQk> q;
  SharedTile<kOperand, kBlockM, kWidthV> d_o;
  SharedTile<kReal, 1, 4 * kBlockM> terms;
  ScoreTiles extras;
};

struct BackwardShared {
  SharedTile<kOperand, kBlockN, kWidthQk> k;
  SharedTile<kOperand, kBlockN, kWidthV, kNeedsDs> v;
  SharedTile<kOperand, kBlockN, kBlockM, Config::with_dq> ds;
  QueryTiles stages[Config::stages];
  SplitScores<Scores> s, dp;
};

HIPDNN_INLINE BackwardShared& backward_shared() {
  return shared_memory<BackwardShared, Config::shared_bytes>();
}

// Where a tile of keys meets a tile of queries.
struct Meeting {
  const BackwardLaunch& launch;
  const Sequence& sequence;
  int head, query, key, slice;

  // Rows that meet nothing are never read, so they may hold anything.
  template <DataType kType>
  HIPDNN_INLINE Matrix<kType> key_rows(const TensorArg& tensor, int its_head, int columns) const {
    const Range used = sequence.keys_seen_by<kFeatures>(0, sequence.q.length - 1);
    return head_matrix<kType>(tensor, sequence.kv, its_head, columns)
        .only_rows(used.begin, used.end);
  }

  template <DataType kType>
  HIPDNN_INLINE Matrix<kType> query_rows(const TensorArg& tensor, int columns) const {
    const Range used = sequence.queries_seeing<kFeatures>(0, sequence.kv.length - 1);
    return head_matrix<kType>(tensor, sequence.q, head, columns).only_rows(used.begin, used.end);
  }

  HIPDNN_INLINE void load_k(int its_slice) const {
    const AttentionArgs& args = launch.args;
    const auto k = key_rows<Config::k_type>(args.k, launch.key_head(head), args.head_dim_qk);
    load<kThreads>(backward_shared().k, k, key, its_slice * kWidthQk);
  }

  HIPDNN_INLINE void load_v(int its_slice) const {
    const AttentionArgs& args = launch.args;
    const auto v = key_rows<Config::v_type>(args.v, launch.value_head(head), args.head_dim_v);
    if constexpr (kNeedsDs) load<kThreads>(backward_shared().v, v, key, its_slice * kWidthV);
  }

  HIPDNN_INLINE void load_q_and_d_o(QueryTiles& tiles, int its_slice) const {
    const AttentionArgs& args = launch.args;
    const auto q = query_rows<Config::q_type>(args.q, args.head_dim_qk);
    const auto d_o = query_rows<Config::d_o_type>(args.d_o, args.head_dim_v);
    load<kThreads>(tiles.q, q, query, its_slice * kWidthQk);
    load<kThreads>(tiles.d_o, d_o, query, its_slice * kWidthV);
  }

  // These three start the loads that differentiate() needs finished.
  HIPDNN_INLINE void load_keys() const {
    if constexpr (!Config::streams) {
      load_k(0);
      load_v(0);
    }
  }

  HIPDNN_INLINE void load_queries(QueryTiles& tiles) const {
    if constexpr (!Config::streams) load_q_and_d_o(tiles, 0);
    const Matrix<kReal> terms{
        &row_terms(launch, sequence.q, head)->shift, {0}, 1, 0, 1, 4 * sequence.q.length, true};
    load<kThreads>(tiles.terms, terms, 0, 4 * query);
  }

  HIPDNN_INLINE void load_extras(QueryTiles& tiles) const {
    tiles.extras.load(launch.args, sequence, {head, 1}, query, key);
  }

  HIPDNN_INLINE int own_key(int r) const { return row_group() * kWarpKeys + tile_row(r); }

  HIPDNN_INLINE void load_slice(QueryTiles& tiles, int its_slice) const {
    barrier();  // every warp is done with the last slice
    load_k(its_slice);
    load_v(its_slice);
    load_q_and_d_o(tiles, its_slice);
    finish_loads();
  }

  // s = K Q^T and dp = V dO^T.
  HIPDNN_INLINE void multiply(QueryTiles& tiles, Scores& s, Scores& dp) const {
    BackwardShared& shared = backward_shared();
    const int slices = Config::streams ? greater(ceil_div(launch.args.head_dim_qk, kWidthQk),
                                                 ceil_div(launch.args.head_dim_v, kWidthV))
                                       : 1;
    for (int step = 0; step < slices; ++step) {
      if constexpr (Config::streams) load_slice(tiles, step);
      add_dot_products<true>(s, shared.k, tiles.q);
      if constexpr (kNeedsDs) add_dot_products(dp, shared.v, tiles.d_o);
    }
    if (Config::streams && slice != slices - 1) load_slice(tiles, slice);
    if constexpr (kColumnSplits > 1) {
      shared.s.put(s);
      shared.dp.put(dp);
      barrier();
      shared.s.take(s);
      shared.dp.take(dp);
    }
  }

  HIPDNN_INLINE bool is_skipped() const {
    return block_mask_hides(launch.args, sequence.q.batch, head, query, key);
  }

  template <class Tile>
  HIPDNN_INLINE ScoreResults<Real> program_at(const Tile& s, int r, int c, Real scale = 1) const {
    return run_program(launch.args, s.at[r][c] * scale, sequence.q.batch, head,
                       query + tile_column(c), key + own_key(r));
  }

  HIPDNN_INLINE void apply_mask_mod(Scores& s) const {
    if constexpr (kHas<kMaskMod>) {
      if (!block_needs_mask(kFeatures, launch.args.block_mask, sequence.q.batch, head, query, key))
        return;
      s.for_each([&](int r, int c) {
        if (!program_at(s, r, c).is_visible) s.at[r][c] = hidden_score();
      });
    }
  }

  // Passes dS back through the score_mod. Where dS is 0 a derivative may be anything.
  HIPDNN_INLINE void differentiate_score_mod(const Scores& qk, Real scale, Scores& ds) const {
    if constexpr (kHas<kScoreDerivative | kDcaptures>) {
      CaptureGradients<Real> gradients{launch.args.captures};
      ds.for_each([&](int r, int c) {
        const ScoreResults<Real> results = program_at(qk, r, c, scale);
        if (kHas<kDcaptures> && slice == 0 && column_split() == 0)
          gradients.add(results, ds.at[r][c]);
        if (ds.at[r][c] != 0) ds.at[r][c] *= results.derivative;
      });
      gradients.flush();
    }
  }

  HIPDNN_INLINE bool all_visible() const {
    const Range seeing_all = sequence.queries_seeing<kFeatures>(key + kBlockN - 1, key);
    return seeing_all.begin <= query && query + kBlockM <= seeing_all.end &&
           key + kBlockN <= sequence.kv.length;
  }

  HIPDNN_INLINE void hide(Scores& s) const {
    repeat<Scores::kOwnRows>([&](int r) {
      const int j = key + own_key(r);
      const Range seeing =
          j < sequence.kv.length ? sequence.queries_seeing<kFeatures>(j, j) : Range{0, 0};
      const int lane_query = query + tile_column(0);
      const int begin = seeing.begin - lane_query, end = seeing.end - lane_query;
      repeat<Scores::kOwnColumns>([&](int c) {
        const int i = column_step(c);
        if (i >= end || (kHas<kRightBound> && i < begin)) s.at[r][c] = hidden_score();
      });
    });
  }

  // A key that the bias hides has a dS of 0, but 0 times NaN in K would still spoil dQ. Such a key
  // shows in its whole row of s. Its row of K then becomes finite, which changes nothing for a
  // query that sees it: that one's stats are NaN, or its weight for the key is 0.
  HIPDNN_INLINE void make_keys_finite(const Scores& s) const {
    repeat<Scores::kOwnRows>([&](int r) {
      if (s.at[r][0] - s.at[r][0] == 0) return;
      const auto k = own_columns(backward_shared().k.view());
      HIPDNN_NO_UNROLL
      for (int c = 0; c < k.columns; ++c) {
        using Bits = Unsigned<bits_of(kOperand)>;
        Stored<kOperand>& element = k(own_key(r), c);
        const Real value = to_real<Real, kOperand>(element);
        if (value - value == 0) continue;
        element = value != value ? 0 : bits_as<Stored<kOperand>>(Bits(bits_as<Bits>(element) - 1));
      }
    });
  }

  // Fills p with M o P, and ds with the gradient of scale * Q K^T or, for dBias, of the score.
  HIPDNN_INLINE void differentiate(QueryTiles& tiles, const Rule& rule, Real dropout_scale,
                                   Scores& p, Scores& ds) const {
    multiply(tiles, p, ds);
    if constexpr (kHas<kBias> && Config::with_dq) make_keys_finite(p);
    const Scores qk = p;
    const auto extras = tiles.extras.of_warp([](auto view) { return own_rows(view.transposed()); });
    const RowTerms* own_terms =
        reinterpret_cast<const RowTerms*>(tiles.terms.data) + tile_column(0);
    const Real slope = rule.slope(launch.args, sequence.q.batch, head);
    const int distance = key - query - sequence.diagonal;
    p.for_each([&](int r, int c) {
      const RowTerms& terms = own_terms[column_step(c)];
      auto score =
          rule(p.at[r][c], extras.bias(r, c), slope, Real(distance + own_key(r) - tile_column(c)));
      if constexpr (kHas<kScoreMod>) score.value = program_at(p, r, c, rule.scale).score;
      p.at[r][c] = score.value - terms.shift;
      Real& dp = ds.at[r][c];
      dp = (kDrops ? dp * dropout_scale * extras.keep(r, c) : dp) - terms.delta;
      if constexpr (!kHas<kDbias>) dp *= score.derivative;
    });
    if (!all_visible()) hide(p);
    apply_mask_mod(p);
    p.for_each([&](int r, int c) {
      // Loaded early with the other terms, this would spill.
      const volatile Real& rest_log2 = own_terms[column_step(c)].rest_log2;
      p.at[r][c] = exp2(p.at[r][c] * Real(kLog2E) - rest_log2);
      ds.at[r][c] *= p.at[r][c];
      p.at[r][c] *= extras.keep(r, c);
    });
    differentiate_score_mod(qk, rule.scale, ds);
  }
};

// dQ = dS K sums over the keys, so dS passes through shared memory and the warps split dQ anew.
struct QueryGradient {
  static constexpr WarpGrid kGrid =
      WarpGrid::of(Config::warps, kBlockM / kFragment, kWidthQk / kFragment);
  static constexpr int kGridColumns = kGrid.columns, kWarps = kGrid.rows * kGrid.columns;
  static constexpr int kRows = kBlockM / kGrid.rows, kColumns = kWidthQk / kGrid.columns;

  Tile<Real, kRows, kColumns> sum;

  static HIPDNN_INLINE bool has_tile() { return kWarps == Config::warps || warp_index() < kWarps; }
  static HIPDNN_INLINE int row() { return warp_index() / kGridColumns * kRows; }
  static HIPDNN_INLINE int column() { return warp_index() % kGridColumns * kColumns; }

  static HIPDNN_INLINE void share(const Scores& ds) {
    if (column_split() == 0) store(own_rows(backward_shared().ds.view()), ds);
  }

  // Call it after a barrier that follows share().
  HIPDNN_INLINE void add_shared() {
    BackwardShared& shared = backward_shared();
    if (!has_tile()) return;
    add_product(sum, shared.ds.view().columns_from<kRows>(row()).transposed(),
                shared.k.view().columns_from<kColumns>(column()));
  }
};

}  // namespace hipdnn::gpu
