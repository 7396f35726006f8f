// Attention backward. With P = exp(S - stats) recomputed, and delta = rowsum(dO o O):
//
//   dS = P o (dO V^T - delta)      dV = P^T dO      dK = scale dS^T Q      dQ = scale dS K
//
// A block owns 128 rows of two tensors and streams blocks of the other two past them:
//
//                owns    streams   scores    GEMMs                result
//   key pass     K, V    Q, dO     K Q^T     dK += dS^T Q         dK, dV, and dQ if asked
//   query pass   Q, dO   K, V      Q K^T     dQ += dS K           dQ
//
// Either way the scores come out with the owned rows as their rows, ready to be the left operand of
// the next GEMM without leaving registers. The names below call the first tensor of each pair
// "a" and the second "b".
//
// A key pass that also finds dQ does the least arithmetic: both consumers put dS in shared memory,
// each multiplies a share of K^T dS^T, and adds it atomically to float32 sums. A separate query
// pass recomputes the scores, but is deterministic and needs fewer registers.
//
// Roles. Blocks are persistent. One warp of warpgroup 0 finds tiles and loads by TMA; each of two
// consumer warpgroups owns 64 rows. Every buffer is a Ring, but dS: it has two buffers and one
// named barrier, and a consumer that has passed the barrier knows that the other has done with the
// older.
#pragma once

#include "hopper/attention/block_walk.cuh"
#include "hopper/attention/capture_gradients.cuh"
#include "hopper/attention/params.h"
#include "hopper/attention/scores.cuh"
#include "nvidia/tma.cuh"
#include "nvidia/work_queue.cuh"

namespace hipdnn::hopper {

constexpr DataType kType = Config::type;
constexpr bool kOwnsKeys = Config::finds_dk || Config::finds_dv;
constexpr bool kNeedsDs = Config::finds_dk || Config::finds_dq;
constexpr bool kFindsDa = kOwnsKeys ? Config::finds_dk : true, kFindsDb = Config::finds_dv;
constexpr bool kSumsDq = kOwnsKeys && Config::finds_dq;

constexpr int kConsumers = 2, kBlockM = 64 * kConsumers, kBlockN = Config::block_n;
constexpr int kStepsA = (Config::head_dim_qk + 15) / 16, kStepsB = (Config::head_dim_v + 15) / 16;
constexpr int kWidthA = Config::head_dim_qk, kWidthB = Config::head_dim_v;

// The consumers share dQ^T by columns of K if it has two panels, else by queries. A block of dQ
// sums is ordered [column / 16][query / 8][lane] float4, as the accumulators are.
constexpr int kDqWidth = Config::dq_width;
constexpr int kDqQueries = kDqWidth == 128 ? kBlockN : kBlockN / 2;
static_assert(!kSumsDq || (kWidthA <= 128 && kDqQueries % 8 == 0));
constexpr int kDsBarrier = 3;
// P times a score_mod's derivative can take the place of P, which spares a tile of registers.
constexpr bool kFoldsDerivative = Config::folds_derivative;
constexpr bool kHasDerivative = kTraits.has_derivative && !kFoldsDerivative;

struct Tile {
  Sequence sequence;
  int head;
  int first_row;
  Range columns;  // streamed once for each query head that `head` serves

  HIPDNN_INLINE const Rows& owned() const { return kOwnsKeys ? sequence.kv : sequence.q; }
};

// In a key pass, the query heads that share a K and V head.
HIPDNN_INLINE int streamed_heads(const AttentionArgs& args) {
  return kOwnsKeys ? u32(args.heads_q) / args.heads_k : 1;
}

using OwnedA = SharedTile<kBlockM, kWidthA * 2>;
using OwnedB = SharedTile<kBlockM, kWidthB * 2>;
using StreamedA = SharedTile<kBlockN, kWidthA * 2>;
using StreamedB = SharedTile<kBlockN, kWidthB * 2>;

struct alignas(128) QueryTerms {
  float shift[kBlockN], stats[kBlockN], delta[kBlockN];
};

struct Shared {
  using BiasTile = SharedTile<kOwnsKeys ? kBlockN : kBlockM, (kOwnsKeys ? kBlockM : kBlockN) * 2>;

