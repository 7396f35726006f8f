// Writes new keys and values into a cache, ahead of attention. With a rotary table it also rotates
// those keys, and the queries into the copy that attention reads.
//
// A task is one pair of columns, of a few heads of Q, K or V, of one token. Its loads of the new
// rows depend on no index, so on a GPU they overlap those of the length and the page id.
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
  static constexpr int kGroupHeads = 8;

  // A GPU kernel passes constants.
  struct Types {
    DataType q, k_new, v_new, k, v, rotary;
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

  template <class T>
  HIPDNN_INLINE void run(Types types, int token, int group, int pair) const {
    const int queries = groups_of(rows.q, args.heads_q), keys = groups_of(rows.k, args.heads_k);
    const Task task{token / entry_tokens(), token % entry_tokens(), pair, types.rotary};
    if (group < queries) {
      if (task.row < args.tokens_q) rotate_queries<T>(task, group * kGroupHeads, types.q);
    } else if (task.row >= args.new_keys) {
      return;
    } else if (group < queries + keys) {
      append<T>(task, (group - queries) * kGroupHeads,
                {rows.k, types.k_new, args.heads_k, args.head_dim_qk, rows.rotated_pairs},
                {args.k, types.k, args.page_table_k, args.paging_k, args.descale_k, args.steps_k});
    } else {
      append<T>(task, (group - queries - keys) * kGroupHeads,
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

  template <class T>
  struct Pairs {
    int first_head, heads;
    int column[2], columns;  // the second may lie past the end
    T at[kGroupHeads][2];

    // Calls visit(value, head, column) for each element.
    template <class Visit>
    HIPDNN_INLINE void each(Visit visit) {
      HIPDNN_UNROLL
      for (int i = 0; i < 2 * kGroupHeads; ++i) {
        if (first_head + i / 2 < heads && column[i % 2] < columns)
          visit(at[i / 2][i % 2], first_head + i / 2, column[i % 2]);
      }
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

  template <class T>
  HIPDNN_INLINE Pairs<T> load(const Task& task, int first_head, const Source& source) const {
    const bool is_split = task.pair < source.rotated_pairs && !rows.interleaved;
    const int first = is_split ? task.pair : 2 * task.pair;
    const int second = first + (is_split ? source.rotated_pairs : 1);
    Pairs<T> pairs{first_head, source.heads, {first, second}, source.columns, {}};
    const i64* stride = source.tensor.stride;
    const i64 row = task.entry * stride[0] + task.row * stride[2];
    pairs.each([&](T& value, int head, int column) {
      value = load_element<T>(source.tensor.data, source.type,
                              row + head * stride[1] + column * stride[3]);
    });
    return pairs;
  }

  template <class T>
  HIPDNN_INLINE void rotate(Pairs<T>& pairs, const Task& task, int position) const {
    const auto factor = [&](const TensorArg& table) {
      const i64 row = lesser(position, rows.positions - 1) * table.stride[2];
      return load_element<T>(table.data, task.rotary_type, row + task.pair * table.stride[3]);
    };
    const T cos = factor(rows.cos), sin = factor(rows.sin);
    HIPDNN_UNROLL
    for (T(&pair)[2] : pairs.at) {
      const T first = pair[0], second = pair[1];
      pair[0] = rotated(first, second, cos, sin, true);
      pair[1] = rotated(second, first, cos, sin, false);
    }
  }

  template <class T>
  HIPDNN_INLINE void rotate_queries(const Task& task, int first_head, DataType type) const {
    Pairs<T> pairs = load<T>(task, first_head,
                             {rows.q, type, args.heads_q, args.head_dim_qk, rows.rotated_pairs});
    const Owner owner = owner_of(task);
    if (owner.index < 0) return;
    if (task.pair < rows.rotated_pairs)
      rotate(pairs, task, cache_end(args, owner.batch) + (rows.queries_advance ? owner.index : 0));
    const i64* stride = args.q.stride;
    const i64 row = task.entry * stride[0] + task.row * stride[2];
    pairs.each([&](T value, int head, int column) {
      store_element(args.q.data, type, row + head * stride[1] + column, value);
    });
  }

  // A read clamps a bad index. A write is dropped, since it would land in another sequence.
  template <class T>
  HIPDNN_INLINE void append(const Task& task, int first_head, const Source& source,
                            const Cache& cache) const {
    Pairs<T> pairs = load<T>(task, first_head, source);
    const Owner owner = owner_of(task);
    const int b = owner.batch, position = cache_end(args, b) + owner.index;
    int entry = args.cache_batch_idx.present() ? args.cache_batch_idx.index_at(b) : b;
    if (owner.index < 0 || position >= args.length_limit_kv) return;
    if (u32(entry) >= u32(args.cache_entries)) return;
    const bool is_paged = cache.page_table.present();
    if (is_paged) entry = page_id(cache.page_table, entry, position / cache.paging.page_size);
    if (task.pair < source.rotated_pairs) rotate(pairs, task, position);
    if (is_paged && u32(entry) >= u32(cache.paging.pages)) return;

    const i64* stride = cache.tensor.stride;
    const i64 row =
        entry * stride[0] + (is_paged ? position % cache.paging.page_size : position) * stride[2];
    if (source.type != cache.type) {
      const int group = args.heads_q / source.heads;
      pairs.each([&](T& value, int head, int) {
        value /= cache.steps.read<T>(cache.descale, b, head * group);
      });
    }
    pairs.each([&](T value, int head, int column) {
      store_element(cache.tensor.data, cache.type, row + head * stride[1] + column * stride[3],
                    value);
    });
  }
};

}  // namespace hipdnn
