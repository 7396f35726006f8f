// The main loop of every GEMM on Hopper. Persistent blocks take tiles of
//
//   result[i][j] = sum over k of a[i][k] b[j][k]
//
// Roles. In warpgroup 0, some warps load a and others b, one K step at a time, into a ring of
// stages. The other warpgroups multiply. They either split each tile's rows among them, or with
// Config::alternate take whole tiles in turn, so that one's epilogue overlaps the other's main loop
// (ping-pong). For FLOAT operands a last warpgroup may rewrite each stage first: see float32.cuh.
//
// A kernel calls multiply_tiles with a problem, which says where the operands and the result lie:
//
//   work(tile)              an Extent, or a struct derived from it. It may move tile.row
//   result_row(work, i)     the epilogue's row for row i, or kNoRow
//   a, b                    the operands, each with these members:
//     prefetch()              fetches its tensor maps
//     outer(work, i)          an Outer: what it needs to know of the box from row, or column, i on
//     depth(work, step)       likewise of one K step
//     load(to, outer, depth)  starts to copy that box: see slabs.cuh
//
// A slab is 64 lines of 128 swizzled bytes. With Config::a_along_depth a line of a is one row of
// the result. Otherwise it is one index of the depth, which FP8 does not allow, and a FLOAT slab
// has 32 lines. What lies past the rows or the columns may be anything. Terms past the depth must
// be zeros.
//
// A box is what one load brings. Along the depth it is all of a tile's lines, or under multicast
// half of them. Otherwise it is one slab.
//
// A launch may have tiles of Config::narrow_width, which waste fewer columns or fill more of the
// GPU.
//
// With Config::shifts, a step is that many products. Each has a b of its own, and takes the same a
// from one row further on. Only the first Config::step_bytes of a step's depth are multiplied.
//
// Barriers. A stage is filled when each producer has arrived and its bytes are in. It is freed when
// every warp that multiplies it has arrived, in both blocks under multicast.
#pragma once

#include "hopper/gemm/operand_sums.cuh"
#include "hopper/gemm/producer.cuh"

namespace hipdnn::gpu {
struct Program;  // the epilogue, which a kernel with Config::only_partials lacks
}