  OwnedA owned_a;
  Buffers<OwnedB, kNeedsDs> owned_b;
  StreamedA a[2];
  StreamedB b[Config::stages_b];
  Buffers<SharedTile<kBlockN, kBlockM * 2>, kSumsDq ? 2 : 0> ds;  // [query, key]
  // TMA adds these to memory up to 9% slower if they do not start on 128 bytes.
  Buffers<float4[kDqQueries / 8][32], kSumsDq ? 4 * kConsumers : 0> dq;
  Buffers<BiasTile, Config::bias_stages> bias;
  Buffers<QueryTerms, kOwnsKeys ? 2 : 0> terms;
  Ring<1> owned_ring;
  Ring<2> a_ring;  // covers `terms` too
  Ring<Config::stages_b> b_ring;
  Ring<greater(Config::bias_stages, 1)> bias_ring;
  WorkQueue<Tile> work;
  // With a block mask: each item of `a`, and how many of them each tile has.
  Buffers<KeptStep, uses(kBlockKinds) ? 2 : 0> steps;
  int step_counts[WorkQueue<Tile>::kDepth];
  Buffers<Staging<kOwnsKeys, 2>, kStagesValues> staging;  // goes with `a`
  Buffers<FoldedRows<kBlockN>, Config::diagonal_terms ? 4 * kConsumers : 0> folded;
};
static_assert(sizeof(Shared) <= Config::shared_bytes);

class Producer {
 public:
  HIPDNN_INLINE Producer(const BackwardParams& params, Shared& shared)
      : params(params), args(params.args), shared(shared) {}

  HIPDNN_INLINE void run() {
    for_each_work_item(params.schedule, [&](WorkItem item) {
      // A packed sequence may have more tiles than were planned.
      do {
        const Tile tile = make_tile(item);
        if (uses(kPacked) && tile.first_row >= tile.owned().length) return;
        load_tile(tile);
        item.tile += params.schedule.tiles_per_line;
      } while (uses(kPacked));
    });
    shared.work.close(tiles);
    if constexpr (kStagesValues) shared.staging[0].close(blocks);
  }

 private:
  HIPDNN_INLINE Tile make_tile(WorkItem item) const {
    Tile tile{Sequence::of<Config::features>(args, item.batch), item.head, item.tile * kBlockM};
    const int first = tile.first_row, last = lesser(first + kBlockM, tile.owned().length) - 1;
    const Range columns = kOwnsKeys ? tile.sequence.queries_seeing<Config::features>(first, last)
                                    : tile.sequence.keys_seen_by<Config::features>(first, last);
    if (first <= last && columns.begin < columns.end) {
      tile.columns = {columns.begin - columns.begin % (kOwnsKeys ? kBlockN : Config::key_alignment),
                      columns.end};
    }
    return tile;
  }

  HIPDNN_INLINE BlockWalk<kOwnsKeys, kBlockN> walk_of(const Tile& tile, int member) const {
    return {args.block_mask, tile.sequence.q.batch, tile.head * streamed_heads(args) + member,
            tile.first_row, tile.columns};
  }

  HIPDNN_INLINE void count_steps(const Tile& tile) {
    const int heads = streamed_heads(args), alike = args.block_mask.stride[1] == 0 ? heads : 1;
    int count = 0;
    for (int member = 0; member < heads; member += alike)
      count += alike * walk_of(tile, member).survey().steps;
    shared.work.ring.reserve(tiles);
    if (elected()) shared.step_counts[shared.work.ring.stage(tiles)] = count;
  }

