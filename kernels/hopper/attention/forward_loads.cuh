// The producer's side of forward.cuh: what a tile is, what shared memory holds, and the
// loads that fill it.
#pragma once

#include "gpu/numbers.h"
#include "hopper/attention/carried_sums.cuh"
#include "hopper/attention/params.h"
#include "hopper/attention/scores.cuh"
#include "nvidia/tma.cuh"
#include "nvidia/work_queue.cuh"

namespace hipdnn::hopper {

constexpr DataType kType = Config::type, kValueType = Config::value_type;  // of Q K^T, and of P V
constexpr int kElementBytes = bits_of(kType) / 8;
constexpr int kConsumers = Config::consumers, kBlockN = Config::block_n;
constexpr int kColumnSplits = Config::column_splits, kRowGroups = kConsumers / kColumnSplits;
constexpr int kWidthO = Config::width_o;  // one consumer's columns, padded
constexpr bool kOneRing = Config::one_ring;

struct Tile {
  Sequence sequence;
  int head;  // the first, if heads are packed
  int first_query;
  int split;   // -1 if the tile is whole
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
using ValueTile = gpu::Choose<is_fp8(kValueType), StripedTile<kWidthO, kBlockN>,
                              SharedTile<kBlockN, kWidthO * kColumnSplits * 2>>;

struct Shared {
  using BiasTile = SharedTile<64 * kRowGroups, kBlockN * 2>;

  QueryTile q[kRowGroups][Config::query_stages];
  KeyTile k[Config::stages];
  ValueTile v[Config::stages];
  Buffers<BiasTile, Config::bias_stages> bias;
  Buffers<CarriedSums<kWidthO>, Config::carries_in_shared ? kConsumers : 0> carried;
  Ring<Config::query_stages> q_ring[kRowGroups];
  Ring<Config::stages> k_ring, v_ring;
  Ring<greater(Config::bias_stages, 1)> bias_ring;
  WorkQueue<Tile> work;

  HIPDNN_INLINE Ring<Config::stages>& ring_of_values() { return kOneRing ? k_ring : v_ring; }
};
static_assert(sizeof(Shared) <= Config::shared_bytes);

class Producer {
 public:
  HIPDNN_INLINE Producer(const ForwardParams& params, Shared& shared)
      : params(params), args(params.args), shared(shared) {}

  HIPDNN_INLINE void run() {
    for_each_work_item(params.schedule, [&](WorkItem item) {
      // A packed sequence may have more tiles than were planned.
      do {
        const Tile tile = make_tile(item);
        if (tile.first_query >= tile.queries_written(args)) return;
        load_tile(tile);
        item.tile += params.schedule.tiles_per_line;
      } while (uses(kPacked));
    });
    shared.work.close(tiles);
    load_pending_values(shared.v);
    if (kOneRing && elected()) shared.k_ring.filled[shared.k_ring.stage(blocks)].arrive();  // no K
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
              item.tile * queries, item.splits > 1 ? item.split : -1};
    const int last_query = lesser(tile.first_query + queries, tile.sequence.q.length) - 1;
    Range keys = tile.sequence.keys_seen_by<Config::features>(tile.first_query, last_query);
    if (last_query < tile.first_query || keys.end <= keys.begin) return tile;

    keys.begin -= keys.begin % Config::key_alignment;
    const int share =
        ceil_div<u32>(ceil_div(keys.end - keys.begin, kBlockN), item.splits) * kBlockN;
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
      load_block<kElementBytes>(shared.k, shared.k_ring, params.k, {rows, head_k, key},
                                args.page_table_k, args.paging_k, params.page_rows_k);
      load_pending_values(shared.v);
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
        filled.arrive_expecting(sizeof(Shared::BiasTile));
        load_rows<2>(shared.bias[shared.bias_ring.stage(blocks)], params.bias, rows, tile.head,
                     tile.first_query, filled, key);
      }
    }
  }

  template <class Buffer>
  HIPDNN_INLINE void load_pending_values(Buffer (&buffers)[Config::stages]) {
    auto& ring = shared.ring_of_values();
    const Block& block = pending_values;
    if (blocks == 0) {
      if (elected()) ring.filled[0].arrive();
    } else if constexpr (is_fp8(kValueType)) {
      const i64 line = i64(block.rows.batch) * args.heads_v + block.head;
      const u8* strips = params.value_strips + (line * params.padded_keys + block.first) * kWidthO;
      Mbarrier& filled = ring.reserve(blocks);
      if (elected()) {
        filled.arrive_expecting(sizeof(Buffer));
        load_bytes(&buffers[ring.stage(blocks)], strips, sizeof(Buffer), filled);
      }
    } else {
      load_block<2>(buffers, ring, params.v, block, args.page_table_v, args.paging_v,
                    params.page_rows_v);
    }
  }

  template <int kBytes, class Buffer>
  HIPDNN_INLINE void load_block(Buffer (&buffers)[Config::stages], Ring<Config::stages>& ring,
                                const RowsMap& map, Block block, const TensorArg& page_table,
                                Paging paging, int page_rows) {
    Buffer& buffer = buffers[ring.stage(blocks)];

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
    Mbarrier& filled = ring.reserve(blocks);
    if (uses(kPaged) ? buffer_row < kBlockN : elected()) {
      if (buffer_row == 0) filled.arrive_expecting(sizeof(Buffer));
      load_rows<kBytes>(buffer, map, block.rows, block.head, block.first, filled, 0, buffer_row);
    }
    __syncwarp();
  }

  const ForwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  u32 tiles = 0, blocks = 0;  // loaded so far
  Block pending_values;
};

// No load fills the rows of Q past the last (query, head) pair. Stray values there would keep the
// references of the softmax moving.
HIPDNN_INLINE void clear_spare_rows(const ForwardParams& params, Shared& shared) {
  if (params.packed_heads * params.queries_per_consumer == 64) return;
  uint4* chunks = reinterpret_cast<uint4*>(shared.q);
  for (u32 i = threadIdx.x; i < sizeof shared.q / 16; i += blockDim.x) chunks[i] = {};
}

}  // namespace hipdnn::hopper
