// How the depthwise kernels read a patch. A thread has a pair of channels, and a few rows and
// columns of the tile.
#pragma once

#include "gpu/convolution/patches.h"

namespace hipdnn::gpu {

struct alignas(8) Pair : Values<float, 2> {
  HIPDNN_INLINE void add_product(const Pair& a, const Pair& b) {
    repeat<2>([&](int c) { at[c] += a.at[c] * b.at[c]; });
  }
};

HIPDNN_INLINE int own_pair() { return u32(thread_index()) % kPatchPairs; }
HIPDNN_INLINE int own_run() { return u32(thread_index()) / kPatchPairs; }
HIPDNN_INLINE Corner own_corner() {
  return {0, own_run() / across().runs * down().run, own_run() % across().runs * across().run};
}

template <DataType kType, int kRows, int kColumns>
HIPDNN_INLINE Pair pair_at(const Patch<kType, kRows, kColumns>& patch, int row, int column) {
  using Code = Unsigned<bits_of(kType)>;
  return {
      decoded<kType>(reinterpret_cast<const Words<Code, 2>*>(patch.at[row][column])[own_pair()])};
}

// Calls visit(row, tap_row, line) for each of the thread's rows and each row of taps. `line` is the
// row of the source that they meet, which is read once.
template <class Visit>
HIPDNN_INLINE void for_each_line(const SourcePatch& patch, Visit visit) {
  constexpr int kLine = across().reach(across().run);
  const int top = down().start(own_corner().row), left = across().start(own_corner().column);
  repeat<down().reach(down().run)>([&](int element) {
    Pair line[kLine];
    repeat<kLine>([&](int i) { line[i] = pair_at(patch, top + element, left + i); });
    repeat<down().run>([&](int row) {
      if (const int tap = down().tap(row, element); tap >= 0) visit(row, tap, line);
    });
  });
}

}  // namespace hipdnn::gpu
