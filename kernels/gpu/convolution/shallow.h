// A convolution of one tap over few channels, or its data gradient: pixels by columns, summed over
// a short depth. Nearly all its time goes to the epilogue, so every warp of several blocks runs
// that straight from its accumulators. A block keeps its weights, and copies the next tile of
// pixels while it multiplies the current one.
#pragma once

#include "gpu/convolution/shallow_launch.h"
#include "gpu/reduce/batch.h"
#include "gpu/tile.h"

namespace hipdnn::gpu {

constexpr int kThreads = ShallowLaunch::kThreads, kTilePixels = ShallowLaunch::kTilePixels;
constexpr int kSide = ShallowLaunch::kSide, kFragments = kSide / kFragment;
constexpr int kChunk = 8, kDepthChunks = Config::most_depth / kChunk;
constexpr int kPitch = Config::most_depth + kChunk;  // the gap spreads the rows over the banks
static_assert(Config::width == kFragments * kLaneColumns &&
              Config::depth == kFragments * kLaneRows);

using Chunk = Words<u16, kChunk>;
using Pixels = u16[kTilePixels][kPitch];

struct alignas(kChunkBytes) Shared {
  Pixels stages[2];
  u16 weights[Config::most_columns][kPitch];
};

HIPDNN_INLINE int first_column(const ShallowLaunch& launch) {
  return block_index() % launch.column_tiles * launch.block_columns;
}

// Of which only `count` elements may exist, unless the launch is aligned.
HIPDNN_INLINE Chunk read_chunk(const ShallowLaunch& launch, const u16* from, int count) {
  if (launch.aligned) return *reinterpret_cast<const Chunk*>(from);
  Values<u16, kChunk> codes;
  repeat<kChunk>([&](int c) { codes.at[c] = c < count ? from[c] : 0; });
  return bits_as<Chunk>(codes);
}

HIPDNN_INLINE void start_copies(Pixels& to, const ShallowLaunch& launch, u32 tile) {
  constexpr int kAtOnce = kThreads / kDepthChunks;
  const int term = u32(thread_index()) % kDepthChunks * kChunk,
            top = u32(thread_index()) / kDepthChunks;
  const int count = term < launch.depth ? launch.pixels - int(tile) * kTilePixels - top : 0;
  const u16* from = launch.source + i64(tile * kTilePixels + top) * launch.pixel_stride + term;
  repeat<kTilePixels / kAtOnce>([&](int i) {
    u16* const place = to[top + i * kAtOnce] + term;
    if (launch.aligned) {
      start_copy(place, from, i * kAtOnce < count).commit();
    } else {
      *reinterpret_cast<Chunk*>(place) =
          i * kAtOnce < count ? read_chunk(launch, from, launch.depth - term) : Chunk{};
    }
    from += kAtOnce * launch.pixel_stride;
  });
}

// The row of the weights for a column. It gives each lane neighbouring columns.
HIPDNN_INLINE int weight_row(u32 column) {
  const u32 own = column % kSide;
  return column - own + own % Config::width / kLaneColumns * kFragment +
         fragment_column(own / Config::width, own % kLaneColumns);
}

// The channels of w are the depth going forward, and the columns in the data gradient.
HIPDNN_INLINE void hold_weights(Shared& shared, const ShallowLaunch& launch) {
  constexpr bool kTransposes = Config::is_data_gradient;
#pragma unroll 4
  for (u32 i = thread_index(); i < u32(launch.block_columns) * kDepthChunks; i += kThreads) {
    const int term = kTransposes ? i % Config::most_depth : i % kDepthChunks * kChunk;
    const int own = kTransposes ? i / Config::most_depth * kChunk : i / kDepthChunks;
    const int column = first_column(launch) + own;
    const i64 offset =
        kTransposes ? term * launch.filter_stride + column : column * launch.filter_stride + term;
    Chunk chunk{};
    if (term < launch.depth && column < launch.columns)
      chunk =
          read_chunk(launch, launch.weights + offset, kTransposes ? kChunk : launch.depth - term);
    if constexpr (kTransposes) {
      const auto codes = bits_as<Values<u16, kChunk>>(chunk);
      repeat<kChunk>([&](int c) { shared.weights[weight_row(own + c)][term] = codes.at[c]; });
    } else {
      *reinterpret_cast<Chunk*>(shared.weights[weight_row(own)] + term) = chunk;
    }
  }
}

// `row` and `column` are the square's corner in the tile and in the block.
HIPDNN_INLINE void multiply_square(const ShallowLaunch& launch, const Shared& shared,
                                   const Pixels& pixels, u32 tile, int row, int column) {
  Fragment sums[kFragments][kFragments] = {};
  HIPDNN_NO_UNROLL
  for (int term = 0; term < launch.depth; term += kFragment) {
    Operand left[kFragments], right[kFragments];
    repeat<kFragments>([&](int f) {
      left[f] = load_operand<Side::left, kPitch, 1>(pixels[row + f * kFragment] + term);
      right[f] =
          load_operand<Side::right, kPitch, 1>(shared.weights[column + f * kFragment] + term);
    });
    repeat<kFragments>([&](int i) {
      repeat<kFragments>([&](int j) { multiply_add<Config::type>(sums[i][j], left[i], right[j]); });
    });
  }

  column += first_column(launch) + peer_index() * Config::width;
  if (column >= launch.columns) return;
  BatchPlaces places{};
  Values<Values<float, Config::width>, Config::depth> packs;
  repeat<Config::depth>([&](int k) {
    const int i = k / kLaneRows, r = k % kLaneRows;
    const int pixel = tile * kTilePixels + row + i * kFragment + fragment_row(lane_index(), r);
    places.is_inside[k] = pixel < launch.pixels;
    places.position[k] = lesser(pixel, launch.pixels - 1);
    repeat<Config::width>(
        [&](int c) { packs.at[k].at[c] = sums[i][c / kLaneColumns].at[r][c % kLaneColumns]; });
  });
  store_across<Program>(launch.epilogue, places, column, packs, launch.has_aligned_results);
}

extern "C" HIPDNN_KERNEL(kThreads,
                         2) void shallow(const HIPDNN_GRID_CONSTANT ShallowLaunch launch) {
  constexpr u32 kDown = kTilePixels / kSide;
  Shared& shared = shared_memory<Shared, Config::shared_bytes>();
  const u32 tiles = ceil_div<u32>(launch.pixels, kTilePixels);
  const int columns = lesser(launch.block_columns, launch.columns - first_column(launch));
  u32 tile = block_index() / launch.column_tiles;
  wait_for_previous_kernel();
  start_copies(shared.stages[0], launch, tile);
  hold_weights(shared, launch);
  HIPDNN_NO_UNROLL
  for (u32 stage = 0; tile < tiles; tile += launch.row_tiles, stage ^= 1) {
    wait_for_copies();
    barrier();  // this stage is filled, and every warp is done with the other
    if (tile + launch.row_tiles < tiles)
      start_copies(shared.stages[stage ^ 1], launch, tile + launch.row_tiles);
    HIPDNN_NO_UNROLL
    for (u32 square = warp_index(); int(square / kDown * kSide) < columns;
         square += kThreads / kLanes) {
      multiply_square(launch, shared, shared.stages[stage], tile, square % kDown * kSide,
                      square / kDown * kSide);
    }
  }
}

}  // namespace hipdnn::gpu
