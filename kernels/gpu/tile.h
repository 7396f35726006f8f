// Tiles in a warp's registers and in a block's shared memory, and GEMMs over them. HALF and
// BFLOAT16 multiply on the tensor cores, where the GPU has them, and otherwise lane by lane in
// float. FLOAT and DOUBLE multiply at their own precision, lane by lane.
#pragma once

#include "gpu/numbers.h"

namespace hipdnn::gpu {

// Calls f(0) to f(kCount - 1), unrolled, so that arrays indexed by the argument stay in registers.
template <int kCount, class F>
HIPDNN_INLINE void repeat(F f) {
  HIPDNN_UNROLL
  for (int index = 0; index < kCount; ++index) f(index);
}

// How far a lane's element at[r][c] of a Tile is from its at[0][0]. It is the same in every lane.
HIPDNN_INLINE constexpr int row_step(int r) {
  return r / kLaneRows * kFragment + fragment_row(0, r % kLaneRows);
}
HIPDNN_INLINE constexpr int column_step(int c) {
  return c / kLaneColumns * kFragment + fragment_column(0, c % kLaneColumns);
}

// Which element of the matrix it is.
HIPDNN_INLINE int tile_row(int r) { return fragment_row(lane_index(), 0) + row_step(r); }
HIPDNN_INLINE int tile_column(int c) { return fragment_column(peer_index(), 0) + column_step(c); }

// A matrix spread over the registers of one warp. It starts as zeros.
template <class T, int kRows, int kColumns>
struct Tile {
  static_assert(kRows % kFragment == 0 && kColumns % kFragment == 0);
  static constexpr int kOwnRows = kRows / kFragment * kLaneRows;
  static constexpr int kOwnColumns = kColumns / kFragment * kLaneColumns;

  T at[kOwnRows][kOwnColumns] = {};

  // Calls f(r, c) for each of this lane's elements.
  template <class F>
  static HIPDNN_INLINE void for_each(F f) {
    HIPDNN_UNROLL
    for (int r = 0; r < kOwnRows; ++r) {
      HIPDNN_UNROLL
      for (int c = 0; c < kOwnColumns; ++c) f(r, c);
    }
  }

  HIPDNN_INLINE void scale(T factor) {
    for_each([&](int r, int c) { at[r][c] *= factor; });
  }

  HIPDNN_INLINE Fragment fragment(int m, int n) const {
    Fragment part;
    Tile<T, kFragment, kFragment>::for_each(
        [&](int r, int c) { part.at[r][c] = at[m * kLaneRows + r][n * kLaneColumns + c]; });
    return part;
  }

  HIPDNN_INLINE void set_fragment(int m, int n, const Fragment& part) {
    Tile<T, kFragment, kFragment>::for_each(
        [&](int r, int c) { at[m * kLaneRows + r][n * kLaneColumns + c] = part.at[r][c]; });
  }
};

// Combine what the lanes that share a row have found in their parts of it.
template <class T>
HIPDNN_INLINE T row_max(T own) {
  return team_max(own, kPeers, kPeerStride);
}
template <class T>
HIPDNN_INLINE T row_sum(T own) {
  return team_sum(own, kPeers, kPeerStride);
}

// A matrix in shared memory. One of its strides is 1.
template <DataType kType, int kRows, int kColumns, int kRowStride, int kColumnStride>
struct SharedView {
  static constexpr DataType type = kType;
  static constexpr int rows = kRows, columns = kColumns, row_stride = kRowStride;

  Stored<kType>* data;

  HIPDNN_INLINE Stored<kType>& operator()(int row, int column) const {
    return data[row * kRowStride + column * kColumnStride];
  }

  // The element that matches this lane's at[r][c] of a Tile.
  HIPDNN_INLINE Stored<kType>& own(int r, int c) const {
    return SharedView{&(*this)(tile_row(0), tile_column(0))}(row_step(r), column_step(c));
  }

  HIPDNN_INLINE auto transposed() const {
    return SharedView<kType, kColumns, kRows, kColumnStride, kRowStride>{data};
  }

  template <int kCount>
  HIPDNN_INLINE auto rows_from(int row) const {
    return SharedView<kType, kCount, kColumns, kRowStride, kColumnStride>{&(*this)(row, 0)};
  }

  template <int kCount>
  HIPDNN_INLINE auto columns_from(int column) const {
    return SharedView<kType, kRows, kCount, kRowStride, kColumnStride>{&(*this)(0, column)};
  }

  // Fragment (m, n) as one operand of a GEMM.
  template <Side kSide>
  HIPDNN_INLINE Operand operand(int m, int n) const {
    constexpr int kOuterStride = kSide == Side::left ? kRowStride : kColumnStride;
    constexpr int kDepthStride = kSide == Side::left ? kColumnStride : kRowStride;
    return load_operand<kSide, kOuterStride, kDepthStride>(&(*this)(m * kFragment, n * kFragment));
  }
};

// Memory moves in chunks of this many bytes.
constexpr int kChunkBytes = 16;

// Row-major storage. One spare chunk in each row spreads a column over the banks. Unlike a swizzle
// it suits any width, and leaves every address a constant away from the lane's first.
// A tile that a specialisation leaves unused takes one chunk.
template <DataType kType, int kRows, int kColumns, bool kUsed = true>
struct alignas(kChunkBytes) SharedTile {
  static constexpr int kStride = kColumns + kChunkBytes / sizeof(Stored<kType>);

  Stored<kType> data[kUsed ? kRows * kStride : 1];

