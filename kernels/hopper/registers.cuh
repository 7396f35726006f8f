// Arithmetic on register tiles, and their ways to and from memory.
#pragma once

#include "hopper/wgmma.cuh"

namespace hipdnn::hopper {

// The compiler must take this for a new value, which it cannot find again or sooner.
HIPDNN_INLINE u32 pinned(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

HIPDNN_INLINE float infinity() { return __int_as_float(0x7f800000); }

HIPDNN_INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// These work on both halves of a word at once.
HIPDNN_INLINE u32 sum_of_halves(u32 a, u32 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

HIPDNN_INLINE u32 max_of_halves(u32 a, u32 b) {
  asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

HIPDNN_INLINE float total_of_halves(u32 word) {
  float total;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1;\n"
      "add.rn.f16 low, low, high; cvt.f32.f16 %0, low; }"
      : "=f"(total)
      : "r"(word));
  return total;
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

// Two values side by side, from the lowest bit. FP8 saturates.
template <DataType kType>
HIPDNN_INLINE u32 pack(float low, float high) {
  u32 word = 0;
  u16 bytes = 0;
  if constexpr (kType == DataType::HALF) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else if constexpr (kType == DataType::BFLOAT16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else if constexpr (kType == DataType::FP8_E4M3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(bytes) : "f"(high), "f"(low));
  }
  return is_fp8(kType) ? bytes : word;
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

// Rounds two values to BFLOAT16, and leaves in them what remains.
HIPDNN_INLINE u32 take_part(float& low, float& high) {
  const u32 word = pack<DataType::BFLOAT16>(low, high);
  low -= unpack<DataType::BFLOAT16>(word, 0);
  high -= unpack<DataType::BFLOAT16>(word, 1);
  return word;
}

// No value changes lanes. An accumulator's layout is that of a 16-bit left operand. An FP8 one has
// four neighbouring columns in a lane, so its sum runs in the order of fp8_column.
template <DataType kType, int kSteps, int kN>
HIPDNN_INLINE void to_fragments(Fragments<kSteps>& out, const Accumulator<kN>& in) {
  static_assert(kSteps * 256 == kN * bits_of(kType));
  auto pair = [&](int first) { return pack<kType>(in.at[first], in.at[first + 1]); };
  HIPDNN_UNROLL
  for (int i = 0; i < kSteps * 4; ++i) {
    const int first = i / 2 * 8 + i % 2 * 2;
    out.at[i / 4][i % 4] = is_fp8(kType) ? pair(first) | pair(first + 4) << 16 : pair(2 * i);
  }
  out.pin();
}

// The accumulator column that to_fragments puts at place `place` of an FP8 sum.
HIPDNN_INLINE constexpr int fp8_column(int place) {
  return place / 16 * 16 + place % 4 / 2 * 8 + place % 16 / 4 * 2 + place % 2;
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

// Puts a warp's 16 rows in a tile of their own, each times its factor. A factor of 0 gives zeros,
// whatever the row holds. That takes a quarter of the instructions of write_row.
template <DataType kType, class Tile, int kN>
HIPDNN_INLINE void stage_rows(Tile& tile, Accumulator<kN>& rows, const float (&factor)[2]) {
  if (__any_sync(kAllLanes, factor[0] == 0 || factor[1] == 0)) {
    rows.each([&](float& value, int element) {
      if (factor[rows.row_of(element)] == 0) value = 0;
    });
    rows.pin();
  }
  const auto word = [&](int i) {
    if (2 * i >= rows.kSize) return 0u;
    return pack<kType>(rows.at[2 * i] * factor[i % 2], rows.at[2 * i + 1] * factor[i % 2]);
  };
  // Pinned, or all the addresses would be kept from one call to the next.
  const u32 address = pinned(piece_address<false>(tile, 0, 0));
  HIPDNN_UNROLL
  for (int step = 0; step < ceil_div(kN, 16); ++step) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     (address ^ step % 4 * 32) + step / 4 * tile.kPanelBytes),
                 "r"(word(4 * step)), "r"(word(4 * step + 1)), "r"(word(4 * step + 2)),
                 "r"(word(4 * step + 3))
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

// Takes two pieces of 16 x 8 from a warp's accumulators. Lane l gets eight rows of one of their
// columns, l / 4: in the first piece unless l & 2, and the first eight unless l & 1.
template <DataType kType>
HIPDNN_INLINE uint4 transposed_chunk(float4 first, float4 second, float factor) {
  u32 words[4];
  HIPDNN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float4 v = i < 2 ? first : second;
    words[i] = pack<kType>((i % 2 ? v.z : v.x) * factor, (i % 2 ? v.w : v.y) * factor);
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(words[i]));
  }
  transpose_among_row_lanes(words);
  return {words[0], words[1], words[2], words[3]};
}

// Where one of a lane's two rows goes in global memory.
struct RowOutput {
  void* data;
  int columns;   // a multiple of 8; 0 to skip the row
  float factor;  // 0 gives zeros, whatever the row holds
};

// Writes one of the lane's rows. Going straight from registers needs no shared memory or barrier,
// and lets every row go anywhere. For 16-bit types, lanes trade values to write 16 bytes each.
template <DataType kType, int kN>
HIPDNN_INLINE void write_row(const Accumulator<kN>& tile, int row, RowOutput out) {
  auto value = [&](int group, int i) { return tile.at[group * 4 + row * 2 + i] * out.factor; };
  const int lane = lane_index() % 4;
  if constexpr (bits_of(kType) == 16) {
    uint4* chunks = static_cast<uint4*>(out.data) + lane;
    HIPDNN_UNROLL
    for (int group = 0; group < kN / 8; group += 4) {
      u32 words[4];
      HIPDNN_UNROLL
      for (int i = 0; i < 4; ++i)
        words[i] = group + i < kN / 8 ? pack<kType>(value(group + i, 0), value(group + i, 1)) : 0;
      transpose_among_row_lanes(words);
      const bool written = group * 8 < out.columns - lane * 8;
      asm volatile(
          "{ .reg .pred values, zeros;\n"
          "setp.ne.b32 values, %5, 0; setp.ne.b32 zeros, %6, 0;\n"
          "@values st.global.v4.b32 [%0], {%1, %2, %3, %4};\n"
          "@zeros st.global.v4.b32 [%0], {0, 0, 0, 0}; }" ::"l"(chunks + group),
          "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
          "r"(int(written && out.factor != 0)), "r"(int(written && out.factor == 0)));
    }
  } else {
    HIPDNN_UNROLL
    for (int group = 0; group < kN / 8; ++group) {
      const float2 pair = out.factor == 0 ? float2{} : float2{value(group, 0), value(group, 1)};
      if (group * 8 >= out.columns) continue;
      if constexpr (kType == DataType::FLOAT) {
        (static_cast<float2*>(out.data) + lane)[group * 4] = pair;
      } else {
        (static_cast<u16*>(out.data) + lane)[group * 4] = u16(pack<kType>(pair.x, pair.y));
      }
    }
  }
}

}  // namespace hipdnn::hopper
