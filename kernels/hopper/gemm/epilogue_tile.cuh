// A warp's 16 x 64 tile of shared memory. Results enter it in the accumulator's layout, and leave
// it as runs of neighbouring columns.
#pragma once

#include "gpu/epilogue.h"
#include "hopper/gemm/launch.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

using gpu::kResultRun;

// The epilogue begins by rounding to the result's type, so a 16-bit result can be staged as that.
// Under direct_results.cuh it is the type that the epilogue writes.
constexpr DataType kStaged = Config::staged_type;
using StagedRun = gpu::Words<gpu::Unsigned<bits_of(kStaged)>, kResultRun>;
using Chunk = gpu::Words<u32, 4>;

struct EpilogueTile {
  static constexpr int kRows = 16, kRowBytes = kSlab * bits_of(kStaged) / 8;
  static constexpr int kBuffers = Config::epilogue_buffers;
  struct alignas(kRowBytes) Storage {
    u8 bytes[kBuffers][kRows * kRowBytes];
  };
  u32 address;

  // Pinned, or the compiler would work the address out again, slowly, at each use.
  static HIPDNN_INLINE EpilogueTile of(Storage& storage) {
    return {pinned(shared_address(&storage))};
  }

  HIPDNN_INLINE EpilogueTile buffer(int number) const {
    return {address + number % kBuffers * kRows * kRowBytes};
  }

  // Where in its row a 16-byte chunk lies, so that neither put() nor run() has a bank conflict.
  // It distributes over XOR.
  static HIPDNN_INLINE u32 swizzled(u32 row, u32 chunk) {
    return 16 * (kStaged == DataType::FLOAT ? chunk ^ chunk / 8 ^ row % 4 * 2 : chunk ^ row % 8);
  }
  HIPDNN_INLINE u32 chunk_address(u32 row, u32 chunk) const {
    return address + row * kRowBytes + swizzled(row, chunk);
  }

  // A lane's part of the 16 columns from 16 * piece on is in the accumulator's order. This is the
  // address of its pair `i` of floats, or that which it gives stmatrix.
  HIPDNN_INLINE u32 piece_address(int piece, int i = 0) const {
    const u32 lane = lane_index();
    if (kStaged != DataType::FLOAT)
      return chunk_address(lane % 16, lane / 16) ^ swizzled(0, 2 * piece);
    const u32 first = chunk_address(lane / 4, lane % 4 / 2) + lane % 2 * 8;
    return (first ^ swizzled(0, 4 * piece + i / 2 * 2)) + i % 2 * 8 * kRowBytes;
  }

  HIPDNN_INLINE void put_piece(int piece, const StagedRun& words) const {
    if constexpr (kStaged == DataType::FLOAT) {
      HIPDNN_UNROLL
      for (int i = 0; i < sizeof words / 8; ++i) {
        asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(piece_address(piece, i)),
                     "r"(words.at[2 * i]), "r"(words.at[2 * i + 1])
                     : "memory");
      }
    } else {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       piece_address(piece)),
                   "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
                   : "memory");
    }
  }

  HIPDNN_INLINE StagedRun piece(int piece) const {
    StagedRun words;
    if constexpr (kStaged == DataType::FLOAT) {
      HIPDNN_UNROLL
      for (int i = 0; i < sizeof words / 8; ++i) {
        asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                     : "=r"(words.at[2 * i]), "=r"(words.at[2 * i + 1])
                     : "r"(piece_address(piece, i)));
      }
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                   : "r"(piece_address(piece)));
    }
    return words;
  }

  HIPDNN_INLINE void start_copy(u32 row, u32 chunk, const Chunk* from, bool exists) const {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::
            "r"(chunk_address(row, chunk)),
        "l"(from), "r"(int(exists))
        : "memory");
  }

  // Stores the 64 columns from `kSlab * across` on.
  template <int kN>
  HIPDNN_INLINE void put(const Accumulator<kN>& accumulators, int across) const {
    const auto* const pieces = reinterpret_cast<const gpu::Values<float, 8>*>(accumulators.at);
    HIPDNN_UNROLL
    for (int piece = 0; piece < kSlab / 16; ++piece)
      put_piece(piece, gpu::encoded<kStaged>(pieces[across * kSlab / 16 + piece]));
  }

  // Of chunk `first` ^ `within` of a row. A constant `within` costs one instruction.
  HIPDNN_INLINE Chunk chunk(u32 row, u32 first, u32 within = 0) const {
    Chunk words;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                 : "r"(chunk_address(row, first) ^ swizzled(0, within)));
    return words;
  }

  HIPDNN_INLINE StagedRun run(u32 row, u32 index) const {
    constexpr int kChunks = sizeof(StagedRun) / 16;
    gpu::Values<Chunk, kChunks> chunks;
    HIPDNN_UNROLL
    for (int c = 0; c < kChunks; ++c) chunks.at[c] = chunk(row, index * kChunks, c);
    return bits_as<StagedRun>(chunks);
  }

  HIPDNN_INLINE float value(u32 row, u32 column) const {
    constexpr int kInChunk = 128 / bits_of(kStaged);
    const u32 from = chunk_address(row, column / kInChunk) + column % kInChunk * (16 / kInChunk);
    u32 word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(from & ~3));
    return kStaged == DataType::FLOAT ? __uint_as_float(word) : unpack<kStaged>(word, column % 2);
  }
};

template <int kCount>
HIPDNN_INLINE gpu::Values<float, kCount * kResultRun> values_of(const StagedRun (&runs)[kCount]) {
  constexpr int kWords = sizeof(StagedRun) / 4;
  gpu::Values<float, kCount * kResultRun> values;
  HIPDNN_UNROLL
  for (int i = 0; i < kCount * kResultRun; ++i) {
    const u32 word = runs[i / kResultRun].at[i % kResultRun * kWords / kResultRun];
    values.at[i] =
        kStaged == DataType::FLOAT ? __uint_as_float(word) : unpack<kStaged>(word, i % 2);
  }
  return values;
}

}  // namespace hipdnn::hopper
