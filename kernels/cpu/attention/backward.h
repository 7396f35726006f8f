// Attention backward. For each tile of keys, each strip of queries that sees it adds
//
//   dV += (s M o P)^T dO          dK += dS^T (scale Q)          dQ += dS (scale K)
//
// A *group* is a batch entry's run of query heads that shares no K or V head with another, so
// groups have no gradient in common. With enough of them, each is one task.
//
// Otherwise a group's keys and its queries are both dealt into n splits, and it takes n rounds. In
// round r, task t pairs split t of the keys with split (t + r) % n of the queries. No two tasks of
// a round write the same row, and every sum has a fixed order: no atomics, no copy of dQ for each
// thread, and the same bits on every run.
#pragma once

#include "cpu/attention/bias_gradient.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

HIPDNN_INLINE i64 backward_groups(const AttentionJob& job) {
  return i64(job.args.batch) * (job.args.heads_q / job.tiling.heads);
}

// Where dQ, dK or dV is kept while it is being summed: in the output if that loses no precision,
// and else in the workspace, with a slot for each group that is in progress. Packed sequences have
// no bound but the tokens, so they share one slot with all heads, each in its own rows.
template <class T>
class PartialSums {
 public:
  PartialSums() = default;
  PartialSums(Arena& arena, const TensorArg& output, i64 slots, int heads, int rows, int head_dim)
      : output_(&output), slots_(slots), heads_(heads), rows_(rows) {
    if (!in_place()) buffer_ = arena.matrix<T>(slots * heads * rows, head_dim);
  }

  bool in_place() const { return output_->type == kTypeOf<T>; }

  HeadRows of(i64 slot, const Rows& rows, int head) const {
    if (in_place()) return HeadRows(*output_, rows, head);
    return HeadRows(buffer_.from((slot % slots_ * heads_ + head % heads_) * rows_ + rows.start));
  }

 private:
  const TensorArg* output_ = nullptr;
  i64 slots_ = 0;
  int heads_ = 0, rows_ = 0;
  Matrix<T> buffer_{};
};

template <class T>
struct BackwardShared {
  QueryTable<T> table;
  PartialSums<T> dq, dk, dv;

  BackwardShared(Arena& arena, const AttentionJob& job) : table(arena, job) {
    const AttentionArgs& args = job.args;
    const bool is_packed = job.features & kPacked;
    const int heads = is_packed ? args.heads_q : job.tiling.heads;
    const int queries = args.tokens_q, keys = args.tokens_kv;
    // Without splits, a group stays with one worker, and a tile's dK and dV are whole when it ends.
    const i64 groups = is_packed ? 1 : backward_groups(job);
    const i64 query_slots =
        job.tiling.splits > 1 ? groups : lesser<i64>(groups, job.tiling.workers);
    const i64 key_slots = job.tiling.splits > 1 ? groups : 0;
    dq = {arena, args.dq, query_slots, heads, queries, args.head_dim_qk};
    dk = {arena, args.dk, key_slots, heads / (args.heads_q / args.heads_k), keys, args.head_dim_qk};
    dv = {arena, args.dv, key_slots, heads / (args.heads_q / args.heads_v), keys, args.head_dim_v};
  }
};

template <class T>
struct BackwardScratch {
  GradientScratch<T> gradients;
  Matrix<T> k, dq, dk, dv, d_bias{};

  BackwardScratch(Arena& arena, const AttentionJob& job) : gradients(arena, job) {
    const AttentionTiling& tiling = job.tiling;
    k = arena.matrix<T>(tiling.tile_keys, job.args.head_dim_qk);
    dq = arena.matrix<T>(tiling.strip_rows, job.args.head_dim_qk);
    dk = arena.matrix<T>(tiling.tile_keys, job.args.head_dim_qk);
    dv = arena.matrix<T>(tiling.tile_keys, job.args.head_dim_v);
    if (tiling.bias_entries > 0) {
      d_bias = arena.matrix<T>(tiling.heads * job.args.seq_len_q, job.args.seq_len_kv);
    } else if (job.features & kDbias) {
      d_bias = arena.matrix<T>(tiling.block_queries, tiling.tile_keys);
    }
  }
};

