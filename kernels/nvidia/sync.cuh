// Warp roles, barriers, and the rings through which a producer hands buffers to consumers.
#pragma once

#include "gpu/overlap.h"

namespace hipdnn::hopper {

constexpr u32 kAllLanes = 0xffffffff;

HIPDNN_INLINE int lane_index() { return threadIdx.x % 32; }

// Tells the compiler that all lanes hold the same value, so it can live in a uniform register.
HIPDNN_INLINE int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

// True in one lane of a converged warp.
HIPDNN_INLINE bool elected() {
  u32 chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(chosen));
  return chosen;
}

HIPDNN_INLINE u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

// A warpgroup is left with this many registers for each thread.
template <int kRegisters>
HIPDNN_INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
HIPDNN_INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Warpgroup 0 produces, and gives most of its registers to the consumers. A lone consumer
// has all that it can use from the start.
template <int kConsumers, int kKept = kConsumers == 3 ? 32 : 24>
HIPDNN_INLINE void become_producer() {
  if constexpr (kConsumers > 1) give_up_registers<kKept>();
}

template <int kConsumers, int kKept = kConsumers == 3 ? 32 : 24>
HIPDNN_INLINE void become_consumer() {
  constexpr int kOfAllWarpgroups = kConsumers == 3 ? 512 : 504;
  if constexpr (kConsumers > 1) take_registers<(kOfAllWarpgroups - kKept) / kConsumers>();
}

// Runs `produce(warp)` on each warp of warpgroup 0, and `consume(index)` on each other warpgroup.
template <int kConsumers, class Produce, class Consume>
HIPDNN_INLINE void take_roles(Produce produce, Consume consume) {
  const int warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    become_producer<kConsumers>();
    produce(warp);
  } else {
    become_consumer<kConsumers>();
    consume(warp / 4 - 1);
  }
}

// Waits for all threads of the cluster, which then see each other's new mbarriers.
HIPDNN_INLINE void cluster_sync() {
  asm volatile(
      "fence.mbarrier_init.release.cluster;\n"
      "barrier.cluster.arrive.relaxed.aligned;\n"
      "barrier.cluster.wait.aligned;" ::
          : "memory");
}

// Named barriers. Number 0 is __syncthreads.
HIPDNN_INLINE void barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

HIPDNN_INLINE void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Makes this thread's writes to shared memory visible to wgmma and TMA.
HIPDNN_INLINE void fence_async_shared() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A phase ends when all its arrivals and all its expected bytes are in.
struct Mbarrier {
  u64 state;

  HIPDNN_INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }
  HIPDNN_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // The address of this barrier's twin in block `rank` of the cluster, which may be this one.
  HIPDNN_INLINE u32 twin_in(u32 rank) const {
    u32 twin;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(shared_address(this)), "r"(rank));
    return twin;
  }
  static HIPDNN_INLINE void arrive_on(u32 twin) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }
  HIPDNN_INLINE void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }
  // Returns once the phase of this parity has ended. A fresh barrier passes parity 1.
  HIPDNN_INLINE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra retry; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// An array in shared memory that may have no elements.
template <class Buffer, int kCount>
struct Buffers {
  Buffer at[kCount];
  HIPDNN_INLINE Buffer& operator[](u32 index) { return at[index]; }
};

template <class Buffer>
struct Buffers<Buffer, 0> {
  HIPDNN_INLINE Buffer& operator[](u32) { return *reinterpret_cast<Buffer*>(this); }
};

// The barriers of a ring of buffers. Both sides number the items that pass through it from 0, and
// item n lives in buffer n % kStages.
template <int kStages>
struct Ring {
  Mbarrier filled[kStages], freed[kStages];

  static HIPDNN_INLINE u32 stage(u32 item) { return item % kStages; }
  static HIPDNN_INLINE u32 lap(u32 item) { return item / kStages % 2; }

  // An item's stage and lap, for a loop that has no time to divide.
  struct Cursor {
    u32 stage = 0, lap = 0;

    HIPDNN_INLINE void advance() {
      const bool wraps = stage == kStages - 1;
      stage = wraps ? 0 : stage + 1;
      lap ^= wraps;
    }
  };
  static HIPDNN_INLINE Cursor cursor(u32 item) { return {stage(item), lap(item)}; }

  HIPDNN_INLINE void init(int consumer_warps, int producers = 1) {
    for (int i = 0; i < kStages; ++i) {
      filled[i].init(producers);
      freed[i].init(consumer_warps);
    }
  }

  // Producer: waits until the item's buffer is free, and returns the barrier that announces it.
  HIPDNN_INLINE Mbarrier& reserve(Cursor at) {
    freed[at.stage].wait(at.lap ^ 1);
    return filled[at.stage];
  }
  HIPDNN_INLINE Mbarrier& reserve(u32 item) { return reserve(cursor(item)); }

  // Consumers: every warp waits for the item, and releases it when it has read it.
  HIPDNN_INLINE void wait(Cursor at) { filled[at.stage].wait(at.lap); }
  HIPDNN_INLINE void wait(u32 item) { wait(cursor(item)); }
  HIPDNN_INLINE void release(u32 item) {
    if (elected()) freed[stage(item)].arrive();
  }
};

// Consumers take turns to issue their GEMMs, so that one's arithmetic runs under the
// GEMMs of another. Uses named barriers 1 to kConsumers.
template <int kConsumers>
struct Turns {
  int consumer;

  HIPDNN_INLINE explicit Turns(int consumer) : consumer(consumer) {
    if (consumer == kConsumers - 1) pass();
  }
  HIPDNN_INLINE void take() const {
    if (kConsumers > 1) barrier_sync(1 + consumer, 256);
  }
  HIPDNN_INLINE void pass() const {
    if (kConsumers > 1) barrier_arrive(consumer == kConsumers - 1 ? 1 : 2 + consumer, 256);
  }
};

}  // namespace hipdnn::hopper
