// Backward finds P = exp(S - stats). A large `stats` is too coarse for that: beside a bias of -1e9,
// float32 has no bits left for the logarithm of the number of keys. For such a row, backward finds
// the maximum and the sum again, from the same scores that it differentiates, and keeps them apart.
#pragma once

#include "common/attention.h"

namespace hipdnn {

// P = exp((S - shift) - rest)
template <class T>
struct RowStats {
  T shift, rest;
};

// Below the limits, rounding the stats moves P by at most 1.5e-5, or by 6e-5 for 16-bit inputs.
template <class T>
HIPDNN_INLINE bool is_coarse(T stats, DataType input_type) {
  const T size = stats < 0 ? -stats : stats;
  return size > (bits_of(input_type) <= 16 ? 1024 : 256) && size - size == 0;
}

// `found` has the row's largest score, and the logarithm of its sum of exponentials. It replaces
// `stats` unless that is larger by more than rounding explains. Then the row has more keys than
// this call, as when a caller passes merged stats, or a sink that backward was not given.
template <class T>
HIPDNN_INLINE RowStats<T> refined(T stats, DataType stats_type, RowStats<T> found) {
  const int bits = lesser<int>(bits_of(stats_type), 8 * sizeof(T));
  const T rounding = T(bits == 64 ? 0x1p-49 : bits == 32 ? 0x1p-20 : 0x1p-7);
  const bool is_whole_row = stats - found.shift - found.rest <= rounding * greater(stats, -stats);
  return is_whole_row ? found : RowStats<T>{stats, 0};
}

}  // namespace hipdnn
