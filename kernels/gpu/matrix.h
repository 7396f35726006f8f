// Matrices in global memory, and the copies between them and tiles. A copy moves whole chunks when
// the matrix allows it, and single elements otherwise, so any strides and alignment work.
#pragma once

#include "gpu/tile.h"

namespace hipdnn::gpu {

// The usual rule for where a row starts. Any other functor from a row to an offset will do.
struct EvenRows {
  i64 stride;
  HIPDNN_INLINE i64 operator()(int row) const { return row * stride; }
};

template <class RowOffset>
constexpr bool kIsEven = false;
template <>
constexpr bool kIsEven<EvenRows> = true;

template <DataType kType, int kCount>
struct alignas(lesser<int>(kChunkBytes, kCount * sizeof(Stored<kType>))) Elements {
  Stored<kType> at[kCount];
};

// Only rows first_row to end_row - 1 and columns below `columns` exist. The rest read as zeros and
// are never touched.
template <DataType kType, class RowOffset = EvenRows>
struct Matrix {
  static constexpr int kChunk = kChunkBytes / sizeof(Stored<kType>);

  Stored<kType>* data;
  RowOffset row_offset;
  i64 column_stride;
  int first_row, end_row, columns;
  bool aligned;  // rows are contiguous, and each starts on a chunk boundary

  // `row_strides` is the bitwise or of every stride that `row_offset` uses.
  static HIPDNN_INLINE Matrix of(void* base, i64 offset, RowOffset row_offset, i64 row_strides,
                                 i64 column_stride, int rows, int columns) {
    Stored<kType>* data = static_cast<Stored<kType>*>(base) + offset;
    const bool aligned = reinterpret_cast<u64>(data) % kChunkBytes == 0 &&
                         u64(row_strides) % kChunk == 0 && column_stride == 1;
    return {data, row_offset, column_stride, 0, rows, columns, aligned};
  }

  HIPDNN_INLINE Matrix only_rows(int begin, int end) const {
    return {data, row_offset, column_stride, begin, greater(begin, end), columns, aligned};
  }

  HIPDNN_INLINE bool has_row(int row) const {
    return u32(row - first_row) < u32(end_row - first_row);
  }

  // `column` is a multiple of kCount.
  template <int kCount>
  HIPDNN_INLINE Elements<kType, kCount> read(int row, int column) const {
    if (aligned && has_row(row) && column + kCount <= columns) {
      const auto& whole =
          reinterpret_cast<const Elements<kType, kCount>&>(data[row_offset(row) + column]);
      Elements<kType, kCount> elements;
      repeat<kCount>([&](int c) { elements.at[c] = whole.at[c]; });
      return elements;
    }
    return gather<kCount>(row, column);
  }

  // The same, element by element.
  template <int kCount>
  HIPDNN_INLINE Elements<kType, kCount> gather(int row, int column) const {
    const int count = has_row(row) ? columns - column : 0;
    const Stored<kType>* from = data + (count > 0 ? row_offset(row) : 0) + column * column_stride;
    Elements<kType, kCount> elements;
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c, from += column_stride) elements.at[c] = c < count ? *from : 0;
    return elements;
  }
};

// A copy to shared memory that changes the type, and so goes through registers.
template <DataType kTo, DataType kFrom>
struct Conversion {
  static constexpr int kCount = Matrix<kTo>::kChunk;

  Elements<kFrom, kCount> elements;
  void* shared;

  HIPDNN_INLINE void commit() const {
    if constexpr (kIs16Bit<kTo> && kTo != kFrom) {
      Elements<DataType::INT32, kCount / 2> pairs;
      repeat<kCount / 2>([&](int e) {
        pairs.at[e] = convert_pair<kTo, kFrom>(elements.at[2 * e], elements.at[2 * e + 1]);
      });
      *static_cast<decltype(pairs)*>(shared) = pairs;
    } else {
      Elements<kTo, kCount> converted;
      repeat<kCount>([&](int e) { converted.at[e] = convert<kTo, kFrom>(elements.at[e]); });
      *static_cast<decltype(converted)*>(shared) = converted;
    }
  }
};

