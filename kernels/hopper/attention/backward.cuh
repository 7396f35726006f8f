// Attention backward. With P = exp(S - stats) recomputed, and delta = rowsum(dO o O):
//
//   dS = P o (dO V^T - delta)      dV = P^T dO      dK = scale dS^T Q      dQ = scale dS K
//
// A block owns some rows of two tensors and streams blocks of the other two past them:
//
//                owns    streams   scores    GEMMs                result
//   key pass     K, V    Q, dO     K Q^T     dK += dS^T Q         dK, dV, and dQ if asked
//   query pass   Q, dO   K, V      Q K^T     dQ += dS K           dQ
//
// Either way the scores come out with the owned rows as their rows, ready to be the left operand of
// the next GEMM without leaving registers. The names below call the first tensor of each pair
// "a" and the second "b".
//
// A key pass that also finds dQ (dq_sums.cuh) does the least arithmetic. A separate query pass
// recomputes the scores, but has no sums to clear and convert, is deterministic, and needs fewer
// registers.
//
// Roles. Blocks are persistent. Warpgroup 0 finds tiles and loads them (backward_loads.cuh), and
// each other warpgroup owns 64 rows.
#pragma once

#include "hopper/attention/backward_results.cuh"
#include "hopper/attention/dq_sums.cuh"
#include "hopper/attention/stats_search.cuh"

namespace hipdnn::hopper {

constexpr int kStepsA = ceil_div(kWidthA, 16), kStepsB = ceil_div(kWidthB, 16);
// P times a score_mod's derivative can take the place of P, which spares a tile of registers.
constexpr bool kFoldsDerivative = Config::folds_derivative;
constexpr bool kHasDerivative = kTraits.has_derivative && !kFoldsDerivative;

// Beside the GEMMs of wide heads or of parts, the shifts of coarse stats cost little.
constexpr bool kAlwaysShifts =
    kParts > 1 || (Config::finds_dk && Config::finds_dv && kWidthA + kWidthB > 256);

class Consumer {
 public:
  HIPDNN_INLINE Consumer(const BackwardParams& params, Shared& shared, int consumer)
      : params(params),
        args(params.args),
        shared(shared),
        consumer(consumer),
        rule(Rule::of(args, Config::features, args.scale.as<float>())),
        dq_sums(params, shared, consumer, warp) {}

  HIPDNN_INLINE void run() {
    for (; shared.work.wait(tiles); ++tiles) {
      const Tile& tile = shared.work[tiles];
      begin_tile(tile);
      const u32 stop = blocks + uniform(tile.steps);
      const int end = uniform(tile.columns.end);
      int column = uniform(tile.columns.begin);
      for (; blocks != stop; ++blocks, column += kBlockN) {
        if (kOwnsKeys && !uses(kBlockKinds) && column >= end) {
          column = uniform(tile.columns.begin);
          begin_head(tile, head_q + 1);
        }
        step(tile, column, blocks + 1 == stop);
      }
      if (kSumsDq && started) finish_last_dq(tile);
      owned_tiles += started;
      write_results(tile);
      shared.work.release(tiles);
    }
    wait_for_stores_to_read();
  }

 private:
  using Scores = Accumulator<kBlockN>;
  using Weights = OperandFragments<kBlockN / 16>;

  HIPDNN_INLINE LaneRows rows_of(const Tile& tile) const {
    const int first = tile.first_row + consumer * 64;
    return {{first + lane_row(0), first + lane_row(1)}, {head_q, head_q}};
  }

  HIPDNN_INLINE OwnedA& owned_a() const {
    return shared.owned_a[shared.owned_a_ring.stage(owned_tiles)];
  }

  HIPDNN_INLINE float dropout_factor() const {
    return uses(kDropoutGenerator) ? args.dropout_scale.as<float>() : 1;
  }

