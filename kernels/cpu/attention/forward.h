// Attention forward, with an online softmax.
//
// A task takes a block of queries from a few heads that share K and V. For each tile of keys it
// converts K (transposed) and V once, and then for each strip of its rows computes
//
//   S = scores of the strip        shift' = max(shift, max of S)        E = exp(S - shift')
//   sum = sum * exp(shift - shift') + sum of E         out = out * exp(shift - shift') + E V
//
// Scores stay in natural units until the shift has been subtracted, so neither a large logit nor
// the most negative bias loses anything to a change of base.
//
// When there are too few blocks for the threads, as in decoding, several tasks split the keys of a
// block, and a second phase merges what they found.
#pragma once

#include "common/row_stats.h"
#include "cpu/attention/decode.h"
#include "cpu/attention/scores.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Up to this many rows in a block, reading K and V in place beats converting them.
constexpr int kMostDecodeRows = 16;

// What a block's rows have gathered from the keys so far. The shift is max(top, sink).
template <class T>
struct Softmax {
  T* top;  // the largest score
  T* sum;  // without the sink's term
  Matrix<T> out;

  Softmax(Arena& arena, const AttentionJob& job) {
    const int rows = job.tiling.heads * job.tiling.block_queries;
    top = arena.array<T>(rows);
    sum = arena.array<T>(rows);
    out = arena.matrix<T>(rows, job.args.head_dim_v);
  }
};

template <class T>
struct ForwardScratch {
  Softmax<T> softmax;
  Strip strip;
  Matrix<T> q, k_columns, v, scores, staging, tile_out;
  T *sink, *line, *shift, *decay;

  ForwardScratch(Arena& arena, const AttentionJob& job) : softmax(arena, job), strip(arena, job) {
    const AttentionTiling& tiling = job.tiling;
    const int rows = tiling.heads * tiling.block_queries, head_dim = job.args.head_dim_qk;
    q = arena.matrix<T>(rows, head_dim);
    k_columns = arena.matrix<T>(round_up(head_dim, kLanes<T>), tiling.tile_keys);
    v = arena.matrix<T>(tiling.tile_keys, job.args.head_dim_v);
    scores = arena.matrix<T>(tiling.strip_rows, tiling.tile_keys);
    staging = arena.matrix<T>(kChunkKeys, greater(head_dim, job.args.head_dim_v));
    tile_out = arena.matrix<T>(kMostDecodeRows, job.args.head_dim_v);
    sink = arena.array<T>(rows);
    line = arena.array<T>(tiling.tile_keys);
    shift = arena.array<T>(tiling.strip_rows);
    decay = arena.array<T>(tiling.strip_rows);
  }
};

// The largest probability, and the largest magnitude of an output before its scale.
struct alignas(kCacheLineBytes) Amax {
  double s, o;
};

HIPDNN_INLINE i64 forward_blocks(const AttentionJob& job) {
  return i64(job.args.batch) * (job.args.heads_q / job.tiling.heads) *
         ceil_div(job.args.seq_len_q, job.tiling.block_queries);
}

// One block of queries. Its row r is query r / heads of head r % heads, so that the rows of a strip
// see nearly the same keys.
template <class T>
class ForwardBlock {
 public:
  ForwardBlock(const AttentionJob& job, i64 block, const ForwardScratch<T>& scratch)
      : job_(job),
        args_(job.args),
        heads_(job.tiling.heads),
        scratch_(scratch),
        sequence_(Sequence::of(args_, int(block / (forward_blocks(job) / args_.batch)))),
        scores_(job, sequence_, scratch.line) {
    const int blocks_per_head = ceil_div(args_.seq_len_q, job.tiling.block_queries);
    const int groups = args_.heads_q / heads_;
    first_head_ = int(block / blocks_per_head % groups) * heads_;
    // Last queries first: under a causal mask, that leaves the short tasks for the end.
    queries_ = piece(blocks_per_head - 1 - int(block % blocks_per_head), job.tiling.block_queries,
                     args_.seq_len_q);
    rows_ = greater(0, lesser(queries_.end, sequence_.q.length) - queries_.begin) * heads_;
    for (int r = 0; r < rows_; ++r) {
      scratch_.sink[r] = job.features & kSink
                             ? read_element<T>(head_element(args_.sink, query(r).head))
                             : -kInfinity<T>;
    }
  }