// Starts to fill one chunk of a tile from aligned elements, or with zeros.
template <DataType kTo, DataType kFrom>
HIPDNN_INLINE auto start_chunk(Stored<kTo>* shared, const Stored<kFrom>* global, bool valid) {
  if constexpr (kTo == kFrom) {
    return start_copy(shared, global, valid);
  } else {
    // Choosing between whole words spares taking FP8 apart and putting it together again.
    using Source = Elements<kFrom, Matrix<kTo>::kChunk>;
    using Words = Choose<sizeof(Source) == 8, u64, Source>;
    const Words words = valid ? *reinterpret_cast<const Words*>(global) : Words{};
    return Conversion<kTo, kFrom>{bits_as<Source>(words), shared};
  }
}

// Starts the copy of whole chunks from rows that all exist. Up to eight neighbouring threads take
// one row.
template <int kThreads, class View, DataType kFrom, class RowOffset>
HIPDNN_INLINE void load_whole_rows(View tile, const Matrix<kFrom, RowOffset>& from, int row,
                                   int column) {
  constexpr DataType kType = View::type;
  constexpr int kChunk = Matrix<kType>::kChunk, kRowChunks = View::columns / kChunk;
  constexpr int kRowThreads = lesser(8, kRowChunks & -kRowChunks);
  constexpr int kPassRows = kThreads / kRowThreads;
  constexpr int kPasses = ceil_div(View::rows, kPassRows), kSteps = kRowChunks / kRowThreads;
  const int own_row = u32(thread_index()) / kRowThreads;
  const int member = u32(thread_index()) % kRowThreads, own_column = member * kChunk;
  const View target{&tile(own_row, own_column)};
  const auto has_pass = [&](int pass) {
    return View::rows % kPassRows == 0 || own_row + pass * kPassRows < View::rows;
  };

  Choose<kType == kFrom, Copy, Conversion<kType, kFrom>> copies[kPasses][kSteps];
  const Stored<kFrom>* corner = from.data + (column + own_column);
  const Stored<kFrom>* source = nullptr;
  i64 found = 0;
  repeat<kPasses>([&](int pass) {
    const int r = pass * kPassRows;
    if constexpr (kIsEven<RowOffset>) {
      source =
          pass == 0 ? corner + from.row_offset(row + own_row) : source + from.row_offset(kPassRows);
    } else {
      // Finding a row may take a division and a table, so each neighbour finds another pass's.
      if (pass % kRowThreads == 0) {
        found = from.row_offset(row + lesser(own_row + r + member * kPassRows, View::rows - 1));
      }
      source = corner + shuffle(found, lane_index() - member + pass % kRowThreads);
    }
    if (!has_pass(pass)) return;
    repeat<kSteps>([&](int step) {
      const int c = step * kRowThreads * kChunk;
      copies[pass][step] = start_chunk<kType, kFrom>(&target(r, c), source + c,
                                                     column + own_column + c < from.columns);
    });
  });
  repeat<kPasses>([&](int pass) {
    if (has_pass(pass)) repeat<kSteps>([&](int step) { copies[pass][step].commit(); });
  });
}

// The block starts to fill `tile` from the part of a matrix whose corner is (row, column). The tile
// is ready after finish_loads().
template <int kThreads, DataType kType, int kRows, int kColumns, bool kUsed, DataType kFrom,
          class RowOffset>
HIPDNN_INLINE void load(SharedTile<kType, kRows, kColumns, kUsed>& tile,
                        const Matrix<kFrom, RowOffset>& from, int row, int column) {
  constexpr int kChunk = Matrix<kType>::kChunk, kRowChunks = kColumns / kChunk;
  const bool in_chunks =
      from.aligned && (from.columns % kChunk == 0 || column + kColumns <= from.columns);
  if (in_chunks && from.first_row <= row && row + kRows <= from.end_row) {
    return load_whole_rows<kThreads>(tile.view(), from, row, column);
  }
  HIPDNN_NO_UNROLL
  for (u32 chunk = thread_index(); chunk < kRows * kRowChunks; chunk += kThreads) {
    const int r = chunk / kRowChunks, c = chunk % kRowChunks * kChunk;
    Stored<kType>* target = &tile.view()(r, c);
    if (in_chunks) {
      const bool exists = from.has_row(row + r) && column + c < from.columns;
      const i64 offset = exists ? from.row_offset(row + r) + column + c : 0;
      start_chunk<kType, kFrom>(target, from.data + offset, exists).commit();
    } else {
      Conversion<kType, kFrom>{from.template gather<kChunk>(row + r, column + c), target}.commit();
    }
  }
}

