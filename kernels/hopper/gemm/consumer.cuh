// The ring of stages, and a consumer's main loop over them. See gemm.cuh.
#pragma once

#include "hopper/gemm/direct_results.cuh"
#include "hopper/gemm/float32.cuh"
#include "hopper/gemm/widen.cuh"

namespace hipdnn::hopper {

constexpr DataType kOperandType = Config::operand_type;
constexpr int kBlockM = Config::block_m, kBlockN = Config::block_n;
constexpr int kStepDepth = step_depth(kOperandType);
constexpr int kInstructions = Config::step_bytes / 32;  // for one step of one slab
constexpr int kShifts = Config::shifts;                 // see gemm.cuh
constexpr int kConsumers = Config::consumers;
constexpr int kTileConsumers = Config::alternate ? 1 : kConsumers;
constexpr int kConsumerSlabs = kBlockM / kSlab / kTileConsumers;

// A narrower a stays so in shared memory, and its slabs' lines are shorter.
constexpr bool kWidensA = bits_of(Config::a_type) < bits_of(kOperandType);
constexpr int kLineBytesOfA = kStepBytes * bits_of(Config::a_type) / bits_of(kOperandType);

// A last warpgroup rewrites these FLOAT operands in each stage. At full precision, the
// consumers split a in their registers.
constexpr bool kIsFloat = kOperandType == DataType::FLOAT;
constexpr bool kRewritesA = kIsFloat && !Config::a_along_depth && !Config::full_precision;
constexpr bool kRewritesB = kIsFloat && (!Config::b_along_depth || Config::full_precision);
constexpr bool kRewrites = kRewritesA || kRewritesB;

using Accumulators = Accumulator<kBlockN>[kConsumerSlabs];

HIPDNN_INLINE int tile_width(const TileOrder& order) {
  return Config::narrow_width == kBlockN ? kBlockN : order.width;
}

template <int kOuter, bool kAlongDepth, int kLineBytes, int kSpareLines = 0>
struct alignas(1024) OperandStage {
  static constexpr int kWidth = slab_width(kOperandType, kAlongDepth), kSlabs = kOuter / kWidth;
  static constexpr int kSlabSize = kWidth * kLineBytes;
  u8 lines[(kOuter + kSpareLines) * kLineBytes];

  // Of the rows from kSlab * slab on.
  HIPDNN_INLINE const u8* bytes(int slab) const { return lines + slab * kSlab * kLineBytes; }

  // In the stage so many after this one. The top byte of an address is the block's rank in its
  // cluster.
  HIPDNN_INLINE SharedOperand<!kAlongDepth && !kIsFloat, kSlabBytes> from_slab(
      int slab, u32 stage = 0) const {
    return {shared_address(bytes(slab)) % (1 << 24) + stage * u32(sizeof *this)};
  }
};

using Cursor = Ring<Config::stages>::Cursor;

struct GemmShared {
  using StageOfB = OperandStage<kBlockN, Config::b_along_depth, kStepBytes>;

  OperandStage<kBlockM, Config::a_along_depth, kLineBytesOfA, kShifts - 1> a[Config::stages];
  StageOfB b[(Config::full_precision ? 2 : kShifts) * Config::stages];
  EpilogueTile::Storage epilogue_tiles[4 * kConsumers];
  // A step's depth is cut into Config::a_scales equal spans, each with a scale for every row.
  Buffers<float[kBlockM], Config::stages * Config::a_scales> a_scales;
  alignas(8) Buffers<float[kBlockN], Config::stages * Config::b_scales> b_scales;
  Ring<Config::stages> ring;
  Mbarrier rewritten[Config::stages];

  HIPDNN_INLINE StageOfB& low_parts_of_b(u32 stage) { return b[Config::stages + stage]; }

  // Returns the item's stage once the consumers may read it.
  HIPDNN_INLINE u32 wait(Cursor at) {
    ring.wait(at);
    if constexpr (kRewrites) rewritten[at.stage].wait(at.lap);
    return at.stage;
  }
  HIPDNN_INLINE u32 wait(u32 item) { return wait(ring.cursor(item)); }

  // The last warpgroup calls this for each item.
  HIPDNN_INLINE void rewrite(u32 item) {
    const u32 stage = ring.stage(item);
    ring.wait(item);
    if constexpr (kRewritesA) rewrite_lines<kBlockM, true, false>(a[stage].lines, nullptr);
    if constexpr (kRewritesB) {
      rewrite_lines<kBlockN, !Config::b_along_depth, Config::full_precision>(
          b[stage].lines, Config::full_precision ? low_parts_of_b(stage).lines : nullptr);
    }
    fence_async_shared();
    __syncwarp();
    if (elected()) rewritten[stage].arrive();
  }
};

struct Consumer {
  GemmShared& shared;
  const u32 blocks;      // in the cluster
  const int first_slab;  // of its rows of a tile
  const int width;       // of a tile
  // Either block of a cluster may fill a stage next, so lane 0 tells one and lane 1 the other.
  const u32 first_freed =
      pinned(lane_index() < blocks ? shared.ring.freed[0].twin_in(lane_index()) : 0);

