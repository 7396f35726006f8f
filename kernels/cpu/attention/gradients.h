// The gradient of the scores, recomputed a strip at a time. With s the dropout scale and M its
// mask:
//
//   P = exp(S - stats)        dP = dO V^T        dS = P o (s M o dP - delta)
//
// where delta = s r (dO . O) - dstats for each query, and r is the inverse dropout scale.
#pragma once

#include "common/row_stats.h"
#include "cpu/attention/scores.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// What the backward pass needs to know of each query.
template <class T>
struct QueryTerms {
  RowStats<T> stats;
  T delta;

  bool sees_keys() const { return stats.shift != -kInfinity<T>; }
};

template <class T>
class QueryTable {
 public:
  QueryTable(Arena& arena, const AttentionJob& job)
      : entry_rows_(job.args.starts_q.present() ? 0 : job.args.tokens_q),
        head_rows_(i64(job.args.stored_batch()) * job.args.tokens_q),
        terms_(arena.array<QueryTerms<T>>(job.args.heads_q * head_rows_)) {}

  QueryTerms<T>* of(const Rows& rows, int head) const {
    return terms_ + head * head_rows_ + rows.batch * entry_rows_ + rows.start;
  }

 private:
  i64 entry_rows_, head_rows_;
  QueryTerms<T>* terms_;
};

template <class T>
struct GradientScratch {
  Strip strip;
  Matrix<T> q, d_o, k_columns, v_columns, weights, d_scores, derivatives{}, raw_scores{}, staging;
  T* line;

  GradientScratch(Arena& arena, const AttentionJob& job) : strip(arena, job) {
    const int rows = job.tiling.strip_rows, keys = job.tiling.tile_keys;
    const int dim_qk = job.args.head_dim_qk, dim_v = job.args.head_dim_v;
    q = arena.matrix<T>(rows, dim_qk);
    d_o = arena.matrix<T>(rows, dim_v);
    k_columns = arena.matrix<T>(round_up(dim_qk, kLanes<T>), keys);
    v_columns = arena.matrix<T>(round_up(dim_v, kLanes<T>), keys);
    weights = arena.matrix<T>(rows, keys);
    d_scores = arena.matrix<T>(rows, keys);
    if (ScoreTraits::of(job.features).has_derivative) derivatives = arena.matrix<T>(rows, keys);
    if (job.features & kDcaptures) raw_scores = arena.matrix<T>(rows, keys);
    staging = arena.matrix<T>(kLanes<T>, greater(dim_qk, dim_v));
    line = arena.array<T>(keys);
  }
};

// Works on one batch entry. The members of GradientScratch hold its results.
template <class T>
class ScoreGradients : public GradientScratch<T> {
 public:
  ScoreGradients(const AttentionJob& job, const Sequence& sequence, const QueryTable<T>& table,
                 const GradientScratch<T>& scratch)
      : GradientScratch<T>(scratch),
        job_(job),
        args_(job.args),
        sequence_(sequence),
        table_(table),
        scale_(value_of<T>(args_.scale)),
        dropout_scale_(job.features & kDropout ? value_of<T>(args_.dropout_scale) : 1) {}

  // Fills the table for some queries of a head.
  void find_terms(int head, Range queries) {
    const T delta_scale = job_.features & kDropout && args_.dropout_scale_inv.present()
                              ? dropout_scale_ * value_of<T>(args_.dropout_scale_inv)
                              : 1;
    const HeadRows o(args_.o, sequence_.q, head), d_o(args_.d_o, sequence_.q, head);
    const HeadRows stats(args_.stats, sequence_.q, head), d_stats(args_.d_stats, sequence_.q, head);
    QueryTerms<T>* const terms = table_.of(sequence_.q, head);
    Range coarse{queries.end, 0};
    for (int i = queries.begin; i < queries.end; ++i) {
      if (i + kRowsAhead < queries.end) {
        prefetch_row(o(i + kRowsAhead), args_.head_dim_v);
        prefetch_row(d_o(i + kRowsAhead), args_.head_dim_v);
      }
      read_row(this->staging[0], o(i), args_.head_dim_v);
      read_row(this->staging[1], d_o(i), args_.head_dim_v);
      T delta = delta_scale * dot(this->staging[0], this->staging[1], args_.head_dim_v);
      if (job_.features & kDstats) delta -= read_element<T>(d_stats(i));
      terms[i] = {{read_element<T>(stats(i)), 0}, delta};
      if (!is_coarse(terms[i].stats.shift, args_.q.type)) continue;
      coarse = {lesser(coarse.begin, i), i + 1};
    }
    if (!is_empty(coarse)) refine_stats(head, coarse);
  }

