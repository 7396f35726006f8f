// Attention forward: O = softmax(scale * Q K^T) V, one tile of queries at a time.
//
// Roles. Blocks are persistent. Warpgroup 0 finds tiles and loads them: forward_loads.cuh and
// serving.cuh are two kernels that differ in how. Each of the Config::consumers other warpgroups
// owns 64 rows of the tile, and walks its keys in blocks. Rows of O too wide for one warpgroup's
// registers are shared by two, which both find the scores.
//
// Overlap. In each step a consumer starts S = Q K^T for one block and O += P V for the block
// before, then does the softmax of S while that and the others' GEMMs run. Steps run on across
// tiles: the first step of a tile carries the last GEMM of the one before, and writes its
// output. Consumers take turns to start their GEMMs, so the tensor cores always have one's work.
//
// Most of a long row's blocks need no mask and neither open nor close a tile. They take a quick
// step with nothing else in it: while a GEMM runs, other instructions issue only about once in
// four cycles, so with FP8 or narrow heads every one saved there shows in the time.
//
// FP8. Q K^T is an FP8 GEMM. P V is a HALF one, since FP8 tensor cores drop the small terms of a
// sum, unless the knob `approximate` is on.
//
// FLOAT comes in parts (parts.cuh), and each block's P V is carried to sums in registers.
//
// Shared memory. Q for each consumer, and a ring each of K, V and bias blocks. If there is room,
// each warp's rows of O pass through it to TMA.
//
// Barriers. Every buffer is a Ring. Its items are numbered by the step that uses them, counting
// through all of a block's tiles, so V's item n holds the keys of K's item n - 1. With
// stages to spare, one ring covers both, which halves the instructions spent on barriers.
#pragma once

#include "hopper/attention/forward_shared.cuh"
#include "hopper/attention/online_softmax.cuh"

namespace hipdnn::hopper {

constexpr int kDepthSteps = (Config::head_dim_qk * kElementBytes + 31) / 32;
constexpr int kKeySteps = kBlockN * bits_of(kValueType) / 256;
constexpr int kSignBarrier = 1 + kConsumers;
constexpr bool kMayIdle = Config::serves && kRowGroups > 1;

// An FP8 accumulator of O is carried every 2,048 keys or so. Equal terms then lose 3%, about as
// much as rounding the weights adds. Twice as often they would lose 1.2%, and an H100 would take 5%
// longer.
constexpr int kCarryBlocks = kParts > 1 ? 1 : 2048 / kBlockN;
constexpr bool kCarries = is_fp8(kValueType) || kParts > 1;
constexpr bool kMasksFirstKeys = uses(kLeftBound | kKeyMask);
static_assert(!Config::quick_steps || !(kScoresAreLogits || uses(kDropout | kAmax)));
static_assert(!Config::quick_steps || uses(kBlockKinds) || !uses(kBlockMask | kMaskMod));

class Consumer {
 public:
  HIPDNN_INLINE Consumer(const ForwardParams& params, Shared& shared, int consumer)
      : params(params),
        args(params.args),
        shared(shared),
        row_group(consumer / kColumnSplits),
        column_split(consumer % kColumnSplits),
        turns(consumer) {
    scale = args.scale.as<float>();
    if (uses(kDropoutGenerator)) value_scale = args.dropout_scale.as<float>();
    if constexpr (uses(kScales)) {
      if (!uses(kHeadScales)) scale *= args.descale_q.as<float>() * args.descale_k.as<float>();
      const float scale_s = args.scale_s.as<float>(), gain = softmax.gain_for(scale_s);
      softmax.gain_log2 = log2f(gain);
      value_scale *= scale_s / gain * args.descale_s.as<float>();
      if (!uses(kHeadScales)) value_scale *= args.descale_v.as<float>();
      output_scale = args.scale_o.as<float>();
    }
    softmax.use_scale(scale);
  }

  HIPDNN_INLINE void run() {
    bool opens_tile = true;
    while (!opens_tile || open_tile()) {
      step(opens_tile);
      if (kMayIdle && is_idle) pass_over_steps();
      do {
        if constexpr (Config::quick_steps) take_quick_steps();
      } while (carry_if_due());
      opens_tile = key >= end;
    }
    if (tiles == 0) return;

    shared.ring_of_values().wait(blocks);
    start_values_gemm(shared.v[shared.v_ring.stage(blocks)], o_started);
    write_stats(tiles - 1);
    wait_gemms<0>(o, p);
    write_output(tiles - 1);
    if (Config::stages_output) wait_for_stores_to_read();
    if constexpr (uses(kAmax)) {
      raise_amax(args.amax_s, largest_weight);
      raise_amax(args.amax_o, largest_output);
    }
  }

