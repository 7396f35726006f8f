// Arithmetic on register tiles, and their ways to and from memory.
#pragma once

#include "hopper/wgmma.cuh"

namespace hipdnn::hopper {

constexpr float kLog2E = 1.44269504089f, kLn2 = 0.69314718056f;

HIPDNN_INLINE float infinity() { return __int_as_float(0x7f800000); }

HIPDNN_INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HIPDNN_INLINE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Over the four lanes that share a row.
HIPDNN_INLINE float row_max(float x) {
  x = fmaxf(x, __shfl_xor_sync(kAllLanes, x, 1));
  return fmaxf(x, __shfl_xor_sync(kAllLanes, x, 2));
}

HIPDNN_INLINE float row_sum(float x) {
  x += __shfl_xor_sync(kAllLanes, x, 1);
  return x + __shfl_xor_sync(kAllLanes, x, 2);
}

// Two 16-bit values in a word.
template <DataType kType>
HIPDNN_INLINE u32 pack(float low, float high) {
  u32 word;
  if constexpr (kType == DataType::HALF) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

template <DataType kType>
HIPDNN_INLINE float unpack(u32 word, int half) {
  if constexpr (kType == DataType::HALF) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(word >> half * 16)));
    return value;
  } else {
    return __uint_as_float(half ? word & 0xffff0000 : word << 16);
  }
}

// An accumulator's layout is that of a 16-bit left operand, so no value changes lanes.
template <DataType kType, int kN, class Map>
HIPDNN_INLINE void to_fragments(Fragments<kN / 16>& out, const Accumulator<kN>& in, Map map) {
  HIPDNN_UNROLL
  for (int i = 0; i < kN / 4; ++i) {
    out.at[i / 4][i % 4] = pack<kType>(map(in.at[2 * i]), map(in.at[2 * i + 1]));
  }
  out.pin();
}

template <DataType kType, int kN>
HIPDNN_INLINE void to_fragments(Fragments<kN / 16>& out, const Accumulator<kN>& in) {
  to_fragments<kType>(out, in, [](float value) { return value; });
}

// The address that this lane gives ldmatrix or stmatrix for the 16 x 16 piece at (row, column) of
// a register tile. With kTransposed, shared memory holds that tile's transpose.
template <bool kTransposed, class Tile>
HIPDNN_INLINE u32 piece_address(const Tile& tile, int row, int column) {
  const u32 lane = lane_index();
  return kTransposed ? tile.chunk_address(column + lane / 16 * 8 + lane % 8, row / 8 + lane / 8 % 2)
                     : tile.chunk_address(row + lane % 16, column / 8 + lane / 16);
}

template <bool kTransposed, class Tile>
HIPDNN_INLINE void load_piece(u32 (&words)[4], const Tile& tile, int row, int column) {
  const u32 address = piece_address<kTransposed>(tile, row, column);
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address));
  }
}

// Loads the warpgroup's 64 rows, from `first_row` on.
template <int kSteps, class Tile>
HIPDNN_INLINE void load_fragments(Fragments<kSteps>& out, const Tile& tile, int first_row = 0) {
  HIPDNN_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    load_piece<false>(out.at[step], tile, first_row + first_warp_row(), step * 16);
  }
  out.pin();
}

// Stores the warpgroup's 64 rows as the columns of `tile`, from `first_column` on.
template <int kSteps, class Tile>
HIPDNN_INLINE void store_transposed(Tile& tile, int first_column, const Fragments<kSteps>& in) {
  HIPDNN_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const u32 address = piece_address<true>(tile, first_column + first_warp_row(), step * 16);
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
        "r"(in[step][0]), "r"(in[step][1]), "r"(in[step][2]), "r"(in[step][3])
        : "memory");
  }
}

// Word w of lane l trades places with word l of lane w, among the four lanes of a row.
HIPDNN_INLINE void transpose_among_row_lanes(u32 (&words)[4]) {
  HIPDNN_UNROLL
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = lane_index() & bit;
    HIPDNN_UNROLL
    for (int low = 0; low < 4; ++low) {
      if (low & bit) continue;
      const u32 received = __shfl_xor_sync(kAllLanes, upper ? words[low] : words[low + bit], bit);
      words[low] = upper ? received : words[low];
      words[low + bit] = upper ? words[low + bit] : received;
    }
  }
}

// Where one of a lane's two rows goes in global memory.
struct RowOutput {
  void* data;
  bool written;
  float factor;  // 0 gives zeros, whatever the row holds
};

// Writes the first kColumns of one of the lane's rows as 16-bit values, 16 bytes a lane. Going
// straight from registers needs no shared memory or barrier, and lets every row go anywhere.
template <DataType kType, int kColumns, int kN>
HIPDNN_INLINE void write_row(const Accumulator<kN>& tile, int row, RowOutput out) {
  static_assert(kColumns % 8 == 0 && kN % 32 == 0);
  uint4* chunks = static_cast<uint4*>(out.data) + lane_index() % 4;
  HIPDNN_UNROLL
  for (int column = 0; column < kColumns; column += 32) {
    u32 words[4];
    HIPDNN_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* pair = &tile.at[column / 2 + i * 4 + row * 2];
      words[i] = pack<kType>(pair[0] * out.factor, pair[1] * out.factor);
    }
    transpose_among_row_lanes(words);
    const int own = column + lane_index() % 4 * 8;
    const bool written = out.written && (column + 32 <= kColumns || own < kColumns);
    asm volatile(
        "{ .reg .pred values, zeros;\n"
        "setp.ne.b32 values, %5, 0; setp.ne.b32 zeros, %6, 0;\n"
        "@values st.global.v4.b32 [%0], {%1, %2, %3, %4};\n"
        "@zeros st.global.v4.b32 [%0], {0, 0, 0, 0}; }" ::"l"(chunks + column / 8),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
        "r"(int(written && out.factor != 0)), "r"(int(written && out.factor == 0)));
  }
}

// The same in float32.
template <int kColumns, int kN>
HIPDNN_INLINE void write_float_row(const Accumulator<kN>& tile, int row, RowOutput out) {
  if (!out.written) return;
  float2* pairs = static_cast<float2*>(out.data) + lane_index() % 4;
  HIPDNN_UNROLL
  for (int column = 0; column < kColumns; column += 8) {
    const float* pair = &tile.at[column / 2 + row * 2];
    __stwb(pairs + column / 2, float2{pair[0] * out.factor, pair[1] * out.factor});
  }
}

}  // namespace hipdnn::hopper
