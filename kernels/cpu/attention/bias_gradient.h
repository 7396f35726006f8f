// The gradients of the bias and of the sink, which sum over batch entries and heads.
//
// A task owns a block of the result and visits everything that adds to it, in a fixed order. That
// recomputes dS, but needs no atomics and no accumulator as large as the bias. A small
// bias with a part for each head is summed by backward.h instead.
#pragma once

#include "cpu/attention/gradients.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// One axis of dBias, cut into steps. A task takes one step, or all of them if the axis broadcasts.
struct BiasAxis {
  int size, step;
  bool summed;

  int tasks() const { return summed ? 1 : ceil_div(size, step); }

  // Removes this axis from a task's number, and returns the task's part of it.
  Range take(i64& task) const {
    const int index = int(task % tasks());
    task /= tasks();
    return summed ? Range{0, size} : piece(index, step, size);
  }
};

template <class T>
class BiasGradient {
 public:
  BiasGradient(const AttentionJob& job, const QueryTable<T>& table)
      : job_(job),
        args_(job.args),
        table_(table),
        batch_{args_.batch, 1, args_.d_bias.stride[0] == 0},
        heads_{args_.heads_q, 1, args_.d_bias.stride[1] == 0},
        queries_{args_.seq_len_q, job.tiling.block_queries, args_.d_bias.stride[2] == 0},
        keys_{args_.seq_len_kv, job.tiling.tile_keys, args_.d_bias.stride[3] == 0} {}

  i64 tasks() const {
    return i64(batch_.tasks()) * heads_.tasks() * queries_.tasks() * keys_.tasks();
  }

  // `sums` is scratch for a block of queries by a tile of keys.
  void run(i64 task, const GradientScratch<T>& scratch, Matrix<T> sums) const {
    const Range keys = keys_.take(task), queries = queries_.take(task);
    const Range heads = heads_.take(task), batch = batch_.take(task);
    const int rows = queries_.summed ? 1 : size_of(queries);
    const int columns = keys_.summed ? 1 : size_of(keys);
    for (int r = 0; r < rows; ++r) fill_row(sums[r], columns, T(0));

    for (int b = batch.begin; b < batch.end; ++b) {
      const Sequence sequence = Sequence::of(args_, b);
      ScoreGradients<T> gradients(job_, sequence, table_, scratch);
      for (int head = heads.begin; head < heads.end; ++head) {
        for (int key = keys.begin; key < lesser(keys.end, sequence.kv.length); key += keys_.step) {
          const Range tile{key, lesser(key + keys_.step, sequence.kv.length)};
          const Range seeing = sequence.queries_seeing(tile.begin, tile.end - 1);
          add_tile(sums, queries.begin, gradients, head, intersection(queries, seeing), tile);
        }
      }
    }
    for (int r = 0; r < rows; ++r) {
      const Query query{heads.begin, queries.begin + r};
      write_row(score_row(args_.d_bias, batch.begin, query, keys.begin), sums[r], columns);
    }
  }

 private:
  void add_tile(Matrix<T> sums, int first_query, ScoreGradients<T>& gradients, int head,
                Range queries, Range tile) const {
    if (is_empty(queries)) return;
    gradients.read_k(head, tile);
    gradients.read_v(head, tile);
    for (int i = queries.begin; i < queries.end; i += job_.tiling.strip_rows) {
      const Range rows{i, lesser(i + job_.tiling.strip_rows, queries.end)};
      if (!gradients.compute(head, rows, tile)) continue;
      const Range keys = gradients.strip.keys;
      for (int r = 0; r < size_of(rows); ++r) {
        T* const sum = sums[queries_.summed ? 0 : i + r - first_query];
        if (keys_.summed) {
          *sum += sum_row(gradients.d_scores[r], size_of(keys));
        } else {
          add_row(sum + keys.begin - tile.begin, gradients.d_scores[r], size_of(keys));
        }
      }
    }
  }

  const AttentionJob& job_;
  const AttentionArgs& args_;
  const QueryTable<T>& table_;
  BiasAxis batch_, heads_, queries_, keys_;
};

// The sink is a key with no value, so its dS is -P delta.
template <class T>
void write_sink_gradient(const AttentionArgs& args, const QueryTable<T>& table, int head) {
  const T sink = read_element<T>(head_element(args.sink, head));
  double sum = 0;
  for (int b = 0; b < args.batch; ++b) {
    const Rows queries = Sequence::of(args, b).q;
    const QueryTerms<T>* const terms = table.of(queries, head);
    for (int i = 0; i < queries.length; ++i) {
      const auto [shift, rest] = terms[i].stats;
      if (terms[i].sees_keys())
        sum -= __builtin_exp(lesser(sink - shift - rest, T(0))) * terms[i].delta;
    }
  }
  write_element(head_element(args.d_sink, head), T(sum));
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