// Waits for every load that the block has started. It is a barrier too.
HIPDNN_INLINE void finish_loads() {
  wait_for_copies();
  barrier();
}

// The block writes `tile` to the part of a matrix whose corner is (row, column).
template <int kThreads, DataType kTo, class RowOffset, DataType kType, int kRows, int kColumns>
HIPDNN_INLINE void store(const Matrix<kTo, RowOffset>& to, int row, int column,
                         SharedTile<kType, kRows, kColumns>& tile) {
  constexpr int kChunk = Matrix<kType>::kChunk, kRowChunks = kColumns / kChunk;
  using Chunk = Elements<kType, kChunk>;
  if (kType == kTo && to.aligned && to.columns % kChunk == 0) {
    for (u32 chunk = thread_index(); chunk < kRows * kRowChunks; chunk += kThreads) {
      const int r = chunk / kRowChunks, c = chunk % kRowChunks * kChunk;
      if (!to.has_row(row + r) || column + c >= to.columns) continue;
      reinterpret_cast<Chunk&>(to.data[to.row_offset(row + r) + column + c]) =
          reinterpret_cast<const Chunk&>(tile.view()(r, c));
    }
    return;
  }
  HIPDNN_NO_UNROLL
  for (u32 element = thread_index(); element < kRows * kColumns; element += kThreads) {
    const int r = element / kColumns, c = element % kColumns;
    if (!to.has_row(row + r) || column + c >= to.columns) continue;
    to.data[to.row_offset(row + r) + (column + c) * to.column_stride] =
        convert<kTo, kType>(tile.view()(r, c));
  }
}

// Sums that many blocks add to are kept in lane order: within each fragment's part of a row, one
// lane's columns lie together, so that it adds them with one instruction. Rows are `stride` apart,
// and only the first `rows` exist.
struct LaneOrderSums {
  using Four = Elements<DataType::FLOAT, 4>;

  float* corner;
  int stride, rows;

  // Calls f(address, first of four values) for this lane's part of `tile`.
  template <class AnyTile, class F>
  HIPDNN_INLINE void for_each_four(AnyTile& tile, F f) const {
    repeat<AnyTile::kOwnRows>([&](int r) {
      if (tile_row(r) >= rows) return;
      float* first = corner + (tile_row(r) * stride + peer_index() * kLaneColumns);
      repeat<AnyTile::kOwnColumns / 4>([&](int run) {
        const int c = 4 * run, offset = c / kLaneColumns * kFragment + c % kLaneColumns;
        f(reinterpret_cast<Four*>(first + offset), &tile.at[r][c]);
      });
    });
  }

  template <class T>
  static HIPDNN_INLINE Four four(const T* values) {
    return {{float(values[0]), float(values[1]), float(values[2]), float(values[3])}};
  }

  template <class AnyTile>
  HIPDNN_INLINE void add_atomically(const AnyTile& tile) const {
    for_each_four(tile, [](Four* to, const auto* values) { atomic_add4(to->at, four(values).at); });
  }

  template <class AnyTile>
  HIPDNN_INLINE void write(const AnyTile& tile) const {
    for_each_four(tile, [](Four* to, const auto* values) { *to = four(values); });
  }

  template <class AnyTile>
  HIPDNN_INLINE void add_to(AnyTile& tile) const {
    for_each_four(tile, [](const Four* from, auto* values) {
      const Four sums = *from;
      repeat<4>([&](int e) { values[e] += sums.at[e]; });
    });
  }
};

}  // namespace hipdnn::gpu
