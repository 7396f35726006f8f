// Attention forward: O = softmax(scale * Q K^T) V, one tile of queries at a time.
//
// Roles. Blocks are persistent. One warp of warpgroup 0 finds tiles and loads them by TMA. Each of
// the Config::consumers other warpgroups owns 64 rows of the tile, and walks its keys in blocks.
// Rows of O too wide for one warpgroup's registers are shared by two, which both find the scores.
//
// Overlap. In each step a consumer starts S = Q K^T for one block and O += P V for the block
// before, then does the softmax of S while that and the others' products run. Steps run on across
// tiles: the first step of a tile carries the last product of the one before, and writes its
// output. Consumers take turns to start their products, so the matrix units always have one's work.
//
// Shared memory. Q for each consumer, and a ring each of K, V and bias blocks. O needs none.
//
// Barriers. Every buffer is a Ring. Its items are numbered by the step that uses them, counting
// through all of a block's tiles, so V's item n holds the keys of K's item n - 1.
#pragma once

#include "hopper/online_softmax.cuh"
#include "hopper/tma.cuh"
#include "hopper/work_queue.cuh"

namespace hipdnn::hopper {

constexpr DataType kType = Config::type;
constexpr int kElementBytes = bits_of(kType) / 8;
constexpr int kConsumers = Config::consumers, kBlockN = Config::block_n;
constexpr int kSharers = Config::sharers, kRowGroups = kConsumers / kSharers;
constexpr int kDepthSteps = (Config::head_dim_qk * kElementBytes + 31) / 32;
constexpr int kKeySteps = kBlockN * kElementBytes / 32;
constexpr int kWidthO = Config::width_o;  // one consumer's columns, padded
constexpr float kLargestFp8 = kType == DataType::FP8_E5M2 ? 57344 : 448;

constexpr int kSignBarrier = 1 + kConsumers;

struct Tile {
  Sequence sequence;
  int head;  // the first, if heads are packed
  int first_query;
  int split;
  Range keys;  // blocks start at keys.begin; a tile with no keys gets one block, all hidden

  HIPDNN_INLINE int first_query_of(const ForwardParams& params, int row_group) const {
    return first_query + row_group * params.queries_per_consumer;
  }

  HIPDNN_INLINE int queries_written(const AttentionArgs& args) const {
    return uses(kPacked) ? sequence.q.length : args.seq_len_q;
  }

  HIPDNN_INLINE bool keeps(const AttentionArgs& args, int key) const {
    return !uses(kBlockMask) || (key < keys.end && block_kept(args.block_mask, sequence.q.batch,
                                                              head, first_query, key));
  }

  // The first block from `key` on that the block mask keeps.
  HIPDNN_INLINE int kept_from(const AttentionArgs& args, int key) const {
    if constexpr (uses(kBlockMask)) {
      while (key < keys.end && !keeps(args, key)) key += kBlockN;
    }
    return key;
  }
};

using QueryTile = SharedTile<64, Config::head_dim_qk * kElementBytes>;
using KeyTile = SharedTile<kBlockN, Config::head_dim_qk * kElementBytes>;
// FP8 values come transposed.
using ValueTile =
    SharedTile<is_fp8(kType) ? kWidthO : kBlockN, is_fp8(kType) ? kBlockN : kWidthO * kSharers * 2>;
using BiasTile = SharedTile<64 * kRowGroups, kBlockN * 2>;

struct Shared {
  QueryTile q[kRowGroups][Config::query_stages];
  KeyTile k[Config::stages];
  ValueTile v[Config::stages];
  Buffers<BiasTile, Config::bias_stages> bias;
  Ring<Config::query_stages> q_ring[kRowGroups];
  Ring<Config::stages> k_ring, v_ring;
  Ring<greater(Config::bias_stages, 1)> bias_ring;
  WorkQueue<Tile> work;
};
static_assert(sizeof(Shared) <= Config::shared_bytes);

class Producer {
 public:
  HIPDNN_INLINE Producer(const ForwardParams& params, Shared& shared)
      : params(params), args(params.args), shared(shared) {}

  HIPDNN_INLINE void run() {
    for_each_work_item(params.schedule, [&](WorkItem item) {
      const Tile tile = make_tile(item);
      if (tile.first_query < tile.queries_written(args)) load_tile(tile);
    });
    shared.work.close(tiles);
    load_pending_values();
  }

 private:
  // A block of K or V.
  struct Block {
    Rows rows;  // cut off after the tile's last key
    int head, first;
  };

