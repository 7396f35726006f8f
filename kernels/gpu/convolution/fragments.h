// How the kernels of narrow groups and stems read a patch, for the tensor cores. A warp has a set
// of 16 channels of the result, which is one group or several, and one run of rows. A fragment has
// a position from each of the tile's 16 runs of columns.
#pragma once

#include "gpu/convolution/patches.h"

namespace hipdnn::gpu {

constexpr int kSets = kPatchChannels / kFragment, kGroup = Config::group;
static_assert(across().runs == kFragment && kThreads == kSets * down().runs * kLanes);

// The warp's first channel in the block.
HIPDNN_INLINE int own_set() { return warp_index() % kSets * kFragment; }
HIPDNN_INLINE int own_run() { return warp_index() / kSets; }
HIPDNN_INLINE Corner own_corner() { return {0, own_run() * down().run, 0}; }

// Where a set's 16 terms start in a pixel of the source.
HIPDNN_INLINE int source_set(int set) { return kIsStem ? 0 : set; }
// Between the pixels of a fragment in the source's patch.
constexpr int kRunStride = across().start(across().run) * (kIsStem ? kStemChannels : Config::pitch);

// The weight between a channel of the result and one of the 16 terms at a tap of a row.
struct Weight {
  u32 tap, channel;  // in the filter's row, and in the group
  bool exists;

  static HIPDNN_INLINE Weight of(u32 result, u32 tap, u32 term) {
    if (!kIsStem) return {tap, term % kGroup, result % kFragment / kGroup == term / kGroup};
    const u32 own_tap = tap * kJoinedTaps + term / kStemChannels, channel = term % kStemChannels;
    return {own_tap, channel,
            int(own_tap) < Config::stem_taps && int(channel) < Config::stem_channels};
  }
};

// Calls visit(pixel, meetings) for each pixel that the warp's first run of columns reads.
// meetings(f) calls f(row, column, tap_row, tap) for each position and tap that meet there.
template <class Visit>
HIPDNN_INLINE void for_each_pixel(const SourcePatch& patch, Visit visit) {
  repeat<down().reach(down().run)>([&](int i) {
    repeat<across().reach(across().run)>([&](int j) {
      const auto meetings = [&](auto multiply) {
        repeat<down().run>([&](int row) {
          repeat<across().run>([&](int column) {
            const int tap_row = down().tap(row, i), tap = across().tap(column, j);
            if (tap_row >= 0 && tap >= 0) multiply(row, column, tap_row, tap);
          });
        });
      };
      bool is_read = false;
      meetings([&](int, int, int, int) { is_read = true; });
      if (is_read)
        visit(patch.at[down().start(own_corner().row) + i][j] + source_set(own_set()), meetings);
    });
  });
}

}  // namespace hipdnn::gpu