  HIPDNN_INLINE auto view() { return SharedView<kType, kRows, kColumns, kStride, 1>{data}; }
};

// Rounds a warp's tile to the view's type.
template <class View, class T, int kRows, int kColumns>
HIPDNN_INLINE void store(View to, const Tile<T, kRows, kColumns>& tile) {
  static_assert(View::rows == kRows && View::columns == kColumns);
  constexpr bool kInPairs = kIs16Bit<View::type> && fragment_column(0, 1) == 1;
  tile.for_each([&](int r, int c) {
    auto& element = to.own(r, c);
    if constexpr (!kInPairs) {
      element = from_real<View::type>(tile.at[r][c]);
    } else if (c % 2 == 0) {
      reinterpret_cast<u32&>(element) = pack<View::type>(tile.at[r][c], tile.at[r][c + 1]);
    }
  });
}

template <DataType kType>
constexpr bool kOnTensorCores = (kType == DataType::HALF && kHasHalfTensorCores) ||
                                (kType == DataType::BFLOAT16 && kHasBfloat16TensorCores);

// An operand's element, as a lane multiplies it.
template <DataType kType>
HIPDNN_INLINE auto widened(Stored<kType> element) {
  if constexpr (kIs16Bit<kType>) {
    return to_real<float, kType>(element);
  } else {
    return element;
  }
}

// accumulator += A b on the tensor cores, where left(m, k) gives A's operands.
template <int kRows, int kColumns, class Left, class View>
HIPDNN_INLINE void multiply_operands(Tile<float, kRows, kColumns>& accumulator, Left left, View b) {
  HIPDNN_UNROLL
  for (int k = 0; k < View::rows / kFragment; ++k) {
    Operand a[kRows / kFragment];
    HIPDNN_UNROLL
    for (int m = 0; m < kRows / kFragment; ++m) a[m] = left(m, k);
    HIPDNN_UNROLL
    for (int n = 0; n < kColumns / kFragment; ++n) {
      const Operand right = b.template operand<Side::right>(k, n);
      HIPDNN_UNROLL
      for (int m = 0; m < kRows / kFragment; ++m) {
        Fragment part = accumulator.fragment(m, n);
        multiply_add<View::type>(part, a[m], right);
        accumulator.set_fragment(m, n, part);
      }
    }
  }
}

// accumulator += a b, with both operands in shared memory.
template <class T, int kRows, int kColumns, class ViewA, class ViewB>
HIPDNN_INLINE void multiply_add(Tile<T, kRows, kColumns>& accumulator, ViewA a, ViewB b) {
  static_assert(ViewA::rows == kRows && ViewA::columns == ViewB::rows &&
                ViewB::columns == kColumns && ViewA::type == ViewB::type);
  if constexpr (kOnTensorCores<ViewB::type>) {
    multiply_operands(
        accumulator, [&](int m, int k) { return a.template operand<Side::left>(m, k); }, b);
  } else {
    constexpr int kStep = kChunkBytes / sizeof(T);
    HIPDNN_NO_UNROLL
    for (int first = 0; first < ViewB::rows; first += kStep) {
      const ViewA left{&a(tile_row(0), first)};
      const ViewB right{&b(first, tile_column(0))};
      accumulator.for_each([&](int r, int c) {
        repeat<kStep>([&](int k) {
          accumulator.at[r][c] += widened<ViewA::type>(left(row_step(r), k)) *
                                  widened<ViewB::type>(right(k, column_step(c)));
        });
      });
    }
  }
}

// accumulator += a b, with `a` in registers. It is rounded to b's type first.
template <class T, int kRows, int kColumns, int kDepth, class View>
HIPDNN_INLINE void multiply_add(Tile<T, kRows, kColumns>& accumulator,
                                const Tile<T, kRows, kDepth>& a, View b) {
  static_assert(View::rows == kDepth && View::columns == kColumns);
  using Left = Tile<T, kRows, kDepth>;
  if constexpr (kOnTensorCores<View::type>) {
    multiply_operands(
        accumulator, [&](int m, int k) { return to_operand<View::type>(a.fragment(m, k)); }, b);
  } else {
    HIPDNN_NO_UNROLL
    for (int peer = 0; peer < kPeers; ++peer) {
      const int lane = lane_index() + (peer - peer_index()) * kPeerStride;
      const View right{&b(fragment_column(peer, 0), tile_column(0))};
      repeat<Left::kOwnColumns>([&](int k) {
        T column[Left::kOwnRows];
        repeat<Left::kOwnRows>([&](int r) {
          column[r] = shuffle(a.at[r][k], lane);
          if constexpr (kIs16Bit<View::type>)
            column[r] = widened<View::type>(from_real<View::type>(column[r]));
        });
        accumulator.for_each([&](int r, int c) {
          accumulator.at[r][c] +=
              column[r] * widened<View::type>(right(column_step(k), column_step(c)));
        });
#if defined(__AMDGCN__)
        // LLVM would load and widen the elements of every step first, and spill them.
        if constexpr (kIs16Bit<View::type>)
          accumulator.for_each([&](int r, int c) {
            asm volatile("" : "+v"(accumulator.at[r][c]) : : "memory");
          });
#endif
      });
    }
  }
}

// How `warps` warps share a GEMM of m x n fragments: as a grid of this many rows and columns,
// chosen for the least work in each. Warps beyond the grid stay idle.
struct WarpGrid {
  int rows, columns;

  static HIPDNN_INLINE constexpr WarpGrid of(int warps, int m, int n) {
    WarpGrid best{1, 1};
    for (int rows = 1; rows <= warps; ++rows) {
      for (int columns = 1; rows * columns <= warps; ++columns) {
        if (m % rows != 0 || n % columns != 0) continue;
        if ((m / rows + 1) * (n / columns + 1) < (m / best.rows + 1) * (n / best.columns + 1)) {
          best = {rows, columns};
        }
      }
    }
    return best;
  }
};

}  // namespace hipdnn::gpu
