// Bulk copies by the tensor memory accelerator. One lane starts each; its bytes count towards an
// mbarrier.
#pragma once

#include "hopper/attention_params.h"
#include "hopper/wgmma.cuh"

namespace hipdnn::hopper {

// The place of a box in a RowsMap.
struct RowsBox {
  int head, row, shift, batch;

  // From row `first` of a head's `rows`, of which there are at most `longest`.
  static HIPDNN_INLINE RowsBox at(const Rows& rows, int longest, int head, int first) {
    return {head, longest - rows.length + first, rows.start + rows.length, rows.batch};
  }
};

HIPDNN_INLINE void prefetch_map(const RowsMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads one box into each panel of `tile`, `tile_row` rows down.
template <int kElementBytes, class Tile>
HIPDNN_INLINE void load_rows(Tile& tile, const RowsMap& map, RowsBox box, Mbarrier& barrier,
                             int first_column = 0, int tile_row = 0) {
  HIPDNN_UNROLL
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(tile.panel[panel]) +
                                                         tile_row * 128),
        "l"(&map), "r"(shared_address(&barrier)), "r"(first_column + panel * 128 / kElementBytes),
        "r"(box.head), "r"(box.row), "r"(box.shift), "r"(box.batch)
        : "memory");
  }
}

// Brings into L2 what load_rows would load.
template <int kElementBytes, class Tile>
HIPDNN_INLINE void prefetch_rows(const RowsMap& map, RowsBox box) {
  HIPDNN_UNROLL
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    asm volatile(
        "cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
        "r"(panel * 128 / kElementBytes), "r"(box.head), "r"(box.row), "r"(box.shift),
        "r"(box.batch)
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

// Waits until this lane's additions have read their shared memory.
HIPDNN_INLINE void wait_for_additions_to_read() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

}  // namespace hipdnn::hopper
