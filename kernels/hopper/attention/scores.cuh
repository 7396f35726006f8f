// What happens to a tile of Q K^T on its way to probabilities, in either direction of attention.
// With kTransposed the tile is K Q^T: its rows are keys and its columns queries.
#pragma once

#include "common/dropout.h"
#include "common/score_rule.h"
#include "hopper/attention/params.h"
#include "hopper/attention/staged_values.cuh"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

constexpr bool uses(u32 features) { return (Config::features & features) != 0; }

using Rule = ScoreRule<float, float, u32>;
constexpr ScoreTraits kTraits = ScoreTraits::of(Config::features);
// Otherwise scores stay unscaled until the FMA that feeds exp2.
constexpr bool kScoresAreLogits = !kTraits.only_scales;

// Where a lane's two rows of a score tile lie in the problem.
struct LaneRows {
  int index[2];
  int head[2];
};

HIPDNN_INLINE Range overlap(Range a, Range b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

// A split's share of a tile's columns, in blocks of kN.
template <int kN>
HIPDNN_INLINE Range share_of(Range columns, int split, int splits) {
  if (splits == 1) return columns;
  const int share = ceil_div<u32>(ceil_div(columns.end - columns.begin, kN), splits) * kN;
  const int begin = columns.begin + split * share;
  return begin < columns.end ? Range{begin, lesser(begin + share, columns.end)} : Range{0, 0};
}

// A bit for each of a lane's columns of a tile that lie before `end`.
HIPDNN_INLINE u32 columns_before(int end) {
  end -= first_lane_column();
  return __funnelshift_lc(~0u, 0, greater((end >> 3) * 2 + lesser(end & 7, 2), 0));
}

// Sets a row's scores to `hidden` where `visible` has no bit. Bits become predicates seven at a
// time, where comparisons would take an instruction each.
template <int kN>
HIPDNN_INLINE void hide_columns(Accumulator<kN>& scores, int row, u32 visible, float hidden) {
  static_assert(kN <= 128);
  HIPDNN_UNROLL
  for (int i = 0; i < kN / 4; ++i) {
    if (!(visible & 1u << i)) scores.at[i / 2 * 4 + row * 2 + i % 2] = hidden;
  }
}

// The same for the scores that the band or the lengths hide.
template <bool kTransposed, int kN>
HIPDNN_INLINE void hide_scores(Accumulator<kN>& scores, const Sequence& sequence,
                               const LaneRows& rows, int first_column, float hidden) {
  constexpr bool kHasBegin = uses(kTransposed ? kRightBound : kLeftBound);
  HIPDNN_UNROLL
  for (int row = 0; row < 2; ++row) {
    const int index = rows.index[row];
    const Range range = kTransposed ? sequence.queries_seeing<Config::features>(index, index)
                                    : sequence.keys_seen_by<Config::features>(index, index);
    u32 visible = columns_before(range.end - first_column);
    if (kHasBegin) visible &= ~columns_before(range.begin - first_column);
    if (kTransposed && index >= sequence.kv.length) visible = 0;
    hide_columns(scores, row, visible, hidden);
  }
}

// The same for the keys that a KeyMask drops. Past the last key it may keep any.
template <bool kTransposed, int kN>
HIPDNN_INLINE void hide_keys(Accumulator<kN>& scores, KeyMask& mask, const LaneRows& rows,
                             u32 first_column, float hidden) {
  u32 bits[kTransposed ? 2 : ceil_div(kN, 32)];
  HIPDNN_UNROLL
  for (int i = 0; i < sizeof bits / 4; ++i) {
    if constexpr (kTransposed) {
      bits[i] = mask.words()[rows.index[i] / 32] >> rows.index[i] % 32;
    } else {
      const u32* words = mask.words() + first_column / 32 + i;
      bits[i] = __funnelshift_r(words[0], words[1], first_column) >> first_lane_column();
    }
  }
  scores.each([&](float& score, int element) {
    const int bit = kTransposed ? 32 * scores.row_of(element) : scores.column_of(element);
    if (!(bits[bit / 32] >> bit % 32 & 1)) score = hidden;
  });
}

// The compiler would make `condition ? a : b` a branch around a long `a`, for each score.
HIPDNN_INLINE float choose(bool condition, float a, float b) {
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; selp.f32 %0, %0, %2, p; }"
      : "+f"(a)
      : "r"(u32(condition)), "f"(b));
  return a;
}

