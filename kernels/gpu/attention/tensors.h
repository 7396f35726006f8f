// The names that every attention kernel takes from its Config, and attention's tensors as matrices.
#pragma once

#include "gpu/attention/launch.h"
#include "gpu/matrix.h"

namespace hipdnn::gpu {

constexpr u32 kFeatures = Config::features;
template <u32 kAnyOf>
constexpr bool kHas = (kFeatures & kAnyOf) != 0;

// GEMMs take kOperand operands, and have Real accumulators.
constexpr DataType kOperand = Config::operand_type;
constexpr DataType kReal = kOperand == DataType::DOUBLE ? DataType::DOUBLE : DataType::FLOAT;
using Real = Stored<kReal>;

constexpr int kThreads = Config::warps * kLanes;
constexpr int kBlockM = Config::block_m, kBlockN = Config::block_n;  // queries, keys
constexpr int kWidthQk = Config::width_qk, kWidthV = Config::width_v;

// The warps split a block's rows. With wide heads, several have the same rows and split the
// columns.
constexpr int kColumnSplits = Config::column_splits, kRowGroups = Config::warps / kColumnSplits;

HIPDNN_INLINE int row_group() { return u32(warp_index()) / kColumnSplits; }
HIPDNN_INLINE int column_split() { return u32(warp_index()) % kColumnSplits; }

template <class View>
HIPDNN_INLINE auto own_rows(View view) {
  constexpr int kCount = View::rows / kRowGroups;
  return view.template rows_from<kCount>(row_group() * kCount);
}

template <class View>
HIPDNN_INLINE auto own_columns(View view) {
  constexpr int kCount = View::columns / kColumnSplits;
  return view.template columns_from<kCount>(column_split() * kCount);
}

// A block's tile of queries or of keys. A packed batch has one line of tiles for each head.
struct OwnTile {
  Sequence sequence;
  int row;
  bool is_empty;  // past the end of a packed sequence there is not even padding to write

  // Each token has `token_rows` rows.
  static HIPDNN_INLINE OwnTile of(const AttentionArgs& args, bool of_keys, int batch, int tile,
                                  int rows, int token_rows = 1) {
    TilePlace place{batch, tile * rows};
    if constexpr (kHas<kPacked>) {
      place = TilePlace::of_packed(of_keys ? args.starts_kv : args.starts_q,
                                   of_keys ? args.tokens_kv : args.tokens_q, args.batch, tile, rows,
                                   token_rows);
      place = {uniform(place.batch), uniform(place.row)};
    }
    const Sequence sequence = Sequence::of<kFeatures>(args, place.batch);
    const int length = of_keys ? sequence.kv.length : sequence.q.length;
    return {sequence, place.row, kHas<kPacked> && place.row >= length * token_rows};
  }
};

// The rows of one head of one batch entry. `columns` is its head dim.
template <DataType kType>
HIPDNN_INLINE Matrix<kType> head_matrix(const TensorArg& tensor, const Rows& rows, int head,
                                        int columns) {
  return Matrix<kType>::of(tensor.data, rows.offset<kFeatures>(tensor, head), {tensor.stride[2]},
                           tensor.stride[2], tensor.stride[3], rows.length, columns);
}

// The same for an output, which includes its padding rows.
template <DataType kType>
HIPDNN_INLINE Matrix<kType> output_matrix(const TensorArg& tensor, const TensorArg& starts,
                                          const Rows& rows, int longest, int head, int columns) {
  return head_matrix<kType>(tensor, rows, head, columns)
      .only_rows(0, rows_written(tensor, starts, rows, longest));
}

// A block's query rows. They interleave `pack` consecutive heads; outside decoding there is one.
struct PackedHeads {
  int first, count;

  HIPDNN_INLINE int pack() const { return Config::splits_keys ? count : 1; }
  HIPDNN_INLINE int query(int row) const { return u32(row) / pack(); }
  HIPDNN_INLINE int head(int row) const { return first + u32(row) % pack(); }

  struct RowOffset {
    u32 pack;
    i64 head_stride, query_stride;
    HIPDNN_INLINE i64 operator()(int row) const {
      return row % pack * head_stride + row / pack * query_stride;
    }
  };

  // These heads of a tensor, given the offset of the first one.
  template <DataType kType>
  HIPDNN_INLINE auto matrix(const TensorArg& tensor, i64 offset, int queries, int columns) const {
    const i64* stride = tensor.stride;
    if constexpr (Config::splits_keys) {
      return Matrix<kType, RowOffset>::of(tensor.data, offset, {u32(count), stride[1], stride[2]},
                                          stride[1] | stride[2], stride[3], queries * count,
                                          columns);
    } else {
      return Matrix<kType>::of(tensor.data, offset, {stride[2]}, stride[2], stride[3], queries,
                               columns);
    }
  }
};

// One split of a head's accumulators, from (row, column) on.
HIPDNN_INLINE LaneOrderSums sums_at(const GradientSums& sums, const Rows& rows, int head, int split,
                                    int row, int column) {
  const i64 first = sums.space.first_row(rows, head * sums.splits + split) + row;
  return {sums.data + first * sums.columns + column, sums.columns, rows.length - row};
}

// Where a warp's tile lies within its block's, if it has one.
struct WarpPlace {
  int row, column;
  bool exists;
};

// Results leave through shared memory, so that their stores are wide. This overwrites all of it.
template <int kBlockRows, int kBlockColumns, DataType kType, int kRows, int kColumns>
HIPDNN_INLINE void write_warp_tiles(const Matrix<kType>& to, int row, int column,
                                    const Tile<Real, kRows, kColumns>& own, WarpPlace place) {
  using Staging = SharedTile<kType == kOperand ? kOperand : kReal, kBlockRows, kBlockColumns>;
  auto& staging = shared_memory<Staging, Config::shared_bytes>();
  barrier();  // every warp is done with the old contents
  if (place.exists) {
    const auto rows = staging.view().template rows_from<kRows>(place.row);
    store(rows.template columns_from<kColumns>(place.column), own);
  }
  barrier();
  store<kThreads>(to, row, column, staging);
}

// The same for a warp's own rows and columns.
template <DataType kType, int kRows, int kColumns>
HIPDNN_INLINE void write_rows(const Matrix<kType>& to, int row, int column,
                              const Tile<Real, kRows, kColumns>& own) {
  write_warp_tiles<kRows * kRowGroups, kColumns * kColumnSplits>(
      to, row, column, own, {row_group() * kRows, column_split() * kColumns, true});
}

}  // namespace hipdnn::gpu