  // Gathers one split of the keys.
  void attend(const Softmax<T>& softmax, int split) {
    if (rows_ == 0) return;
    const T scale =
        value_of<T>(args_.scale) * args_.descale_scores<T>(sequence_.q.batch, first_head_);
    for (int h = 0; h < heads_; ++h) {
      const HeadRows q(args_.q, sequence_.q, first_head_ + h);
      for (int r = h, i = queries_.begin; r < rows_; r += heads_, ++i) {
        if (i + kRowsAhead < sequence_.q.length) prefetch_row(q(i + kRowsAhead), args_.head_dim_qk);
        read_row(scratch_.q[r], q(i), args_.head_dim_qk, scale);
        softmax.top[r] = -kInfinity<T>;
        softmax.sum[r] = 0;
        fill_row(softmax.out[r], args_.head_dim_v, T(0));
      }
    }
    const Range keys = keys_of(split);
    const KeyRows k = KeyRows::of_k(args_, sequence_.kv, first_head_);
    const KeyRows v = KeyRows::of_v(args_, sequence_.kv, first_head_);
    for (int key = keys.begin; key < keys.end; key += job_.tiling.tile_keys) {
      const Range tile{key, lesser(key + job_.tiling.tile_keys, keys.end)};
      if (rows_ <= kMostDecodeRows) {
        decode_tile(softmax, k, v, tile);
      } else {
        attend_tile(softmax, k, v, tile);
      }
    }
  }

  // Adds to `total` what another split has gathered.
  void merge(const Softmax<T>& total, const Softmax<T>& part) const {
    for (int r = 0; r < rows_; ++r) {
      const T top = greater(total.top[r], part.top[r]), shift = shift_of(r, top);
      const T decay = weight(greater(total.top[r], scratch_.sink[r]), shift);
      const T part_decay = weight(greater(part.top[r], scratch_.sink[r]), shift);
      total.top[r] = top;
      total.sum[r] = total.sum[r] * decay + part.sum[r] * part_decay;
      scale_row(total.out[r], args_.head_dim_v, decay);
      add_row(total.out[r], part.out[r], args_.head_dim_v, part_decay);
    }
  }

  // Normalises, and writes every output of the block's queries.
  void finish(const Softmax<T>& softmax, Amax& amax) const {
    T scale =
        value_of<T>(args_.descale_s) * args_.descale_values<T>(sequence_.q.batch, first_head_);
    if (!is_fp8(args_.q.type)) scale *= value_of<T>(args_.scale_s);
    if (job_.features & kDropout) scale *= value_of<T>(args_.dropout_scale);
    const T scale_o = value_of<T>(args_.scale_o);

    // A packed batch has no padding to write, and may have many blocks that are all beyond a
    // length.
    const bool has_padding = !args_.starts_q.present() || job_.features & kRngDump;
    for (int r = 0; r < (has_padding ? size_of(queries_) * heads_ : rows_); ++r) {
      if (r + kRowsAhead < rows_) {
        const Query ahead = query(r + kRowsAhead);
        prefetch_row(HeadRows(args_.o, sequence_.q, ahead.head)(ahead.index), args_.head_dim_v);
      }
      T* const out = softmax.out[r];
      T largest = -kInfinity<T>, sum = 0;
      if (r < rows_) {
        largest = greater(softmax.top[r], scratch_.sink[r]);
        sum = softmax.sum[r];
        if (job_.features & kSink) sum += weight(scratch_.sink[r], shift_of(r, softmax.top[r]));
      }
      if (sum == 0) {
        fill_row(out, args_.head_dim_v, T(0));
      } else {
        scale_row(out, args_.head_dim_v, scale / sum);
        if (job_.features & kAmax) track(amax, weight(softmax.top[r], largest) / sum, out);
        if (scale_o != 1) scale_row(out, args_.head_dim_v, scale_o);
      }
      write_outputs(query(r), out, largest, sum);
    }
  }