// Scores are seldom near their cap, and then a warp needs only the polynomial, which has the same
// bits and takes a third of the time.
template <int kN>
HIPDNN_INLINE void apply_scaled_tanh(Accumulator<kN>& values, float limit, float inverse) {
  float top[4] = {};
  values.each([&](float x, int element) { top[element % 4] = fmaxf(top[element % 4], fabsf(x)); });
  const float largest = fmaxf(fmaxf(top[0], top[1]), fmaxf(top[2], top[3]));
  if (__all_sync(kAllLanes, Rule::Math::is_small_for_tanh(largest * inverse))) {
    values.each([&](float& x, int) { x = Rule::Math::small_scaled_tanh(x, inverse); });
  } else {
    values.pin();  // or both branches would start with the polynomial
    values.each([&](float& x, int) { x = Rule::Math::scaled_tanh(x, limit, inverse); });
  }
  values.pin();
}

// The score program over a lane's part of a tile.
template <bool kTransposed>
struct LaneProgram {
  const AttentionArgs& args;
  int batch;
  LaneRows rows;
  int first_column;
  const StagedValues& staged;
  int first_row;  // of the warpgroup in `staged`

  HIPDNN_INLINE ScoreResults<float> operator()(int element, float score = 0,
                                               float* tanh = nullptr) const {
    const int row = Accumulator<8>::row_of(element), index = rows.index[row];
    const int in_tile = first_lane_column() + Accumulator<8>::column_of(element);
    const int column = first_column + in_tile;
    if constexpr (uses(kScoreProgram)) {
      const StagedReader<kTransposed> reader{staged, first_row + lane_row(row), in_tile,
                                             element % 2 == 1, tanh};
      return run_score_program<float, u32>(args.captures, score, batch, rows.head[row],
                                           kTransposed ? column : index,
                                           kTransposed ? index : column, reader);
    } else {  // it has no definition
      return {};
    }
  }

  // Calls take(value, element, results) for each unscaled score.
  template <int kN, class Take>
  HIPDNN_INLINE void modify(Accumulator<kN>& scores, float scale, Take take) const {
    Accumulator<kN> tanhs{};
    if constexpr (Config::has_tanh) {
      scores.each([&](float value, int e) { (*this)(e, value* scale, &tanhs.at[e]); });
      apply_scaled_tanh(tanhs, 1, 1);
    }
    scores.each([&](float& value, int e) {
      take(value, e, (*this)(e, value * scale, Config::has_tanh ? &tanhs.at[e] : nullptr));
    });
  }

  template <int kN>
  HIPDNN_INLINE void hide(Accumulator<kN>& scores, float hidden) const {
    if constexpr (kStagesMaskBits) {
      HIPDNN_UNROLL
      for (int row = 0; row < 2; ++row)
        hide_columns(scores, row, staged.visible_columns(first_row + lane_row(row)), hidden);
    } else {
      scores.each([&](float& score, int element) {
        if (!(*this)(element).is_visible) score = hidden;
      });
    }
    scores.pin();  // which keeps the caller's branch
  }
};

// A 16-bit bias in shared memory, as a [queries, keys] tile in which the warpgroup's rows (or
// columns, if kTransposed) start at `first_row`. Elements must be read in order.
template <bool kTransposed, class Tile>
struct SharedBias {
  const Tile& tile;
  int first_row;
  u32 words[4];

  HIPDNN_INLINE float operator()(int element) {
    if (element % 8 == 0)
      load_piece<kTransposed>(words, tile, first_row + first_warp_row(), element / 8 * 16);
    return unpack<Config::bias_type>(words[element % 8 / 2], element % 2);
  }
};

