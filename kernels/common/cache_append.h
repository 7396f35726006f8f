// Writes new keys and values into a cache, ahead of attention. With a rotary table it also rotates
// those keys, and the queries into the copy that attention reads.
//
// A task is one pair of columns, of a few heads of Q, K or V, of one token. In decoding, a GPU
// takes as long as one task does. So a task is short, and waits for memory only twice: for the
// length, and for all else.
#pragma once

#include "common/attention.h"
#include "common/rotary.h"

namespace hipdnn {

struct NewRows {
  TensorArg q, k, v;   // q is absent unless it is rotated
  TensorArg cos, sin;  // [1, 1, positions, rotated_pairs]
  int positions, rotated_pairs;
  bool interleaved;      // a pair's columns are neighbours, and not rotated_pairs apart
  bool queries_advance;  // otherwise every query has the position of the first new key
};

struct CacheAppend {
  static constexpr int kGroupHeads = 4;

  // A GPU kernel passes constants.
  struct Types {
    DataType q, k_new, v_new, k, v, rotary;
  };

  // A GPU kernel passes its own, which convert in hardware.
  template <class T>
  struct Elements {
    static HIPDNN_INLINE T load(const void* data, DataType type, i64 index) {
      return load_element<T>(data, type, index);
    }
    static HIPDNN_INLINE void store(void* data, DataType type, i64 index, T value) {
      store_element(data, type, index, value);
    }
  };

  AttentionArgs args;
  NewRows rows;

  HIPDNN_INLINE Types types() const {
    return {args.q.type, rows.k.type, rows.v.type, args.k.type, args.v.type, rows.cos.type};
  }
  HIPDNN_INLINE i64 tokens() const { return i64(args.stored_batch()) * entry_tokens(); }
  HIPDNN_INLINE int groups() const {
    return groups_of(rows.q, args.heads_q) + groups_of(rows.k, args.heads_k) +
           groups_of(rows.v, args.heads_v);
  }
  HIPDNN_INLINE int pairs() const {
    return ceil_div(greater(args.head_dim_qk, args.head_dim_v), 2);
  }

  template <class T, class Access = Elements<T>>
  HIPDNN_INLINE void run(Types types, int token, int group, int pair) const {
    const int queries = groups_of(rows.q, args.heads_q), keys = groups_of(rows.k, args.heads_k);
    const int entry = u32(token) / u32(entry_tokens());
    const Task task{entry, token - entry * entry_tokens(), pair, types.rotary};
    if (group < queries) {
      if (task.row < args.tokens_q)
        rotate_queries<Pairs<T, Access>>(task, group * kGroupHeads, types.q);
    } else if (task.row >= args.new_keys) {
      return;
    } else if (group < queries + keys) {
      append<Pairs<T, Access>>(
          task, (group - queries) * kGroupHeads,
          {rows.k, types.k_new, args.heads_k, args.head_dim_qk, rows.rotated_pairs},
          {args.k, types.k, args.page_table_k, args.paging_k, args.descale_k, args.steps_k});
    } else {
      append<Pairs<T, Access>>(
          task, (group - queries - keys) * kGroupHeads,
          {rows.v, types.v_new, args.heads_v, args.head_dim_v, 0},
          {args.v, types.v, args.page_table_v, args.paging_v, args.descale_v, args.steps_v});
    }
  }

 private:
  struct Task {
    int entry, row;  // as the new rows are stored
    int pair;
    DataType rotary_type;
  };

  struct Source {
    const TensorArg& tensor;
    DataType type;
    int heads, columns, rotated_pairs;
  };

  struct Cache {
    const TensorArg& tensor;
    DataType type;
    const TensorArg& page_table;
    Paging paging;
    const ScalarArg& descale;
    DescaleSteps steps;
  };

  template <class T, class Access>
  struct Pairs {
    int first_head, heads;
    int column[2], columns;  // the second may lie past the end
    bool rotates;
    T cos = 1, sin = 0;
    T at[kGroupHeads][2] = {};

    HIPDNN_INLINE Pairs(const NewRows& rows, const Task& task, int first_head, const Source& source,
                        int position)
        : first_head(first_head),
          heads(source.heads - first_head),
          columns(source.columns),
          rotates(task.pair < source.rotated_pairs) {
      const bool is_split = rotates && !rows.interleaved;
      column[0] = is_split ? task.pair : 2 * task.pair;
      column[1] = column[0] + (is_split ? source.rotated_pairs : 1);
      const auto factor = [&](const TensorArg& table) {
        const i64 row = lesser(position, rows.positions - 1) * table.stride[2];
        return Access::load(table.data, task.rotary_type, row + task.pair * table.stride[3]);
      };
      each(source.tensor, task.entry, task.row, [&](T& value, i64 index) {
        value = Access::load(source.tensor.data, source.type, index);
      });
      if (rotates) cos = factor(rows.cos), sin = factor(rows.sin);
    }

