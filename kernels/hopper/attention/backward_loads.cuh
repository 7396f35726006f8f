// The kernel of backward.cuh. In warpgroup 0, warp 1 finds the tiles and warp 0 loads them by TMA.
#pragma once

#include "hopper/attention/backward.cuh"

namespace hipdnn::hopper {

HIPDNN_INLINE BlockWalk<kOwnsKeys, kBlockN> walk_of(const BackwardParams& params, const Tile& tile,
                                                    int member) {
  return {params.args.block_mask, tile.sequence.q.batch, tile.first_head_q + member, tile.first_row,
          tile.columns};
}

HIPDNN_INLINE int count_steps(const BackwardParams& params, const Tile& tile) {
  const int heads = streamed_heads(params),
            alike = params.args.block_mask.stride[1] == 0 ? heads : 1;
  if (!uses(kBlockKinds))
    return heads * ceil_div<u32>(tile.columns.end - tile.columns.begin, kBlockN);
  int count = 0;
  for (int member = 0; member < heads; member += alike)
    count += alike * walk_of(params, tile, member).survey().steps;
  return count;
}

HIPDNN_INLINE Tile make_tile(const BackwardParams& params, WorkItem item) {
  const AttentionArgs& args = params.args;
  const int head_q = item.head * streamed_heads(params);
  Tile tile{Sequence::of<Config::features>(args, item.batch),
            kOwnsKeys ? int(params.group.quotient(head_q)) : head_q, head_q, item.tile * kBlockM,
            -1};
  if (kOwnsKeys && params.key_splits.copies > 0) tile.split = kAddsAtomically ? 0 : item.split;
  const Sequence& sequence = tile.sequence;
  Range rows{tile.first_row, lesser(tile.first_row + kBlockM, tile.owned().length)};
  if constexpr (uses(kKeyMask)) {
    const KeyMask mask = KeyMask::of(args.bias, item.batch);
    tile.kept = mask.kept;
    tile.solid = mask.solid;
    if (kOwnsKeys) rows = overlap(rows, tile.kept);
  }
  Range columns = kOwnsKeys ? sequence.queries_seeing<Config::features>(rows.begin, rows.end - 1)
                            : tile.keys_seen_by(rows.begin, rows.end - 1);
  if (rows.begin >= rows.end) columns = {};
  if (kOwnsLines && item.tile == 0) columns = {0, sequence.q.length};  // to write all of dQ
  if (columns.begin >= columns.end) return tile;

  columns.begin -= columns.begin % (kOwnsKeys ? kBlockN : Config::key_alignment);
  tile.columns = kOwnsKeys ? share_of<kBlockN>(columns, item.split, item.splits) : columns;
  tile.steps = count_steps(params, tile);
  return tile;
}

HIPDNN_INLINE void find_tiles(const BackwardParams& params, Shared& shared) {
  shared.work.fill(params.schedule, [&](WorkItem item, auto push) {
    // A packed sequence may have more tiles than were planned, and a line's owner has all.
    do {
      const Tile tile = make_tile(params, item);
      if (uses(kPacked) && tile.first_row >= tile.owned().length) return;
      push(tile);
      item.tile += params.schedule.tiles_per_line.value;
    } while (uses(kPacked) || (kOwnsLines && item.tile * kBlockM < params.args.seq_len_kv));
  });
}

class Loader {
 public:
  HIPDNN_INLINE Loader(const BackwardParams& params, Shared& shared)
      : params(params), args(params.args), shared(shared) {}

  HIPDNN_INLINE void run() {
    for (; shared.work.wait(tiles); ++tiles) {
      const Tile& tile = shared.work[tiles];
      if (tile.steps <= kAskAhead) shared.work.ask_after(tiles);
      if (tile.steps > 0) load_tile(tile);
      shared.work.release(tiles);
    }
    if constexpr (kStagesValues) shared.staging[0].close(blocks);
  }