  HIPDNN_INLINE void begin_tile(const Tile& tile) {
    const int first = tile.first_row + consumer * 64, last = first + 63;
    unmasked = kOwnsKeys ? tile.sequence.queries_seeing<Config::features>(last, first)
                         : tile.sequence.keys_seen_by<Config::features>(last, first);
    if (kOwnsKeys && last >= tile.sequence.kv.length) unmasked.end = 0;
    if (uses(kKeyMask) && !kOwnsKeys) unmasked = overlap(unmasked, tile.solid);
    if (uses(kKeyMask) && kOwnsKeys && (first < tile.solid.begin || last >= tile.solid.end))
      unmasked.end = 0;
    started = false;
    search = {};
    begin_head(tile, tile.first_head_q);
  }

  HIPDNN_INLINE void begin_head(const Tile& tile, int head) {
    head_q = head;
    slope = rule.slope(args, tile.sequence.q.batch, head);
    if (uses(kDropoutGenerator)) dropout = DropoutStream::of(args, tile.sequence.q.batch, head);
    if constexpr (kSumsDq) dq_sums.begin_head(tile, head);
    if constexpr (!kOwnsKeys) {
      const i64 first_row = params.scratch.first_row(args, tile.sequence.q, head);
      HIPDNN_UNROLL
      for (int row = 0; row < 2; ++row) {
        const int query = rows_of(tile).index[row];
        const bool exists = query < tile.sequence.q.length;
        row_shift[row] = exists ? params.scratch.shift[first_row + query] : 0;
        row_stats[row] = exists ? params.scratch.stats[first_row + query] : infinity();
        row_delta[row] = exists ? params.scratch.delta[first_row + query] : 0;
      }
    }
  }

  // Calls visit(value, element, term) with one of the QueryTerms of each score's query.
  template <class Visit>
  static HIPDNN_INLINE void each_with_term(Scores& scores, const float* by_column,
                                           const float (&by_row)[2], Visit visit) {
    scores.each([&](float& value, int element) {
      if constexpr (kOwnsKeys) {
        const float2 pair =
            *reinterpret_cast<const float2*>(by_column + first_lane_column() + element / 4 * 8);
        visit(value, element, element % 2 ? pair.y : pair.x);
      } else {
        visit(value, element, by_row[scores.row_of(element)]);
      }
    });
  }