 protected:
  using Scores = Accumulator<kBlockN>;

  HIPDNN_INLINE Rule rule() const { return Rule::of(args, Config::features, scale); }

  // A row that no (query, head) pair fills gets a query past every end.
  HIPDNN_INLINE LaneRows rows_of(const Tile& tile) const {
    LaneRows rows;
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int query =
          kStagesValues ? lane_row(row) : lane_row(row) * params.packed_heads_reciprocal >> 16;
      rows.index[row] = query < params.queries_per_consumer
                            ? tile.first_query_of(params, row_group) + query
                            : kMaxSeqLen;
      rows.head[row] =
          kStagesValues ? tile.head : tile.head + lane_row(row) - query * params.packed_heads;
    }
    return rows;
  }

  // False when no tile is left.
  HIPDNN_INLINE bool open_tile() {
    if (!shared.work.wait(tiles)) return false;
    const Tile& tile = shared.work[tiles];
    key = uniform(tile.keys.begin);
    end = uniform(tile.keys.end);
    const int first = tile.first_query_of(params, row_group);
    unmasked = tile.sequence.keys_seen_by<Config::features>(first + params.queries_per_consumer - 1,
                                                            first);
    if (uses(kKeyMask)) unmasked = overlap(unmasked, tile.solid);
    unmasked = {uniform(unmasked.begin), uniform(lesser(unmasked.end, end))};
    if (kMayIdle) is_idle = uniform(first >= tile.sequence.q.length);
    if constexpr (kScoresAreLogits) {
      const LaneRows rows = rows_of(tile);
      for (int row = 0; row < 2; ++row)
        slope[row] = rule().slope(args, tile.sequence.q.batch, rows.head[row]);
    }
    if constexpr (uses(kDropoutGenerator))
      dropout = DropoutStream::of(args, tile.sequence.q.batch, tile.head);

    auto& ring = shared.q_ring[row_group];
    ring.wait(tiles);
    if (uses(kHeadScales)) scale = tile.scale;
    if (!kScoresAreLogits && scale <= 0)
      apply_sign_of_scale(shared.q[row_group][ring.stage(tiles)]);
    ++tiles;
    return true;
  }

  // The softmax can only fold in a positive scale, so Q takes its sign.
  HIPDNN_INLINE void apply_sign_of_scale(QueryTile& queries) const {
    u32* words = reinterpret_cast<u32*>(&queries);
#pragma unroll 1
    for (u32 i = column_split * 128 + threadIdx.x % 128; i < sizeof queries / 4;
         i += kColumnSplits * 128) {
      words[i] = scale == 0 ? 0 : words[i] ^ (is_fp8(kType) ? 0x80808080 : 0x80008000);
    }
    fence_async_shared();
    barrier_sync(kSignBarrier + row_group, kColumnSplits * 128);
  }

  HIPDNN_INLINE void start_scores_gemm(Scores& s) {
    const QueryTile& queries = shared.q[row_group][shared.q_ring[0].stage(tiles - 1)];
    start_dot_products<kType, kDepthSteps, false>(s, queries.rows(),
                                                  shared.k[shared.k_ring.stage(blocks)].rows());
  }

  template <class Buffer>
  HIPDNN_INLINE void start_values_gemm(const Buffer& values, bool adds) {
    if constexpr (is_fp8(kValueType)) {
      start_weighted_sum<kValueType>(o, p, values.rows(), adds);
    } else {
      start_weighted_sum<kValueType, kColumnSplits>(
          o, p, values.columns(column_split * kWidthO / 64), adds);
    }
  }

  // K must have arrived. The very first step has no GEMM to carry. It runs one on whatever the
  // buffers hold and ignores the result, which keeps every step the same.
  HIPDNN_INLINE void start_gemms(Scores& s, bool adds_to_o) {
    turns.take();
    start_scores_gemm(s);
    if (!kOneRing) shared.v_ring.wait(blocks);
    start_values_gemm(shared.v[shared.v_ring.stage(blocks)], adds_to_o);
    turns.pass();
  }

  // A consumer whose rows hold no query leaves the tensor cores to the other.
  HIPDNN_INLINE void pass_over_steps() {
    if (key >= end) return;
    shared.q_ring[row_group].release(tiles - 1);
    for (; key < end; key += kBlockN, ++blocks) {
      shared.k_ring.wait(blocks);
      turns.take();
      turns.pass();
      shared.k_ring.release(blocks);
      shared.v_ring.wait(blocks);
      shared.ring_of_values().release(blocks);
    }
  }

