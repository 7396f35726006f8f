// From Q K^T to the scores that softmax sees: the score rule and the masks, for both directions.
// Scores lie in rows of a scratch matrix, one key to a lane.
#pragma once

#include "common/dropout.h"
#include "common/score_rule.h"
#include "cpu/attention/program.h"
#include "cpu/gemm/microkernel.h"
#include "cpu/workspace.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// A few queries against the part of a tile of keys that they see.
struct Strip {
  int rows;
  Query* queries;     // for each row
  Range* visible;     // for each row: the keys of the tile that no band, length or block mask hides
  Range keys;         // covers those, from a multiple of kKeyAlignment; column 0 is its first key
  std::byte* pieces;  // the score program's scratch

  Strip(Arena& arena, const AttentionJob& job)
      : rows(0),
        queries(arena.array<Query>(job.tiling.strip_rows)),
        visible(arena.array<Range>(job.tiling.strip_rows)),
        keys{},
        pieces(arena.array<std::byte>(job.program.count * kPieceBytes)) {}

  ProgramPlace place(const AttentionJob& job, int batch) const {
    return {job, pieces, batch, rows, queries, keys};
  }

  // Sets `keys` from `visible`. Returns false if no row sees any.
  bool find_keys() {
    keys = {kMaxSeqLen, 0};
    for (int r = 0; r < rows; ++r) {
      if (is_empty(visible[r])) continue;
      keys = {lesser(keys.begin, visible[r].begin), greater(keys.end, visible[r].end)};
    }
    keys.begin -= keys.begin % kKeyAlignment;
    return !is_empty(keys);
  }

  bool sees_all_keys() const {
    for (int r = 0; r < rows; ++r) {
      if (size_of(visible[r]) != size_of(keys)) return false;
    }
    return true;
  }
};

// The multipliers that dropout applies to a row of weights, before its scale: 0 or 1 from the
// generator, or the explicit mask's. `keys` starts at a multiple of 16.
template <class T>
void dropout_row(T* to, const AttentionJob& job, int batch, Query query, Range keys) {
  if (job.features & kDropoutMask) {
    return read_row(to, score_row(job.args.dropout_mask, batch, query, keys.begin), size_of(keys));
  }
  // Each call of the generator gives this row two words: keys {j, j + 1} and {j + 8, j + 9}.
  constexpr int kCalls = 16, kKeysPerRound = 4 * kCalls;
  const DropoutStream stream = DropoutStream::of(job.args, batch, query.head);
  const bool odd_words = query.index / 8 % 2;
  for (int first = 0; first < size_of(keys); first += kKeysPerRound) {
    u32 near[kCalls], far[kCalls];
    for (u32 call = 0; call < kCalls; ++call) {
      const u32 key = u32(keys.begin + first) + call / 4 * 16 + call % 4 * 2;
      const PhiloxWords words = stream.draws(u32(query.index), key);
      near[call] = odd_words ? words.word[1] : words.word[0];
      far[call] = odd_words ? words.word[3] : words.word[2];
    }
    for (int block = 0; block < 4 && first + 16 * block < size_of(keys); ++block) {
      u32 words[8];
      __builtin_memcpy(words, near + 4 * block, 16);
      __builtin_memcpy(words + 4, far + 4 * block, 16);
      T* const kept = to + first + 16 * block;
      for (int w = 0; w < 8; ++w) {
        kept[2 * w] = stream.keeps(words[w], 0);
        kept[2 * w + 1] = stream.keeps(words[w], 1);
      }
    }
  }
}

// The scores of one batch entry.
template <class T>
class Scores {
 public:
  // `line` is scratch for one row.
  Scores(const AttentionJob& job, const Sequence& sequence, T* line)
      : job_(job), args_(job.args), features_(job.features), sequence_(sequence), line_(line) {}

