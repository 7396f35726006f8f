// Matmul with at most kFewRows rows, as in decoding. Reading b is all that takes time, so it goes
// straight from memory into the registers of mma.sync, with many loads in flight.
//
// A block takes kColumns columns of the result, and its warps take the depth in turns. They add
// their sums in a fixed order, through shared memory. mma.sync computes the transpose, 16 columns
// by 8 rows at a time. Both operands have their terms in the order in which 16-byte loads bring
// them, which is not that of the instruction, and changes no sum.
#pragma once

#include "gpu/epilogue.h"
#include "hopper/gemm/float32.cuh"

namespace hipdnn::hopper {

constexpr DataType kType = Config::operand_type;
constexpr int kWarps = Config::warps, kColumns = Config::columns;
constexpr int kColumnTiles = kColumns / 16, kRowTiles = kFewRows / 8;
constexpr int kChunk = 128 / bits_of(kType);  // the terms of one load
constexpr int kSpans = 4 / kColumnTiles;      // of four chunks, in a warp's turn
constexpr int kResidentBlocks =
    (kWarps == 16 || kColumns == 16 || kType == DataType::FLOAT ? 16 : 24) / kWarps;

using Element = gpu::Unsigned<bits_of(kType)>;
using Chunk = gpu::Words<Element, kChunk>;
using Sums = gpu::Values<float, 4>;

// Which of the block's columns is a lane's `index`th.
HIPDNN_INLINE int own_column(int index) {
  const int group = lane_index() / 4;
  return Config::b_along_depth ? index * 8 + group : group * 2 * kColumnTiles + index;
}

// Zeros unless `exists`. It leaves L1 to a.
template <class Words>
HIPDNN_INLINE Words stream(const Element* from, bool exists) {
  Words words = {};
  u32* const to = words.at;
  if (!exists) return words;
  if constexpr (sizeof(Words) == 4) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.b32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  } else if constexpr (sizeof(Words) == 8) {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v2.b32 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "l"(from));
  } else {
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }
  return words;
}

// A chunk of terms in each of a lane's columns, as it lies in memory.
struct WeightChunks {
  static constexpr int kOwn = 2 * kColumnTiles;
  using Line = gpu::Choose<Config::b_along_depth, Chunk, gpu::Words<Element, kOwn>>;
  Line lines[Config::b_along_depth ? kOwn : kChunk];

  HIPDNN_INLINE void load(const FewRowsLaunch& launch, int term) {
    HIPDNN_UNROLL
    for (int i = 0; i < sizeof lines / sizeof(Line); ++i) {
      const int column = blockIdx.x * kColumns + own_column(Config::b_along_depth ? i : 0);
      const i64 offset = Config::b_along_depth ? column * launch.b_pitch + term
                                               : (term + i) * launch.b_pitch + column;
      lines[i] = stream<Line>(static_cast<const Element*>(launch.b) + offset,
                              column < launch.columns && term < launch.depth);
    }
  }

  HIPDNN_INLINE u32 word(int column, int index) const {
    if constexpr (Config::b_along_depth) {
      return lines[column].at[index];
    } else if constexpr (kType == DataType::FLOAT) {
      return lines[index].at[column];
    } else {
      return __byte_perm(lines[2 * index].at[column / 2], lines[2 * index + 1].at[column / 2],
                         column % 2 ? 0x7632 : 0x5410);
    }
  }
};

// The first four words are the instruction's left operand, and the others its right one.
HIPDNN_INLINE void mma(Sums& sums, const u32 (&words)[6]) {
#define HIPDNN_MMA(shape, type)                                                \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                  \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
      : "+f"(sums.at[0]), "+f"(sums.at[1]), "+f"(sums.at[2]), "+f"(sums.at[3]) \
      : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(words[4]), "r"(words[5]))
  if constexpr (kType == DataType::FLOAT) HIPDNN_MMA("m16n8k8", "tf32");
  if constexpr (kType == DataType::HALF) HIPDNN_MMA("m16n8k16", "f16");
  if constexpr (kType == DataType::BFLOAT16) HIPDNN_MMA("m16n8k16", "bf16");
#undef HIPDNN_MMA
}

// FLOAT always has full precision here, which costs no time: see float32.cuh.
HIPDNN_INLINE void add_product(Sums& sums, const u32 (&words)[6]) {
  if constexpr (kType == DataType::FLOAT) {
    u32 highs[6], left_lows[6], right_lows[6];
    HIPDNN_UNROLL
    for (int i = 0; i < 6; ++i) {
      const Tf32Parts parts = Tf32Parts::of(words[i]);
      highs[i] = parts.high;
      left_lows[i] = i < 4 ? parts.low : parts.high;
      right_lows[i] = i < 4 ? parts.high : parts.low;
    }
    Sums high = {}, low = {};
    mma(high, highs);
    mma(low, left_lows);
    mma(low, right_lows);
    HIPDNN_UNROLL
    for (int i = 0; i < 4; ++i) sums.at[i] += with_low_products(high.at[i], low.at[i]);
  } else {
    mma(sums, words);
  }
}

