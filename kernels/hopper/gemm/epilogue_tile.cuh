// A warp's 16 x 64 tile of shared memory. Results enter it in the accumulator's layout, and leave
// it as runs of neighbouring columns.
#pragma once

#include "gpu/epilogue.h"
#include "hopper/gemm/launch.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

using gpu::kResultRun;

// The epilogue begins by rounding to the result's type, so a 16-bit result can be staged as that.
constexpr DataType kStaged = Config::staged_type;
using StagedRun = gpu::Words<gpu::Unsigned<bits_of(kStaged)>, kResultRun>;

struct EpilogueTile {
  static constexpr int kRows = 16, kRowBytes = kSlab * bits_of(kStaged) / 8;
  struct alignas(kRowBytes) Storage {
    u8 bytes[kRows * kRowBytes];
  };
  u32 address;

  // Pinned, or the compiler would work the address out again, slowly, at each use.
  HIPDNN_INLINE explicit EpilogueTile(Storage& storage) : address(shared_address(&storage)) {
    asm volatile("" : "+r"(address));
  }

  // Where in its row a 16-byte chunk lies, so that neither put() nor run() has a bank conflict.
  // It distributes over XOR.
  static HIPDNN_INLINE u32 swizzled(u32 row, u32 chunk) {
    return 16 * (kStaged == DataType::FLOAT ? chunk ^ chunk / 8 ^ row % 4 * 2 : chunk ^ row % 8);
  }
  HIPDNN_INLINE u32 chunk_address(u32 row, u32 chunk) const {
    return address + row * kRowBytes + swizzled(row, chunk);
  }

  // Stores the 64 columns from `kSlab * across` on.
  template <int kN>
  HIPDNN_INLINE void put(const Accumulator<kN>& accumulators, int across) const {
    const u32 lane = lane_index();
    const auto sum = [&](int i) { return accumulators.at[across * kSlab / 2 + i]; };
    if constexpr (kStaged == DataType::FLOAT) {
      const u32 first = chunk_address(lane / 4, lane % 4 / 2) + lane % 2 * 8;
      HIPDNN_UNROLL
      for (int i = 0; i < kSlab / 2; i += 2) {
        const u32 to = (first ^ swizzled(0, i / 4 * 2)) + accumulators.row_of(i) * 8 * kRowBytes;
        asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(sum(i)), "f"(sum(i + 1))
                     : "memory");
      }
    } else {
      const u32 first = chunk_address(lane % 16, lane / 16);
      HIPDNN_UNROLL
      for (int i = 0; i < kSlab / 2; i += 8) {
        const auto pair = [&](int p) { return pack<kStaged>(sum(i + 2 * p), sum(i + 2 * p + 1)); };
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                         first ^ swizzled(0, i / 4)),
                     "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3))
                     : "memory");
      }
    }
  }

  HIPDNN_INLINE StagedRun run(u32 row, u32 index) const {
    constexpr int kChunks = sizeof(StagedRun) / 16;
    StagedRun run;
    HIPDNN_UNROLL
    for (int c = 0; c < kChunks; ++c) {
      u32* const to = run.at + 4 * c;
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "r"(chunk_address(row, index * kChunks) ^ swizzled(0, c)));
    }
    return run;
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