  // Accumulates `steps` K steps, from ring item `first` on. It calls all_started() when the tensor
  // cores are free for another consumer, and for 16-bit operands visit(stage, step) while it holds
  // each.
  template <class Callback, class Visit>
  HIPDNN_INLINE void multiply(Accumulators& accumulators, u32 first, int steps,
                              Callback all_started, Visit visit) const {
    if constexpr (kWidensA) {
      clear(accumulators);
      if (steps > 0) add_widened(accumulators, first, first + steps);
      all_started();
    } else if constexpr (Config::full_precision) {
      clear(accumulators);
      if (steps > 0) add_in_parts(accumulators, first, first + steps);
      all_started();
    } else if constexpr (is_fp8(kOperandType)) {
      clear(accumulators);
      HIPDNN_NO_UNROLL
      for (u32 item = first; item != first + steps; ++item) add_fp8_step(accumulators, item);
      all_started();
    } else if (steps == 0) {
      all_started();
      clear(accumulators);
    } else if (width == kBlockN) {
      add_plain<kBlockN>(accumulators, first, steps, all_started, visit);
    } else {
      add_plain<Config::narrow_width>(accumulators, first, steps, all_started, visit);
    }
  }

 private:
  template <int kWidth, class Callback, class Visit>
  HIPDNN_INLINE void add_plain(Accumulators& accumulators, u32 first, int steps,
                               Callback all_started, Visit visit) const {
    Accumulator<kWidth> sums[kConsumerSlabs];
    Cursor at = shared.ring.cursor(first);
    const auto start = [&](bool accumulate) {
      shared.wait(at);
      HIPDNN_UNROLL
      for (int i = 0; i < kShifts * kConsumerSlabs; ++i) {
        const int shift = i / kConsumerSlabs, s = i % kConsumerSlabs;
        auto a = shared.a[0].from_slab(first_slab + s, at.stage);
        a.address += shift * kStepBytes;  // the swizzle goes by the address, and so stays right
        start_gemm<kOperandType, kInstructions>(
            sums[s], a, shared.b[shift].from_slab(0, kShifts * at.stage), accumulate || shift > 0);
      }
    };
    start(false);
    visit(at.stage, 0);
    HIPDNN_NO_UNROLL
    for (int step = 1; step != steps; ++step) {
      const u32 last_stage = at.stage;
      at.advance();
      start(true);
      wait_gemms<kShifts * kConsumerSlabs>();
      release_stage(last_stage);
      visit(at.stage, step);
    }
    all_started();
    wait_gemms<0>();
    release_stage(at.stage);
    HIPDNN_UNROLL
    for (int s = 0; s < kConsumerSlabs; ++s) {
      sums[s].pin();
      accumulators[s].each([&](float& value, int i) {
        // ptxas serialises wgmma if two widths share registers, and would see through a move.
        if (kWidth == kBlockN) {
          value = sums[s].at[i];
        } else if (i < sums[s].kSize) {
          asm volatile("add.f32 %0, %1, 0f00000000;" : "=f"(value) : "f"(sums[s].at[i]));
        } else {
          value = 0;
        }
      });
    }
  }

  // Plain zeros would be hoisted out of their branch, into every tile's path.
  static HIPDNN_INLINE void clear(Accumulators& accumulators) {
    HIPDNN_UNROLL
    for (auto& slab : accumulators)
      slab.each([](float& value, int) { asm volatile("mov.b32 %0, 0;" : "=f"(value)); });
  }

  HIPDNN_INLINE void release_stage(u32 stage) const {
    if (first_freed != 0) Mbarrier::arrive_on(first_freed + stage * sizeof(Mbarrier));
  }
  HIPDNN_INLINE void release(u32 item) const { release_stage(shared.ring.stage(item)); }

  // Of one of the lane's two rows of a slab, at `depth` within the step.
  HIPDNN_INLINE float scale_of_a(u32 stage, int slab, int row, int depth) const {
    if (Config::a_scales == 0) return 1;
    const u32 span = stage * Config::a_scales + depth * Config::a_scales / kStepDepth;
    return shared.a_scales[span][slab * kSlab + lane_row(row)];
  }

