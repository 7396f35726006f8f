// Loads of one box of an operand, by TMA.
#pragma once

#include "hopper/gemm/launch.h"
#include "nvidia/tma.cuh"

namespace hipdnn::hopper {

// Where a box goes. All that bytes_of_box() counts must arrive, as zeros where the operand has
// none.
struct Destination {
  u32 address, barrier;  // in shared memory
  bool is_multicast;     // to the other block of the cluster, at the same addresses
  bool is_read_once;     // by the whole launch, so that L2 need not keep it
};

constexpr u16 kBothBlocks = 0b11;

HIPDNN_INLINE void prefetch_map(const SlabMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// The box of a five-dimensional map that starts at these coordinates, innermost first.
template <class Map>
HIPDNN_INLINE void load_box(const Destination& to, const Map& map, int c0, int c1, int c2 = 0,
                            int c3 = 0, int c4 = 0) {
  // Any cache hint, even evict_normal, triples the cost of lines that several blocks read.
#define HIPDNN_LOAD_BOX(modifier, last_operand)                                                  \
  asm volatile(                                                                                  \
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" modifier     \
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2]" last_operand ";" ::"r"(to.address),              \
      "l"(&map), "r"(to.barrier), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4), "h"(kBothBlocks), \
      "l"(l2_policy(L2Use::evict_first))                                                         \
      : "memory")
  if (to.is_multicast) {
    HIPDNN_LOAD_BOX(".multicast::cluster", ", %8");
  } else if (to.is_read_once) {
    HIPDNN_LOAD_BOX(".L2::cache_hint", ", %9");
  } else {
    HIPDNN_LOAD_BOX("", "");
  }
#undef HIPDNN_LOAD_BOX
}

// A box of a matrix whose map has the contiguous axis first and the other one second.
template <bool kAlongDepth>
HIPDNN_INLINE void load_matrix_slab(const Destination& to, const SlabMap& map, int outer, int depth,
                                    int c2 = 0, int c3 = 0, int c4 = 0) {
  load_box(to, map, kAlongDepth ? depth : outer, kAlongDepth ? outer : depth, c2, c3, c4);
}

}  // namespace hipdnn::hopper
