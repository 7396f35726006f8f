// What the patch kernels share: see patch_launch.h. A block keeps its channels, and walks over
// tiles. It copies the next tile's patch to shared memory, padding included, while it multiplies
// the current one. So the inner loop has no bounds to test and no addresses to work out.
#pragma once

#include "gpu/convolution/patch_launch.h"
#include "gpu/gemm/operand.h"

namespace hipdnn::gpu {

// Without HIPDNN_INLINE: in HIP, a constant at namespace scope can call no device function.
constexpr PatchAxis down() {
  return {Config::down_taps,  Config::down_stride, Config::down_spread, Config::down_dilation,
          Config::down_shift, Config::down_run,    Config::down_runs};
}
constexpr PatchAxis across() {
  return {Config::across_taps,     Config::across_stride, Config::across_spread,
          Config::across_dilation, Config::across_shift,  Config::across_run,
          Config::across_runs};
}

constexpr int kThreads = Config::threads;

// A position in the result or the source.
struct Corner {
  int image, row, column;
};

HIPDNN_INLINE int first_channel(const PatchLaunch& launch) {
  return block_index() % launch.column_tiles * kPatchChannels;
}

// The block's channels of some pixels, in shared memory.
template <DataType kType, int kRows, int kColumns>
struct alignas(kChunkBytes) Patch {
  using Code = Unsigned<bits_of(kType)>;
  static constexpr int kChunk = kChunkBytes / sizeof(Code), kChunks = kPatchChannels / kChunk;

  Code at[kRows][kColumns][Config::pitch];

  struct Copies {
    HIPDNN_INLINE void commit() const {}
  };

  // A thread copies one chunk of some pixels of a column.
  HIPDNN_INLINE Copies start_copies(const PatchLaunch& launch, const PatchImages& images,
                                    const Corner& corner) {
    constexpr int kAtOnce = kThreads / kChunks, kRowsAtOnce = greater(kAtOnce / kColumns, 1);
    const u32 chunk = u32(thread_index()) % kChunks, pixel = u32(thread_index()) / kChunks;
    const int channel = first_channel(launch) + chunk * kChunk, top = pixel / kColumns;
    if (top >= kRowsAtOnce) return {};
    HIPDNN_NO_UNROLL
    for (int column = pixel % kColumns; column < kColumns; column += kAtOnce) {
      const bool is_inside = u32(corner.column + column) < u32(images.columns);
      const u32 rows = is_inside && channel < launch.channels ? images.rows : 0;
      const Code* from =
          static_cast<const Code*>(images.data) + channel + corner.image * images.image_stride +
          (corner.row + top) * images.row_stride + (corner.column + column) * images.column_stride;
      const auto to = [&](int row) { return at[top + row][column] + chunk * kChunk; };
      const auto exists = [&](int row) { return u32(corner.row + top + row) < rows; };
      const i64 step = kRowsAtOnce * images.row_stride;
      if (launch.aligned) {
        HIPDNN_UNROLL
        for (int row = 0; row < kRows; row += kRowsAtOnce, from += step) {
          if (row + kRowsAtOnce <= kRows || top + row < kRows)
            start_copy(to(row), from, exists(row)).commit();
        }
        continue;
      }
      HIPDNN_NO_UNROLL
      for (int row = 0; top + row < kRows; row += kRowsAtOnce, from += step)
        repeat<kChunk>([&](int c) { to(row)[c] = exists(row) ? from[c] : 0; });
    }
    return {};
  }
};

// A stem's pixels lie in any way, so they pass through registers.
template <int kRows, int kColumns>
struct alignas(kChunkBytes) StemPatch {
  static constexpr int kEach = ceil_div(kRows * kColumns, kThreads);
  static constexpr int kChannels = greater(Config::stem_channels, 1);

  u16 at[kRows][kColumns][kStemChannels];

  struct Copies {
    StemPatch* patch;
    u32 codes[kEach][kStemChannels];

    HIPDNN_INLINE void commit() const {
      repeat<kEach>([&](int i) {
        const u32 pixel = i * kThreads + thread_index();
        const Words<u16, kStemChannels> words{codes[i][0] | codes[i][1] << 16,
                                              codes[i][2] | codes[i][3] << 16};
        if (pixel < kRows * kColumns)
          reinterpret_cast<Words<u16, kStemChannels>*>(patch->at)[pixel] = words;
      });
    }
  };

  HIPDNN_INLINE Copies start_copies(const PatchLaunch&, const PatchImages& images,
                                    const Corner& corner) {
    Copies copies{this};
    const u16* const image =
        static_cast<const u16*>(images.data) + corner.image * images.image_stride;
    repeat<kEach>([&](int i) {
      const u32 pixel = i * kThreads + thread_index();
      const u32 row = corner.row + pixel / kColumns, column = corner.column + pixel % kColumns;
      const bool exists = (row < u32(images.rows)) & (column < u32(images.columns));
      const u16* const from = image + row * images.row_stride + column * images.column_stride;
      repeat<kChannels>(
          [&](int c) { copies.codes[i][c] = exists ? from[c * images.channel_stride] : 0; });
    });
    return copies;
  }
};

constexpr bool kIsStem = Config::stem_channels > 0;
using AnyPatch = Choose<kIsStem, StemPatch<down().patch(), across().patch() + kJoinedTaps - 1>,
                        Patch<Config::source_type, down().patch(), across().patch()>>;

struct SourcePatch : AnyPatch {
  HIPDNN_INLINE auto start_copies(const PatchLaunch& launch, const Corner& tile) {
    return AnyPatch::start_copies(launch, launch.source,
                                  {tile.image, launch.first_row + down().start(tile.row),
                                   launch.first_column + across().start(tile.column)});
  }
};

// What the filter gradient multiplies for one tile.
struct GradientStage {
  SourcePatch source;
  Patch<Config::other_type, down().tile(), across().tile()> gradients;

  HIPDNN_INLINE auto start_copies(const PatchLaunch& launch, const Corner& tile) {
    gradients.start_copies(launch, launch.positions, tile);
    return source.start_copies(launch, tile);
  }
};

// Calls multiply(stage, corner) for each of the block's tiles. The corner is `own` moved to that
// tile, and one outside the result is passed over. prepare() runs under the first copies.
template <class Stage, class Prepare, class Multiply>
HIPDNN_INLINE void for_each_tile(const PatchLaunch& launch, Stage (&stages)[2], const Corner& own,
                                 Prepare prepare, Multiply multiply) {
  const auto tile_at = [&](u32 index) {
    const Point point = launch.tiles.point<2, false>(index);
    return Corner{int(point.lead), int(point.at[1]) * down().tile(),
                  int(point.at[2]) * across().tile()};
  };
  u32 index = block_index() / launch.column_tiles;
  Corner next = tile_at(index);
  wait_for_previous_kernel();
  auto copies = stages[0].start_copies(launch, next);
  prepare();
  HIPDNN_NO_UNROLL
  for (u32 stage = 0; index < u32(launch.tiles.count); stage ^= 1) {
    const Corner corner{next.image, next.row + own.row, next.column + own.column};
    copies.commit();
    wait_for_copies();
    barrier();  // this stage is filled, and every thread is done with the other
    index += launch.row_tiles;
    next = tile_at(index);
    if (index < u32(launch.tiles.count)) copies = stages[stage ^ 1].start_copies(launch, next);
    if (corner.row < launch.positions.rows && corner.column < launch.positions.columns)
      multiply(stages[stage], corner);
  }
}

}  // namespace hipdnn::gpu