  // The tensor cores accumulate FP8 in only about 14 bits. So each K step starts from zero, and its
  // result is scaled and added to float32 accumulators here. That overlaps the other consumer's
  // wgmma.
  template <int kSlabs>
  HIPDNN_INLINE void add_fp8_step(Accumulator<kBlockN> (&accumulators)[kSlabs], u32 item) const {
    const u32 stage = shared.wait(item);
    HIPDNN_UNROLL
    for (int s = 0; s < kSlabs; ++s) {
      const int slab = first_slab + s;
      Accumulator<kBlockN> step;
      start_gemm<kOperandType, kInstructions>(step, shared.a[stage].from_slab(slab),
                                              shared.b[stage].from_slab(0), false);
      const float a[] = {scale_of_a(stage, slab, 0, 0), scale_of_a(stage, slab, 1, 0)};
      float b[kBlockN / 8][2];
      HIPDNN_UNROLL
      for (int i = 0; i < kBlockN / 4; ++i) {
        const int column = Config::b_scale_spans_tile ? 0 : first_lane_column() + i / 2 * 8 + i % 2;
        b[i / 2][i % 2] = Config::b_scales == 0 ? 1 : shared.b_scales[stage][column];
      }
      wait_gemms<0>(step);
      if (s == kSlabs - 1) release(item);
      accumulators[s].each([&](float& value, int i) {
        value += step.at[i] * (a[step.row_of(i)] * b[i / 4][i % 2]);
      });
      accumulators[s].pin();
    }
  }

  // See float32.cuh. The tensor cores truncate as they accumulate, so here too each K step starts
  // from zero.
  template <int kSlabs>
  HIPDNN_INLINE void add_in_parts(Accumulator<kBlockN> (&accumulators)[kSlabs], u32 item,
                                  u32 end) const {
    static_assert(kSlabs == 1);
    const auto load_a = [&](u32 item) {
      return SplitFragments::load<Config::a_along_depth>(
          shared.a[shared.wait(item)].bytes(first_slab));
    };
    Accumulator<kBlockN>& total = accumulators[0];
    auto next = load_a(item);
    HIPDNN_NO_UNROLL
    for (; item != end; ++item) {
      const u32 stage = shared.ring.stage(item);
      const auto b_high = shared.b[stage].from_slab(0);
      const auto b_low = shared.low_parts_of_b(stage).from_slab(0);
      SplitFragments a(next);
      Accumulator<kBlockN> step;
      start_gemm<kOperandType, kInstructions>(step, a.low, b_high, false);
      start_gemm<kOperandType, kInstructions>(step, a.high, b_low, true);
      wait_gemms<0>(step, a.low);
      total.each([&](float& sum, int i) { sum = with_low_products(sum, step.at[i]); });
      total.pin();

      start_gemm<kOperandType, kInstructions>(step, a.high, b_high, false);
      next = load_a(item + 1 == end ? item : item + 1);
      wait_gemms<0>(step, a.high);
      release(item);
      total.each([&](float& sum, int i) { sum += step.at[i]; });
      total.pin();
    }
  }

  // The codes of a's terms `depth` and `depth` + 1, side by side.
  static HIPDNN_INLINE u32 codes_of_a(const u8* slab, u32 row, u32 depth) {
    constexpr int kBits = bits_of(Config::a_type);
    const auto byte = [&](u32 line, u32 along) {
      const u32 offset = line * kLineBytesOfA + along * kBits / 8;
      return slab + (offset ^ offset / 128 % (kLineBytesOfA / 16) * 16);  // TMA's swizzle
    };
    if constexpr (Config::a_along_depth) {
      return *reinterpret_cast<const gpu::Unsigned<2 * kBits>*>(byte(row, depth));
    } else {
      const auto code = [&](u32 line) {
        return u32(*byte(line, row)) >> row * kBits % 8 & (1 << kBits) - 1;
      };
      return code(depth) | code(depth + 1) << kBits;
    }
  }

  // A narrow a is scaled and rounded in registers, from where wgmma takes it.
  template <class AnyFragments>
  HIPDNN_INLINE void widen(AnyFragments& a, u32 item) const {
    const u32 stage = shared.wait(item);
    HIPDNN_UNROLL
    for (int i = 0; i < 4 * kInstructions; ++i) {
      const int row = i % 2, depth = i / 2 * 8;
      const u32 codes =
          codes_of_a(shared.a[stage].bytes(first_slab), lane_row(row), depth + first_lane_column());
      a.at[i / 4][i % 4] = widen_pair<kOperandType, Config::a_type, Config::a_scale_fits>(
          codes, scale_of_a(stage, first_slab, row, depth));
    }
    a.pin();
  }

  // Widening each K step overlaps the wgmma of the one before.
  template <int kSlabs>
  HIPDNN_INLINE void add_widened(Accumulator<kBlockN> (&accumulators)[kSlabs], u32 item,
                                 u32 end) const {
    static_assert(kSlabs == 1);
    const auto step = [&](Fragments<kInstructions>& a, Fragments<kInstructions>& next) {
      const auto b = shared.b[shared.ring.stage(item)].from_slab(0);
      start_gemm<kOperandType, kInstructions>(accumulators[0], a, b, true);
      if (item + 1 != end) widen(next, item + 1);
      wait_gemms<0>(accumulators[0], a);
      release(item);
      return ++item != end;
    };
    Fragments<kInstructions> even, odd;
    widen(even, item);
    HIPDNN_NO_UNROLL
    while (step(even, odd) && step(odd, even)) continue;
  }
};

}  // namespace hipdnn::hopper