  // Up to the next block that needs a mask, ends the tile or follows a carry.
  HIPDNN_INLINE void take_quick_steps() {
    if (kMasksFirstKeys && key < unmasked.begin) return;
    int count = (lesser(unmasked.end, end - 1) - key) / kBlockN;
    if (uses(kBlockKinds)) count = lesser(count, (full_end - key) / kBlockN);
    if (kCarries) count = lesser(count, blocks_before_carry());
    if (count <= 0) return;
    key += count * kBlockN;
    softmax.prepare_guesses();
    if (kOneRing) shared.k_ring.wait(blocks);
    const u32 stop = blocks + count, starts_o = uniform(o_started ? stop : blocks);
#pragma unroll 1
    do quick_step(blocks != starts_o);
    while (++blocks != stop);
    o_started = true;
  }

  HIPDNN_INLINE void quick_step(bool adds_to_o) {
    Scores s;
    if constexpr (kOneRing) {
      start_gemms(s, adds_to_o);
      shared.k_ring.wait(blocks + 1);  // now, while there is nothing else to do
    } else {
      shared.k_ring.wait(blocks);
      start_gemms(s, adds_to_o);
      wait_gemms<1>(s);
      shared.k_ring.release(blocks);
    }
    wait_gemms<0>(o, p, s);
    shared.ring_of_values().release(blocks);
    if constexpr (Config::approximates_exp) {
      u32 exponents[kBlockN / 4];
      if (softmax.try_fixed_point_exponents(s, exponents))
        return softmax.approximate_weights(exponents, p);
    } else {
      if (softmax.try_weights(s, p)) return;
    }

    float correction[2];
    softmax.raise_reference(s, correction);
    softmax.exponentiate(s);
    softmax.prepare_guesses();
    to_operand<kValueType>(p, s);
    scale_output(correction);
    o.pin();
  }

  HIPDNN_INLINE void step(bool opens_tile) {
    const Tile& tile = shared.work[tiles - 1];
    Scores s;
    shared.k_ring.wait(blocks);
    start_gemms(s, o_started);
    if constexpr (uses(kBlockKinds)) {
      const KeptStep kept = shared.steps[shared.k_ring.stage(blocks)];
      key = aligned<kBlockN>(uniform(kept.column));
      full_end = uniform(kept.full_end);
      is_partial = uniform(kept.is_partial);
    }

    if (opens_tile) {
      if (tiles > 1) write_stats(tiles - 2);
      softmax.reset();
      if (uses(kHeadScales)) softmax.use_scale(scale);
    }
    int next_key = tile.kept_from(args, key + kBlockN);
    if (kWalksBack) next_key = key == uniform(tile.keys.begin) ? end : 0;
    wait_gemms<1>(s);
    if (!kOneRing) shared.k_ring.release(blocks);
    if (next_key >= end) shared.q_ring[row_group].release(tiles - 1);

    adjust_scores(s, tile);
    const bool corrects = opens_tile || softmax.may_overflow(s);
    if (corrects) {
      if constexpr (uses(kBias) && !uses(kKeepMask)) hide_nan_under_bias(s, tile);
      float correction[2];
      softmax.raise_reference(s, correction);
      for (int row = 0; row < 2; ++row) factor[row] = opens_tile ? factor[row] : correction[row];
    }
    softmax.exponentiate(s);
    if constexpr (uses(kDropoutGenerator)) {
      for_each_draw<false, kBlockN>(dropout, rows_of(tile), key, [&](int element, bool kept) {
        if (!kept) s.at[element] = 0;
      });
    }
    s.pin();

    wait_gemms<0>(o, p);
    shared.ring_of_values().release(blocks);
    to_operand<kValueType>(p, s);
    if (opens_tile) {
      if (tiles > 1) write_output(tiles - 2);
    } else if (corrects) {
      scale_output(factor);
    }
    o.pin();
    o_started = !opens_tile;
    key = next_key;
    ++blocks;
  }

  HIPDNN_INLINE auto& carried() {
    if constexpr (kParts > 1) {
      return own_sums;
    } else if constexpr (Config::carries_in_shared) {
      return shared.carried[row_group];
    } else {
      return static_cast<CarriedSums<kWidthO>*>(
          params.carried_o)[blockIdx.x * kConsumers + row_group];
    }
  }