  void read_k(int query_head, Range tile) const {
    KeyRows::of_k(args_, sequence_.kv, query_head)
        .read_as_columns(this->k_columns, tile, args_.head_dim_qk, this->staging);
  }

  void read_v(int query_head, Range tile) const {
    KeyRows::of_v(args_, sequence_.kv, query_head)
        .read_as_columns(this->v_columns, tile, args_.head_dim_v, this->staging);
  }

  // Takes at most a strip of queries against the tile that was last read. Leaves the scaled queries
  // in `q`, dO in `d_o`, s M o P in `weights` and dS in `d_scores`. Returns false, with none of
  // that done, if the queries see no key of the tile.
  bool compute(int head, Range queries, Range tile) {
    const QueryTerms<T>* const terms = table_.of(sequence_.q, head) + queries.begin;
    if (!find_scores(head, queries, tile, [&](int r) { return terms[r].sees_keys(); }))
      return false;
    const Strip& strip = this->strip;
    const int column = strip.keys.begin - tile.begin;
    gemm({strip.rows, size_of(strip.keys), args_.head_dim_v}, plain(this->d_o),
         this->v_columns.from(0, column), this->d_scores, Output::kOverwrite);
    for (int r = 0; r < strip.rows; ++r) {
      if (job_.features & kDropout) {
        dropout_row(this->line, job_, sequence_.q.batch, strip.queries[r], strip.keys);
        differentiate<true>(r, terms[r]);
      } else {
        differentiate<false>(r, terms[r]);
      }
    }
    return true;
  }

  void add_capture_gradients() const {
    StripProgram<T>::add_gradients(this->strip.place(job_, sequence_.q.batch), this->raw_scores,
                                   this->d_scores);
  }

  // Turns dS into the gradient of scale * Q K^T.
  void apply_derivatives() const {
    if (!this->derivatives.data) return;
    for (int r = 0; r < this->strip.rows; ++r) {
      multiply_nonzero(this->d_scores[r], this->derivatives[r], size_of(this->strip.keys));
    }
  }

 private:
  using V = Vector<T>;

  // Leaves in `weights` the scores of the rows that `is_wanted`. Returns false if there are none.
  template <class IsWanted>
  bool find_scores(int head, Range queries, Range tile, IsWanted is_wanted) {
    const Scores<T> scores(job_, sequence_, this->line);
    Strip& strip = this->strip;
    strip.rows = size_of(queries);
    for (int r = 0; r < strip.rows; ++r) {
      strip.queries[r] = {head, queries.begin + r};
      strip.visible[r] = is_wanted(r) ? scores.visible(strip.queries[r], tile) : Range{};
    }
    if (!strip.find_keys()) return false;
    read_queries(head, queries);
    gemm_in_halves({strip.rows, size_of(strip.keys), args_.head_dim_qk}, plain(this->q),
                   this->k_columns.from(0, strip.keys.begin - tile.begin), this->weights);
    for (int r = 0; this->raw_scores.data && r < strip.rows; ++r)
      __builtin_memcpy(this->raw_scores[r], this->weights[r], size_of(strip.keys) * sizeof(T));
    scores.adjust(this->weights, strip, this->derivatives);
    return true;
  }

