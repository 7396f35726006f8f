// Loads of one slab of a factor, by TMA.
#pragma once

#include "hopper/products/launch.h"
#include "hopper/tma.cuh"

namespace hipdnn::hopper {

// Where a slab goes. All of its kSlabBytes must arrive, as zeros where the factor has none.
struct Destination {
  u32 address, barrier;  // in shared memory
  u64 l2_policy;
  bool is_shared;  // with the other block of the cluster, at the same addresses
};

constexpr u16 kBothBlocks = 0b11;

HIPDNN_INLINE void prefetch_map(const SlabMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// The box of a five-dimensional map that starts at these coordinates, innermost first.
template <class Map>
HIPDNN_INLINE void load_box(const Destination& to, const Map& map, int c0, int c1, int c2 = 0,
                            int c3 = 0, int c4 = 0) {
  asm volatile(
      "{ .reg .pred both; setp.ne.b32 both, %9, 0;\n"
      "@both cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %10, %8;\n"
      "@!both cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".L2::cache_hint [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8; }" ::"r"(to.address),
      "l"(&map), "r"(to.barrier), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4), "l"(to.l2_policy),
      "r"(int(to.is_shared)), "h"(kBothBlocks)
      : "memory");
}

// A slab of a matrix whose map has the contiguous axis first and the other one second.
template <bool kAlongDepth>
HIPDNN_INLINE void load_matrix_slab(const Destination& to, const SlabMap& map, int outer, int depth,
                                    int c2 = 0, int c3 = 0, int c4 = 0) {
  load_box(to, map, kAlongDepth ? depth : outer, kAlongDepth ? outer : depth, c2, c3, c4);
}

}  // namespace hipdnn::hopper