  // Carries are spaced from the tile's end, which needs no register to count in.
  HIPDNN_INLINE int blocks_before_carry() const {
    const int rest = ceil_div<u32>(end - key, kBlockN) % kCarryBlocks;
    return rest == 0 && !o_started ? kCarryBlocks : rest;
  }

  HIPDNN_INLINE bool carry_if_due() {
    if (!kCarries || key >= end || blocks_before_carry() > 0) return false;
    if (has_carried) carried().add_to(o);
    carried().store(o);
    has_carried = true;
    o_started = false;
    return true;
  }

  HIPDNN_INLINE void scale_output(const float (&correction)[2]) {
    o.each([&](float& value, int element) { value *= correction[o.row_of(element)]; });
    if (has_carried) carried().scale_rows(correction);
  }

  HIPDNN_INLINE void adjust_scores(Scores& s, const Tile& tile) {
    const LaneProgram<false> program{
        args, tile.sequence.q.batch,     rows_of(tile),
        key,  shared.staging[0][blocks], row_group * params.queries_per_consumer};
    if constexpr (kScoresAreLogits) {
      const ScorePlace place{tile.sequence,        rows_of(tile), key,
                             {slope[0], slope[1]}, blocks,        row_group * 64};
      apply_rule<false>(s, args, rule(), shared, place, program,
                        [](float& value, int, Rule::Score score) { value = score.value; });
    }
    if (key + kBlockN > unmasked.end || (kMasksFirstKeys && key < unmasked.begin)) {
      Sequence sequence = tile.sequence;
      sequence.kv.length = end;
      hide_scores<false>(s, sequence, rows_of(tile), key, -infinity());
      if (uses(kKeyMask) && (key < tile.solid.begin || end > tile.solid.end))
        hide_keys<false>(s, KeyMask::of(args.bias, sequence.q.batch), {}, key, -infinity());
    }
    if constexpr (uses(kMaskMod)) {
      if (is_partial) program.hide(s, -infinity());
    }
  }

  // A key that the bias hides stays hidden. NaN counts as above every limit, so only the rare step
  // that moves a reference has to look for it.
  HIPDNN_INLINE void hide_nan_under_bias(Scores& s, const Tile& tile) const {
    int top = 0;
    s.each([&](float score, int) { top = max(top, __float_as_int(score)); });
    if (__all_sync(kAllLanes, top <= __float_as_int(infinity()))) return;
    const GlobalBias<false> bias(args, tile.sequence.q.batch, rows_of(tile), key);
#pragma unroll 1  // or the usual step spills
    for (int wanted = 0; wanted < s.kSize; ++wanted) {
      const bool is_hidden = rule().hides(bias(wanted));
      s.each([&](float& score, int element) {
        if (is_hidden && element == wanted) score = -infinity();
      });
    }
  }

  // Of one of the lane's rows in a tensor.
  static HIPDNN_INLINE i64 offset_of(const Tile& tile, const TensorArg& tensor, int head,
                                     int query) {
    return tile.sequence.q.offset<Config::features & kPacked>(tensor, head) +
           query * tensor.stride[2];
  }

  // The same among the partial results of a split.
  HIPDNN_INLINE i64 partial_row(const Tile& tile, int head, int query) const {
    const Rows& queries = tile.sequence.q;
    if (Config::serves) {
      return tile.slot * params.split_rows + (query - tile.first_query) * params.packed_heads +
             head - tile.head;
    }
    const i64 line = (uses(kPacked) ? 0 : i64(queries.batch) * args.heads_q) + tile.head;
    const i64 token = (uses(kPacked) ? queries.start : 0) + query;
    const i64 place = line * args.tokens_q + token * params.packed_heads + (head - tile.head);
    return tile.split * params.split_rows + place - params.first_split_row;
  }

