// Where the rows of attention's tensors lie, whether they are padded, packed, ragged or paged.
#pragma once

#include "cpu/attention/kernels.h"
#include "cpu/convert.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

HIPDNN_INLINE int size_of(Range range) { return range.end - range.begin; }
HIPDNN_INLINE bool is_empty(Range range) { return range.end <= range.begin; }

HIPDNN_INLINE Range intersection(Range a, Range b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

// Piece `index` of [0, total), cut into pieces of `size`.
HIPDNN_INLINE Range piece(int index, int size, int total) {
  return {index * size, lesser((index + 1) * size, total)};
}

// The rows of one head of one batch entry, in a tensor with a row for each query or key.
class HeadRows {
 public:
  HeadRows(const TensorArg& tensor, const Rows& rows, int head)
      : HeadRows(tensor.data, tensor.type, rows.offset(tensor, head), tensor.stride[2],
                 tensor.stride[3]) {}

  template <class T>
  explicit HeadRows(Matrix<T> matrix) : HeadRows(matrix.data, kTypeOf<T>, 0, matrix.stride, 1) {}

  TensorRow operator()(int row) const {
    return {first_.data, first_.type, first_.offset + row * row_stride_, first_.stride};
  }

 private:
  HeadRows(void* data, DataType type, i64 offset, i64 row_stride, i64 column_stride)
      : first_{data, type, offset, column_stride}, row_stride_(row_stride) {}

  TensorRow first_;
  i64 row_stride_;
};

// The rows of K or V that a query head reads.
class KeyRows {
 public:
  static KeyRows of_k(const AttentionArgs& args, const Rows& rows, int query_head) {
    return {args.k, args.page_table_k, args.paging_k, rows,
            query_head / (args.heads_q / args.heads_k)};
  }

  static KeyRows of_v(const AttentionArgs& args, const Rows& rows, int query_head) {
    return {args.v, args.page_table_v, args.paging_v, rows,
            query_head / (args.heads_q / args.heads_v)};
  }

  int length() const { return rows_.length; }

  HIPDNN_INLINE TensorRow operator()(int key) const {
    if (!table_.present()) return unpaged_(key);
    return {tensor_.data, tensor_.type,
            paged_offset(tensor_, table_, paging_, rows_.batch, head_, rows_.start + key),
            tensor_.stride[3]};
  }

  template <class T>
  void read(Matrix<T> to, Range keys, int head_dim) const {
    for (int j = keys.begin; j < keys.end; ++j) {
      if (j + kRowsAhead < length()) prefetch_row((*this)(j + kRowsAhead), head_dim);
      read_row(to[j - keys.begin], (*this)(j), head_dim);
    }
  }

  template <class T>
  void read_as_columns(Matrix<T> to, Range keys, int head_dim, Matrix<T> staging) const {
    read_transposed(to, size_of(keys), head_dim, staging,
                    [&](int r) { return (*this)(keys.begin + r); });
  }

 private:
  KeyRows(const TensorArg& tensor, const TensorArg& table, Paging paging, const Rows& rows,
          int head)
      : tensor_(tensor),
        table_(table),
        paging_(paging),
        rows_(rows),
        head_(head),
        unpaged_(tensor, rows, head) {}

  const TensorArg &tensor_, &table_;
  Paging paging_;
  Rows rows_;
  int head_;
  HeadRows unpaged_;
};

// A row of scores.
struct Query {
  int head, index;
};

// From a key onward, a row of a tensor shaped like the scores: a bias, a mask or their like.
HIPDNN_INLINE TensorRow score_row(const TensorArg& tensor, int batch, Query query, int key) {
  const i64* const stride = tensor.stride;
  return {tensor.data, tensor.type,
          batch * stride[0] + query.head * stride[1] + query.index * stride[2] + key * stride[3],
          stride[3]};
}

// A head's element of the sink or of its gradient.
HIPDNN_INLINE TensorRow head_element(const TensorArg& tensor, int head) {
  return {tensor.data, tensor.type, head * tensor.stride[1], 0};
}

template <class T>
T value_of(const ScalarArg& scalar) {
  return scalar.data ? read_element<T>({const_cast<void*>(scalar.data), scalar.type, 0, 0})
                     : T(scalar.real);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