// FLOAT has no registers to spare for the addresses that the compiler would keep between turns.
HIPDNN_INLINE int unhoisted(int value) {
  return kType == DataType::FLOAT ? int(pinned(value)) : value;
}

// Adds the terms of one turn, in which the lane's first is `first`.
HIPDNN_INLINE void take_turn(Sums (&sums)[kRowTiles][kColumnTiles], const FewRowsLaunch& launch,
                             int first) {
  if (!launch.complete.b) wait_for_previous_kernel();
  first = unhoisted(first);
  WeightChunks b[kSpans];
  HIPDNN_UNROLL
  for (int s = 0; s < kSpans; ++s) b[s].load(launch, first + s * 4 * kChunk);

  if (!launch.complete.a) wait_for_previous_kernel();
  Chunk a[kRowTiles][kSpans] = {};
  const int lane = unhoisted(lane_index());
  HIPDNN_UNROLL
  for (int i = 0; i < kRowTiles * kSpans; ++i) {
    const int row = i / kSpans * 8 + lane / 4, term = first + i % kSpans * 4 * kChunk;
    const Element* const from = static_cast<const Element*>(launch.a) + row * launch.a_pitch + term;
    if (row < launch.rows && term < launch.depth)
      a[i / kSpans][i % kSpans] = *reinterpret_cast<const Chunk*>(from);
  }
  __syncwarp();  // or the compiler would save registers by starting some loads late

  HIPDNN_UNROLL
  for (int r = 0; r < kRowTiles; ++r) {
    if (r > 0 && r * 8 >= launch.rows) break;
    HIPDNN_UNROLL
    for (int i = 0; i < 2 * kSpans * kColumnTiles; ++i) {
      const int s = i / (2 * kColumnTiles), w = i / kColumnTiles % 2 * 2, c = i % kColumnTiles;
      add_product(sums[r][c],
                  {b[s].word(2 * c, w), b[s].word(2 * c + 1, w), b[s].word(2 * c, w + 1),
                   b[s].word(2 * c + 1, w + 1), a[r][s].at[w], a[r][s].at[w + 1]});
    }
  }
}

// The start of the block's columns in each tensor that the epilogue reads along them, such as a
// bias.
HIPDNN_INLINE void prefetch_row_vectors(const EpilogueArgs& args) {
  const u32 tensor = lane_index() % kMaxEpilogueTensors,
            bytes = Config::read_bytes >> 4 * tensor & 15;
  const u8* const first = static_cast<const u8*>(args.tensors[tensor].data);
  if (bytes > 0)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + u64(blockIdx.x) * kColumns * bytes));
}

extern "C" __global__ __launch_bounds__(32 * kWarps, kResidentBlocks) void hipdnn_hopper_few_rows(
    const __grid_constant__ FewRowsLaunch launch) {
  constexpr int kTurnDepth = kSpans * 4 * kChunk;
  __shared__ float partials[kWarps][kFewRows][kColumns + 4];
  const int warp = uniform(threadIdx.x / 32);
  if (warp == 0) prefetch_row_vectors(launch.epilogue);
  if (launch.complete.both()) let_next_kernel_start();

  Sums sums[kRowTiles][kColumnTiles] = {};
  HIPDNN_NO_UNROLL
  for (int first = warp * kTurnDepth; first < launch.depth; first += kWarps * kTurnDepth)
    take_turn(sums, launch, first + lane_index() % 4 * kChunk);

  HIPDNN_UNROLL
  for (int i = 0; i < 4 * kRowTiles * kColumnTiles; ++i) {
    const int r = i / 4 / kColumnTiles, c = i / 4 % kColumnTiles;
    partials[warp][r * 8 + first_lane_column() + i % 2][own_column(2 * c + i % 4 / 2)] =
        sums[r][c].at[i % 4];
  }
  __syncthreads();
  wait_for_previous_kernel();

  HIPDNN_NO_UNROLL
  for (u32 index = threadIdx.x; index < launch.rows * kColumns; index += 32 * kWarps) {
    const int row = index / kColumns, column = blockIdx.x * kColumns + index % kColumns;
    float total[1] = {};
    HIPDNN_UNROLL
    for (const auto& partial : partials) total[0] += partial[row][index % kColumns];
    if (column < launch.columns)
      gpu::Epilogue::store(launch.epilogue, gpu::Epilogue::row(launch.epilogue, row), column,
                           total);
  }
}

}  // namespace hipdnn::hopper