  // Also sets the factors that normalise the tile's rows of O.
  HIPDNN_INLINE void write_stats(u32 number) {
    const Tile& tile = shared.work[number];
    const LaneRows rows = rows_of(tile);
    RowSum sums[2];
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      float sink = -infinity();
      if (uses(kSink) && tile.split <= 0)
        sink = load_element<float>(args.sink.data, args.sink.type,
                                   rows.head[row] * args.sink.stride[1]);
      OnlineSoftmax::Total total = softmax.total(row, sink);

      if (uses(kLengths) && rows.index[row] >= tile.sequence.q.length)
        total = {{-infinity(), 0}, 0};
      sums[row] = total.denominator;
      factor[row] = total.factor * value_scale * (uses(kHeadScales) ? tile.descale_values : 1);
      if (uses(kAmax) && rows.index[row] < tile.sequence.q.length)
        largest_weight = fmaxf(largest_weight, total.factor);
    }
    if ((tile.split < 0 && !args.stats.data) || column_split != 0) return;
    // Two of the four lanes that share the rows write one each.
    const bool is_second = lane_index() % 4 == 1;
    const int head = is_second ? rows.head[1] : rows.head[0];
    const int query = is_second ? rows.index[1] : rows.index[0];
    const auto [logit, sum] = is_second ? RowSum(sums[1]) : RowSum(sums[0]);
    if (lane_index() % 4 > 1 || query >= tile.queries_written(args)) return;
    if (tile.split >= 0) {
      __stwb(reinterpret_cast<float2*>(params.partial_sums) + partial_row(tile, head, query),
             {logit, sum});
    } else {
      __stwb(static_cast<float*>(args.stats.data) + offset_of(tile, args.stats, head, query),
             logit + (kParts > 1 ? logf(sum) : __logf(sum)));
    }
  }

  HIPDNN_INLINE void write_output(u32 number) {
    if (has_carried) carried().add_to(o);
    has_carried = false;
    const Tile& tile = shared.work[number];
    if (Config::stages_output && params.stores_by_tma && uniform(tile.split) < 0) {
      store_output(tile);
    } else {
      HIPDNN_UNROLL
      for (int row = 0; row < 2; ++row) write_output_row(tile, row);
    }
    shared.work.release(number);
  }

  HIPDNN_INLINE void store_output(const Tile& tile) {
    const int warp = uniform(threadIdx.x / 32 % 4);
    auto& staged = shared.o[4 * row_group + warp];
    wait_for_stores_to_read();
    stage_rows<Config::output_type>(staged, o,
                                    {factor[0] * output_scale, factor[1] * output_scale});
    fence_async_shared();
    __syncwarp();
    Rows rows = tile.sequence.q;
    rows.length = tile.queries_written(args);
    const int query = warp * params.packed_heads_reciprocal >> 12;
    if (elected() && query < params.queries_per_consumer)
      store_rows(staged, params.maps[kMapResult], rows, tile.head,
                 tile.first_query_of(params, row_group) + query);
  }

  HIPDNN_INLINE void write_output_row(const Tile& tile, int row) {
    const int head = rows_of(tile).head[row], query = rows_of(tile).index[row];
    const int first = column_split * kWidthO;
    const bool written = query < tile.queries_written(args);
    RowOutput out{nullptr, written ? Config::head_dim_v - first : 0, factor[row] * output_scale};
    if (tile.split >= 0) {
      out.data = params.partial_o + partial_row(tile, head, query) * Config::head_dim_v + first;
      write_row<DataType::FLOAT>(o, row, out);
    } else {
      out.data = static_cast<gpu::Stored<Config::output_type>*>(args.o.data) +
                 offset_of(tile, args.o, head, query) + first;
      write_row<Config::output_type>(o, row, out);
    }
    if (uses(kAmax) && written && factor[row] != 0) {
      o.each([&](float value, int element) {
        if (o.row_of(element) == row)
          largest_output = fmaxf(largest_output, fabsf(value * factor[row]));
      });
    }
  }

  // Floats that are not negative order like their bits.
  static HIPDNN_INLINE void raise_amax(const TensorArg& amax, float value) {
    const u32 bits = __reduce_max_sync(kAllLanes, __float_as_uint(value));
    if (amax.present() && elected()) atomicMax(static_cast<u32*>(amax.data), bits);
  }

  const ForwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  const int row_group, column_split;
  // Approximate exponentials leave the tensor cores so little to hide that waiting for a turn only
  // delays.
  const Turns<Config::approximates_exp ? 1 : kConsumers> turns;
  float scale, value_scale = 1, output_scale = 1;
  float largest_weight = 0, largest_output = 0;
  u32 tiles = 0;   // opened so far
  u32 blocks = 0;  // whose scores are done

  int key, end;    // the tile's keys that are left
  Range unmasked;  // the keys that all of this consumer's rows see
  int full_end;    // as in KeptStep
  bool is_partial = true;
  bool is_idle;
  float slope[2];
  DropoutStream dropout;

  OnlineSoftmax softmax;
  // Left undefined, these would make NVRTC before 12.9 wait for each wgmma in turn.
  OperandFragments<kKeySteps> p{};
  Accumulator<kWidthO> o{};
  CarriedSums<kWidthO, 1> own_sums;
  bool o_started = false;
  bool has_carried = false;  // part of O is in carried()
  float factor[2] = {};      // for the rows of O, once the running GEMM has ended
};

}  // namespace hipdnn::hopper