  // With a block mask, the loader gives the column.
  HIPDNN_INLINE void step(const Tile& tile, int column, bool is_last) {
    const StreamedA& a = shared.a[shared.a_ring.stage(blocks)];
    const StreamedB& b = shared.b[shared.b_ring.stage(blocks)];
    const OwnedB& owned_b = shared.owned_b[0];
    const QueryTerms* terms = &shared.terms[shared.a_ring.stage(blocks)];
    Scores s, dp, derivatives;
    Weights p;
    DropoutMask<kOwnsKeys, kBlockN> mask;

    if (!started) shared.owned_a_ring.wait(owned_tiles);
    shared.a_ring.wait(blocks);
    start_dot_products<kType, kStepsA, kOwnsKeys>(s, owned_a().rows(consumer * 64), a.rows());
    // This load waits behind the GEMM's own, and the next GEMM could not start sooner anyway.
    KeptStep kept{column, 0, head_q, true};
    if constexpr (uses(kBlockKinds)) kept = shared.steps[shared.a_ring.stage(blocks)];
    if (kNeedsDs && !started) shared.owned_b_ring.wait(owned_tiles);
    if (!kFindsStats) shared.b_ring.wait(blocks);
    if constexpr (kNeedsDs)
      start_dot_products<kType, kStepsB, kOwnsKeys>(dp, owned_b.rows(consumer * 64), b.rows());
    const bool is_partial = !uses(kBlockKinds) || __any_sync(kAllLanes, kept.is_partial);
    if constexpr (uses(kBlockKinds)) {
      column = aligned<kBlockN>(uniform(kept.column));
      if (kOwnsKeys && __any_sync(kAllLanes, kept.head != head_q))
        begin_head(tile, uniform(kept.head));
    }
    const LaneProgram<kOwnsKeys> program{args,   tile.sequence.q.batch,     rows_of(tile),
                                         column, shared.staging[0][blocks], consumer * 64};
    if constexpr (uses(kDropoutGenerator)) mask.draw(dropout, rows_of(tile), column);
    wait_gemms<kNeedsDs>(s);
    if (!kSumsDq && is_last) shared.owned_a_ring.release(owned_tiles);
    if (Config::finds_dq && (uses(kBias) || (uses(kKeyMask) && is_masked(column))))
      make_keys_finite(s);
    const Scores qk = s;
    if constexpr (kFindsStats) {
      find_logits(s, derivatives, tile, program);
      hide(s, tile, program, is_partial, -infinity());
      search.add(s);
    } else if constexpr (kFoldsDerivative) {
      hide(s, tile, program, is_partial, -infinity());
      shifts ? fold_derivatives<true>(s, p, program, *terms)
             : fold_derivatives<false>(s, p, program, *terms);
    } else {
      shifts ? find_probabilities<true>(s, derivatives, tile, program, *terms)
             : find_probabilities<false>(s, derivatives, tile, program, *terms);
      hide(s, tile, program, is_partial, 0);
    }

    if constexpr (kNeedsDs) {
      s.pin();
      wait_gemms<0>(dp);
      if (!kFindsDb) shared.b_ring.release(blocks);
      if (is_last) shared.owned_b_ring.release(owned_tiles);
      each_with_term(dp, terms->delta, row_delta, [&](float& value, int element, float delta) {
        float& probability = s.at[element];
        if (uses(kDropoutGenerator)) {
          const float whole = probability * delta;
          if (!mask.keeps(element)) probability = 0;
          value = fmaf(probability, value, -whole);
        } else {
          value = probability * (value - delta);
        }
      });
      if constexpr (uses(kDbias) && Config::finds_dk) add_to_bias(tile, column, dp);
      if constexpr (uses(kDcaptures) && Config::finds_dk) {
        add_capture_gradients(program, qk, rule.scale, dp, dropout_factor(),
                              shared.folded[threadIdx.x / 32 - 4]);
      }
      if constexpr (kHasDerivative) {
        dp.each([&](float& value, int element) {
          const float product = value * derivatives.at[element];
          // A score_mod's derivative may be anything for a hidden key.
          value = uses(kScoreMod) ? choose(value != 0, product, 0) : product;
        });
      }
    } else if constexpr (uses(kDropoutGenerator) && kFindsDb) {
      s.each([&](float& value, int element) { value = mask.keeps(element) ? value : 0; });
    }

    if constexpr (kParts > 1) {
      if constexpr (kFindsDb) add_block(db, s, b);
      if (kFindsDb) shared.b_ring.release(blocks);
      if constexpr (kFindsDa) add_block(da, dp, a);
    } else {
      accumulate(tile, column, s, p, dp);
    }
    shared.a_ring.release(blocks);
    started = true;
  }

  // The GEMMs that take P and dS. Starting dV before dS is found needs more registers, and measured
  // no faster.
  HIPDNN_INLINE void accumulate(const Tile& tile, int column, const Scores& s, Weights& p,
                                const Scores& dp) {
    Weights ds;
    if constexpr (kNeedsDs) to_operand<kType>(ds, dp);
    if constexpr (kFindsDb && !kFoldsDerivative) to_operand<kType>(p, s);
    // With a branch between a GEMM and its wait, ptxas would serialise all.
    if (kSumsDq && started) return multiply<kSumsDq>(tile, column, p, ds);
    multiply<false>(tile, column, p, ds);
  }

  template <bool kWithEarlierDq>
  HIPDNN_INLINE void multiply(const Tile& tile, int column, Weights& p, Weights& ds) {
    DqShare dq;
    if constexpr (kWithEarlierDq) dq_sums.start(dq, owned_a(), blocks - 1);
    if constexpr (kFindsDb)
      start_weighted_sum<kType>(db, p, shared.b[shared.b_ring.stage(blocks)].columns(), started);
    if constexpr (kSumsDq) dq_sums.put(ds, blocks);
    if constexpr (kFindsDa)
      start_weighted_sum<kType>(da, ds, shared.a[shared.a_ring.stage(blocks)].columns(), started);
    if constexpr (kWithEarlierDq) dq_sums.finish(dq, tile, dq_factor(), [&] { wait_gemms<2>(dq); });
    if constexpr (kSumsDq) {
      fence_async_shared();
      __syncwarp();
      if (kWithEarlierDq) dq_sums.send();
      dq_sums.announce(blocks, head_q, column);
    }
    if constexpr (kFindsDb) {
      wait_gemms<kFindsDa>(db, p);
      shared.b_ring.release(blocks);
    }
    if constexpr (kFindsDa) wait_gemms<0>(da, ds);
  }

