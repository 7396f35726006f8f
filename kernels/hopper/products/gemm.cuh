// The main loop of every matrix product on Hopper. Persistent blocks take kBlockM x kBlockN tiles
// of
//
//   result[i][j] = sum over k of a[i][k] b[j][k]
//
// Roles. In warpgroup 0, one warp loads a and another b, a step of the sum at a time, into a ring
// of stages. The other warpgroups multiply. They either split each tile's rows among them, or with
// Config::alternate take whole tiles in turn, so that one's epilogue runs under the other's
// products.
//
// A kernel calls multiply_tiles with a problem, which says where the factors and the result lie:
//
//   work(tile)              an Extent, or a struct derived from it. It may move tile.row
//   result_row(work, i)     the epilogue's row for row i, or kNoRow
//   a, b                    the factors, each with these members:
//     prefetch()              fetches its tensor maps
//     outer(work, i)          what it needs to know of the slab from row, or column, i on
//     depth(work, step)       likewise of one step of the sum
//     load(to, outer, depth)  starts to copy that slab: see slabs.cuh
//
// A slab is 64 lines of 128 swizzled bytes. With Config::a_along_depth a line of a is one row of
// the result, and otherwise, for 16-bit types only, one term of the sum. Slabs that lie wholly past
// the rows or the columns are loaded too, and may hold anything. Terms past the depth must be
// zeros.
#pragma once

#include "hopper/products/results.cuh"
#include "hopper/products/slabs.cuh"

namespace hipdnn::gpu {
struct Program;  // the epilogue, which a kernel with Config::only_parts lacks
}

namespace hipdnn::hopper {

constexpr DataType kOperand = Config::operand_type;
constexpr int kBlockM = Config::block_m, kBlockN = Config::block_n;
constexpr int kStepDepth = kStepBytes * 8 / bits_of(kOperand);
constexpr int kConsumers = Config::consumers, kThreads = 128 * (1 + kConsumers);
constexpr int kTileConsumers = Config::alternate ? 1 : kConsumers;
constexpr int kConsumerSlabs = kBlockM / kSlab / kTileConsumers;
constexpr int kProducerRegisters = kConsumers == 3 ? 32 : 40;

using Sums = Accumulator<kBlockN>[kConsumerSlabs];

struct Tile {
  int product, part;
  int row, column;  // its first
};

// The sizes of one product. A tile that starts past its rows is passed over.
struct Extent {
  int rows, columns;
  int steps;              // with none, the result is zeros
  int result_column = 0;  // the epilogue's column for column 0
};

template <int kOuter, bool kAlongDepth>
struct alignas(1024) FactorStage {
  static constexpr int kSlabs = kOuter / kSlab;
  u8 slabs[kSlabs][kSlabBytes];

  HIPDNN_INLINE SharedOperand<!kAlongDepth, kSlabBytes> from_slab(int slab) const {
    return {shared_address(slabs[slab])};
  }
};

struct GemmShared {
  FactorStage<kBlockM, Config::a_along_depth> a[Config::stages];
  FactorStage<kBlockN, Config::b_along_depth> b[Config::stages];
  Patch::Storage patches[4 * kConsumers];
  Ring<Config::stages> ring;
};

HIPDNN_INLINE u32 cluster_size(const TileOrder& order) {
  return order.sharing == Sharing::none ? 1 : 2;
}

HIPDNN_INLINE Tile tile_at(const TileOrder& order, u32 index) {
  const u32 outer = order.product_tiles.quotient(index),
            tile = order.product_tiles.remainder(index);
  const u32 band = order.band_tiles.quotient(tile), within = order.band_tiles.remainder(tile);
  const gpu::Divisor rows = band == order.last_band ? order.last_band_rows : order.band_rows;
  u32 row = band * order.band_rows.value + rows.remainder(within), column = rows.quotient(within);
  if (order.sharing == Sharing::a) column = 2 * column + blockIdx.x % 2;
  if (order.sharing == Sharing::b) row = 2 * row + blockIdx.x % 2;
  return {int(order.parts.quotient(outer)), int(order.parts.remainder(outer)), int(row * kBlockM),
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
    const int rows_before = order.sharing == Sharing::b ? blockIdx.x % 2 * kBlockM : 0;
    if (tile.row - rows_before >= work.rows) continue;
    const int first_step = tile.part * launch.parts.depth;
    visit(tile, work, first_step, clamped(work.steps - first_step, 0, launch.parts.depth));
  }
}

// One thread loads all of a factor, or every other slab if the cluster shares it.
template <Sharing kWhich, class Problem, class Factor, class Stage>
HIPDNN_INLINE void produce(const GemmLaunch& launch, const Problem& problem, const Factor& factor,
                           Stage* stages, Ring<Config::stages>& ring) {
  const bool is_shared = launch.order.sharing == kWhich;
  const u64 policy = l2_policy(kWhich == Sharing::a ? launch.a_use : launch.b_use);
  u32 item = 0;
  for_each_tile(launch, problem, [&](Tile tile, const auto& work, int first_step, int steps) {
    const int first = kWhich == Sharing::a ? tile.row : tile.column;
    decltype(factor.outer(work, 0)) outers[Stage::kSlabs];
    HIPDNN_UNROLL
    for (int s = 0; s < Stage::kSlabs; ++s) outers[s] = factor.outer(work, first + s * kSlab);
    HIPDNN_NO_UNROLL
    for (int step = first_step; step < first_step + steps; ++step, ++item) {
      const auto depth = factor.depth(work, step);
      Mbarrier& filled = ring.reserve(item);
      filled.arrive_expecting(sizeof(Stage));
      HIPDNN_UNROLL
      for (int s = 0; s < Stage::kSlabs; ++s) {
        if (is_shared && s % 2 != blockIdx.x % 2) continue;
        const u32 address = shared_address(stages[ring.stage(item)].slabs[s]);
        factor.load({address, shared_address(&filled), policy, is_shared}, outers[s], depth);
      }
    }
  });
  // The other block's consumers arrive on this block's barriers, so it must outlive them.
  if (launch.order.sharing == Sharing::none) return;
  for (int stage = 0; stage < Config::stages; ++stage) ring.reserve(item + stage);
}

struct Consumer {
  GemmShared& shared;
  const u32 blocks;  // in the cluster
  const int first_slab;

