// The GEMMs of attention. With Config::in_tf32_parts a FLOAT value is the sum of a high and a low
// part, and the tensor cores find a b at full precision as
//
//   a_high b_high + (a_low b_high + a_high b_low)
//
// They round a sum towards zero, so each span of the depth starts from zero. With kMirrored, a
// result has the bits of the transposed GEMM's.
#pragma once

#include "gpu/attention/tensors.h"

namespace hipdnn::gpu {

constexpr int kSpan = 32;

#if defined(__CUDA_ARCH__)
// The tensor cores drop a value's last 13 bits, and growing it by half of that rounds it. A high
// part is infinite or NaN exactly if the value is, and its low part is then NaN. Truncating is
// cheaper, but would make infinity of a NaN that has only low bits.
template <int kCount>
struct Tf32Parts {
  u32 high[kCount], low[kCount];

  template <class Value>
  HIPDNN_INLINE explicit Tf32Parts(Value value) {
    repeat<kCount>([&](int i) {
      high[i] = bits_as<u32>(ptx::multiply_towards_zero(value(i), 0x1.0017p0f));
      low[i] = bits_as<u32>(value(i) - bits_as<float>(high[i] & ~0x1fffu));
    });
  }
};

// accumulator += a b over one span. A lane has two terms of every eight, and their order is free:
// left(r, k) is its term k of its row r, and right(k, n) that of its column among the nth eight.
template <int kDepth, bool kMirrored, int kColumns, class Left, class Right>
HIPDNN_INLINE void add_span(Tile<float, kFragment, kColumns>& accumulator, Left left, Right right) {
  const auto a_at = [&](int step) {
    return Tf32Parts<4>([&](int i) { return left(i % 2, 2 * step + i / 2); });
  };
  repeat<kColumns / 8>([&](int n) {
    const auto b_at = [&](int step) {
      return Tf32Parts<2>([&](int i) { return right(2 * step + i, n); });
    };
    float sums[4] = {};
    const auto add = [&](const u32(&a)[4], const u32(&b)[2]) {
      ptx::mma_tf32(sums, a, b[0], b[1]);
    };
    repeat<kDepth / 8>([&](int step) {
      const auto a = a_at(step);
      const auto b = b_at(step);
      if (kMirrored) add(a.high, b.low);
      add(a.low, b.high);
      if (!kMirrored) add(a.high, b.low);
    });
    // The high parts alone make a result infinite or NaN.
    repeat<4>([&](int i) { sums[i] = max(sums[i], -0x1p127f); });
    repeat<kDepth / 8>([&](int step) { add(a_at(step).high, b_at(step).high); });
    repeat<4>([&](int i) { accumulator.at[i / 2][2 * n + i % 2] += sums[i]; });
  });
}

// A lane's term k is at this depth, in the order of an accumulator's columns.
HIPDNN_INLINE constexpr int depth_of_term(int k) { return k / 2 * 8 + k % 2; }

template <bool kMirrored, int kColumns, class ViewA, class ViewB>
HIPDNN_INLINE void add_in_parts(Tile<float, kFragment, kColumns>& accumulator, ViewA a, ViewB b) {
  constexpr int kDepth = lesser(ViewB::rows, kSpan);
  // Where the depth is contiguous, a lane takes a run of it. That spreads the lanes over the banks.
  constexpr bool kInRuns = ViewB::row_stride == 1;
  const auto depth = [](int k) { return kInRuns ? k : depth_of_term(k); };
#pragma unroll 2
  for (int span = 0; span < ViewB::rows; span += kDepth) {
    const int first = span + peer_index() * (kInRuns ? kDepth / kPeers : 2);
    const ViewA left{&a(lane_index() / kPeers, first)};
    const ViewB right{&b(first, lane_index() / kPeers)};
    add_span<kDepth, kMirrored>(
        accumulator, [&](int r, int k) { return left(8 * r, depth(k)); },
        [&](int k, int n) { return right(depth(k), 8 * n); });
  }
}

template <bool kMirrored, int kColumns, int kDepth, class View>
HIPDNN_INLINE void add_in_parts(Tile<float, kFragment, kColumns>& accumulator,
                                const Tile<float, kFragment, kDepth>& a, View b) {
  static_assert(kDepth <= kSpan);
  const View right{&b(2 * peer_index(), lane_index() / kPeers)};
  add_span<kDepth, kMirrored>(
      accumulator, [&](int r, int k) { return a.at[r][k]; },
      [&](int k, int n) { return right(depth_of_term(k), 8 * n); });
}
#endif

// accumulator += a b, as multiply_add.
template <bool kMirrored = false, class Accumulator, class A, class B>
HIPDNN_INLINE void add_product(Accumulator& accumulator, const A& a, B b) {
  if constexpr (Config::in_tf32_parts) {
    add_in_parts<kMirrored>(accumulator, a, b);
  } else {
    multiply_add(accumulator, a, b);
  }
}

// scores += a b^T, of this warp's rows of a and its columns of both.
template <bool kMirrored = false, class Scores, class A, class B>
HIPDNN_INLINE void add_dot_products(Scores& scores, A& a, B& b) {
  add_product<kMirrored>(scores, own_columns(own_rows(a.view())),
                         own_columns(b.view()).transposed());
}

// Where the warps that split the columns add up their dot products.
template <class Scores, bool kUsed = (kColumnSplits > 1)>
struct alignas(kChunkBytes) SplitScores {
  static constexpr int kOwnColumns = Scores::kOwnColumns;
  Real at[kUsed ? Config::warps * Scores::kOwnRows * kOwnColumns * kLanes : 1];

  HIPDNN_INLINE Real& element(int warp, int r, int c) {
    const int index = (warp * Scores::kOwnRows + r) * kOwnColumns + c;
    return at[(index / 4 * kLanes + lane_index()) * 4 + index % 4];
  }

  HIPDNN_INLINE void put(const Scores& own) {
    if constexpr (kUsed)
      own.for_each([&](int r, int c) { element(warp_index(), r, c) = own.at[r][c]; });
  }

  // Call it after a barrier that follows put(). Every warp gets the same bits.
  HIPDNN_INLINE void take(Scores& sums) {
    repeat<kUsed ? kColumnSplits : 0>([&](int split) {
      sums.for_each([&](int r, int c) {
        const Real term = element(row_group() * kColumnSplits + split, r, c);
        sums.at[r][c] = split == 0 ? term : sums.at[r][c] + term;
      });
    });
  }
};

}  // namespace hipdnn::gpu