  HIPDNN_INLINE void load_tile(const Tile& tile) {
    if (uses(kBlockKinds)) count_steps(tile);
    shared.work.push(tiles, tile);
    // Keys that none of the tile's queries see read as zeros.
    Rows keys = tile.sequence.kv;
    keys.length = greater(
        0, kOwnsKeys ? tile.sequence.keys_seen_by<Config::features>(0, tile.columns.end - 1).end
                     : tile.columns.end);
    const Rows owned = kOwnsKeys ? keys : tile.sequence.q,
               streamed = kOwnsKeys ? tile.sequence.q : keys;
    if (tiles > 0 && elected()) {
      prefetch_rows<2, OwnedA>(owned_a, owned, tile.head, tile.first_row);
      if (kNeedsDs) prefetch_rows<2, OwnedB>(owned_b, owned, tile.head, tile.first_row);
    }

    // The first block does not wait for the owned rows' buffer, which is free only at a tile's end.
    bool owned_loaded = false;
    const int heads = streamed_heads(args);
    for (int member = 0; member < heads; ++member) {
      const int head_q = tile.head * heads + member;
      const int head = kOwnsKeys ? head_q : u32(head_q) / (u32(args.heads_q) / args.heads_k);
      const float* stats =
          params.scratch.stats + params.scratch.first_row(args, tile.sequence.q, head_q);
      const auto load_step = [&](int column, bool is_partial) {
        load_block(streamed, head, column, stats + column);
        if constexpr (kStagesValues)
          shared.staging[0].request(blocks,
                                    {owned.batch, head_q, tile.first_row, column, is_partial});
        load_bias(owned.batch, head_q, kOwnsKeys ? column : tile.first_row,
                  kOwnsKeys ? tile.first_row : column);
        if (!owned_loaded) load_owned(owned, tile);
        owned_loaded = true;
        ++blocks;
      };
      if constexpr (uses(kBlockKinds)) {
        walk_of(tile, member).for_each([&](const KeptStep& step) {
          shared.a_ring.reserve(blocks);
          if (elected()) shared.steps[shared.a_ring.stage(blocks)] = step;
          load_step(step.column, step.is_partial);
        });
      } else {
        for (int column = tile.columns.begin; column < tile.columns.end; column += kBlockN)
          load_step(column, true);
      }
    }
    if (!owned_loaded) load_owned(owned, tile);
    ++tiles;
  }

  HIPDNN_INLINE void load_owned(const Rows& rows, const Tile& tile) {
    Mbarrier& filled = shared.owned_ring.reserve(tiles);
    if (elected()) {
      filled.arrive_expecting(sizeof(OwnedA) + (kNeedsDs ? sizeof(OwnedB) : 0));
      load_rows<2>(shared.owned_a, owned_a, rows, tile.head, tile.first_row, filled);
      if constexpr (kNeedsDs)
        load_rows<2>(shared.owned_b[0], owned_b, rows, tile.head, tile.first_row, filled);
    }
  }

  HIPDNN_INLINE void load_block(const Rows& rows, int head, int first, const float* stats) {
    Mbarrier& a_filled = shared.a_ring.reserve(blocks);
    if (elected()) {
      const u32 stage = shared.a_ring.stage(blocks);
      a_filled.arrive_expecting(sizeof(StreamedA) +
                                (kOwnsKeys ? 3 * sizeof(QueryTerms::stats) : 0));
      load_rows<2>(shared.a[stage], streamed_a, rows, head, first, a_filled);
      if constexpr (kOwnsKeys) {
        QueryTerms& terms = shared.terms[stage];
        load_bytes(terms.shift, stats + (params.scratch.shift - params.scratch.stats),
                   sizeof terms.shift, a_filled);
        load_bytes(terms.stats, stats, sizeof terms.stats, a_filled);
        load_bytes(terms.delta, stats + (params.scratch.delta - params.scratch.stats),
                   sizeof terms.delta, a_filled);
      }
    }
    Mbarrier& b_filled = shared.b_ring.reserve(blocks);
    if (elected()) {
      b_filled.arrive_expecting(sizeof(StreamedB));
      load_rows<2>(shared.b[shared.b_ring.stage(blocks)], streamed_b, rows, head, first, b_filled);
    }
  }

