// With channels last, the channels of a group lie together. These turn one pixel from that order
// into a row for each channel, with a group in each lane, and back. They work on whole vectors.
#pragma once

#include "cpu/matrix.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

HIPDNN_INLINE bool can_shuffle(int channels) {
  return channels == 2 || channels == 4 || channels == 8;
}

// Shuffles the lanes of the vectors as a deck of cards, which transposes a matrix of kRows rows.
template <int kRows, int kCount, class V>
HIPDNN_INLINE void riffle(V (&vectors)[kCount]) {
  constexpr int kWidth = kLanes<LaneOf<V>>;
  constexpr std::make_integer_sequence<int, kWidth> kAll;
  V next[kCount];
  HIPDNN_UNROLL
  for (int v = 0; v < kCount / 2; ++v) {
    next[2 * v] = interleave<kWidth, 1, 0>(vectors[v], vectors[v + kCount / 2], kAll);
    next[2 * v + 1] = interleave<kWidth, 1, 1>(vectors[v], vectors[v + kCount / 2], kAll);
  }
  if constexpr (kRows > 2) riffle<kRows / 2>(next);
  HIPDNN_UNROLL
  for (int v = 0; v < kCount; ++v) vectors[v] = next[v];
}

enum class Shuffle { kToRows, kToPixel };

template <Shuffle kWay, int kChannels = 8, class T>
HIPDNN_INLINE void shuffle_pixel(Matrix<T> rows, T* pixel, int groups, int channels) {
  if constexpr (kChannels > 2) {
    if (channels < kChannels)
      return shuffle_pixel<kWay, kChannels / 2>(rows, pixel, groups, channels);
  }
  constexpr bool kToRows = kWay == Shuffle::kToRows;
  for (int g = 0; g < groups; g += kLanes<T>) {
    const Matrix<T> apart = rows.from(0, g), together{pixel + g * kChannels, kLanes<T>};
    Vector<T> vectors[kChannels];
    HIPDNN_UNROLL
    for (int c = 0; c < kChannels; ++c) vectors[c] = load((kToRows ? together : apart)[c]);
    riffle<kToRows ? kLanes<T> : kChannels>(vectors);
    HIPDNN_UNROLL
    for (int c = 0; c < kChannels; ++c) store((kToRows ? apart : together)[c], vectors[c]);
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
