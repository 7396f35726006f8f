// Bulk copies by the tensor memory accelerator. One lane starts each; its bytes count towards an
// mbarrier.
#pragma once

#include "nvidia/params.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

// The coordinates in a RowsMap of row `first` of `rows`.
struct RowsBox {
  int row, end;

  HIPDNN_INLINE RowsBox(const RowsMap& map, const Rows& rows, int first)
      : row(kRowsBeforeEnd - rows.length + first),
        end(rows.batch * map.pitches.batch + (rows.start + rows.length) * map.pitches.row) {}
};

HIPDNN_INLINE u64 l2_policy(L2Use use) {
  u64 normal, first, unchanged;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0, 1.0;" : "=l"(unchanged));
  return use == L2Use::normal ? normal : use == L2Use::evict_first ? first : unchanged;
}

HIPDNN_INLINE void prefetch_map(const RowsMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map.tensor_map) : "memory");
}

// Loads a head's `rows` from `first` on, into each panel of `tile`, `tile_row` rows down.
// `l2_use` is read again for each panel: held in a register, it makes attention backward spill.
template <int kElementBytes, class Tile>
HIPDNN_INLINE void load_rows(Tile& tile, const RowsMap& map, const L2Use& l2_use, const Rows& rows,
                             int head, int first, Mbarrier& barrier, int first_column,
                             int tile_row) {
  const RowsBox box(map, rows, first);
  HIPDNN_UNROLL
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    // Any hint, even the normal one, slows loads that blocks share and rows that are cut off.
    asm volatile(
        "{ .reg .pred hinted; setp.ne.b32 hinted, %9, 0;\n"
        "@!hinted cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];\n"
        "@hinted cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8; }" ::"r"(
            shared_address(tile.panel[panel]) + tile_row * 128),
        "l"(&map.tensor_map), "r"(shared_address(&barrier)),
        "r"(first_column + panel * 128 / kElementBytes), "r"(head), "r"(box.row), "r"(box.end),
        "r"(kRowsBeforeEnd), "l"(l2_policy(l2_use)), "r"(int(l2_use != L2Use::normal))
        : "memory");
  }
}

template <int kElementBytes, class Tile>
HIPDNN_INLINE void load_rows(Tile& tile, const RowsMap& map, const Rows& rows, int head, int first,
                             Mbarrier& barrier, int first_column = 0) {
  load_rows<kElementBytes>(tile, map, map.pitches.l2_use, rows, head, first, barrier, first_column,
                           0);
}

// Brings into L2 what load_rows would load.
template <int kElementBytes, class Tile>
HIPDNN_INLINE void prefetch_rows(const RowsMap& map, const Rows& rows, int head, int first) {
  const RowsBox box(map, rows, first);
  HIPDNN_UNROLL
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(
                     &map.tensor_map),
                 "r"(panel * 128 / kElementBytes), "r"(head), "r"(box.row), "r"(box.end),
                 "r"(kRowsBeforeEnd)
                 : "memory");
  }
}

HIPDNN_INLINE void load_bytes(void* shared, const void* global, int bytes, Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

// Starts global[i] += shared[i], atomically.
HIPDNN_INLINE void start_adding(float* global, const void* shared, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;\n"
      "cp.async.bulk.commit_group;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

// Starts to store `tile` as a head's `rows` from `first` on.
template <class Tile>
HIPDNN_INLINE void store_rows(const Tile& tile, const RowsMap& map, const Rows& rows, int head,
                              int first) {
  const RowsBox box(map, rows, first);
  HIPDNN_UNROLL
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6];" ::
            "l"(&map.tensor_map),
        "r"(panel * 64), "r"(head), "r"(box.row), "r"(box.end), "r"(kRowsBeforeEnd),
        "r"(shared_address(tile.panel[panel]))
        : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until this warp's stores and additions have read their shared memory.
HIPDNN_INLINE void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  __syncwarp();
}

}  // namespace hipdnn::hopper