  // See common/row_stats.h. Meanwhile each row's `rest` holds its sum of exponentials.
  void refine_stats(int head, Range queries) {
    const HeadRows stats(args_.stats, sequence_.q, head);
    QueryTerms<T>* const terms = table_.of(sequence_.q, head);
    const T sink =
        job_.features & kSink ? read_element<T>(head_element(args_.sink, head)) : -kInfinity<T>;
    for (int i = queries.begin; i < queries.end; ++i) terms[i].stats = {sink, 1};

    const Range keys = sequence_.keys_seen_by(queries.begin, queries.end - 1);
    const int tile_keys = job_.tiling.tile_keys, strip_rows = job_.tiling.strip_rows;
    for (int index = keys.begin / tile_keys; index * tile_keys < keys.end; ++index) {
      const Range tile = piece(index, tile_keys, sequence_.kv.length);
      read_k(head, tile);
      for (int first = queries.begin; first < queries.end; first += strip_rows) {
        const Range rows{first, lesser(first + strip_rows, queries.end)};
        if (!find_scores(head, rows, tile, [](int) { return true; })) continue;
        for (int r = 0; r < size_of(rows); ++r) add_exponentials(terms[first + r].stats, r);
      }
    }
    for (int i = queries.begin; i < queries.end; ++i) {
      RowStats<T>& found = terms[i].stats;
      const T given = read_element<T>(stats(i));
      found = is_coarse(given, args_.q.type)
                  ? refined(given, args_.stats.type, {found.shift, T(__builtin_log(found.rest))})
                  : RowStats<T>{given, 0};
    }
  }

  void add_exponentials(RowStats<T>& running, int row) const {
    const T* const scores = this->weights[row];
    const int columns = size_of(this->strip.keys);
    V tops = broadcast(running.shift), sums{};
    for (int c = 0; c < columns; c += kLanes<T>) tops = max(load(scores + c), tops);
    const T top = reduce_max(tops);
    if (top == -kInfinity<T>) return;
    for (int c = 0; c < columns; c += kLanes<T>) sums += exp(load(scores + c) - top);
    running = {top, running.rest * exp(broadcast(running.shift - top))[0] + reduce_sum(sums)};
  }

  // A query that sees no key adds nothing to any gradient, whatever its rows hold.
  void read_queries(int head, Range queries) const {
    const HeadRows q(args_.q, sequence_.q, head), d_o(args_.d_o, sequence_.q, head);
    for (int r = 0; r < size_of(queries); ++r) {
      if (is_empty(this->strip.visible[r])) {
        fill_row(this->q[r], args_.head_dim_qk, T(0));
        fill_row(this->d_o[r], args_.head_dim_v, T(0));
      } else {
        read_row(this->q[r], q(queries.begin + r), args_.head_dim_qk, scale_);
        read_row(this->d_o[r], d_o(queries.begin + r), args_.head_dim_v);
      }
    }
  }

  // Where P is 0 both results are, even if V or the mask holds NaN there.
  template <bool kHasDropout>
  void differentiate(int row, QueryTerms<T> terms) const {
    T *const weights = this->weights[row], *const d_scores = this->d_scores[row];
    const T* const kept = this->line;
    const T shift = terms.sees_keys() ? terms.stats.shift : 0, dropout_scale = dropout_scale_;
    const int columns = size_of(this->strip.keys);
    for (int c = 0; c < columns; c += kLanes<T>) {
      // Rounding can leave the stats just below a score, and exp takes nothing positive.
      const V p = exp(min(V{}, load(weights + c) - shift - terms.stats.rest));
      const V factor = kHasDropout ? load(kept + c) * dropout_scale : broadcast(T(1));
      store(weights + c, kHasDropout ? (p == 0 ? p : p * factor) : p);
      store(d_scores + c, p == 0 ? V{} : p * (load(d_scores + c) * factor - terms.delta));
    }
  }

  const AttentionJob& job_;
  const AttentionArgs& args_;
  Sequence sequence_;
  const QueryTable<T>& table_;
  T scale_, dropout_scale_;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