  HIPDNN_INLINE Tile make_tile(WorkItem item) const {
    const int queries = kRowGroups * params.queries_per_consumer;
    Tile tile{Sequence::of<Config::features>(args, item.batch), item.head * params.packed_heads,
              item.tile * queries, item.split};
    const int last_query = lesser(tile.first_query + queries, tile.sequence.q.length) - 1;
    Range keys = tile.sequence.keys_seen_by<Config::features>(tile.first_query, last_query);
    if (last_query < tile.first_query || keys.end <= keys.begin) return tile;

    keys.begin -= keys.begin % Config::key_alignment;
    const int share =
        ceil_div<u32>(ceil_div(keys.end - keys.begin, kBlockN), params.schedule.splits) * kBlockN;
    keys.begin = lesser(keys.begin + item.split * share, keys.end);
    tile.keys = {keys.begin, lesser(keys.begin + share, keys.end)};
    tile.keys.begin = tile.kept_from(args, keys.begin);
    if (tile.keys.end <= tile.keys.begin) tile.keys = {0, 0};
    return tile;
  }

  HIPDNN_INLINE void load_tile(const Tile& tile) {
    shared.work.push(tiles, tile);
    const Rows rows{tile.sequence.kv.batch, tile.sequence.kv.start, tile.keys.end};
    const int head_k = u32(tile.head) / (u32(args.heads_q) / args.heads_k);
    const int head_v = u32(tile.head) / (u32(args.heads_q) / args.heads_v);
    if (Config::query_stages == 1 && tiles > 0 && elected()) {
      for (int group = 0; group < kRowGroups; ++group) {
        prefetch_rows<kElementBytes, QueryTile>(params.q, tile.sequence.q, tile.head,
                                                tile.first_query_of(params, group));
      }
    }
    int key = tile.keys.begin;
    do {
      load_block(shared.k, shared.k_ring, blocks, params.k, {rows, head_k, key}, args.page_table_k,
                 args.paging_k, params.page_rows_k);
      load_pending_values();
      if (key == tile.keys.begin) load_queries(tile);
      load_bias(tile, key);
      pending_values = {rows, head_v, key};
      ++blocks;
      key = tile.kept_from(args, key + kBlockN);
    } while (key < rows.length);
    ++tiles;
  }

  HIPDNN_INLINE void load_queries(const Tile& tile) {
    for (int group = 0; group < kRowGroups; ++group) {
      auto& ring = shared.q_ring[group];
      Mbarrier& filled = ring.reserve(tiles);
      if (elected()) {
        filled.arrive_expecting(params.packed_heads * params.queries_per_consumer *
                                QueryTile::kPanels * 128);
        load_rows<kElementBytes>(shared.q[group][ring.stage(tiles)], params.q, tile.sequence.q,
                                 tile.head, tile.first_query_of(params, group), filled);
      }
    }
  }

  HIPDNN_INLINE void load_bias(const Tile& tile, int key) {
    if constexpr (Config::bias_stages > 0) {
      Mbarrier& filled = shared.bias_ring.reserve(blocks);
      if (elected()) {
        const Rows rows{tile.sequence.q.batch, 0, args.seq_len_q};
        filled.arrive_expecting(sizeof(BiasTile));
        load_rows<2>(shared.bias[shared.bias_ring.stage(blocks)], params.bias, rows, tile.head,
                     tile.first_query, filled, key);
      }
    }
  }

  HIPDNN_INLINE void load_pending_values() {
    if (blocks == 0) {
      if (elected()) shared.v_ring.filled[0].arrive();
    } else if constexpr (is_fp8(kType)) {
      if (blocks == 1) wait_for_previous_kernel();  // which transposes V
      Mbarrier& filled = shared.v_ring.reserve(blocks);
      if (elected()) {
        const Rows columns{pending_values.rows.batch, 0, Config::head_dim_v};
        filled.arrive_expecting(sizeof(ValueTile));
        load_rows<1>(shared.v[shared.v_ring.stage(blocks)], params.v, columns, pending_values.head,
                     0, filled, pending_values.first);
      }
    } else {
      load_block(shared.v, shared.v_ring, blocks, params.v, pending_values, args.page_table_v,
                 args.paging_v, params.page_rows_v);
    }
  }