 private:
  using V = Vector<T>;

  Query query(int row) const { return {first_head_ + row % heads_, queries_.begin + row / heads_}; }

  static T weight(T score, T shift) { return exp(broadcast(score - shift))[0]; }

  // While a row has seen nothing, any finite shift serves, and avoids -inf - -inf.
  T shift_of(int row, T top) const {
    const T shift = greater(top, scratch_.sink[row]);
    return shift == -kInfinity<T> ? 0 : shift;
  }

  Range keys_of(int split) const {
    Range keys = sequence_.keys_seen_by(queries_.begin, query(rows_ - 1).index);
    if (is_empty(keys)) return {};
    const int alignment = job_.features & kBlockMask ? kBlockMaskTile : kKeyAlignment;
    keys.begin -= keys.begin % alignment;
    const int share = round_up(ceil_div(size_of(keys), job_.tiling.splits), alignment);
    return intersection(keys, {keys.begin + split * share, keys.begin + (split + 1) * share});
  }

  // Makes a strip of the rows from `first` on. Returns false if they see no key of the tile.
  bool find_strip(int first, Range tile) {
    Strip& strip = scratch_.strip;
    strip.rows = lesser(job_.tiling.strip_rows, rows_ - first);
    Query next = query(first);
    for (int r = 0; r < strip.rows; ++r) {
      strip.queries[r] = next;
      strip.visible[r] = scores_.visible(next, tile);
      if (++next.head == first_head_ + heads_) next = {first_head_, next.index + 1};
    }
    return strip.find_keys();
  }

  void attend_tile(const Softmax<T>& softmax, const KeyRows& k, const KeyRows& v, Range tile) {
    const Strip& strip = scratch_.strip;
    WeightedSum<T> values(job_, scratch_.v, tile, args_.head_dim_v);
    bool converted = false;
    for (int first = 0; first < rows_; first += job_.tiling.strip_rows) {
      if (!find_strip(first, tile)) continue;
      if (!converted) {
        k.read_as_columns(scratch_.k_columns, tile, args_.head_dim_qk, scratch_.staging);
        v.read(scratch_.v, tile, args_.head_dim_v);
        converted = true;
      }
      gemm_in_halves({strip.rows, size_of(strip.keys), args_.head_dim_qk},
                     plain(scratch_.q.from(first)),
                     scratch_.k_columns.from(0, strip.keys.begin - tile.begin), scratch_.scores);
      find_weights(softmax, first);
      values.compute(softmax.out.from(first), strip, scratch_.scores, Output::kAccumulate);
    }
  }

  // The same for so few rows that K and V are best read where they lie.
  void decode_tile(const Softmax<T>& softmax, const KeyRows& k, const KeyRows& v, Range tile) {
    if (!find_strip(0, tile)) return;
    const Range keys = scratch_.strip.keys;
    const int dim_v = args_.head_dim_v;
    dot_keys(scratch_.scores, scratch_.q, rows_, k, keys, args_.head_dim_qk, scratch_.staging);
    if (job_.features & kStats && has_coarse_scores()) return attend_tile(softmax, k, v, tile);
    find_weights(softmax, 0);
    weigh_values(scratch_.tile_out, scratch_.scores, rows_, v, keys, dim_v, scratch_.staging);
    if (!all_finite(scratch_.tile_out, rows_, dim_v)) {  // a hidden key may be the cause
      v.read(scratch_.v, keys, dim_v);
      gemm_skipping_zeros({rows_, dim_v, size_of(keys)}, plain(scratch_.scores), scratch_.v,
                          scratch_.tile_out, Output::kOverwrite);
    }
    for (int r = 0; r < rows_; ++r) add_row(softmax.out[r], scratch_.tile_out[r], dim_v);
  }