// One split of one group, for one round.
template <class T>
class BackwardTask {
 public:
  BackwardTask(const AttentionJob& job, const BackwardShared<T>& shared,
               const BackwardScratch<T>& scratch, i64 task, int round, int worker)
      : job_(job),
        args_(job.args),
        tiling_(job.tiling),
        shared_(shared),
        scratch_(scratch),
        group_(task / tiling_.splits),
        slot_(tiling_.splits > 1 ? group_ : worker),
        key_split_(int(task % tiling_.splits)),
        query_split_((key_split_ + round) % tiling_.splits),
        first_round_(round == 0),
        last_round_(round == tiling_.splits - 1),
        first_head_(int(group_ * tiling_.heads % args_.heads_q)),
        sequence_(Sequence::of(args_, int(group_ * tiling_.heads / args_.heads_q))),
        gradients_(job, sequence_, shared.table, scratch.gradients) {}

  void run() {
    if (first_round_) clear_dq();
    for (int tile = 0; tile * tiling_.tile_keys < sequence_.kv.length; ++tile) {
      // Tiles are dealt back and forth, which evens out the triangle of a causal mask.
      const int turn = tile % (2 * tiling_.splits);
      if (lesser(turn, 2 * tiling_.splits - 1 - turn) != key_split_) continue;
      run_tile(piece(tile, tiling_.tile_keys, sequence_.kv.length));
    }
    if (last_round_ && !shared_.dq.in_place()) convert_dq();
    if (last_round_ && key_split_ == 0) {
      clear_padding(args_.dq, args_.heads_q, args_.head_dim_qk, sequence_.q, args_.starts_q,
                    args_.seq_len_q);
      clear_padding(args_.dk, args_.heads_k, args_.head_dim_qk, sequence_.kv, args_.starts_kv,
                    args_.seq_len_kv);
      clear_padding(args_.dv, args_.heads_v, args_.head_dim_v, sequence_.kv, args_.starts_kv,
                    args_.seq_len_kv);
    }
  }

 private:
  // Calls visit(rows) for this task's strips of a head, cut down to `queries`.
  template <class Visit>
  void for_own_strips(int head, Range queries, const Visit& visit) const {
    if (is_empty(queries)) return;
    const int rows = tiling_.strip_rows, splits = tiling_.splits;
    int strip = queries.begin / rows;
    strip += (query_split_ + splits - (strip + head % splits) % splits) % splits;
    for (; strip * rows < queries.end; strip += splits) {
      visit(intersection(piece(strip, rows, queries.end), queries));
    }
  }

  void run_tile(Range tile) {
    const int per_k = args_.heads_q / args_.heads_k, per_v = args_.heads_q / args_.heads_v;
    const Range seeing = sequence_.queries_seeing(tile.begin, tile.end - 1);
    for (int head = first_head_; head < first_head_ + tiling_.heads; ++head) {
      if (head % per_k == 0) {
        open(scratch_.dk, shared_.dk, head / per_k, tile, args_.head_dim_qk);
        if (!is_empty(seeing)) read_k(head, tile);
      }
      if (head % per_v == 0) {
        open(scratch_.dv, shared_.dv, head / per_v, tile, args_.head_dim_v);
        if (!is_empty(seeing)) gradients_.read_v(head, tile);
      }
      WeightedSum<T> keys(job_, scratch_.k, tile, args_.head_dim_qk);
      for_own_strips(head, seeing, [&](Range queries) { run_strip(head, queries, tile, keys); });
      if ((head + 1) % per_k == 0) {
        close(scratch_.dk, shared_.dk, args_.dk, head / per_k, tile, args_.head_dim_qk);
      }
      if ((head + 1) % per_v == 0) {
        close(scratch_.dv, shared_.dv, args_.dv, head / per_v, tile, args_.head_dim_v);
      }
    }
  }

