// The values of a score program that a tile's rows, columns or diagonals share. While TMA loads a
// step's block, the last two warps of warpgroup 0 find them and put them in shared memory.
#pragma once

#include "gpu/attention/program.h"
#include "hopper/wgmma.cuh"

namespace hipdnn::hopper {

constexpr bool kStagesValues = Config::staged_slots > 0;
constexpr int kStagingWarps = kStagesValues ? 2 : 0;

// Rows are keys if kTransposed, and else queries.
template <bool kTransposed>
constexpr Follows kFollowsColumn = kTransposed ? Follows::query : Follows::key;

constexpr int kStagedRows = 128;

constexpr bool kStagesMaskBits = kStagesValues && Config::masks_by_distance;

// A slot is indexed by the row, by the column, or by column - row + kStagedRows - 1.
struct alignas(8) StagedValues {
  u32 slots[greater(Config::staged_slots, 1)][kStagedRows + Config::block_n];

  // A mask that follows the distance fills the last slot with bits, in the order of a lane's
  // columns. Bits 2 m and 2 m + 1 of string s are for the diagonals s + 8 m and the next.
  static constexpr int kMaskSlot = Config::staged_slots - 1;
  HIPDNN_INLINE u32& mask_word(int string, int half) { return slots[kMaskSlot][2 * string + half]; }
  HIPDNN_INLINE u32 visible_columns(int row) const {
    const u32 diagonal = first_lane_column() - row + kStagedRows - 1;
    return reinterpret_cast<const u64*>(slots[kMaskSlot])[diagonal % 8] >> diagonal / 8 * 2;
  }
};

// The hooks of a program that reads the staged values of one of a lane's scores.
template <bool kTransposed>
struct StagedReader {
  const StagedValues& values;
  int row, column;  // in the tile
  bool is_odd;      // the column
  float* tanh;      // trades its value for the argument, unless it is null

  HIPDNN_INLINE float stage(TanhOf<float> place, float found) const {
    if (!tanh) return found;
    found = *tanh;
    *tanh = place.argument;
    return found;
  }

  template <int kSlot, Follows kFollows, bool kOnlyForMask, class Value>
  HIPDNN_INLINE Value stage(Staged<kSlot, kFollows, kOnlyForMask>, Value found) const {
    if constexpr (!kStagesValues) {
      return found;
    } else if constexpr (sizeof(Value) == 8) {
      return Value(word<kFollows>(kSlot) | u64(word<kFollows>(kSlot + 1)) << 32);
    } else {
      return bits_as<Value>(word<kFollows>(kSlot));
    }
  }

  template <Follows kFollows>
  HIPDNN_INLINE u32 word(int slot) const {
    const u32* words = values.slots[slot];
    if (kFollows == Follows::distance) return words[column - row + kStagedRows - 1];
    if (kFollows != kFollowsColumn<kTransposed>) return words[row];
    const uint2 pair = *reinterpret_cast<const uint2*>(words + (column - is_odd));
    return is_odd ? pair.y : pair.x;
  }
};

// The hooks of a program that stores the values of one row, column or diagonal.
template <Follows kWanted, bool kWantsRows, bool kWantsMask>
struct StagedWriter {
  StagedValues& values;
  int index;

  HIPDNN_INLINE float stage(TanhOf<float>, float found) const { return found; }

  template <int kSlot, Follows kFollows, bool kOnlyForMask, class Value>
  HIPDNN_INLINE Value stage(Staged<kSlot, kFollows, kOnlyForMask>, Value found) const {
    constexpr bool kIsWanted = kFollows == kWanted || (kFollows == Follows::nothing && kWantsRows);
    if constexpr (kIsWanted && kOnlyForMask == kWantsMask && sizeof(Value) == 8) {
      values.slots[kSlot][index] = u32(found);
      values.slots[kSlot + 1][index] = u32(found >> 32);
    } else if constexpr (kIsWanted && kOnlyForMask == kWantsMask) {
      values.slots[kSlot][index] = bits_as<u32>(found);
    }
    return found;
  }
};

// Item n of the ring that announces a step has its values in buffer n % kBuffers.
template <bool kTransposed, int kBuffers>
class Staging {
 public:
  struct Request {
    int batch, head, first_row, first_column;
    bool is_partial;
    bool ends = false;
  };

  HIPDNN_INLINE const StagedValues& operator[](u32 item) const { return buffers[item % kBuffers]; }

  // For the loader's whole warp, once it has reserved the item.
  HIPDNN_INLINE void request(u32 item, const Request& request) {
    if (elected()) requests[item % 2] = request;
    meet();
  }
  HIPDNN_INLINE void close(u32 item) { request(item, Request{0, 0, 0, 0, false, true}); }

  // For the staging warps, each of which arrives once for each item.
  template <class Ring>
  HIPDNN_INLINE void serve(const Captures& captures, Ring& ring) {
    for (u32 item = 0;; ++item) {
      meet();
      const Request request = requests[item % 2];
      if (request.ends) return;
      fill<false>(captures, request, buffers[item % kBuffers]);
      if (request.is_partial) fill<true>(captures, request, buffers[item % kBuffers]);
      __syncwarp();
      if (elected()) ring.filled[ring.stage(item)].arrive();
    }
  }

 private:
  static HIPDNN_INLINE void meet() {
    constexpr int kStagingBarrier = 15;
    __syncwarp();
    barrier_sync(kStagingBarrier, 32 + 32 * kStagingWarps);
  }

  template <bool kMask>
  static HIPDNN_INLINE void fill(const Captures& captures, const Request& at, StagedValues& to) {
    const auto run = [&](int row, int column, const auto& writer) {
      row += at.first_row;
      column += at.first_column;
      return run_score_program<float, u32>(captures, 0, at.batch, at.head,
                                           kTransposed ? column : row, kTransposed ? row : column,
                                           writer);
    };
    const auto run_diagonal = [&](int index, const auto& writer) {
      const int diagonal = index - (kStagedRows - 1);
      return run(greater(-diagonal, 0), greater(diagonal, 0), writer);
    };
    if constexpr (kMask && kStagesMaskBits) {
      const int thread = threadIdx.x - 64;
      HIPDNN_NO_UNROLL
      for (int string = 0; string < 8; ++string) {
        const auto results = run_diagonal(string + thread / 2 * 8 + thread % 2, Unstaged());
        to.mask_word(string, thread / 32) = __ballot_sync(kAllLanes, results.is_visible);
      }
      return;
    }
    share<kStagedRows>([&](int row) {
      run(row, 0, StagedWriter<kFollowsColumn<!kTransposed>, true, kMask>{to, row});
    });
    share<Config::block_n>([&](int column) {
      run(0, column, StagedWriter<kFollowsColumn<kTransposed>, false, kMask>{to, column});
    });
    share<kStagedRows + Config::block_n - 1>([&](int index) {
      run_diagonal(index, StagedWriter<Follows::distance, false, kMask>{to, index});
    });
  }

  // Spare threads repeat the last index. With no branch, all the loads are in flight together.
  template <int kCount, class Visit>
  static HIPDNN_INLINE void share(Visit visit) {
    HIPDNN_UNROLL
    for (int first = 0; first < kCount; first += 32 * kStagingWarps)
      visit(lesser<int>(first + threadIdx.x - 64, kCount - 1));
  }

  StagedValues buffers[kBuffers];
  Request requests[2];
};

}  // namespace hipdnn::hopper