 private:
  HIPDNN_INLINE void load_tile(const Tile& tile) {
    // Keys that none of the tile's queries see read as zeros.
    Rows keys = tile.sequence.kv;
    keys.length =
        greater(0, kOwnsKeys ? tile.keys_seen_by(0, tile.columns.end - 1).end : tile.columns.end);
    const Rows owned = kOwnsKeys ? keys : tile.sequence.q,
               streamed = kOwnsKeys ? tile.sequence.q : keys;
    const auto load_owned = [&](auto& buffers, auto& ring, const RowsMap& map) {
      load_item(buffers, ring, owned_tiles, map, owned, tile.head, tile.first_row);
    };
    if (owned_tiles > 0 && elected()) {
      if (Config::owned_stages == 1)
        prefetch_rows<2, OwnedA>(owned_a, owned, tile.head, tile.first_row);
      if (kNeedsDs) prefetch_rows<2, OwnedB>(owned_b, owned, tile.head, tile.first_row);
    }
    if (Config::owned_stages > 1) load_owned(shared.owned_a, shared.owned_a_ring, owned_a);

    const u32 first_block = blocks;
    const int heads = streamed_heads(params);
    for (int member = 0; member < heads; ++member) {
      const int head_q = tile.first_head_q + member;
      const int head = kOwnsKeys ? head_q : params.group.quotient(head_q);
      const float* stats =
          params.scratch.stats + params.scratch.first_row(args, tile.sequence.q, head_q);
      const auto load_step = [&](int column, bool is_partial) {
        load_block(streamed, head, column, stats + column);
        if constexpr (kStagesValues)
          shared.staging[0].request(blocks,
                                    {owned.batch, head_q, tile.first_row, column, is_partial});
        load_bias(owned.batch, head_q, kOwnsKeys ? column : tile.first_row,
                  kOwnsKeys ? tile.first_row : column);
        if (++blocks - first_block + kAskAhead == tile.steps) shared.work.ask_after(tiles);
        if (blocks - first_block > 1) return;
        // A lone buffer is free only at a tile's end. A pass that sums dQ is done with b first.
        if constexpr (kSumsDq) load_owned(shared.owned_b, shared.owned_b_ring, owned_b);
        if (Config::owned_stages == 1) load_owned(shared.owned_a, shared.owned_a_ring, owned_a);
        if constexpr (kNeedsDs && !kSumsDq)
          load_owned(shared.owned_b, shared.owned_b_ring, owned_b);
      };
      if constexpr (uses(kBlockKinds)) {
        walk_of(params, tile, member).for_each([&](const KeptStep& step) {
          shared.a_ring.reserve(blocks);
          if (elected()) shared.steps[shared.a_ring.stage(blocks)] = step;
          load_step(step.column, step.is_partial);
        });
      } else {
        for (int column = tile.columns.begin; column < tile.columns.end; column += kBlockN)
          load_step(column, true);
      }
    }
    ++owned_tiles;
  }

  template <class Stages, class Ring>
  static HIPDNN_INLINE void load_item(Stages& buffers, Ring& ring, u32 item, const RowsMap& map,
                                      const Rows& rows, int head, int first, int more_bytes = 0) {
    Mbarrier& filled = ring.reserve(item);
    if (elected()) {
      filled.arrive_expecting(sizeof buffers[0] + more_bytes);
      load_rows<2>(buffers[ring.stage(item)], map, rows, head, first, filled);
    }
    __syncwarp();
  }

  HIPDNN_INLINE void load_block(const Rows& rows, int head, int first, const float* stats) {
    constexpr int kTermBytes = sizeof(QueryTerms::stats);
    load_item(shared.a, shared.a_ring, blocks, streamed_a, rows, head, first,
              kOwnsKeys ? 3 * kTermBytes : 0);
    if (kOwnsKeys && elected()) {
      const QueryScratch& scratch = params.scratch;
      QueryTerms& terms = shared.terms[shared.a_ring.stage(blocks)];
      Mbarrier& filled = shared.a_ring.filled[shared.a_ring.stage(blocks)];
      load_bytes(terms.shift, stats + (scratch.shift - scratch.stats), kTermBytes, filled);
      load_bytes(terms.stats, stats, kTermBytes, filled);
      load_bytes(terms.delta, stats + (scratch.delta - scratch.stats), kTermBytes, filled);
    }
    if constexpr (!kFindsStats)
      load_item(shared.b, shared.b_ring, blocks, streamed_b, rows, head, first);
  }

  HIPDNN_INLINE void load_bias(int batch, int head, int query, int key) {
    if constexpr (Config::bias_stages > 0) {
      Mbarrier& filled = shared.bias_ring.reserve(blocks);
      if (elected()) {
        filled.arrive_expecting(sizeof(Shared::BiasTile));
        load_rows<2>(shared.bias[shared.bias_ring.stage(blocks)], params.maps[kMapBias],
                     {batch, 0, args.seq_len_q}, head, query, filled, key);
      }
    }
  }

  const BackwardParams& params;
  const AttentionArgs& args;
  Shared& shared;
  const RowsMap owned_a = params.maps[kOwnsKeys ? kMapK : kMapQ],
                owned_b = params.maps[kOwnsKeys ? kMapV : kMapDo],
                streamed_a = params.maps[kOwnsKeys ? kMapQ : kMapK],
                streamed_b = params.maps[kOwnsKeys ? kMapDo : kMapV];
  u32 tiles = 0, owned_tiles = 0, blocks = 0;  // so far. A tile with no steps loads nothing
};

extern "C" __global__ void __launch_bounds__(128 * (kConsumers + 1), 1)
    hipdnn_hopper_attention_backward(const __grid_constant__ BackwardParams params) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (threadIdx.x == 0) {
    prefetch_map(params.maps[kMapQ]);
    prefetch_map(params.maps[kMapK]);
    prefetch_map(params.maps[kMapV]);
    prefetch_map(params.maps[kMapDo]);
    shared.init();
    fence_async_shared();
  }
  __syncthreads();
  params.follows_pass ? let_next_kernel_start() : wait_for_previous_kernel();
  if (kFindsStats && !has_coarse_stats(params)) return;

  const auto produce = [&](int warp) {
    if (warp == 0) return Loader(params, shared).run();
    if (warp == 1) return find_tiles(params, shared);
    if constexpr (kStagesValues) shared.staging[0].serve(params.args.captures, shared.a_ring);
    if (blockIdx.x == 0) wait_for_previous_kernel();  // so that this pass ends after the one before
  };
  take_roles<kConsumers>(produce, [&](int index) { Consumer(params, shared, index).run(); });
}

}  // namespace hipdnn::hopper