  HIPDNN_INLINE float dq_factor() const { return rule.scale * dropout_factor(); }

  HIPDNN_INLINE void finish_last_dq(const Tile& tile) {
    if constexpr (kSumsDq) {
      DqShare dq;
      dq_sums.start(dq, owned_a(), blocks - 1);
      dq_sums.finish(dq, tile, dq_factor(), [&] {
        wait_gemms<0>(dq);
        shared.owned_a_ring.release(owned_tiles);
      });
      if (!kOwnsLines) fence_async_shared();
      __syncwarp();
      dq_sums.send();
    }
  }

  // For operands in parts, whose long sums the tensor cores must not round.
  template <int kN, class Block>
  HIPDNN_INLINE void add_block(Accumulator<kN>& sums, const Scores& scores, const Block& block) {
    Weights weights;
    Accumulator<kN> terms;
    to_operand<kType>(weights, scores);
    start_weighted_sum<kType>(terms, weights, block.columns(), false);
    wait_gemms<0>(terms, weights);
    sums.each([&](float& sum, int element) { sum = (started ? sum : 0) + terms.at[element]; });
  }

  HIPDNN_INLINE bool is_masked(int column) const {
    return column < unmasked.begin || column + kBlockN > unmasked.end;
  }

  HIPDNN_INLINE void hide(Scores& s, const Tile& tile, const LaneProgram<kOwnsKeys>& program,
                          bool is_partial, float hidden) const {
    if (const int column = program.first_column; is_masked(column)) {
      hide_scores<kOwnsKeys>(s, tile.sequence, program.rows, column, hidden);
      if constexpr (uses(kKeyMask))
        hide_keys<kOwnsKeys>(s, KeyMask::of(args.bias, program.batch), program.rows, column,
                             hidden);
    }
    if constexpr (uses(kMaskMod)) {
      if (is_partial) program.hide(s, hidden);
    }
  }

  HIPDNN_INLINE void add_to_bias(const Tile& tile, int column, const Scores& ds) const {
    const int key = tile.first_row + consumer * 64 + first_warp_row();
    if (key >= tile.sequence.kv.length) return;
    float* sums = params.bias_sums.piece(tile.sequence.q.batch, head_q, key, column);
    const int queries = tile.sequence.q.length - column;
    HIPDNN_UNROLL
    for (int i = 0; i < kBlockN / 8; ++i) {
      const float4 v = ds.piece(i);
      if (8 * i < queries)
        gpu::ptx::red_add4(sums + 128 * i + 4 * lane_index(), v.x, v.y, v.z, v.w);
    }
  }

  // A key that the bias hides has a dS of 0, but 0 times NaN in K would still spoil dQ. Such a key
  // shows in all its scores, and each warp that sees one makes the whole tile of K finite. That
  // changes nothing for a query that sees the key: its stats are NaN, or its weight for it is 0.
  HIPDNN_INLINE void make_keys_finite(Scores& s) {
    float sum = 0;
    s.each([&](float score, int element) {
      if (kOwnsKeys ? s.column_of(element) == 0 : s.row_of(element) == 0) sum += score;
    });
    if (__all_sync(kAllLanes, sum - sum == 0)) return;
    constexpr u16 kInfinite = kType == DataType::HALF ? 0x7c00 : 0x7f80;
    u16* keys = reinterpret_cast<u16*>(kOwnsKeys ? owned_a().panel[0]
                                                 : shared.a[shared.a_ring.stage(blocks)].panel[0]);
#pragma unroll 1
    for (int i = lane_index(); i < (kOwnsKeys ? sizeof(OwnedA) : sizeof(StreamedA)) / 2; i += 32) {
      if (const u16 key = keys[i]; (key & kInfinite) == kInfinite)
        keys[i] = (key & 0x7fff) == kInfinite ? key - 1 : 0;
    }
    fence_async_shared();
    __syncwarp();
  }