  // With a block mask, the tile must lie within one of its blocks.
  Range visible(Query query, Range tile) const {
    if (features_ & kBlockMask && !block_kept(features_, args_.block_mask, sequence_.q.batch,
                                              query.head, query.index, tile.begin)) {
      return {};
    }
    return intersection(sequence_.keys_seen_by(query.index, query.index), tile);
  }

  // Turns a strip of scale * Q K^T into its scores. Hidden ones, and the padding of each row,
  // become -inf. If `derivatives` has memory, it gets the score rule's.
  void adjust(Matrix<T> scores, const Strip& strip, Matrix<T> derivatives = {}) const {
    if (!ScoreTraits::of(features_).only_scales && !(features_ & kScoreMod)) {
      for (int r = 0; r < strip.rows; ++r)
        apply_rule(scores[r], strip.queries[r], strip.keys,
                   derivatives.data ? derivatives[r] : line_);
    }
    if (features_ & kScoreProgram)
      StripProgram<T>::apply(strip.place(job_, sequence_.q.batch), scores, derivatives);
    for (int r = 0; r < strip.rows; ++r) hide(scores[r], strip.keys, strip.visible[r]);
  }

 private:
  using V = Vector<T>;

  void apply_rule(T* row, Query query, Range keys, T* derivatives) const {
    const auto rule = ScoreRule<T, V, Vector<BitsOf<T>>>::of(args_, features_, 1);
    const int batch = sequence_.q.batch,
              first_distance = keys.begin - query.index - sequence_.diagonal;
    const V slope = rule.slope(args_, batch, query.head);
    T* const bias = line_;
    if (features_ & kBias)
      read_row(bias, score_row(args_.bias, batch, query, keys.begin), size_of(keys));
    for (int c = 0; c < size_of(keys); c += kLanes<T>) {
      const V distance = lane_numbers<T>() + T(first_distance + c);
      const auto score = rule(load(row + c), load(bias + c), slope, distance);
      store(row + c, score.value);
      store(derivatives + c, score.derivative);
    }
  }

  static void hide(T* row, Range keys, Range visible) {
    if (is_empty(visible)) return fill_row(row, size_of(keys), -kInfinity<T>);
    const int begin = visible.begin - keys.begin, end = visible.end - keys.begin;
    const V hidden = broadcast(-kInfinity<T>);
    for (int c = 0; c < begin; c += kLanes<T>) {
      store(row + c, lane_numbers<T>() < T(begin - c) ? hidden : load(row + c));
    }
    for (int c = end - end % kLanes<T>; c < size_of(keys); c += kLanes<T>) {
      store(row + c, lane_numbers<T>() < T(end - c) ? load(row + c) : hidden);
    }
  }

  const AttentionJob& job_;
  const AttentionArgs& args_;
  u32 features_;
  Sequence sequence_;
  T* line_;
};

// result (+)= weights * rows, where the rows are the strip's part of K or V. A hidden key has a
// weight of 0, and its row may hold anything.
template <class T>
class WeightedSum {
 public:
  WeightedSum(const AttentionJob& job, Matrix<T> rows, Range tile, int head_dim)
      : rows_(rows),
        tile_(tile),
        head_dim_(head_dim),
        may_hide_(job.features & (kBias | kScoreProgram)) {}

  void compute(Matrix<T> result, const Strip& strip, Matrix<T> weights, Output output) {
    if (!checked_ && (may_hide_ || !strip.sees_all_keys())) {
      checked_ = true;
      finite_ = all_finite(rows_, size_of(tile_), head_dim_);
    }
    const auto multiply = finite_ ? gemm<T> : gemm_skipping_zeros<T>;
    multiply({strip.rows, head_dim_, size_of(strip.keys)}, plain(weights),
             rows_.from(strip.keys.begin - tile_.begin), result, output);
  }

 private:
  Matrix<T> rows_;
  Range tile_;
  int head_dim_;
  bool may_hide_;  // a key that the strip calls visible
  bool checked_ = false, finite_ = true;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
