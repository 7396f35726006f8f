// The main loop of every GEMM on Hopper. Persistent blocks take tiles of
//
//   result[i][j] = sum over k of a[i][k] b[j][k]
//
// Roles. In warpgroup 0, one warp loads a and another b, one K step at a time, into a ring of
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
//     outer(work, i)          what it needs to know of the slab from row, or column, i on
//     depth(work, step)       likewise of one K step
//     load(to, outer, depth)  starts to copy that slab: see slabs.cuh
//
// A slab is 64 lines of 128 swizzled bytes. With Config::a_along_depth a line of a is one row of
// the result. Otherwise it is one index of the depth, which FP8 does not allow, and a FLOAT slab
// has 32 lines. What lies past the rows or the columns may be anything. Terms past the depth must
// be zeros.
//
// Barriers. A stage is filled when each producer has arrived and its bytes are in. It is freed when
// every warp that multiplies it has arrived, in both blocks under multicast.
#pragma once

#include "hopper/gemm/operand_sums.cuh"
#include "hopper/gemm/slabs.cuh"

namespace hipdnn::gpu {
struct Program;  // the epilogue, which a kernel with Config::only_partials lacks
}

namespace hipdnn::hopper {

constexpr int kThreads = 128 * (1 + kConsumers + kRewrites);
constexpr int kScaleWarps = (Config::a_scales > 0) + (Config::b_scales > 0);
constexpr int kProducerRegisters = kConsumers == 3    ? 32
                                   : kScaleWarps == 0 ? 40
                                   : kWidensA         ? 88
                                                      : 56;

struct Tile {
  int gemm, split;
  int row, column;  // its first
};

// The sizes of one GEMM. A tile that starts past its rows is passed over.
struct Extent {
  int rows, columns;
  int steps;              // with none, the result is zeros
  int result_column = 0;  // the epilogue's column for column 0
};

HIPDNN_INLINE u32 cluster_size(const TileOrder& order) {
  return order.multicast == Multicast::none ? 1 : 2;
}

HIPDNN_INLINE Tile tile_at(const TileOrder& order, u32 index) {
  const u32 outer = order.gemm_tiles.quotient(index), tile = order.gemm_tiles.remainder(index);
  const u32 band = order.band_tiles.quotient(tile), within = order.band_tiles.remainder(tile);
  const gpu::Divisor rows = band == order.last_band ? order.last_band_rows : order.band_rows;
  u32 row = band * order.band_rows.value + rows.remainder(within), column = rows.quotient(within);
  if (order.multicast == Multicast::a) column = 2 * column + blockIdx.x % 2;
  if (order.multicast == Multicast::b) row = 2 * row + blockIdx.x % 2;
  return {int(order.splits.quotient(outer)), int(order.splits.remainder(outer)), int(row * kBlockM),
          int(column * kBlockN)};
}

// Calls visit(tile, work, first_step, steps) for each of this block's tiles. Both blocks of a
// cluster go through the same number of steps.
template <class Problem, class Visit>
HIPDNN_INLINE void for_each_tile(const GemmLaunch& launch, const Problem& problem, Visit visit) {
  const TileOrder& order = launch.order;
  const u32 shift = cluster_size(order) - 1;
  HIPDNN_NO_UNROLL
  for (u32 index = blockIdx.x >> shift; index < order.total; index += gridDim.x >> shift) {
    Tile tile = tile_at(order, index);
    const auto work = problem.work(tile);
    const int rows_before = order.multicast == Multicast::b ? blockIdx.x % 2 * kBlockM : 0;
    if (tile.row - rows_before >= work.rows) continue;
    const int first_step = tile.split * launch.split_k.depth;
    visit(tile, work, first_step, clamped(work.steps - first_step, 0, launch.split_k.depth));
  }
}

// The bytes that one load delivers. An operand that loads less than a whole slab overloads this.
template <class GemmOperand, class Outer>
HIPDNN_INLINE u32 bytes_of_slab(const GemmOperand&, const Outer&, u32 whole) {
  return whole;
}

// With Config::may_start_early each role waits for the previous kernel as late as it can, and a
// problem overloads this.
template <class Problem>
HIPDNN_INLINE CompleteOperands complete_operands(const Problem&) {
  return {};
}

// One thread loads all of an operand, or every other slab if it is multicast.
template <Multicast kWhich, class Problem, class GemmOperand, class Stage>
HIPDNN_INLINE void produce(const GemmLaunch& launch, const Problem& problem,
                           const GemmOperand& operand, Stage* stages, Ring<Config::stages>& ring) {
  constexpr bool kIsA = kWhich == Multicast::a;
  const bool is_multicast = launch.order.multicast == kWhich;
  const bool is_read_once = kIsA ? launch.reads_a_once : launch.reads_b_once;
  const bool is_complete = kIsA ? complete_operands(problem).a : complete_operands(problem).b;
  u32 item = 0;
  for_each_tile(launch, problem, [&](Tile tile, const auto& work, int first_step, int steps) {
    decltype(operand.outer(work, 0)) outers[Stage::kSlabs];
    u32 bytes = 0, own_slabs = 0;
    HIPDNN_UNROLL
    for (int s = 0; s < Stage::kSlabs; ++s) {
      const int first = (kIsA ? tile.row : tile.column) + s * Stage::kWidth;
      outers[s] = operand.outer(work, first);
      if (first >= (kIsA ? work.rows : work.columns)) continue;
      bytes += bytes_of_slab(operand, outers[s], sizeof stages->slabs[s]);
      if (!is_multicast || s % 2 == blockIdx.x % 2) own_slabs |= 1 << s;
    }
    if (Config::may_start_early && !is_complete) wait_for_previous_kernel();
    HIPDNN_NO_UNROLL
    for (int step = first_step; step < first_step + steps; ++step, ++item) {
      const auto depth = operand.depth(work, step);
      Mbarrier& filled = ring.reserve(item);
      filled.arrive_expecting(bytes);
      HIPDNN_UNROLL
      for (int s = 0; s < Stage::kSlabs; ++s) {
        const u32 address = shared_address(stages[ring.stage(item)].slabs[s]);
        if (own_slabs >> s & 1)
          operand.load({address, shared_address(&filled), is_multicast, is_read_once}, outers[s],
                       depth);
      }
    }
  });
  // The other block's consumers arrive on this block's barriers, so it must outlive them.
  if (launch.order.multicast == Multicast::none) return;
  for (int stage = 0; stage < Config::stages; ++stage) ring.reserve(item + stage);
}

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
                          Config::alternate ? 0 : index * kConsumerSlabs};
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
                          lesser(work.columns - tile.column, kBlockN)};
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
        [&](u32 item) { sums.add(shared, shared.ring.stage(item), item - first_item); });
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
    if (warp == 0 && elected())
      produce<Multicast::a>(launch, problem, problem.a, shared.a, shared.ring);
    if (warp == 1 && elected())
      produce<Multicast::b>(launch, problem, problem.b, shared.b, shared.ring);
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