  HIPDNN_INLINE void find_logits(Scores& s, Scores& derivatives, const Tile& tile,
                                 const LaneProgram<kOwnsKeys>& program) {
    const ScorePlace place{tile.sequence,  rows_of(tile), program.first_column,
                           {slope, slope}, blocks,        consumer * 64};
    apply_rule<kOwnsKeys>(
        s, args, rule, shared, place, program, [&](float& value, int element, Rule::Score score) {
          // NaN counts as hidden. A query that sees it has NaN stats, and so a NaN P.
          value = uses(kBias) && !uses(kKeepMask) ? fmaxf(score.value, -infinity()) : score.value;
          derivatives.at[element] = score.derivative;
        });
  }

  // kShifts is for the rare launch that has coarse stats. A branch around the shifts alone would
  // keep the exponentials from overlapping what comes before them.
  template <bool kShifts>
  HIPDNN_INLINE void find_probabilities(Scores& s, Scores& derivatives, const Tile& tile,
                                        const LaneProgram<kOwnsKeys>& program,
                                        const QueryTerms& terms) {
    if constexpr (kScoresAreLogits || kShifts) find_logits(s, derivatives, tile, program);
    if constexpr (kShifts) {
      each_with_term(s, terms.shift, row_shift,
                     [](float& score, int, float shift) { score -= shift; });
    }
    const float to_log2 = kScoresAreLogits || kShifts ? kLog2E : rule.scale * kLog2E;
    each_with_term(s, terms.stats, row_stats, [&](float& score, int, float term) {
      score = fast_exp2(fmaf(score, to_log2, -term));
    });
  }

  // Turns scores, of which the hidden ones are -inf, into P times the derivative. P goes to `p`.
  template <bool kShifts>
  HIPDNN_INLINE void fold_derivatives(Scores& s, Weights& p, const LaneProgram<kOwnsKeys>& program,
                                      const QueryTerms& terms) {
    Scores weights, derivatives;
    program.modify(s, rule.scale, [&](float, int element, const auto& results) {
      weights.at[element] = results.score;
      derivatives.at[element] = results.derivative;
    });
    if constexpr (kShifts) {
      each_with_term(weights, terms.shift, row_shift,
                     [](float& score, int, float shift) { score -= shift; });
    }
    each_with_term(weights, terms.stats, row_stats, [&](float& weight, int element, float stats) {
      float& value = s.at[element];
      weight = choose(value != -infinity(), fast_exp2(fmaf(weight, kLog2E, -stats)), 0);
      value = choose(weight != 0, weight * derivatives.at[element], 0);
    });
    if constexpr (kFindsDb) to_operand<kType>(p, weights);
  }

  HIPDNN_INLINE void write_results(const Tile& tile) {
    const WarpResults results{params, shared, tile, 4 * consumer + warp};
    const float factor = started ? dropout_factor() : 0;
    if constexpr (kFindsDb) results.write<true>(db, factor);
    if constexpr (kFindsDa) results.write<false>(da, factor * rule.scale);
    HIPDNN_UNROLL
    for (int row = 0; kFindsStats && row < 2; ++row)
      search.write(params, row, tile.sequence.q, tile.head, rows_of(tile).index[row]);
  }

  const BackwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  const int consumer, warp = uniform(threadIdx.x / 32 % 4);
  const Rule rule;
  const bool shifts = kAlwaysShifts || has_coarse_stats(params);
  DqSums dq_sums;
  u32 tiles = 0, owned_tiles = 0, blocks = 0;  // done so far, as the loader counts them

  Range unmasked;  // the columns that all of this consumer's rows meet
  int head_q;
  float slope;
  DropoutStream dropout;
  float row_shift[2], row_stats[2], row_delta[2];  // query pass
  StatsSearch search;

  // Left undefined, these would make NVRTC before 12.9 wait for each wgmma in turn.
  Accumulator<kWidthA> da{};
  Accumulator<kWidthB> db{};
  bool started;  // da and db hold sums
};

}  // namespace hipdnn::hopper
