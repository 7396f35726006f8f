// What happens to a tile of Q K^T on its way to probabilities, in either direction of attention.
// With kTransposed the tile is K Q^T: its rows are keys and its columns queries.
#pragma once

#include "common/dropout.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

constexpr bool uses(u32 features) { return (Config::features & features) != 0; }

// Otherwise scores stay unscaled until the FMA that feeds exp2.
constexpr bool kScoresAreLogits = uses(kBias | kAlibi | kSoftcap);

// Where a lane's two rows of a score tile lie in the problem.
struct LaneRows {
  int index[2];
  int head[2];
};

// Sets the scores that the band or the lengths hide to `hidden`.
template <bool kTransposed, int kN>
HIPDNN_INLINE void hide_scores(Accumulator<kN>& scores, const Sequence& sequence,
                               const LaneRows& rows, int first_column, float hidden) {
  constexpr bool kHasBegin = uses(kTransposed ? kRightBound : kLeftBound);
  Range visible[2];
  HIPDNN_UNROLL
  for (int row = 0; row < 2; ++row) {
    const int index = rows.index[row], origin = first_column + first_lane_column();
    const Range range = kTransposed ? sequence.queries_seeing<Config::features>(index, index)
                                    : sequence.keys_seen_by<Config::features>(index, index);
    const bool padding = kTransposed && index >= sequence.kv.length;
    visible[row] = {range.begin - origin, padding ? 0 : range.end - origin};
  }
  scores.each([&](float& score, int element) {
    const Range range = visible[scores.row_of(element)];
    const int column = scores.column_of(element);
    if (column >= range.end || (kHasBegin && column < range.begin)) score = hidden;
  });
}

// Scales the scores and caps them. `on_tanh(element, t)` sees each tanh, for the cap's derivative.
template <int kN, class OnTanh>
HIPDNN_INLINE void scale_scores(Accumulator<kN>& scores, float scale, float softcap,
                                OnTanh on_tanh) {
  const float inner = uses(kSoftcap) ? __fdividef(scale, softcap) : scale;
  scores.each([&](float& score, int element) {
    score *= inner;
    if constexpr (uses(kSoftcap)) {
      score = fast_tanh(score);
      on_tanh(element, score);
      score *= softcap;
    }
  });
}

template <bool kTransposed, int kN>
HIPDNN_INLINE void add_alibi(Accumulator<kN>& scores, const float (&slope)[2], int diagonal,
                             const LaneRows& rows, int first_column) {
  const int origin = first_column + first_lane_column() + (kTransposed ? diagonal : -diagonal);
  const float distance[2] = {float(origin - rows.index[0]), float(origin - rows.index[1])};
  scores.each([&](float& score, int element) {
    const int row = scores.row_of(element);
    score -= slope[row] * fabsf(distance[row] + scores.column_of(element));
  });
}

// Adds a 16-bit bias from a [queries, keys] tile in shared memory, in which the warpgroup's rows
// (or columns, if kTransposed) start at `first_row`.
template <bool kTransposed, int kN, class Tile>
HIPDNN_INLINE void add_shared_bias(Accumulator<kN>& scores, const Tile& bias, int first_row) {
  HIPDNN_UNROLL
  for (int piece = 0; piece < kN / 16; ++piece) {
    u32 words[4];
    load_piece<kTransposed>(words, bias, first_row + first_warp_row(), piece * 16);
    HIPDNN_UNROLL
    for (int i = 0; i < 8; ++i)
      scores.at[piece * 8 + i] += unpack<Config::bias_type>(words[i / 2], i % 2);
  }
}

// Applies a bias that TMA cannot load, element by element. Indices past the end are clamped: those
// scores are hidden afterwards.
template <bool kTransposed, int kN>
HIPDNN_INLINE void add_global_bias(Accumulator<kN>& scores, const AttentionArgs& args, int batch,
                                   const LaneRows& rows, int first_column) {
  const TensorArg& bias = args.bias;
  const int last_row = (kTransposed ? args.seq_len_kv : args.seq_len_q) - 1;
  const int last_column = (kTransposed ? args.seq_len_q : args.seq_len_kv) - 1;
  const u8* line[2];
  constexpr int kBytes = bits_of(Config::bias_type) / 8;
  HIPDNN_UNROLL
  for (int row = 0; row < 2; ++row) {
    line[row] = static_cast<const u8*>(bias.data) +
                kBytes * (batch * bias.stride[0] + rows.head[row] * bias.stride[1] +
                          lesser(rows.index[row], last_row) * bias.stride[kTransposed ? 3 : 2]);
  }
  const int column_stride = int(bias.stride[kTransposed ? 2 : 3]);
  scores.each([&](float& score, int element) {
    const int column =
        lesser(first_column + first_lane_column() + scores.column_of(element), last_column);
    const u8* address = line[scores.row_of(element)] + i64(column) * column_stride * kBytes;
    if constexpr (Config::bias_type == DataType::BOOLEAN) {
      if (!__ldg(address)) score = -infinity();
    } else if constexpr (Config::bias_type == DataType::FLOAT) {
      score += __ldg(reinterpret_cast<const float*>(address));
    } else {
      score += unpack<Config::bias_type>(__ldg(reinterpret_cast<const u16*>(address)), 0);
    }
  });
}

// Calls visit(element, kept) for each of a lane's draws in a tile that starts at multiples of 16.
// With kTransposed, half of them are another lane's, which DropoutMask sets right.
template <bool kTransposed, int kN, class Visit>
HIPDNN_INLINE void for_each_draw(const DropoutStream& stream, const LaneRows& rows,
                                 int first_column, Visit visit) {
  HIPDNN_UNROLL
  for (int piece = 0; piece < kN / 16; ++piece) {
    const u32 column = (u32(first_column) / 16 + piece) * 16 + first_lane_column();
    const PhiloxWords draws = kTransposed
                                  ? stream.draws(column + lane_index() / 4 % 2, rows.index[0])
                                  : stream.draws(rows.index[0], column);
    HIPDNN_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int word = kTransposed ? i / 4 + i / 2 % 2 * 2 : i / 2;
      visit(piece * 8 + i, stream.keeps(draws.word[word], i % 2));
    }
  }
}

// Which of a lane's scores dropout keeps, drawn ahead while their product runs.
template <bool kTransposed, int kN>
class DropoutMask {
 public:
  HIPDNN_INLINE void draw(const DropoutStream& stream, const LaneRows& rows, int first_column) {
    for_each_draw<kTransposed, kN>(stream, rows, first_column, [&](int element, bool kept) {
      if (kept) words[element / 32] |= bit_of(element);
    });
    for (u32& word : words) {
      if constexpr (kTransposed) {
        // The lanes with keys j and j + 1 need the same two calls. Each made one, and they trade.
        const u32 other = __shfl_xor_sync(kAllLanes, word, 4);
        word = __byte_perm(word, other, lane_index() / 4 % 2 ? 0x3276 : 0x5410);
      }
      asm volatile("" : "+r"(word)::"memory");  // keeps the drawing ahead of the product's wait
    }
  }

  HIPDNN_INLINE bool keeps(int element) const { return words[element / 32] & bit_of(element); }

 private:
  // Even and odd elements have half a word each.
  static HIPDNN_INLINE u32 bit_of(int element) {
    return 1u << (element % 2 * 16 + element % 32 / 2);
  }

  u32 words[(kN + 63) / 64] = {};
};

}  // namespace hipdnn::hopper