  void read_k(int query_head, Range tile) const {
    gradients_.read_k(query_head, tile);
    KeyRows::of_k(args_, sequence_.kv, query_head).read(scratch_.k, tile, args_.head_dim_qk);
  }

  void run_strip(int head, Range queries, Range tile, WeightedSum<T>& keys) {
    if (!gradients_.compute(head, queries, tile)) return;
    if (job_.features & kDcaptures) gradients_.add_capture_gradients();
    const Strip& strip = gradients_.strip;
    for (int r = 0; tiling_.bias_entries > 0 && r < strip.rows; ++r) {
      add_row(scratch_.d_bias[(head - first_head_) * args_.seq_len_q + queries.begin + r] +
                  strip.keys.begin,
              gradients_.d_scores[r], size_of(strip.keys));
    }
    gradients_.apply_derivatives();
    const int first = strip.keys.begin - tile.begin, count = size_of(strip.keys);
    gemm({count, args_.head_dim_v, strip.rows}, transposed(gradients_.weights), gradients_.d_o,
         scratch_.dv.from(first), Output::kAccumulate);
    gemm({count, args_.head_dim_qk, strip.rows}, transposed(gradients_.d_scores), gradients_.q,
         scratch_.dk.from(first), Output::kAccumulate);
    keys.compute(scratch_.dq, strip, gradients_.d_scores, Output::kOverwrite);

    const HeadRows dq = shared_.dq.of(slot_, sequence_.q, head);
    const T scale = value_of<T>(args_.scale);
    for (int r = 0; r < strip.rows; ++r) {
      add_to_row(dq(queries.begin + r), scratch_.dq[r], args_.head_dim_qk, scale);
    }
  }

  // Starts a tile of dK or dV from what earlier rounds have summed.
  void open(Matrix<T> sums, const PartialSums<T>& partial, int head, Range tile, int dim) const {
    if (first_round_) {
      for (int r = 0; r < size_of(tile); ++r) fill_row(sums[r], dim, T(0));
    } else {
      const HeadRows rows = partial.of(slot_, sequence_.kv, head);
      for (int r = 0; r < size_of(tile); ++r) read_row(sums[r], rows(tile.begin + r), dim);
    }
  }

  void close(Matrix<T> sums, const PartialSums<T>& partial, const TensorArg& output, int head,
             Range tile, int dim) const {
    const HeadRows rows =
        last_round_ ? HeadRows(output, sequence_.kv, head) : partial.of(slot_, sequence_.kv, head);
    for (int r = 0; r < size_of(tile); ++r) {
      if (r + kRowsAhead < size_of(tile)) prefetch_row(rows(tile.begin + r + kRowsAhead), dim);
      write_row(rows(tile.begin + r), sums[r], dim);
    }
  }

  // Calls visit(head, query, its partial sum of dQ) for each query of this task.
  template <class Visit>
  void for_own_queries(const Visit& visit) const {
    for (int head = first_head_; head < first_head_ + tiling_.heads; ++head) {
      const HeadRows sums = shared_.dq.of(slot_, sequence_.q, head);
      for_own_strips(head, {0, sequence_.q.length}, [&](Range queries) {
        for (int i = queries.begin; i < queries.end; ++i) visit(head, i, sums(i));
      });
    }
  }

  void clear_dq() const {
    T* const zeros = scratch_.dq[0];
    fill_row(zeros, args_.head_dim_qk, T(0));
    for_own_queries([&](int, int, TensorRow sum) { write_row(sum, zeros, args_.head_dim_qk); });
  }

  void convert_dq() const {
    for_own_queries([&](int head, int i, TensorRow sum) {
      write_row(HeadRows(args_.dq, sequence_.q, head)(i), sum.begin<T>(), args_.head_dim_qk);
    });
  }