  HIPDNN_INLINE void start(Sums& sums, u32 item, bool accumulate) const {
    const u32 stage = shared.ring.stage(item);
    shared.ring.wait(item);
    HIPDNN_UNROLL
    for (int s = 0; s < kConsumerSlabs; ++s) {
      start_product<kOperand, kStepBytes / 32>(sums[s], shared.a[stage].from_slab(first_slab + s),
                                               shared.b[stage].from_slab(0), accumulate);
    }
  }

  static HIPDNN_INLINE void finish(Sums& sums) {
    wait_products<0>();
    HIPDNN_UNROLL
    for (auto& slab : sums) slab.pin();
  }

  static HIPDNN_INLINE void clear(Sums& sums) {
    HIPDNN_UNROLL
    for (auto& slab : sums)
      slab.each([](float& value, int) { asm volatile("mov.b32 %0, 0;" : "=f"(value)); });
  }

  // Either block of a cluster may fill the stage next, so both are told.
  HIPDNN_INLINE void release(u32 item) const {
    if (lane_index() < blocks) shared.ring.freed[shared.ring.stage(item)].arrive_in(lane_index());
  }

  // Sums `steps` items from `first` on. It calls all_started() when the matrix units can take on
  // another consumer's products.
  template <class Callback>
  HIPDNN_INLINE void multiply(Sums& sums, u32 first, int steps, Callback all_started) const {
    if constexpr (is_fp8(kOperand)) {
      // The matrix units keep only about 14 bits of a sum of FP8 products, so each step's is added
      // to the total here.
      clear(sums);
      HIPDNN_NO_UNROLL
      for (u32 item = first; item != first + steps; ++item) {
        Sums step;
        start(step, item, false);
        finish(step);
        release(item);
        HIPDNN_UNROLL
        for (int s = 0; s < kConsumerSlabs; ++s)
          sums[s].each([&](float& value, int element) { value += step[s].at[element]; });
      }
      all_started();
    } else if (steps == 0) {
      all_started();
      clear(sums);
    } else {
      start(sums, first, false);
      HIPDNN_NO_UNROLL
      for (u32 item = first + 1; item != first + steps; ++item) {
        start(sums, item, true);
        wait_products<kConsumerSlabs>();
        release(item - 1);
      }
      all_started();
      finish(sums);
      release(first + steps - 1);
    }
  }
};

template <class Problem>
HIPDNN_INLINE void consume(const GemmLaunch& launch, const Problem& problem, GemmShared& shared,
                           int index) {
  const Consumer consumer{shared, cluster_size(launch.order),
                          Config::alternate ? 0 : index * kConsumerSlabs};
  const Turns<Config::alternate ? kConsumers : 1> turns(Config::alternate ? index : 0);
  const Patch patch(shared.patches[threadIdx.x / 32 - 4]);
  u32 next_item = 0, tiles = 0;
  for_each_tile(launch, problem, [&](Tile tile, const auto& work, int, int steps) {
    const u32 first_item = next_item;
    next_item += steps;
    if (Config::alternate && tiles++ % kConsumers != index) return;

    Sums sums;
    turns.take();
    consumer.multiply(sums, first_item, steps, [&] { turns.pass(); });

    const auto result_row = [&](int slab, int row) {
      row += tile.row + (consumer.first_slab + slab) * kSlab + first_warp_row();
      return row < work.rows ? problem.result_row(work, row) : kNoRow;
    };
    const Columns columns{work.result_column + tile.column, work.columns - tile.column};
    if (Config::only_parts || launch.parts.sums) {
      store_part(launch.parts, tile.part, sums, result_row, columns);
    } else if constexpr (!Config::only_parts) {
      store_results<gpu::Program>(launch, patch, sums, result_row, columns);
    }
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
    shared.ring.init(4 * kTileConsumers * cluster_size(launch.order), /*producers=*/2);
  __syncthreads();
  if (launch.order.sharing != Sharing::none) cluster_sync();
  wait_for_previous_kernel();
  let_next_kernel_start();

  if (warp < 4) {
    become_producer<kConsumers, kProducerRegisters>();
    if (warp == 0 && elected())
      produce<Sharing::a>(launch, problem, problem.a, shared.a, shared.ring);
    if (warp == 1 && elected())
      produce<Sharing::b>(launch, problem, problem.b, shared.b, shared.ring);
  } else {
    become_consumer<kConsumers, kProducerRegisters>();
    consume(launch, problem, shared, warp / 4 - 1);
  }
}

}  // namespace hipdnn::hopper
