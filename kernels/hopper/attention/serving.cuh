// Attention forward for a server's batch: sequences of any mix of lengths, over a cache that may be
// paged. The consumers are those of forward.cuh.
//
// Roles. Warp 0 finds this block's tiles (serving_schedule.cuh), and warp 1 loads their queries.
// Warps 2 and 3 load K and V (serving_loads.cuh). Widening an FP8 cache takes more threads, so then
// K and V have warps of their own, after the one consumer.
//
// After an append, only Q, K and V have to wait for that kernel. It has waited for all earlier
// work, so the lengths and the page table can be read while it runs.
#pragma once

#include "hopper/attention/latent.cuh"
#include "hopper/attention/serving_loads.cuh"

namespace hipdnn::hopper {

constexpr int kCacheWarps = kTeams * kTeamWarps;  // for K, and as many for V
constexpr int kWarpgroups = 1 + kConsumers + kCacheWarps / 2;
static_assert(sizeof(ServingShared) <= Config::shared_bytes);

// It also reads each tile's descales, for which the loads of K would otherwise wait.
HIPDNN_INLINE void load_all_queries(const ServingParams& params, ServingShared& shared) {
  if (uses(kAppends)) wait_for_previous_kernel();
  for (u32 number = 0; shared.work.wait(number); ++number) {
    prefetch_queries(params, shared.work[number], number);
    load_queries(params, shared, shared.work[number], number);
    if constexpr (uses(kHeadScales)) {
      const AttentionArgs& args = params.args;
      Tile& tile = shared.work.tiles[shared.work.ring.stage(number)];
      const int b = tile.sequence.q.batch;
      tile.scale = args.scale.as<float>() * args.descale_scores<float>(b, tile.head);
      tile.descale_values = args.descale_values<float>(b, tile.head);
      __syncwarp();
      for (auto& ring : shared.q_ring) {
        if (elected()) ring.filled[ring.stage(number)].arrive();
      }
    }
    shared.work.release(number);
  }
}

extern "C" __global__ void __launch_bounds__(128 * kWarpgroups, 1)
    hipdnn_hopper_attention_serving(const __grid_constant__ ServingParams params) {
  extern __shared__ __align__(1024) u8 memory[];
  ServingShared& shared = *reinterpret_cast<ServingShared*>(memory);
  if (threadIdx.x == blockDim.x - 1) {
    prefetch_map(params.maps[kMapQ]);
    if (Config::uses_boxes) prefetch_map(params.maps[kMapK]);
    if (Config::uses_boxes && !kSharesKv) prefetch_map(params.maps[kMapV]);
    constexpr int kArrivals = CacheCopy<false>::kArrivals;
    shared.init(kArrivals, kArrivals, 1 + kCacheWarps * (kSharesKv ? 1 : 2));
  }
  clear_spare_rows(params, shared);
  fence_async_shared();
  if (!uses(kAppends)) wait_for_previous_kernel();
  if (threadIdx.x < lesser(params.args.batch, kTabledLoads))
    shared.loads[threadIdx.x] = find_load(params, threadIdx.x);
  __syncthreads();

  const auto load_keys_or_values = [&](bool is_values) {
    if (!is_values) {
      load_cache<false>(params, shared, shared.k);
    } else if constexpr (!kSharesKv) {
      load_cache<true>(params, shared, shared.v);
    }
  };
  const int warp = __reduce_max_sync(kAllLanes, threadIdx.x / 32), warpgroup = warp / 4;
  if (warpgroup == 0) {
    if (kWarpgroups > 2) give_up_registers<kConsumers == 3 ? 32 : kCacheWarps == 1 ? 40 : 56>();
    if (warp == 0) {
      Scheduler(params, shared).run();
    } else if (warp == 1) {
      load_all_queries(params, shared);
    } else if (kCacheWarps == 1) {
      load_keys_or_values(warp == 3);
    }
  } else if (kCacheWarps == 1 || warpgroup <= kConsumers) {
    if (kWarpgroups > 2) take_registers<kConsumers == 3 ? 160 : kCacheWarps == 2 ? 248 : 232>();
    if constexpr (kSharesKv) {
      warpgroup == 1 ? LatentConsumer<true>(params, shared).run()
                     : LatentConsumer<false>(params, shared).run();
    } else {
      Consumer(params, shared, warpgroup - 1).run();
    }
  } else {
    give_up_registers<112>();
    load_keys_or_values(warp / kCacheWarps % 2);
  }
}

}  // namespace hipdnn::hopper