  void clear_padding(const TensorArg& output, int heads, int dim, const Rows& rows,
                     const TensorArg& starts, int longest) const {
    T* const zeros = gradients_.staging[0];
    fill_row(zeros, dim, T(0));
    const int sharing = args_.heads_q / heads, end = rows_written(output, starts, rows, longest);
    for (int head = first_head_; head < first_head_ + tiling_.heads; head += sharing) {
      const HeadRows padded(output, rows, head / sharing);
      for (int r = rows.length; r < end; ++r) write_row(padded(r), zeros, dim);
    }
  }

  const AttentionJob& job_;
  const AttentionArgs& args_;
  const AttentionTiling& tiling_;
  const BackwardShared<T>& shared_;
  const BackwardScratch<T>& scratch_;
  i64 group_, slot_;
  int key_split_, query_split_;
  bool first_round_, last_round_;
  int first_head_;
  Sequence sequence_;
  ScoreGradients<T> gradients_;
};

template <class T>
using BackwardWorkspace = Workspace<BackwardShared<T>, BackwardScratch<T>, AttentionJob>;

// The groups that share a part of dBias, one after another. That spares it a pass of its own.
template <class T>
void run_with_bias_gradient(const AttentionJob& job, const BackwardShared<T>& shared,
                            const BackwardScratch<T>& scratch, i64 task, int worker) {
  const AttentionArgs& args = job.args;
  const int entry_groups = args.heads_q / job.tiling.heads,
            rows = job.tiling.heads * args.seq_len_q;
  for (int r = 0; r < rows; ++r) fill_row(scratch.d_bias[r], args.seq_len_kv, T(0));
  for (i64 entry = 0; entry < job.tiling.bias_entries; ++entry)
    BackwardTask<T>(job, shared, scratch, task + entry * entry_groups, 0, worker).run();
  const int first_head = int(task % entry_groups) * job.tiling.heads;
  for (int r = 0; r < rows; ++r) {
    const Query query{first_head + r / args.seq_len_q, r % args.seq_len_q};
    write_row(score_row(args.d_bias, int(task / entry_groups), query, 0), scratch.d_bias[r],
              args.seq_len_kv);
  }
}

template <class T>
void run_backward(const AttentionJob& job, std::byte* memory) {
  const AttentionArgs& args = job.args;
  const BackwardWorkspace<T> workspace(job, memory);
  const QueryTable<T>& table = workspace.shared.table;

  const int blocks = ceil_div(args.seq_len_q, job.tiling.block_queries);
  workspace.run(i64(args.batch) * args.heads_q * blocks, [&](i64 task, int, const auto& scratch) {
    const Sequence sequence = Sequence::of(args, int(task / blocks / args.heads_q));
    const Range queries = piece(int(task % blocks), job.tiling.block_queries, sequence.q.length);
    ScoreGradients<T>(job, sequence, table, scratch.gradients)
        .find_terms(int(task / blocks % args.heads_q), queries);
  });

  const int bias_entries = job.tiling.bias_entries;
  const i64 tasks = backward_groups(job) * job.tiling.splits / greater(bias_entries, 1);
  for (int round = 0; round < job.tiling.splits; ++round) {
    workspace.run(tasks, [&](i64 task, int worker, const auto& scratch) {
      bias_entries > 0 ? run_with_bias_gradient(job, workspace.shared, scratch, task, worker)
                       : BackwardTask<T>(job, workspace.shared, scratch, task, round, worker).run();
    });
  }

  if (job.features & kDbias && bias_entries == 0) {
    const BiasGradient<T> bias(job, table);
    workspace.run(bias.tasks(), [&](i64 task, int, const auto& scratch) {
      bias.run(task, scratch.gradients, scratch.d_bias);
    });
  }
  if (job.features & kDsink) {
    workspace.run(args.heads_q,
                  [&](i64 head, int, const auto&) { write_sink_gradient(args, table, int(head)); });
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