    // Calls visit(value, index) with where each element lies in a row of `tensor`.
    template <class Visit>
    HIPDNN_INLINE void each(const TensorArg& tensor, int entry, int row, Visit visit) {
      const i64* stride = tensor.stride;
      const i64 first = entry * stride[0] + first_head * stride[1] + row * stride[2];
      HIPDNN_UNROLL
      for (int side = 0; side < 2; ++side) {
        i64 index = first + column[side] * stride[3];
        HIPDNN_UNROLL
        for (int head = 0; head < kGroupHeads; ++head, index += stride[1]) {
          if (head < heads && column[side] < columns) visit(at[head][side], index);
        }
      }
    }

    HIPDNN_INLINE void rotate() {
      if (!rotates) return;
      HIPDNN_UNROLL
      for (T(&pair)[2] : at) {
        const T first = pair[0], second = pair[1];
        pair[0] = rotated(first, second, cos, sin, true);
        pair[1] = rotated(second, first, cos, sin, false);
      }
    }

    HIPDNN_INLINE void quantise(const Cache& cache, int b, int group) {
      HIPDNN_UNROLL
      for (int head = 0; head < kGroupHeads; ++head) {
        if (head >= heads) break;
        const T descale = cache.steps.read<T>(cache.descale, b, (first_head + head) * group);
        for (T& value : at[head]) value /= descale;
      }
    }

    HIPDNN_INLINE void store(const TensorArg& tensor, DataType type, int entry, int row) {
      each(tensor, entry, row,
           [&](T value, i64 index) { Access::store(tensor.data, type, index, value); });
    }
  };

  // A token's sequence, and its place among the new rows there: -1 if no sequence owns it.
  struct Owner {
    int batch, index;
  };

  static HIPDNN_INLINE int groups_of(const TensorArg& tensor, int heads) {
    return tensor.present() ? ceil_div(heads, kGroupHeads) : 0;
  }
  HIPDNN_INLINE int entry_tokens() const {
    return greater(args.new_keys, rows.q.present() ? args.tokens_q : 0);
  }

  HIPDNN_INLINE Owner owner_of(const Task& task) const {
    if (!args.starts_q.present()) return {task.entry, task.row};
    const StoredQuery query = StoredQuery::at<kPacked | kLengths>(args, 0, task.row);
    return {query.queries.batch, query.index < query.queries.length ? query.index : -1};
  }

  template <class Values>
  HIPDNN_INLINE void rotate_queries(const Task& task, int first_head, DataType type) const {
    const Owner owner = owner_of(task);
    if (owner.index < 0) return;
    const int position = cache_end(args, owner.batch) + (rows.queries_advance ? owner.index : 0);
    Values values(rows, task, first_head,
                  {rows.q, type, args.heads_q, args.head_dim_qk, rows.rotated_pairs}, position);
    values.rotate();
    values.store(args.q, type, task.entry, task.row);
  }

  // A read clamps a bad index. A write is dropped, since it would land in another sequence.
  template <class Values>
  HIPDNN_INLINE void append(const Task& task, int first_head, const Source& source,
                            const Cache& cache) const {
    const Owner owner = owner_of(task);
    const int b = owner.batch;
    int entry = args.cache_batch_idx.present() ? args.cache_batch_idx.index_at(b) : b;
    const int position = cache_end(args, b) + owner.index;
    if (owner.index < 0 || position >= args.length_limit_kv) return;
    if (u32(entry) >= u32(args.cache_entries)) return;
    const bool is_paged = cache.page_table.present();
    const int slot = is_paged ? u32(position) / u32(cache.paging.page_size) : 0;
    if (is_paged) entry = page_id(cache.page_table, entry, slot);

    Values values(rows, task, first_head, source, position);
    values.rotate();
    if (source.type != cache.type) values.quantise(cache, b, args.heads_q / source.heads);
    if (is_paged && u32(entry) >= u32(cache.paging.pages)) values.heads = 0;
    values.store(cache.tensor, cache.type, entry, position - slot * cache.paging.page_size);
  }
};

}  // namespace hipdnn