// A bias that TMA cannot load, read element by element. Indices past the end are clamped: those
// scores are hidden afterwards.
template <bool kTransposed>
struct GlobalBias {
  static constexpr int kBytes = bits_of(Config::bias_type) / 8;
  const u8* line[2];
  int first_column, last_column, column_stride;

  HIPDNN_INLINE GlobalBias(const AttentionArgs& args, int batch, const LaneRows& rows, int column)
      : first_column(column + first_lane_column()),
        last_column((kTransposed ? args.seq_len_q : args.seq_len_kv) - 1),
        column_stride(int(args.bias.stride[kTransposed ? 2 : 3])) {
    const TensorArg& bias = args.bias;
    const int last_row = (kTransposed ? args.seq_len_kv : args.seq_len_q) - 1;
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      line[row] = static_cast<const u8*>(bias.data) +
                  kBytes * (batch * bias.stride[0] + rows.head[row] * bias.stride[1] +
                            lesser(rows.index[row], last_row) * bias.stride[kTransposed ? 3 : 2]);
    }
  }

  HIPDNN_INLINE float operator()(int element) const {
    const int column = lesser(first_column + Accumulator<8>::column_of(element), last_column);
    const u8* address = (Accumulator<8>::row_of(element) ? line[1] : line[0]) +
                        i64(column) * column_stride * kBytes;
    if constexpr (!uses(kBias)) return 0;
    if constexpr (kBytes == 1) return __ldg(address) ? 1.f : 0.f;
    if constexpr (kBytes == 4) return __ldg(reinterpret_cast<const float*>(address));
    return unpack<Config::bias_type>(__ldg(reinterpret_cast<const u16*>(address)), 0);
  }
};

// Where a warpgroup's tile of scores lies, and what the score rule needs there.
struct ScorePlace {
  const Sequence& sequence;
  LaneRows rows;
  int first_column;
  float slope[2];
  u32 block;      // the bias's item in its ring
  int first_row;  // of the warpgroup in that item
};

// Applies the score rule. `shared` has the bias and its ring, if TMA loads it.
// `take(value, element, score)` stores each score, which may be NaN for a key that the bias hides.
template <bool kTransposed, int kN, class Shared, class Take>
HIPDNN_INLINE void apply_rule(Accumulator<kN>& scores, const AttentionArgs& args, const Rule& rule,
                              Shared& shared, const ScorePlace& at,
                              const LaneProgram<kTransposed>& program, Take take) {
  const int diagonal = at.sequence.diagonal;
  const int origin = at.first_column + first_lane_column() + (kTransposed ? diagonal : -diagonal);
  const float distance[2] = {float(origin - at.rows.index[0]), float(origin - at.rows.index[1])};
  const auto apply = [&](auto bias) {
    scores.each([&](float& value, int element) {
      const int row = scores.row_of(element);
      take(value, element,
           rule.after_cap(value, bias(element), at.slope[row],
                          distance[row] + scores.column_of(element)));
    });
  };
  if constexpr (uses(kSoftcap)) {
    scores.each([&](float& value, int) { value *= rule.scale; });
    apply_scaled_tanh(scores, rule.softcap, rule.softcap_inverse);
  }
  if constexpr (uses(kScoreMod)) {
    program.modify(scores, rule.scale, [&](float& value, int element, const auto& results) {
      take(value, element, Rule::Score{results.score, results.derivative});
    });
  } else if constexpr (Config::bias_stages > 0) {
    shared.bias_ring.wait(at.block);
    using Tile = typename Shared::BiasTile;
    apply(
        SharedBias<kTransposed, Tile>{shared.bias[shared.bias_ring.stage(at.block)], at.first_row});
    scores.pin();
    shared.bias_ring.release(at.block);
  } else {
    apply(GlobalBias<kTransposed>(args, at.sequence.q.batch, at.rows, at.first_column));
  }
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

// Which of a lane's scores dropout keeps, drawn ahead while their GEMM runs.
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
      asm volatile("" : "+r"(word)::"memory");  // keeps the drawing ahead of the GEMM's wait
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
