// The kernel of forward.cuh for tiles that the host has planned. In warpgroup 0, warp 1 finds them
// and warp 0 loads them by TMA.
#pragma once

#include "hopper/attention/forward.cuh"

namespace hipdnn::hopper {

HIPDNN_INLINE BlockWalk<false, kBlockN> walk_of(const AttentionArgs& args, const Tile& tile) {
  return {args.block_mask, tile.sequence.q.batch, tile.head, tile.first_query, tile.keys};
}

HIPDNN_INLINE Tile make_tile(const ForwardParams& params, WorkItem item) {
  const AttentionArgs& args = params.args;
  const int queries = kRowGroups * params.queries_per_consumer;
  Tile tile{Sequence::of<Config::features>(args, item.batch), item.head * params.packed_heads,
            item.tile * queries, item.splits > 1 ? item.split : -1};
  const int last_query = lesser(tile.first_query + queries, tile.sequence.q.length) - 1;
  Range keys = tile.sequence.keys_seen_by<Config::features>(tile.first_query, last_query);
  if constexpr (uses(kKeyMask)) {
    const KeyMask mask = KeyMask::of(args.bias, item.batch);
    keys = overlap(keys, mask.kept);
    tile.solid = mask.solid;
  }
  if (last_query < tile.first_query || keys.end <= keys.begin) return tile;

  keys.begin -= keys.begin % Config::key_alignment;
  tile.keys = share_of<kBlockN>(keys, item.split, item.splits);
  tile.keys.begin = tile.kept_from(args, tile.keys.begin);
  if constexpr (uses(kBlockKinds)) {
    const auto [steps, kept] = walk_of(args, tile).survey();
    tile.steps = steps;
    tile.keys = kept;
  }
  if (tile.keys.end <= tile.keys.begin) tile.keys = {0, 0};
  return tile;
}

HIPDNN_INLINE void find_tiles(const ForwardParams& params, Shared& shared) {
  shared.work.fill(params.schedule, [&](WorkItem item, auto push) {
    // A packed sequence may have more tiles than were planned.
    do {
      const Tile tile = make_tile(params, item);
      if (tile.first_query >= tile.queries_written(params.args)) return;
      push(tile);
      item.tile += params.schedule.tiles_per_line.value;
    } while (uses(kPacked));
  });
}

class Loader {
 public:
  HIPDNN_INLINE Loader(const ForwardParams& params, Shared& shared)
      : params(params), args(params.args), shared(shared) {}

  HIPDNN_INLINE void run() {
    for (; shared.work.wait(tiles); ++tiles) {
      load_tile(shared.work[tiles]);
      shared.work.release(tiles);
    }
    if constexpr (kStagesValues) shared.staging[0].close(blocks);
    load_pending_values(shared.v);
    if (kOneRing && elected()) shared.k_ring.filled[shared.k_ring.stage(blocks)].arrive();  // no K
  }

 private:
  // A block of K or V.
  struct Block {
    Rows rows;  // cut off after the tile's last key
    int head, first;
  };

  HIPDNN_INLINE void load_tile(const Tile& tile) {
    const Rows rows{tile.sequence.kv.batch, tile.sequence.kv.start, tile.keys.end};
    const int head_k = params.groups[0].quotient(tile.head);
    const int head_v = params.groups[1].quotient(tile.head);
    prefetch_queries(params, tile, tiles);
    const int steps = uses(kBlockKinds)  ? tile.steps
                      : uses(kBlockMask) ? 1
                                         : ceil_div<u32>(tile.keys.end - tile.keys.begin, kBlockN);
    const u32 asks = blocks + greater(steps - kAskAhead, 0);
    const auto load_step = [&](int key, bool is_first, bool is_partial) {
      if (blocks == asks) shared.work.ask_after(tiles);
      load_block<kElementBytes>(shared.k, shared.k_ring, params.maps[kMapK], {rows, head_k, key});
      if constexpr (kStagesValues)
        shared.staging[0].request(blocks,
                                  {rows.batch, tile.head, tile.first_query, key, is_partial});
      load_pending_values(shared.v);
      if (is_first) load_queries(params, shared, tile, tiles);
      load_bias(tile, key);
      pending_values = {rows, head_v, key};
      ++blocks;
    };
    if constexpr (uses(kBlockKinds)) {
      const u32 first = blocks;
      const auto load_kept = [&](const KeptStep& step) {
        shared.k_ring.reserve(blocks);
        if (elected()) shared.steps[shared.k_ring.stage(blocks)] = step;
        load_step(step.column, blocks == first, step.is_partial);
      };
      if constexpr (kWalksBack) {
        walk_of(args, tile).for_each_from_last(load_kept);
      } else {
        walk_of(args, tile).for_each(load_kept);
      }
      if (blocks == first) load_kept({});
    } else {
      int key = tile.keys.begin;
      do {
        load_step(key, key == tile.keys.begin, true);
        key = tile.kept_from(args, key + kBlockN);
      } while (key < rows.length);
    }
  }

  HIPDNN_INLINE void load_bias(const Tile& tile, int key) {
    if constexpr (Config::bias_stages > 0) {
      Mbarrier& filled = shared.bias_ring.reserve(blocks);
      if (elected()) {
        const Rows rows{tile.sequence.q.batch, 0, args.seq_len_q};
        filled.arrive_expecting(sizeof(Shared::BiasTile));
        load_rows<2>(shared.bias[shared.bias_ring.stage(blocks)], params.maps[kMapBias], rows,
                     tile.head, tile.first_query, filled, key);
      }
    }
  }

  template <class Buffer>
  HIPDNN_INLINE void load_pending_values(Buffers<Buffer, Config::stages>& buffers) {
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
      load_block<2>(buffers, ring, params.maps[kMapV], block);
    }
  }

  template <int kBytes, class Buffer>
  HIPDNN_INLINE void load_block(Buffers<Buffer, Config::stages>& buffers,
                                Ring<Config::stages>& ring, const RowsMap& map, Block block) {
    Buffer& buffer = buffers[ring.stage(blocks)];
    Mbarrier& filled = ring.reserve(blocks);
    if (elected()) {
      filled.arrive_expecting(sizeof(Buffer));
      load_rows<kBytes>(buffer, map, block.rows, block.head, block.first, filled);
    }
    __syncwarp();
  }

  const ForwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  u32 tiles = 0, blocks = 0;  // loaded so far
  Block pending_values;
};

extern "C" __global__ void __launch_bounds__(128 * (kConsumers + 1), 1)
    hipdnn_hopper_attention_forward(const __grid_constant__ ForwardParams params) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x == 0) {
    prefetch_map(params.maps[kMapQ]);
    prefetch_map(params.maps[kMapK]);
    if (!is_fp8(kValueType)) prefetch_map(params.maps[kMapV]);
    shared.init((kOneRing ? 2 : 1) + kStagingWarps, 1, 1);
  }
  clear_spare_rows(params, shared);
  fence_async_shared();
  __syncthreads();
  wait_for_previous_kernel();

  const auto produce = [&](int warp) {
    if (warp == 0) return Loader(params, shared).run();
    if (warp == 1) return find_tiles(params, shared);
    if constexpr (kStagesValues) shared.staging[0].serve(params.args.captures, shared.k_ring);
  };
  take_roles<kConsumers>(produce, [&](int index) { Consumer(params, shared, index).run(); });
}

}  // namespace hipdnn::hopper