  HIPDNN_INLINE void load_bias(int batch, int head, int query, int key) {
    if constexpr (Config::bias_stages > 0) {
      Mbarrier& filled = shared.bias_ring.reserve(blocks);
      if (elected()) {
        filled.arrive_expecting(sizeof(Shared::BiasTile));
        load_rows<2>(shared.bias[shared.bias_ring.stage(blocks)], params.bias,
                     {batch, 0, args.seq_len_q}, head, query, filled, key);
      }
    }
  }

  const BackwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  const RowsMap& owned_a = kOwnsKeys ? params.k : params.q;
  const RowsMap& owned_b = kOwnsKeys ? params.v : params.d_o;
  const RowsMap& streamed_a = kOwnsKeys ? params.q : params.k;
  const RowsMap& streamed_b = kOwnsKeys ? params.d_o : params.v;
  u32 tiles = 0, blocks = 0;  // loaded so far
};

// Beside the GEMMs of wide heads the shifts cost little, and a second loop would spill.
constexpr bool kAlwaysShifts = Config::finds_dk && Config::finds_dv && kWidthA + kWidthB > 256;

// kShifts is for the rare launch that has coarse stats. A branch in each step would cost 2.5%.
template <bool kShifts>
class Consumer {
 public:
  HIPDNN_INLINE Consumer(const BackwardParams& params, Shared& shared, int consumer)
      : params(params),
        args(params.args),
        shared(shared),
        consumer(consumer),
        rule(Rule::of(args, Config::features, args.scale.as<float>())) {}

  HIPDNN_INLINE void run() {
    for (; shared.work.wait(tiles); ++tiles) {
      const Tile& tile = shared.work[tiles];
      const int begin = uniform(tile.columns.begin), end = uniform(tile.columns.end);
      begin_tile(tile);
      if constexpr (uses(kBlockKinds)) {
        begin_head(tile, tile.head * streamed_heads(args));
        const u32 stop = blocks + uniform(shared.step_counts[shared.work.ring.stage(tiles)]);
        for (; blocks != stop; ++blocks) step(tile, 0);
      } else {
        for (int member = 0; member < streamed_heads(args); ++member) {
          begin_head(tile, tile.head * streamed_heads(args) + member);
          for (int column = begin; column < end; column += kBlockN, ++blocks) step(tile, column);
        }
      }
      shared.owned_ring.release(tiles);
      write_gradients(tile);
      shared.work.release(tiles);
    }
    if (kSumsDq) wait_for_additions_to_read();
  }

 private:
  using Scores = Accumulator<kBlockN>;

  HIPDNN_INLINE LaneRows rows_of(const Tile& tile) const {
    const int first = tile.first_row + consumer * 64;
    return {{first + lane_row(0), first + lane_row(1)}, {head_q, head_q}};
  }

  HIPDNN_INLINE void begin_tile(const Tile& tile) {
    const int first = tile.first_row + consumer * 64, last = first + 63;
    unmasked = kOwnsKeys ? tile.sequence.queries_seeing<Config::features>(last, first)
                         : tile.sequence.keys_seen_by<Config::features>(last, first);
    if (kOwnsKeys && last >= tile.sequence.kv.length) unmasked.end = 0;
    started = false;
    shared.owned_ring.wait(tiles);
  }

