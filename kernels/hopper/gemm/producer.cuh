// A producer's loop, which fills the stages with one operand. See gemm.cuh.
#pragma once

#include "hopper/gemm/slabs.cuh"
#include "hopper/gemm/tile_order.cuh"

namespace hipdnn::hopper {

constexpr int kScaleWarps = (Config::a_scales > 0) + (Config::b_scales > 0);

// The bytes of the load from row, or column, `first` on. An operand that loads less overloads this.
template <class GemmOperand>
HIPDNN_INLINE u32 bytes_of_box(const GemmOperand&, int first, u32 whole) {
  return whole;
}

// The terms that meet a's rows from `shift` further on. A b with Config::shifts overloads this.
template <class GemmOperand, class Depth>
HIPDNN_INLINE Depth shifted(const GemmOperand&, const Depth& depth, int shift) {
  return depth;
}

// With Config::may_start_early each role waits for the previous kernel as late as it can, and a
// problem overloads this.
template <class Problem>
HIPDNN_INLINE CompleteOperands complete_operands(const Problem&) {
  return {};
}

// A block's loads of one operand for one tile. Under multicast it has every other box.
template <bool kIsA, class GemmOperand, class Stage>
struct TileLoads {
  static constexpr bool kIsOneBox = kIsA ? Config::a_along_depth : Config::b_along_depth;
  static constexpr int kCount = kIsOneBox ? 1 : Stage::kSlabs;
  static constexpr u32 kLineBytes = Stage::kSlabSize / Stage::kWidth;

  typename GemmOperand::Outer outers[kCount];
  u32 bytes = 0;   // that arrive, from both blocks
  u32 owned = 0;   // a bit for each of `outers`
  u32 offset = 0;  // of the first in a stage

  // The tile has `extent` rows, or columns, from `first` on.
  template <class Work>
  HIPDNN_INLINE TileLoads(const GemmOperand& operand, const Work& work, int first, int extent,
                          bool is_multicast) {
    const int end = lesser(first + extent, kIsA ? work.rows : work.columns);
    const int rank = is_multicast ? blockIdx.x % 2 : 0;
    if constexpr (kIsOneBox) {
      const int lines = extent >> is_multicast;
      HIPDNN_UNROLL
      for (int half = 0; half < 2; ++half) {
        if (first + half * lines < end)
          bytes += bytes_of_box(operand, first + half * lines, lines * kLineBytes);
      }
      outers[0] = operand.outer(work, first + rank * lines);
      owned = first + rank * lines < end;
      offset = rank * lines * kLineBytes;
    } else {
      HIPDNN_UNROLL
      for (int s = 0; s < kCount; ++s) {
        outers[s] = operand.outer(work, first + s * Stage::kWidth);
        if (first + s * Stage::kWidth >= end) continue;
        bytes += bytes_of_box(operand, first + s * Stage::kWidth, Stage::kSlabSize);
        if (!is_multicast || s % 2 == rank) owned |= 1 << s;
      }
    }
  }
};

// One thread loads an operand. If two share the work, this one has the stages of parity `turn`.
template <Multicast kWhich, class Problem, class GemmOperand, class Stage>
HIPDNN_INLINE void produce(const GemmLaunch& launch, const Problem& problem,
                           const GemmOperand& operand, Stage* stages, Ring<Config::stages>& ring,
                           u32 turn) {
  constexpr bool kIsA = kWhich == Multicast::a;
  using Loads = TileLoads<kIsA, GemmOperand, Stage>;
  constexpr int kCopies = kIsA ? 1 : kShifts;
  // A thread takes about so long to start a load, and small tiles' steps are over sooner.
  constexpr int kLoadCycles = 220, kStepCycles = kBlockM * kBlockN / 32;
  constexpr int kProducers = kScaleWarps == 0 && kLoadCycles * Loads::kCount > kStepCycles ? 2 : 1;
  if (turn >= kProducers) return;
  const bool is_multicast = launch.order.multicast == kWhich;
  const bool is_read_once = kIsA ? launch.reads_a_once : launch.reads_b_once;
  const bool is_complete = kIsA ? complete_operands(problem).a : complete_operands(problem).b;
  Cursor at;
  for_each_tile(launch, problem, [&](Tile tile, const auto& work, int first_step, int steps) {
    const Loads loads(operand, work, kIsA ? tile.row : tile.column,
                      kIsA ? kBlockM : tile_width(launch.order), is_multicast);
    if (Config::may_start_early && !is_complete) wait_for_previous_kernel();
    HIPDNN_NO_UNROLL
    for (int step = first_step; step < first_step + steps; ++step, at.advance()) {
      if (at.stage % kProducers != turn) continue;
      const auto depth = operand.depth(work, step);
      Mbarrier& filled = ring.reserve(at);
      filled.arrive_expecting(kCopies * loads.bytes);
      HIPDNN_UNROLL
      for (int i = 0; i < kCopies * Loads::kCount; ++i) {
        const int shift = i / Loads::kCount, s = i % Loads::kCount;
        const u32 address = shared_address(&stages[kCopies * at.stage + shift]) +
                            s * Stage::kSlabSize + loads.offset;
        if (loads.owned >> s & 1)
          operand.load({address, shared_address(&filled), is_multicast, is_read_once},
                       loads.outers[s], shifted(operand, depth, shift));
      }
    }
  });
  // The other block's consumers arrive on this block's barriers, so it must outlive them.
  if (launch.order.multicast == Multicast::none) return;
  for (int stage = 0; stage < Config::stages; ++stage, at.advance()) {
    if (at.stage % kProducers == turn) ring.reserve(at);
  }
}

}  // namespace hipdnn::hopper