  // Backward sums q . k in the order of attend_tile, which shows in scores this large.
  bool has_coarse_scores() const {
    V largest{};
    for (int r = 0; r < rows_; ++r) {
      for (int c = 0; c < size_of(scratch_.strip.keys); c += kLanes<T>)
        largest = max(abs(load(scratch_.scores[r] + c)), largest);
    }
    return is_coarse(reduce_max(largest), args_.q.type);
  }

  // Turns the strip of Q K^T into its weights for V.
  void find_weights(const Softmax<T>& softmax, int first) const {
    scores_.adjust(scratch_.scores, scratch_.strip);
    raise_shifts(softmax, first);
    exponentiate(softmax, first);
    if (job_.features & kDropout) drop_out();
    if (is_fp8(args_.q.type)) quantize();
  }

  // Finds each row's new shift, and the factor by which its sums so far must shrink.
  void raise_shifts(const Softmax<T>& softmax, int first) const {
    const int rows = scratch_.strip.rows, columns = size_of(scratch_.strip.keys);
    T* const decay = scratch_.decay;
    store(decay + (rows - 1) / kLanes<T> * kLanes<T>, V{});
    for (int r = 0; r < rows; ++r) {
      const T* const row = scratch_.scores[r];
      const T old_top = softmax.top[first + r];
      V tops = broadcast(old_top);
      for (int c = 0; c < columns; c += kLanes<T>) tops = max(load(row + c), tops);
      const T top = softmax.top[first + r] = reduce_max(tops);
      scratch_.shift[r] = shift_of(first + r, top);
      decay[r] = greater(old_top, scratch_.sink[first + r]) - scratch_.shift[r];
    }
    for (int r = 0; r < rows; r += kLanes<T>) store(decay + r, exp(load(decay + r)));
  }

  void exponentiate(const Softmax<T>& softmax, int first) const {
    const int columns = size_of(scratch_.strip.keys);
    for (int r = 0; r < scratch_.strip.rows; ++r) {
      T* const row = scratch_.scores[r];
      const T shift = scratch_.shift[r], decay = scratch_.decay[r];
      V sums{};
      for (int c = 0; c < columns; c += kLanes<T>) {
        const V weights = exp(load(row + c) - shift);
        store(row + c, weights);
        sums += weights;
      }
      softmax.sum[first + r] = softmax.sum[first + r] * decay + reduce_sum(sums);
      scale_row(softmax.out[first + r], args_.head_dim_v, decay);
    }
  }

  void drop_out() const {
    const Strip& strip = scratch_.strip;
    for (int r = 0; r < strip.rows; ++r) {
      dropout_row(scratch_.line, job_, sequence_.q.batch, strip.queries[r], strip.keys);
      multiply_nonzero(scratch_.scores[r], scratch_.line, size_of(strip.keys));
    }
  }

  // With FP8 inputs, the second GEMM takes its weights in that type too.
  void quantize() const {
    const int columns = size_of(scratch_.strip.keys);
    const T scale = value_of<T>(args_.scale_s);
    for (int r = 0; r < scratch_.strip.rows; ++r) {
      scale_row(scratch_.scores[r], columns, scale);
      round_row(scratch_.scores[r], columns, format_of(args_.q.type));
    }
  }

  void track(Amax& amax, T probability, const T* out) const {
    V largest{};
    for (int c = 0; c < args_.head_dim_v; c += kLanes<T>)
      largest = max(abs(load(out + c)), largest);
    amax = {greater<double>(amax.s, probability), greater<double>(amax.o, reduce_max(largest))};
  }

  void write_outputs(Query query, const T* out, T largest, T sum) const {
    const auto is_written = [&](const TensorArg& output) {
      return output.present() &&
             query.index < rows_written(output, args_.starts_q, sequence_.q, args_.seq_len_q);
    };
    const auto row_of = [&](const TensorArg& output) {
      return HeadRows(output, sequence_.q, query.head)(query.index);
    };
    if (is_written(args_.o)) write_row(row_of(args_.o), out, args_.head_dim_v);
    if (is_written(args_.stats)) {
      write_element(row_of(args_.stats), T(largest + __builtin_log(sum)));
    }
    if (is_written(args_.max)) write_element(row_of(args_.max), largest);
    if (is_written(args_.sum_exp)) write_element(row_of(args_.sum_exp), sum);
    if (job_.features & kRngDump) dump_dropout_mask(query);
  }

