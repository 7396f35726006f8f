// Copies a convolution's operands to the workspace, where TMA cannot read them as they lie: see
// StagingCopy. It needs no shared memory to transpose. Where channels come first, each half of a
// warp reads a whole sector from one channel, and each pair of lanes writes a whole sector of one
// pixel.
#pragma once

#include "gpu/numbers.h"
#include "hopper/convolution/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

using Element = gpu::Unsigned<Config::bits>;
constexpr int kInWord = 32 / Config::bits, kChunk = 4 * kInWord;

template <int kPiece>
struct alignas(sizeof(Element) * kPiece) Piece {
  u32 words[kPiece / kInWord];
};

template <int kPiece>
HIPDNN_INLINE Piece<kPiece> read_piece(const StagingCopy& copy, u32 pixel, int first_channel) {
  gpu::Point point = copy.pixels.point<kSpatialAxes, false>(pixel);
  const u32 group = copy.group_images.quotient(point.lead);
  point.lead = copy.group_images.remainder(point.lead);
  point.at[2] += copy.first_column;
  first_channel -= copy.bundle_groups.remainder(group) * copy.channels;
  const bool exists = group < copy.groups && point.at[2] < copy.columns;

  const Element* next = static_cast<const Element*>(copy.from) + group * copy.group_stride +
                        copy.strides.offset(point) + first_channel * copy.channel_stride;
  Piece<kPiece> piece = {};
  HIPDNN_UNROLL
  for (int c = 0; c < kPiece; ++c, next += copy.channel_stride) {
    const u32 element = exists && u32(first_channel + c) < copy.channels ? __ldg(next) : 0;
    piece.words[c / kInWord] |= element << c % kInWord * Config::bits;
  }
  return piece;
}

template <int kPiece>
HIPDNN_INLINE void copy_pieces(const StagingCopy& copy, u32 block) {
  constexpr int kPixels = StagingCopy::kThreadPixels;
  const u32 pixel_threads = copy.piece_threads.quotient(kHelperThreads);
  const int channel = (copy.piece_tiles.remainder(block) * copy.piece_threads.value +
                       copy.piece_threads.remainder(threadIdx.x)) *
                      kPiece;
  const u32 first_pixel = copy.piece_tiles.quotient(block) * kPixels * pixel_threads +
                          copy.piece_threads.quotient(threadIdx.x);
  if (channel >= copy.pitch) return;

  Piece<kPiece> pieces[kPixels];
  HIPDNN_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    const u32 pixel = lesser<u32>(first_pixel + p * pixel_threads, copy.pixels.count - 1);
    pieces[p] = read_piece<kPiece>(copy, pixel, channel);
  }
  HIPDNN_UNROLL
  for (int p = 0; p < kPixels; ++p) {
    const u32 pixel = first_pixel + p * pixel_threads;
    if (pixel >= copy.pixels.count) break;
    Element* const to = static_cast<Element*>(copy.to) + u64(pixel) * copy.pitch + channel;
    *reinterpret_cast<Piece<kPiece>*>(to) = pieces[p];
  }
}

HIPDNN_INLINE void copy_block(const StagingCopy& copy, u32 block) {
  copy.piece == kChunk ? copy_pieces<kChunk>(copy, block) : copy_pieces<kChunk / 2>(copy, block);
}

extern "C" __global__ __launch_bounds__(kHelperThreads, 4) void hipdnn_hopper_staging(
    const __grid_constant__ StagingLaunch launch) {
  // An early copy runs beside the kernel before it. One block waits, so that it still ends later.
  launch.is_early ? let_next_kernel_start() : wait_for_previous_kernel();
  const u32 first_blocks = launch.copies[0].blocks;
  if (blockIdx.x < first_blocks) {
    copy_block(launch.copies[0], blockIdx.x);
  } else {
    copy_block(launch.copies[1], blockIdx.x - first_blocks);
  }
  if (launch.is_early && blockIdx.x == 0) wait_for_previous_kernel();
}

}  // namespace hipdnn::hopper