  template <class Buffer>
  HIPDNN_INLINE void load_block(Buffer (&buffers)[Config::stages], Ring<Config::stages>& ring,
                                u32 number, const RowsMap& map, Block block,
                                const TensorArg& page_table, Paging paging, int page_rows) {
    Buffer& buffer = buffers[ring.stage(number)];

    int buffer_row = 0;
    if constexpr (uses(kPaged)) {
      // Each lane looks up and loads one run of rows within a page.
      buffer_row = lane_index() * page_rows;
      const int key = block.first + buffer_row, slot = u32(key) / paging.page_size;
      const int page_start = slot * paging.page_size;
      Rows page{0, 0, 0};
      if (buffer_row < kBlockN && key < block.rows.length) {
        const int entry = static_cast<const int*>(
            page_table.data)[block.rows.batch * page_table.stride[0] + slot * page_table.stride[2]];
        page = {clamped(entry, 0, paging.pages - 1), 0,
                lesser(block.rows.length - page_start, paging.page_size)};
      }
      block = {page, block.head, key - page_start};
    }
    Mbarrier& filled = ring.reserve(number);
    if (uses(kPaged) ? buffer_row < kBlockN : elected()) {
      if (buffer_row == 0) filled.arrive_expecting(sizeof(Buffer));
      load_rows<kElementBytes>(buffer, map, block.rows, block.head, block.first, filled, 0,
                               buffer_row);
    }
    __syncwarp();
  }

  const ForwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  u32 tiles = 0, blocks = 0;  // loaded so far
  Block pending_values;
};

class Consumer {
 public:
  HIPDNN_INLINE Consumer(const ForwardParams& params, Shared& shared, int consumer)
      : params(params),
        args(params.args),
        shared(shared),
        row_group(consumer / kSharers),
        share(consumer % kSharers),
        turns(consumer) {
    scale = args.scale.as<float>();
    if (uses(kDropoutGenerator)) value_scale = args.dropout_scale.as<float>();
    if constexpr (uses(kScales)) {
      scale *= args.descale_q.as<float>() * args.descale_k.as<float>();
      // Halving the gain leaves every rounding as it was, and makes room for the softmax's
      // headroom.
      const float scale_s = args.scale_s.as<float>();
      float gain = scale_s == 0 ? 1 : fabsf(scale_s);
      for (int i = 0; i < softmax.kHeadroom && gain * exp2f(softmax.kHeadroom) > kLargestFp8; ++i)
        gain /= 2;
      softmax.gain_log2 = log2f(gain);
      value_scale *= scale_s / gain * args.descale_s.as<float>() * args.descale_v.as<float>();
      output_scale = args.scale_o.as<float>();
    }
    softmax.to_log2 = kScoresAreLogits || scale == 0 ? kLog2E : fabsf(scale) * kLog2E;
  }

  HIPDNN_INLINE void run() {
    if (!open_tile()) return;
    bool opens_tile = true;
    do {
      step(opens_tile);
      opens_tile = key >= end;
    } while (!opens_tile || open_tile());

    shared.v_ring.wait(blocks);
    start_values_product();
    write_stats(tiles - 1);
    wait_products<0>(o, p);
    write_output(tiles - 1);
    if constexpr (uses(kAmax)) {
      raise_amax(args.amax_s, largest_weight);
      raise_amax(args.amax_o, largest_output);
    }
  }

 private:
  using Scores = Accumulator<kBlockN>;

  // A row that no (query, head) pair fills gets a query past every end.
  HIPDNN_INLINE LaneRows rows_of(const Tile& tile) const {
    LaneRows rows;
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int query = lane_row(row) * params.packed_heads_reciprocal >> 16;
      rows.index[row] = query < params.queries_per_consumer
                            ? tile.first_query_of(params, row_group) + query
                            : kMaxSeqLen;
      rows.head[row] = tile.head + lane_row(row) - query * params.packed_heads;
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
    unmasked = {uniform(unmasked.begin), uniform(lesser(unmasked.end, end))};
    if constexpr (uses(kAlibi)) {
      const LaneRows rows = rows_of(tile);
      for (int row = 0; row < 2; ++row)
        slope[row] = exp2f(alibi_slope_log2(rows.head[row], args.heads_q));
    }
    if constexpr (uses(kDropoutGenerator))
      dropout = DropoutStream::of(args, tile.sequence.q.batch, tile.head);

    auto& ring = shared.q_ring[row_group];
    ring.wait(tiles);
    if (!kScoresAreLogits && scale <= 0)
      apply_sign_of_scale(shared.q[row_group][ring.stage(tiles)]);
    ++tiles;
    return true;
  }

