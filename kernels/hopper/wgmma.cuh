// Tiles in shared memory, and a warpgroup's asynchronous GEMMs over them.
#pragma once

#include "common/data_type.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

// One instruction: d[64 x kN] (+)= a[64 x 32 bytes] b[32 bytes x kN]. Its operand list depends on
// kN, so the engine writes out the specialisations that a kernel needs (wgmma_text.cpp).
template <DataType kType, int kN>
struct Wgmma;

// A matrix in shared memory as wgmma reads it: kTransposed if the depth runs over its rows.
template <bool kTransposed, int kPanelBytes>
struct SharedOperand {
  static constexpr bool transposed = kTransposed;
  u32 address;

  // The descriptor of the `step`th 32 bytes of the depth.
  HIPDNN_INLINE u64 operator[](int step) const {
    constexpr u32 kPanelPitch = kPanelBytes / 16 << 16;
    constexpr u64 kEightRowPitchAndSwizzle = u64(1024 / 16) << 32 | u64(1) << 62;
    const u32 offset = kTransposed ? step * 2048 : step / 4 * kPanelBytes + step % 4 * 32;
    return kEightRowPitchAndSwizzle | (address / 16 + (kPanelPitch + offset / 16));
  }
};

// A tile is a series of panels, each kRows rows of 128 bytes. Within a row, 16-byte chunk c sits
// at c ^ (row % 8): the 128-byte swizzle of TMA and wgmma.
template <int kRows, int kRowBytes>
struct alignas(1024) SharedTile {
  static constexpr int kPanels = (kRowBytes + 127) / 128, kPanelBytes = kRows * 128;
  u8 panel[kPanels][kPanelBytes];

  // The operand whose depth runs along each row, from `first_row` on.
  HIPDNN_INLINE SharedOperand<false, kPanelBytes> rows(int first_row = 0) const {
    return {shared_address(this) + first_row * 128};
  }
  // The operand whose depth runs down each column, from panel `first_panel` on. For 16-bit types
  // only.
  HIPDNN_INLINE SharedOperand<true, kPanelBytes> columns(int first_panel = 0) const {
    return {shared_address(this) + first_panel * kPanelBytes};
  }
  HIPDNN_INLINE u32 chunk_address(u32 row, u32 chunk) const {
    return shared_address(this) + chunk / 8 * kPanelBytes + row * 128 + (chunk % 8 ^ row % 8) * 16;
  }
};

// A matrix cut into strips of 16 bytes a row, with no swizzle. It suits data that we lay out
// ourselves: any run of strips is one plain copy, and rows need not fill 128 bytes.
template <int kRows, int kRowBytes>
struct alignas(128) StripedTile {
  uint4 strip[kRowBytes / 16][kRows];

  struct Operand {
    static constexpr bool transposed = false;
    u32 address;

    HIPDNN_INLINE u64 operator[](int step) const {
      constexpr u32 kStripPitch = kRows << 16;
      constexpr u64 kEightRowPitch = u64(8) << 32;
      return kEightRowPitch | (address / 16 + (kStripPitch + step * 2 * kRows));
    }
  };

  // The operand whose depth runs along each row.
  HIPDNN_INLINE Operand rows() const { return {shared_address(this)}; }
};

// A warpgroup's 64 x kN float32 tile. Each warp has 16 rows. A lane has two of them, lane / 4 and
// 8 more, and in every 8 columns the two from 2 * (lane % 4).
template <int kN>
struct Accumulator {
  static constexpr int kSize = kN / 2;
  float at[kSize];

  static HIPDNN_INLINE constexpr int row_of(int element) { return element / 2 % 2; }
  // Counted from the lane's first column.
  static HIPDNN_INLINE constexpr int column_of(int element) {
    return element / 4 * 8 + element % 2;
  }

  // This lane's values in columns 8 i to 8 i + 7.
  HIPDNN_INLINE float4 piece(int i) const {
    return {at[4 * i], at[4 * i + 1], at[4 * i + 2], at[4 * i + 3]};
  }
  HIPDNN_INLINE void set_piece(int i, float4 v) {
    at[4 * i] = v.x, at[4 * i + 1] = v.y, at[4 * i + 2] = v.z, at[4 * i + 3] = v.w;
  }

  // Calls visit(value, element) for each of this lane's values.
  template <class Visit>
  HIPDNN_INLINE void each(Visit visit) {
    HIPDNN_UNROLL
    for (int element = 0; element < kSize; ++element) visit(at[element], element);
  }

  // Keeps the compiler from moving uses of the values across an issue or a wait.
  HIPDNN_INLINE void pin() {
    each([](float& value, int) { asm volatile("" : "+f"(value)::"memory"); });
  }
};

HIPDNN_INLINE int first_lane_column() { return lane_index() % 4 * 2; }
HIPDNN_INLINE int first_warp_row() { return threadIdx.x / 32 % 4 * 16; }
HIPDNN_INLINE int lane_row(int row) { return first_warp_row() + lane_index() / 4 + row * 8; }

// A left operand in registers: 64 rows of kSteps * 32 bytes.
template <int kSteps>
struct Fragments {
  static constexpr bool transposed = false;
  using Step = u32[4];
  Step at[kSteps];

  HIPDNN_INLINE const Step& operator[](int step) const { return at[step]; }

  HIPDNN_INLINE void pin() {
    HIPDNN_UNROLL
    for (int i = 0; i < kSteps * 4; ++i) asm volatile("" : "+r"(at[i / 4][i % 4])::"memory");
  }
};

// Starts d (+)= a b as one group. Until wait_gemms has covered that group, `d`, `a` and the
// shared memory behind `a` and `b` must be left alone.
template <DataType kType, int kSteps, int kN, class A, class B>
HIPDNN_INLINE void start_gemm(Accumulator<kN>& d, const A& a, const B& b, bool accumulate) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  HIPDNN_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    Wgmma<kType, kN>::template issue<A::transposed, B::transposed>(d.at, a[step], b[step],
                                                                   accumulate || step > 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most the latest kPending GEMMs are running. `finished` are their predecessors'
// registers.
template <int kPending, class... Registers>
HIPDNN_INLINE void wait_gemms(Registers&... finished) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (finished.pin(), ...);
}

}  // namespace hipdnn::hopper