namespace hipdnn::hopper {

constexpr int kThreads = 128 * (1 + kConsumers + kRewrites);
constexpr int kProducerRegisters = kConsumers == 3    ? 32
                                   : kScaleWarps == 0 ? 40
                                   : kWidensA         ? 88
                                                      : 56;

// The corner of one consumer's rows of a tile, and the K steps that it has accumulated.
struct ConsumerTile {
  int row, column;
  int first_step, steps;
};

// A problem may overload this, to correct the accumulators before they are stored.
template <class Problem, class Work>
HIPDNN_INLINE void correct(Accumulators&, const Problem&, const Work&, const ConsumerTile&) {}

template <class Problem>
HIPDNN_INLINE void consume(const GemmLaunch& launch, const Problem& problem, GemmShared& shared,
                           int index) {
  const Consumer consumer{shared, cluster_size(launch.order),
                          Config::alternate ? 0 : index * kConsumerSlabs, tile_width(launch.order)};
  const Turns<Config::alternate ? kConsumers : 1> turns(Config::alternate ? index : 0);
  const auto epilogue_tile = EpilogueTile::of(shared.epilogue_tiles[threadIdx.x / 32 - 4]);
  u32 next_item = 0, tiles = 0;
  bool is_early = Config::may_start_early && complete_operands(problem).both();
  for_each_tile(launch, problem, [&](Tile tile, const auto& work, int first_step, int steps) {
    const u32 first_item = next_item;
    next_item += steps;
    if (Config::alternate && tiles++ % kConsumers != index) return;

    const auto result_row = [&](int slab, int row) {
      row += tile.row + (consumer.first_slab + slab) * kSlab + first_warp_row();
      return row < work.rows ? problem.result_row(work, row) : kNoRow;
    };
    const Columns columns{work.result_column + tile.column,
                          lesser(work.columns - tile.column, consumer.width)};
    using Direct = DirectResults<gpu::Program, kConsumerSlabs, kBlockN, decltype(result_row)>;
    RowVectors vectors;
    const auto read = [&] {
      if constexpr (Config::may_start_early) wait_for_previous_kernel();
      if constexpr (Config::is_direct) {
        if (!kHasResidual || !launch.split_k.partials)
          vectors = Direct{launch.epilogue, epilogue_tile, result_row, columns}.start_reads();
      } else if constexpr (!Config::only_partials) {
        vectors = start_reads<gpu::Program, kConsumerSlabs>(launch.epilogue, result_row, columns);
      }
    };
    if (!is_early) read();

    Accumulators accumulators;
    OperandSums sums(launch, tile.row, tile.column);
    turns.take();
    consumer.multiply(
        accumulators, first_item, steps, [&] { turns.pass(); },
        [&](u32 stage, int step) { sums.add(shared, stage, step); });
    if (is_early) {
      read();
      is_early = false;
    }
    sums.store(tile.split, tile.row, tile.column);
    correct(accumulators, problem, work,
            {tile.row + consumer.first_slab * kSlab, tile.column, first_step, steps});
    if (Config::only_partials || launch.split_k.partials) {
      store_partials(launch.split_k, tile.split, accumulators, result_row, columns);
    } else if constexpr (Config::is_direct) {
      Direct{launch.epilogue, epilogue_tile, result_row, columns}.store(vectors, accumulators);
    } else if constexpr (!Config::only_partials) {
      store_results<gpu::Program>(launch.epilogue, vectors, epilogue_tile, accumulators, result_row,
                                  columns);
    }
  });
}

template <class Problem>
HIPDNN_INLINE void rewrite_stages(const GemmLaunch& launch, const Problem& problem,
                                  GemmShared& shared) {
  become_producer<kConsumers, 72>();  // which leaves 200 for each consumer
  u32 item = 0;
  for_each_tile(launch, problem, [&](Tile, const auto&, int, int steps) {
    HIPDNN_NO_UNROLL
    for (const u32 end = item + steps; item != end; ++item) shared.rewrite(item);
  });
}

template <class Problem>
HIPDNN_INLINE void multiply_tiles(const GemmLaunch& launch, const Problem& problem) {
  extern __shared__ __align__(1024) u8 gemm_shared_bytes[];
  static_assert(sizeof(GemmShared) <= Config::shared_bytes);
  GemmShared& shared = *reinterpret_cast<GemmShared*>(gemm_shared_bytes);

  const int warp = uniform(threadIdx.x / 32);
  if (warp == 0 && elected()) problem.a.prefetch();
  if (warp == 1 && elected()) problem.b.prefetch();
  if (warp == 2 && elected())
    shared.ring.init(4 * kTileConsumers * cluster_size(launch.order), 2 + kScaleWarps);
  if (kRewrites && warp == 3 && elected()) {
    for (Mbarrier& barrier : shared.rewritten) barrier.init(4);
  }
  __syncthreads();
  if (launch.order.multicast != Multicast::none) cluster_sync();
  if constexpr (!Config::may_start_early) wait_for_previous_kernel();

  if (warp < 4) {
    become_producer<kConsumers, kProducerRegisters>();
    // Or ptxas would find the address again at each step, from a slow special register.
    GemmShared& stages =
        *static_cast<GemmShared*>(__cvta_shared_to_generic(uniform(shared_address(&shared))));
    if (warp % 2 == 0 && elected())
      produce<Multicast::a>(launch, problem, problem.a, stages.a, stages.ring, warp / 2);
    else if (warp % 2 == 1 && elected())
      produce<Multicast::b>(launch, problem, problem.b, stages.b, stages.ring, warp / 2);
    if constexpr (Config::a_scales > 0) {
      if (warp == 2) problem.template load_scales<Multicast::a>(shared.a_scales, shared.ring);
    }
    if constexpr (Config::b_scales > 0) {
      if (warp == 3) problem.template load_scales<Multicast::b>(shared.b_scales, shared.ring);
    }
  } else if (kRewrites && warp >= 4 * (1 + kConsumers)) {
    if constexpr (kRewrites) rewrite_stages(launch, problem, shared);
  } else {
    become_consumer<kConsumers, kRewrites ? 104 : kProducerRegisters>();
    consume(launch, problem, shared, uniform(threadIdx.x / 128) - 1);
  }
}

}  // namespace hipdnn::hopper
