// The gradient of the scores, recomputed a strip at a time. With s the dropout scale and M its
// mask:
//
//   P = exp(S - stats)        dP = dO V^T        dS = P o (s M o dP - delta)
//
// where delta = s r (dO . O) - dstats for each query, and r is the inverse dropout scale.
#pragma once

#include "cpu/attention/scores.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// What the backward pass needs to know of each query.
template <class T>
struct QueryTerms {
  T stats, delta;
};

template <class T>
class QueryTable {
 public:
  QueryTable(Arena& arena, const AttentionJob& job)
      : packed_(job.args.starts_q.present()),
        longest_(job.args.seq_len_q),
        per_head_(packed_ ? job.args.tokens_q : i64(job.args.batch) * longest_),
        terms_(arena.array<QueryTerms<T>>(job.args.heads_q * per_head_)) {}

  QueryTerms<T>* of(const Rows& rows, int head) const {
    return terms_ + head * per_head_ + (packed_ ? rows.start : rows.batch * longest_);
  }

 private:
  bool packed_;
  i64 longest_, per_head_;
  QueryTerms<T>* terms_;
};

template <class T>
struct GradientScratch {
  Strip strip;
  Matrix<T> q, d_o, k_columns, v_columns, weights, d_scores, cap_slopes{}, staging;
  T* line;

  GradientScratch(Arena& arena, const AttentionJob& job) : strip(arena, job.tiling.strip_rows) {
    const int rows = job.tiling.strip_rows, keys = job.tiling.tile_keys;
    const int dim_qk = job.args.head_dim_qk, dim_v = job.args.head_dim_v;
    q = arena.matrix<T>(rows, dim_qk);
    d_o = arena.matrix<T>(rows, dim_v);
    k_columns = arena.matrix<T>(round_up(dim_qk, kLanes<T>), keys);
    v_columns = arena.matrix<T>(round_up(dim_v, kLanes<T>), keys);
    weights = arena.matrix<T>(rows, keys);
    d_scores = arena.matrix<T>(rows, keys);
    if (job.features & kSoftcap) cap_slopes = arena.matrix<T>(rows, keys);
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
  void find_terms(int head, Range queries) const {
    const T delta_scale = job_.features & kDropout && args_.dropout_scale_inv.present()
                              ? dropout_scale_ * value_of<T>(args_.dropout_scale_inv)
                              : 1;
    const HeadRows o(args_.o, sequence_.q, head), d_o(args_.d_o, sequence_.q, head);
    const HeadRows stats(args_.stats, sequence_.q, head), d_stats(args_.d_stats, sequence_.q, head);
    QueryTerms<T>* const terms = table_.of(sequence_.q, head);
    for (int i = queries.begin; i < queries.end; ++i) {
      read_row(this->staging[0], o(i), args_.head_dim_v);
      read_row(this->staging[1], d_o(i), args_.head_dim_v);
      T delta = delta_scale * dot(this->staging[0], this->staging[1], args_.head_dim_v);
      if (job_.features & kDstats) delta -= read_element<T>(d_stats(i));
      terms[i] = {read_element<T>(stats(i)), delta};
    }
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
    const Scores<T> scores(job_, sequence_, this->line);
    const QueryTerms<T>* const terms = table_.of(sequence_.q, head) + queries.begin;
    Strip& strip = this->strip;
    strip.rows = size_of(queries);
    for (int r = 0; r < strip.rows; ++r) {
      strip.queries[r] = {head, queries.begin + r};
      strip.visible[r] =
          terms[r].stats == -kInfinity<T> ? Range{} : scores.visible(strip.queries[r], tile);
    }
    if (!strip.find_keys()) return false;

    read_queries(head, queries);
    const int column = strip.keys.begin - tile.begin;
    gemm_in_halves({strip.rows, size_of(strip.keys), args_.head_dim_qk}, plain(this->q),
                   this->k_columns.from(0, column), this->weights);
    scores.adjust(this->weights, strip, this->cap_slopes);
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

  // Turns dS into the gradient of the scores before their soft cap.
  void undo_cap() const {
    for (int r = 0; r < this->strip.rows; ++r) {
      multiply_nonzero(this->d_scores[r], this->cap_slopes[r], size_of(this->strip.keys));
    }
  }

 private:
  using V = Vector<T>;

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
    const T stats = terms.stats == -kInfinity<T> ? 0 : terms.stats, dropout_scale = dropout_scale_;
    const int columns = size_of(this->strip.keys);
    for (int c = 0; c < columns; c += kLanes<T>) {
      // Under a huge bias, rounding can leave the stats below a score. P is still at most 1.
      const V p = exp(min(V{}, load(weights + c) - stats));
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