  HIPDNN_INLINE void begin_head(const Tile& tile, int head) {
    head_q = head;
    slope = rule.slope(args, tile.sequence.q.batch, head);
    if (uses(kDropoutGenerator)) dropout = DropoutStream::of(args, tile.sequence.q.batch, head);
    const i64 first_row = params.scratch.first_row(args, tile.sequence.q, head);
    if constexpr (kSumsDq) {
      const int warp = uniform(threadIdx.x / 32 % 4);
      const int group = kDqWidth == 128 ? consumer * 4 + warp : warp,
                query = kDqWidth == 128 ? 0 : consumer * kDqQueries;
      dq_sums = params.scratch.dq_sums + first_row * kDqWidth + (group * kBlockN + query) * 16;
    }
    if constexpr (!kOwnsKeys) {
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

  // With a block mask, the producer gives the column.
  HIPDNN_INLINE void step(const Tile& tile, int column) {
    const StreamedA& a = shared.a[shared.a_ring.stage(blocks)];
    const StreamedB& b = shared.b[shared.b_ring.stage(blocks)];
    const QueryTerms* terms = &shared.terms[shared.a_ring.stage(blocks)];
    Scores s, dp, derivatives;
    Fragments<kBlockN / 16> p, ds;
    DropoutMask<kOwnsKeys, kBlockN> mask;

    shared.a_ring.wait(blocks);
    start_gemm<kType, kStepsA>(s, shared.owned_a.rows(consumer * 64), a.rows(), false);
    shared.b_ring.wait(blocks);
    if constexpr (kNeedsDs)
      start_gemm<kType, kStepsB>(dp, shared.owned_b[0].rows(consumer * 64), b.rows(), false);
    bool is_partial = true;
    if constexpr (uses(kBlockKinds)) {
      const KeptStep kept = shared.steps[shared.a_ring.stage(blocks)];
      column = aligned<kBlockN>(uniform(kept.column));
      is_partial = uniform(kept.is_partial);
      if (kOwnsKeys && uniform(kept.head) != head_q) begin_head(tile, uniform(kept.head));
    }
    const LaneProgram<kOwnsKeys> program{args,   tile.sequence.q.batch,     rows_of(tile),
                                         column, shared.staging[0][blocks], consumer * 64};
    if constexpr (uses(kDropoutGenerator)) mask.draw(dropout, rows_of(tile), column);
    wait_gemms<kNeedsDs>(s);
    if constexpr (uses(kBias) && Config::finds_dq) make_keys_finite(s);
    const Scores qk = s;
    if constexpr (!kFoldsDerivative) find_probabilities(s, derivatives, tile, program, *terms);
    const float hidden = kFoldsDerivative ? -infinity() : 0;
    if (column < unmasked.begin || column + kBlockN > unmasked.end)
      hide_scores<kOwnsKeys>(s, tile.sequence, rows_of(tile), column, hidden);
    if constexpr (uses(kMaskMod)) {
      if (is_partial) program.hide(s, hidden);
    }
    if constexpr (kFoldsDerivative) fold_derivatives(s, p, program, *terms);

    if constexpr (kNeedsDs) {
      s.pin();
      wait_gemms<0>(dp);
      if (!kFindsDb) shared.b_ring.release(blocks);
      each_with_term(dp, terms->delta, row_delta, [&](float& value, int element, float delta) {
        float& probability = s.at[element];
        if (uses(kDropoutGenerator)) {
          const float whole = probability * delta;
          if (!mask.keeps(element)) probability = 0;
          value = fmaf(probability, value, -whole);
        } else {
          value = probability * (value - delta);
        }
        if (kHasDerivative && !uses(kScoreMod)) value *= derivatives.at[element];
      });
      if constexpr (uses(kDcaptures) && Config::finds_dk) add_to_captures(program, qk, dp);
      if constexpr (kHasDerivative && uses(kScoreMod)) {  // which may be anything for a hidden key
        dp.each([&](float& value, int element) {
          value = choose(value != 0, value * derivatives.at[element], 0);
        });
      }
      to_fragments<kType>(ds, dp);
    }

    // Starting dV before dS is found needs more registers, and measured no faster.
    if constexpr (kFindsDb) {
      if (uses(kDropoutGenerator) && !kNeedsDs)
        s.each([&](float& value, int element) { value = mask.keeps(element) ? value : 0; });
      if constexpr (!kFoldsDerivative) to_fragments<kType>(p, s);
      start_gemm<kType, kBlockN / 16>(db, p, b.columns(), started);
    }
    Accumulator<kDqQueries> dq;
    if constexpr (kSumsDq) start_dq(dq, ds);
    if constexpr (kFindsDa) start_gemm<kType, kBlockN / 16>(da, ds, a.columns(), started);
    if constexpr (kFindsDb) {
      wait_gemms<kFindsDa>(db, p);
      shared.b_ring.release(blocks);
    }
    if constexpr (kSumsDq) add_dq(dq, column);
    if constexpr (kFindsDa) wait_gemms<0>(da, ds);
    shared.a_ring.release(blocks);
    started = true;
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
    u16* keys = reinterpret_cast<u16*>(kOwnsKeys ? shared.owned_a.panel[0]
                                                 : shared.a[shared.a_ring.stage(blocks)].panel[0]);
#pragma unroll 1
    for (int i = lane_index(); i < (kOwnsKeys ? sizeof(OwnedA) : sizeof(StreamedA)) / 2; i += 32) {
      if (const u16 key = keys[i]; (key & kInfinite) == kInfinite)
        keys[i] = (key & 0x7fff) == kInfinite ? key - 1 : 0;
    }
    fence_async_shared();
    __syncwarp();
  }

  // Turns scores into probabilities.
  HIPDNN_INLINE void find_probabilities(Scores& s, Scores& derivatives, const Tile& tile,
                                        const LaneProgram<kOwnsKeys>& program,
                                        const QueryTerms& terms) {
    if constexpr (kScoresAreLogits || kShifts) {
      const ScorePlace place{tile.sequence,  rows_of(tile), program.first_column,
                             {slope, slope}, blocks,        consumer * 64};
      apply_rule<kOwnsKeys>(
          s, args, rule, shared, place, program, [&](float& value, int element, Rule::Score score) {
            // NaN counts as hidden. A query that sees it has NaN stats, and so a NaN P.
            value = uses(kBias) && !uses(kKeepMask) ? fmaxf(score.value, -infinity()) : score.value;
            derivatives.at[element] = score.derivative;
          });
    }
    if constexpr (kShifts) {
      each_with_term(s, terms.shift, row_shift,
                     [](float& score, int, float shift) { score -= shift; });
    }
    const float to_log2 = kScoresAreLogits || kShifts ? kLog2E : rule.scale * kLog2E;
    each_with_term(s, terms.stats, row_stats, [&](float& score, int, float stats) {
      score = fast_exp2(fmaf(score, to_log2, -stats));
    });
  }

  // Turns scores, of which the hidden ones are -inf, into P times the derivative. P goes to `p`.
  template <class Program>
  HIPDNN_INLINE void fold_derivatives(Scores& s, Fragments<kBlockN / 16>& p, const Program& program,
                                      const QueryTerms& terms) {
    Scores weights, derivatives;
    s.each([&](float value, int element) {
      const ScoreResults<float> results = program(element, value * rule.scale);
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
    if constexpr (kFindsDb) to_fragments<kType>(p, weights);
  }

  template <class Program>
  HIPDNN_INLINE void add_to_captures(const Program& program, const Scores& qk, const Scores& ds) {
    const float factor = uses(kDropoutGenerator) ? args.dropout_scale.as<float>() : 1;
    add_capture_gradients(program, qk, rule.scale, ds, factor, shared.folded[threadIdx.x / 32 - 4]);
  }

  // Starts this consumer's share of dQ^T = K^T dS^T.
  template <int kQueries>
  HIPDNN_INLINE void start_dq(Accumulator<kQueries>& dq, const Fragments<kBlockN / 16>& ds) {
    auto& buffer = shared.ds[blocks % 2];
    store_transposed(buffer, consumer * 64, ds);
    fence_async_shared();
    barrier_sync(kDsBarrier, 128 * kConsumers);

    start_gemm<kType, kBlockM / 16>(dq, shared.owned_a.columns(kDqWidth == 128 ? consumer : 0),
                                    buffer.rows(kDqWidth == 128 ? 0 : consumer * kDqQueries),
                                    false);
  }

  // Each warp stages its own share, so that this needs no barrier.
  HIPDNN_INLINE void add_dq(Accumulator<kDqQueries>& dq, int column) {
    auto& staged = shared.dq[uniform(threadIdx.x / 32) - 4];
    dq.pin();
    wait_for_additions_to_read();
    __syncwarp();
    HIPDNN_UNROLL
    for (int i = 0; i < kDqQueries / 8; ++i) {
      staged[i][lane_index()] = {dq.at[4 * i], dq.at[4 * i + 1], dq.at[4 * i + 2],
                                 dq.at[4 * i + 3]};
    }
    fence_async_shared();
    __syncwarp();
    if (elected()) start_adding(dq_sums + i64(column) * kDqWidth, staged, sizeof staged);
  }

  HIPDNN_INLINE void write_gradients(const Tile& tile) {
    const Rows& owned = tile.owned();
    const int written = uses(kPacked) ? owned.length : kOwnsKeys ? args.seq_len_kv : args.seq_len_q;
    const float factor = !started                  ? 0
                         : uses(kDropoutGenerator) ? args.dropout_scale.as<float>()
                                                   : 1;
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int index = rows_of(tile).index[row];
      auto output = [&](const TensorArg& tensor, int columns, float row_factor) {
        u16* data = static_cast<u16*>(tensor.data) +
                    owned.offset<Config::features>(tensor, tile.head) + index * tensor.stride[2];
        return RowOutput{data, index < written ? columns : 0,
                         index < owned.length ? row_factor : 0};
      };
      if constexpr (kFindsDa)
        write_row<kType>(
            da, row,
            output(kOwnsKeys ? args.dk : args.dq, Config::head_dim_qk, factor * rule.scale));
      if constexpr (kFindsDb)
        write_row<kType>(db, row, output(args.dv, Config::head_dim_v, factor));
    }
  }

  const BackwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  const int consumer;
  const Rule rule;
  u32 tiles = 0, blocks = 0;  // done so far

  Range unmasked;  // the columns that all of this consumer's rows meet
  int head_q;
  float slope;
  DropoutStream dropout;
  float row_shift[2], row_stats[2], row_delta[2];  // query pass
  float* dq_sums;                                  // this warp's share of the head's first block

  // Left undefined, these would make NVRTC before 12.9 wait for each wgmma in turn.
  Accumulator<kWidthA> da{};
  Accumulator<kWidthB> db{};
  bool started;  // da and db hold sums
};

extern "C" __global__ void __launch_bounds__(128 * (kConsumers + 1), 1)
    hipdnn_hopper_attention_backward(const __grid_constant__ BackwardParams params) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x == 0) {
    prefetch_map(params.q);
    prefetch_map(params.k);
    prefetch_map(params.v);
    prefetch_map(params.d_o);
    shared.owned_ring.init(4 * kConsumers);
    shared.a_ring.init(4 * kConsumers, 1 + kStagingWarps);
    shared.b_ring.init(4 * kConsumers);
    shared.bias_ring.init(4 * kConsumers);
    shared.work.ring.init(4 * kConsumers);
    fence_async_shared();
  }
  __syncthreads();
  wait_for_previous_kernel();

  take_roles<kConsumers>([&] { Producer(params, shared).run(); },
                         [&](int index) {
                           if (kAlwaysShifts || uniform(__ldcg(params.scratch.refined.is_used)))
                             return Consumer<true>(params, shared, index).run();
                           Consumer<false>(params, shared, index).run();
                         },
                         [&] {
                           if constexpr (kStagesValues)
                             shared.staging[0].serve(params.args.captures, shared.a_ring);
                         });
}

}  // namespace hipdnn::hopper
