// The threads that sum some columns together: see columns_launch.h. Totals are doubles, and are
// added in a fixed order.
//
// On sm_90 a cluster's blocks exchange their totals through shared memory. So a team of up to eight
// blocks sums and finishes in one launch.
#pragma once

#include "gpu/reduce/batch.h"
#include "gpu/reduce/columns_launch.h"
#include "gpu/tile.h"

namespace hipdnn::gpu {

constexpr int kThreads = ColumnsLaunch::kThreads, kWidth = Config::width;

#if defined(__CUDACC__) && __CUDA_ARCH__ == 900
HIPDNN_INLINE void cluster_barrier() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
// The same place in the shared memory of block `rank`.
HIPDNN_INLINE double* twin_of(double* place, u32 rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(place) : "r"(rank));
  return place;
}
#else
HIPDNN_INLINE void cluster_barrier() {}
HIPDNN_INLINE double* twin_of(double* place, u32) { return place; }
#endif

// Each column has kSums sums.
template <int kSums>
struct ColumnTeam {
  static constexpr int kThreadSums = kSums * kWidth;

  struct Shared {
    double of_threads[kThreadSums][kThreads + 8];  // the gap spreads the sums over the banks
    double totals[ColumnsLaunch::kMostTotals];     // [rank][sum][lane]
  };

  const ColumnsLaunch& launch;
  Shared& shared;
  const u32 thread = thread_index(), lanes = 1u << launch.lanes_log2;
  const u32 blocks = 1u << launch.cluster_log2, rank = block_index() & (blocks - 1);
  // Neighbouring clusters take neighbouring columns.
  const u32 cluster = block_index() >> launch.cluster_log2;
  const u32 column_block = launch.column_blocks.remainder(cluster);
  const u32 split = launch.splits.remainder(launch.column_blocks.quotient(cluster));
  const u32 matrix = launch.splits.quotient(launch.column_blocks.quotient(cluster));
  const u32 block_rows = kThreads >> launch.lanes_log2;

  HIPDNN_INLINE int block_columns() const { return lanes * kWidth; }
  HIPDNN_INLINE int first_column() const { return column_block * block_columns(); }
  // The thread's pack, among the block's columns.
  HIPDNN_INLINE int own_column() const { return (thread & (lanes - 1)) * kWidth; }
  HIPDNN_INLINE bool has_pack() const { return first_column() + own_column() < launch.columns; }
  HIPDNN_INLINE bool leads() const { return split == 0 && rank == 0; }

  // Calls visit(places) for the thread's rows, kBatches batches at a time. The whole GPU thus moves
  // through memory together, so a pass that goes back starts with what L2 still holds.
  template <int kBatches, bool kBackwards, class Visit>
  HIPDNN_INLINE void for_each_batch(Visit visit) const {
    const u32 apart = launch.splits.value * blocks * block_rows, rows = launch.rows;
    u32 first = (split * blocks + rank) * block_rows + (thread >> launch.lanes_log2);
    if (!has_pack()) return;
    HIPDNN_NO_UNROLL
    for (; first < rows; first += kBatches * Config::depth * apart) {
      BatchPlaces places[kBatches] = {};
      repeat<kBatches * Config::depth>([&](int k) {
        BatchPlaces& batch = places[k / Config::depth];
        const bool is_inside = batch.is_inside[k % Config::depth] = first + k * apart < rows;
        const u32 row = is_inside ? first + k * apart : first;
        batch.position[k % Config::depth] = kBackwards ? rows - 1 - row : row;
      });
      visit(places);
    }
  }

  // Adds up the threads' sums, and then total() gives them. With Stage::split_sums it stores the
  // cluster's instead.
  template <class T>
  HIPDNN_INLINE void add(const T (&sums)[kSums][kWidth]) const {
    repeat<kThreadSums>(
        [&](int s) { shared.of_threads[s][thread] = sums[s / kWidth][s % kWidth]; });
    barrier();  // all have written
    share(blocks, [&](u32 total, u32 part, u32 parts) {
      const double* const own =
          shared.of_threads[total >> launch.lanes_log2] + (total & (lanes - 1));
      double sum = 0;
#pragma unroll 8
      for (u32 row = part; row < block_rows; row += parts) sum += own[row << launch.lanes_log2];
      return sum;
    });
    if (launch.stage != reduce::Stage::split_sums || rank != 0) return;
    for (u32 total = thread; total < count(); total += kThreads)
      partials(split)[total] = over_ranks(total);
  }

  // The same for what an earlier launch stored.
  HIPDNN_INLINE void add_partials() const {
    share(1, [&](u32 total, u32 part, u32 parts) {
      double sum = 0;
#pragma unroll 8
      for (u32 each = part; each < u32(launch.partial_splits); each += parts)
        sum += partials(each)[total];
      return sum;
    });
  }

  // Of a column of the block.
  HIPDNN_INLINE double total(int sum, u32 column) const {
    return over_ranks(((sum * kWidth + column % kWidth) << launch.lanes_log2) + column / kWidth);
  }

  HIPDNN_INLINE u32 count() const { return kThreadSums * lanes; }

  HIPDNN_INLINE double* partials(u32 split) const {
    const u64 team = matrix * launch.column_blocks.value + column_block;
    return launch.partials + (team * launch.partial_splits + split) * count();
  }

  HIPDNN_INLINE double over_ranks(u32 total) const {
    double sum = 0;
    for (u32 each = 0; each < blocks; ++each) sum += shared.totals[each * count() + total];
    return sum;
  }

  // Neighbouring threads each find a part of a total, and give it to so many blocks.
  template <class Part>
  HIPDNN_INLINE void share(u32 ranks, Part part_of) const {
    constexpr int kPartsLog2 = kThreadSums == 16 ? 4 : kThreadSums == 8 ? 5 : 6;  // with one lane
    const u32 parts_log2 = greater(kPartsLog2 - launch.lanes_log2, 0), parts = 1u << parts_log2;
    const u32 part = thread & (parts - 1);
    HIPDNN_NO_UNROLL
    for (u32 total = thread >> parts_log2; total < count(); total += kThreads) {
      const double sum = team_sum(part_of(total, part, parts), parts);
      double* const place = shared.totals + rank * count() + total;
      for (u32 to = part; to < ranks; to += parts) *(ranks > 1 ? twin_of(place, to) : place) = sum;
    }
    ranks > 1 ? cluster_barrier() : barrier();  // all have written
  }
};

}  // namespace hipdnn::gpu