  // The softmax can only fold in a positive scale, so Q takes its sign.
  HIPDNN_INLINE void apply_sign_of_scale(QueryTile& queries) const {
    u32* words = reinterpret_cast<u32*>(&queries);
#pragma unroll 1
    for (u32 i = share * 128 + threadIdx.x % 128; i < sizeof queries / 4; i += kSharers * 128) {
      words[i] = scale == 0 ? 0 : words[i] ^ (is_fp8(kType) ? 0x80808080 : 0x80008000);
    }
    fence_async_shared();
    barrier_sync(kSignBarrier + row_group, kSharers * 128);
  }

  HIPDNN_INLINE void start_scores_product(Scores& s) {
    const QueryTile& queries = shared.q[row_group][shared.q_ring[0].stage(tiles - 1)];
    start_product<kType, kDepthSteps>(s, queries.rows(),
                                      shared.k[shared.k_ring.stage(blocks)].rows(), false);
  }

  HIPDNN_INLINE void start_values_product() {
    const ValueTile& values = shared.v[shared.v_ring.stage(blocks)];
    if constexpr (is_fp8(kType)) {
      start_product<kType, kKeySteps>(o, p, values.rows(), o_started);
    } else {
      start_product<kType, kKeySteps>(o, p, values.columns(share * kWidthO / 64), o_started);
    }
  }

  // The very first step has no product to carry. It runs one on whatever the buffers hold and
  // ignores the result, which keeps every step the same.
  HIPDNN_INLINE void step(bool opens_tile) {
    const Tile& tile = shared.work[tiles - 1];
    Scores s;
    shared.k_ring.wait(blocks);
    turns.take();
    start_scores_product(s);
    shared.v_ring.wait(blocks);
    start_values_product();
    turns.pass();

    if (opens_tile) {
      if (tiles > 1) write_stats(tiles - 2);
      softmax.reset();
    }
    const int next_key = tile.kept_from(args, key + kBlockN);
    wait_products<1>(s);
    shared.k_ring.release(blocks);
    if (next_key >= end) shared.q_ring[row_group].release(tiles - 1);

    adjust_scores(s, tile);
    const bool corrects = opens_tile || softmax.may_overflow(s);
    if (corrects) {
      float correction[2];
      softmax.raise_reference(s, correction);
      for (int row = 0; row < 2; ++row) factor[row] = opens_tile ? factor[row] : correction[row];
    }
    softmax.exponentiate(s);
    if constexpr (uses(kDropoutGenerator)) {
      for_each_dropped<false>(s, dropout, rows_of(tile), key, [](float& value) { value = 0; });
    }
    s.pin();

    wait_products<0>(o, p);
    shared.v_ring.release(blocks);
    to_fragments<kType>(p, s);
    if (opens_tile) {
      if (tiles > 1) write_output(tiles - 2);
    } else if (corrects) {
      o.each([&](float& value, int element) { value *= factor[o.row_of(element)]; });
    }
    o.pin();
    o_started = !opens_tile;
    key = next_key;
    ++blocks;
  }

  HIPDNN_INLINE void adjust_scores(Scores& s, const Tile& tile) {
    if constexpr (kScoresAreLogits) scale_scores(s, scale, float(args.softcap), [](int, float) {});
    if constexpr (Config::bias_stages > 0) {
      shared.bias_ring.wait(blocks);
      add_shared_bias<false>(s, shared.bias[shared.bias_ring.stage(blocks)], row_group * 64);
      s.pin();
      shared.bias_ring.release(blocks);
    } else if constexpr (uses(kBias)) {
      add_global_bias<false>(s, args, tile.sequence.q.batch, rows_of(tile), key);
    }
    if constexpr (uses(kAlibi))
      add_alibi<false>(s, slope, tile.sequence.diagonal, rows_of(tile), key);

    if (key + kBlockN > unmasked.end || (uses(kLeftBound) && key < unmasked.begin)) {
      Sequence sequence = tile.sequence;
      sequence.kv.length = end;
      hide_scores<false>(s, sequence, rows_of(tile), key, -infinity());
    }
  }

  // Calls visit(row, offset, written) with where each of the lane's rows lies in `tensor`, or in
  // its partial results of `width` floats a row.
  template <class Visit>
  HIPDNN_INLINE void each_output_row(const Tile& tile, const TensorArg& tensor, int width,
                                     Visit visit) const {
    const Rows& queries = tile.sequence.q;
    const LaneRows rows = rows_of(tile);
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      const int query = rows.index[row], head = rows.head[row];
      const int partial_row =
          ((tile.split * args.batch + queries.batch) * args.heads_q + head) * args.seq_len_q +
          query;
      visit(row,
            params.partial_o
                ? i64(partial_row) * width
                : queries.offset<Config::features>(tensor, head) + query * tensor.stride[2],
            query < tile.queries_written(args));
    }
  }