  // The whole row, with the keys that are hidden or padding.
  void dump_dropout_mask(Query query) const {
    const int batch = sequence_.q.batch, tile_keys = job_.tiling.tile_keys;
    fill_row(scratch_.line, tile_keys, T(1));
    for (int tile = 0; tile * tile_keys < args_.seq_len_kv; ++tile) {
      const Range keys = piece(tile, tile_keys, args_.seq_len_kv);
      if (job_.features & kDropout) dropout_row(scratch_.line, job_, batch, query, keys);
      write_row(score_row(args_.rng_dump, batch, query, keys.begin), scratch_.line, size_of(keys));
    }
  }

  const AttentionJob& job_;
  const AttentionArgs& args_;
  int heads_;
  ForwardScratch<T> scratch_;
  Sequence sequence_;
  Scores<T> scores_;
  int first_head_;
  Range queries_;  // with those that are padding
  int rows_;       // without
};

// The shared part of the workspace: an Amax for each worker, and a Softmax for each split.
template <class T>
class ForwardShared {
 public:
  ForwardShared(Arena& arena, const AttentionJob& job) : job_(job) {
    amax = arena.array<Amax>(job.tiling.workers);
    softmax_bytes_ = bytes_of<Softmax<T>>(job);
    const i64 softmaxes = job.tiling.splits > 1 ? forward_blocks(job) * job.tiling.splits : 0;
    softmaxes_ = arena.array<std::byte>(softmaxes * softmax_bytes_);
  }

  Softmax<T> softmax(i64 block, int split) const {
    return lay_out<Softmax<T>>(softmaxes_ + (block * job_.tiling.splits + split) * softmax_bytes_,
                               job_);
  }

  Amax* amax;

 private:
  const AttentionJob& job_;
  std::byte* softmaxes_;
  size_t softmax_bytes_;
};

template <class T>
using ForwardWorkspace = Workspace<ForwardShared<T>, ForwardScratch<T>, AttentionJob>;

template <class T>
void run_forward(const AttentionJob& job, std::byte* memory) {
  const int workers = job.tiling.workers, splits = job.tiling.splits;
  const ForwardWorkspace<T> workspace(job, memory);
  const ForwardShared<T>& shared = workspace.shared;
  for (int worker = 0; worker < workers; ++worker) shared.amax[worker] = {};

  if (splits == 1) {
    workspace.run(forward_blocks(job), [&](i64 task, int worker, const auto& scratch) {
      ForwardBlock<T> block(job, task, scratch);
      block.attend(scratch.softmax, 0);
      block.finish(scratch.softmax, shared.amax[worker]);
    });
  } else {
    workspace.run(forward_blocks(job) * splits, [&](i64 task, int, const auto& scratch) {
      const int split = int(task % splits);
      ForwardBlock<T>(job, task / splits, scratch)
          .attend(shared.softmax(task / splits, split), split);
    });
    workspace.run(forward_blocks(job), [&](i64 task, int worker, const auto& scratch) {
      const ForwardBlock<T> block(job, task, scratch);
      const Softmax<T> total = shared.softmax(task, 0);
      for (int split = 1; split < splits; ++split) block.merge(total, shared.softmax(task, split));
      block.finish(total, shared.amax[worker]);
    });
  }

  Amax amax{};
  for (int worker = 0; worker < workers; ++worker) {
    amax = {greater(amax.s, shared.amax[worker].s), greater(amax.o, shared.amax[worker].o)};
  }
  if (job.args.amax_s.present()) write_element(head_element(job.args.amax_s, 0), T(amax.s));
  if (job.args.amax_o.present()) write_element(head_element(job.args.amax_o, 0), T(amax.o));
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
