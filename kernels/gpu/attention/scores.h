// The score rule and dropout, over a block's tile of scores. Both directions use these.
#pragma once

#include "common/dropout.h"
#include "common/score_rule.h"
#include "gpu/attention/products.h"
#include "gpu/attention/program.h"
#include "gpu/attention/tensors.h"

namespace hipdnn::gpu {

using Rule = ScoreRule<Real, Real, Unsigned<8 * sizeof(Real)>>;
constexpr bool kDrops = kHas<kDropout>;

HIPDNN_INLINE Real hidden_score() { return -infinity(); }

// Only the forward pass has descales, and so a rule that depends on the batch entry and the head.
HIPDNN_INLINE Rule score_rule(const AttentionArgs& args, int b = 0, int head = 0) {
  Real scale = args.scale.as<Real>();
  if (kHas<kScales>) scale *= args.descale_scores<Real>(b, head);
  return Rule::of(args, kFeatures, scale);
}

template <class T = Real>
HIPDNN_INLINE ScoreResults<T> run_program(const AttentionArgs& args, Real score, int b, int head,
                                          int i, int j) {
  if constexpr (kHas<kScoreProgram>) {
    return run_score_program<T, Unsigned<8 * sizeof(T)>>(args.captures, score, b, head, i, j);
  } else {  // it has no definition
    return {};
  }
}

HIPDNN_INLINE bool block_mask_hides(const AttentionArgs& args, int b, int head, int i, int j) {
  static_assert(!kHas<kBlockMask> ||
                (kBlockMaskTile % kBlockM == 0 && kBlockMaskTile % kBlockN == 0));
  return kHas<kBlockMask> && !block_kept(kFeatures, args.block_mask, b, head, i, j);
}

// The bias and the dropout mask of a warp's tile of scores.
template <class BiasView, class KeepView>
struct WarpExtras {
  BiasView bias_view;
  KeepView keep_view;

  HIPDNN_INLINE Real bias(int r, int c) const {
    return kHas<kBias> ? to_real<Real, BiasView::type>(bias_view.own(r, c)) : 0;
  }
  HIPDNN_INLINE Real keep(int r, int c) const {
    return kDrops ? to_real<Real, KeepView::type>(keep_view.own(r, c)) : 1;
  }
};

// The same for a block's tile, indexed [query][key].
struct ScoreTiles {
  SharedTile<Config::bias_type, kBlockM, kBlockN, kHas<kBias>> bias;
  SharedTile<Config::mask_type, kBlockM, kBlockN, kDrops> keep;

  // Starts to fill both, for the tile whose corner is (row, key).
  HIPDNN_INLINE void load(const AttentionArgs& args, const Sequence& sequence, PackedHeads heads,
                          int row, int key) {
    if constexpr (kHas<kBias>) {
      gpu::load<kThreads>(bias, matrix<Config::bias_type>(args.bias, sequence, heads), row, key);
    }
    if constexpr (kHas<kDropoutMask>) {
      gpu::load<kThreads>(keep, matrix<Config::mask_type>(args.dropout_mask, sequence, heads), row,
                          key);
    }
    if constexpr (kHas<kDropoutGenerator>) {
      draw(DropoutStream::of(args, sequence.q.batch, heads.first), row, key);
    }
  }

  // `select` makes a warp's view from a block's.
  template <class Select>
  HIPDNN_INLINE auto of_warp(Select select) {
    using Extras = WarpExtras<decltype(select(bias.view())), decltype(select(keep.view()))>;
    return Extras{select(bias.view()), select(keep.view())};
  }

 private:
  template <DataType kType>
  static HIPDNN_INLINE auto matrix(const TensorArg& tensor, const Sequence& sequence,
                                   PackedHeads heads)
      -> decltype(heads.matrix<kType>(tensor, 0, 0, 0)) {
    const i64 offset = sequence.q.batch * tensor.stride[0] + heads.first * tensor.stride[1];
    return heads.matrix<kType>(tensor, offset, sequence.q.length, sequence.kv.length);
  }

  // Going through shared memory uses all eight draws of a Philox call, whichever lanes need them.
  HIPDNN_INLINE void draw(const DropoutStream& stream, int query, int key) {
    constexpr int kRowCalls = kBlockN / 4;
    HIPDNN_NO_UNROLL
    for (u32 call = thread_index(); call < kBlockM / 2 * kRowCalls; call += kThreads) {
      const u32 down = call / kRowCalls, across = call % kRowCalls;
      const u32 i = down / 8 * 16 + down % 8, j = across / 4 * 16 + across % 4 * 2;
      const PhiloxWords draws = stream.draws(query + i, key + j);
      repeat<4>([&](int w) {
        const u32 pair = stream.keeps(draws.word[w], 0) | stream.keeps(draws.word[w], 1) << 8;
        reinterpret_cast<u16&>(keep.view()(i + w % 2 * 8, j + w / 2 * 8)) = u16(pair);
      });
    }
  }
};

}  // namespace hipdnn::gpu