  // Also sets the factors that normalise the tile's rows of O.
  HIPDNN_INLINE void write_stats(u32 number) {
    const Tile& tile = shared.work[number];
    const LaneRows rows = rows_of(tile);
    float stats[2];
    HIPDNN_UNROLL
    for (int row = 0; row < 2; ++row) {
      float sink = -infinity();
      if (uses(kSink) && tile.split == 0)
        sink = load_element<float>(args.sink.data, args.sink.type,
                                   rows.head[row] * args.sink.stride[1]);
      OnlineSoftmax::Total total = softmax.total(row, sink);

      if (uses(kLengths) && rows.index[row] >= tile.sequence.q.length) total = {-infinity(), 0};
      stats[row] = total.stats;
      factor[row] = total.factor * value_scale;
      if (uses(kAmax) && rows.index[row] < tile.sequence.q.length)
        largest_weight = fmaxf(largest_weight, total.factor);
    }
    float* data = params.partial_o ? params.partial_stats : static_cast<float*>(args.stats.data);
    if (!data || share != 0) return;
    each_output_row(tile, args.stats, 1, [&](int row, i64 offset, bool written) {
      if (written && lane_index() % 4 == 0) __stwb(data + offset, stats[row]);
    });
  }

  HIPDNN_INLINE void write_output(u32 number) {
    each_output_row(
        shared.work[number], args.o, Config::head_dim_v, [&](int row, i64 offset, bool written) {
          const int columns = written ? Config::head_dim_v - share * kWidthO : 0;
          offset += share * kWidthO;
          if (params.partial_o) {
            write_row<DataType::FLOAT>(
                o, row, {params.partial_o + offset, columns, factor[row] * output_scale});
          } else {
            u8* data = static_cast<u8*>(args.o.data) + offset * (bits_of(Config::output_type) / 8);
            write_row<Config::output_type>(o, row, {data, columns, factor[row] * output_scale});
          }
          if (uses(kAmax) && written && factor[row] != 0) {
            o.each([&](float value, int element) {
              if (o.row_of(element) == row)
                largest_output = fmaxf(largest_output, fabsf(value * factor[row]));
            });
          }
        });
    shared.work.release(number);
  }

  // Floats that are not negative order like their bits.
  static HIPDNN_INLINE void raise_amax(const TensorArg& amax, float value) {
    const u32 bits = __reduce_max_sync(kAllLanes, __float_as_uint(value));
    if (amax.present() && elected()) atomicMax(static_cast<u32*>(amax.data), bits);
  }

  const ForwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  const int row_group, share;
  const Turns<kConsumers> turns;
  float scale, value_scale = 1, output_scale = 1;
  float largest_weight = 0, largest_output = 0;
  u32 tiles = 0;   // opened so far
  u32 blocks = 0;  // whose scores are done

  int key, end;    // the tile's keys that are left
  Range unmasked;  // the keys that all of this consumer's rows see
  float slope[2];
  DropoutStream dropout;

  OnlineSoftmax softmax;
  Fragments<kKeySteps> p;
  Accumulator<kWidthO> o;
  bool o_started = false;
  float factor[2] = {};  // for the rows of O, once the running product has ended
};

extern "C" __global__ void __launch_bounds__(128 * (kConsumers + 1), 1)
    hipdnn_hopper_attention_forward(const __grid_constant__ ForwardParams params) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x == 0) {
    prefetch_map(params.q);
    prefetch_map(params.k);
    prefetch_map(params.v);
    for (auto& ring : shared.q_ring) ring.init(4 * kSharers);
    shared.k_ring.init(4 * kConsumers);
    shared.v_ring.init(4 * kConsumers);
    shared.bias_ring.init(4 * kConsumers);
    shared.work.ring.init(4 * kConsumers);
    fence_async_shared();
  }

  __syncthreads();
  let_next_kernel_start();

  const int warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    become_producer<kConsumers>();
    if (warp == 0) Producer(params, shared).run();
  } else {
    become_consumer<kConsumers>();
    Consumer(params, shared, warp / 4 - 1).run();
  }
}

}  // namespace hipdnn::hopper
