// How serving.cuh brings keys or values from a cache into shared memory. A warp first looks up
// where its rows of a block lie, one block ahead, and then copies them in one of three ways.
#pragma once

#include "hopper/attention/serving_schedule.cuh"
#include "hopper/attention/widen.cuh"

namespace hipdnn::hopper {

constexpr int kTeams = Config::teams, kTeamWarps = Config::team_warps;
constexpr int kWarpRows = kBlockN / kTeamWarps;

// K or V.
template <bool kValues>
struct Cache {
  using Buffer = gpu::Choose<kValues, ValueTile, KeyTile>;
  static constexpr DataType kBufferType = kValues ? kValueType : kType;
  static constexpr int kColumns = kValues ? Config::head_dim_v : Config::head_dim_qk;

  const ServingParams& params;

  HIPDNN_INLINE const TensorArg& tensor() const { return kValues ? params.args.v : params.args.k; }
  HIPDNN_INLINE RowsMap map() const { return params.maps[kMapK + kValues]; }
  HIPDNN_INLINE const CacheLayout& layout() const { return params.caches[kValues]; }

  // The page of a row of a sequence, unclamped. An unpaged cache has one for each entry.
  HIPDNN_INLINE int page_of(const Rows& keys, int key) const {
    if (!uses(kPaged)) return keys.batch;
    if (key >= keys.length) return 0;
    return page_id(kValues ? params.args.page_table_v : params.args.page_table_k, keys.batch,
                   layout().page_size.quotient(keys.start + key));
  }
  HIPDNN_INLINE int safe(int page) const {
    return uses(kPaged) ? clamped(page, 0, layout().pages - 1) : page;
  }
  HIPDNN_INLINE int row_in_page(const Rows& keys, int key) const {
    return uses(kPaged) ? layout().page_size.remainder(keys.start + key) : keys.start + key;
  }
};

// The keys of a tile. Those from keys.length on read as zeros.
struct KeySource {
  Rows keys;
  int head;
  L2Use l2_use;
};

// By TMA: each lane loads one run of rows within a page.
template <bool kValues>
struct BoxCopy : Cache<kValues> {
  static constexpr int kLookUps = 1, kArrivals = 1;

  HIPDNN_INLINE int row_to_look_up(int) const { return lane_index() * this->layout().box_rows; }

  template <class Reserve>
  HIPDNN_INLINE void operator()(typename Cache<kValues>::Buffer& buffer, const KeySource& source,
                                int first, const int (&pages)[1], Reserve reserve) const {
    const int row = row_to_look_up(0);
    Rows rows = source.keys;
    int key = first;
    if constexpr (uses(kPaged)) {
      key = this->row_in_page(rows, first + row);
      const int length = clamped<int>(rows.length - first - row, 0, this->layout().box_rows);
      rows = {this->safe(pages[0]), key, length};
      key = 0;
    }
    Mbarrier& filled = reserve();
    if (row == 0) filled.arrive_expecting(sizeof buffer);
    if (row < kBlockN)
      load_rows<2>(buffer, this->map(), source.l2_use, rows, source.head, key, filled, 0, row);
    __syncwarp();
  }
};

// What the two ways that address each row share. Eight lanes take 128 bytes of a row.
template <bool kValues>
struct RowCopy : Cache<kValues> {
  static constexpr int kLookUps = (kWarpRows + 31) / 32, kSteps = kWarpRows / 4;
  static constexpr int kRowChunks = Cache<kValues>::kColumns * bits_of(Config::cache_type) / 128;

  static HIPDNN_INLINE int first_row() { return threadIdx.x / 32 % kTeamWarps * kWarpRows; }
  HIPDNN_INLINE int row_to_look_up(int i) const { return row_of(8 * i + lane_index() % 8); }
  static HIPDNN_INLINE int row_of(int step) { return first_row() + 4 * step + lane_index() / 8; }

  // Calls visit(step, chunks, exists) for each of the lane's rows among those of look-up i.
  template <class Visit>
  HIPDNN_INLINE void each_row(const KeySource& source, int first, int i, int page,
                              Visit visit) const {
    constexpr int kRows = lesser(8, kSteps);
    const CacheLayout& layout = this->layout();
    const uint4* head = static_cast<const uint4*>(this->tensor().data) +
                        (u64(source.head) * layout.head_pitch + lane_index() % 8);
    const u32 own = this->safe(page) * layout.page_pitch +
                    this->row_in_page(source.keys, first + row_to_look_up(i)) * layout.row_pitch;
    // A shuffle would wait in line behind the copies before it, so all come first.
    const uint4* rows[kRows];
    HIPDNN_UNROLL
    for (int j = 0; j < kRows; ++j) {
      asm volatile("mad.wide.u32 %0, %1, 16, %2;"
                   : "=l"(rows[j])
                   : "r"(__shfl_sync(kAllLanes, own, j, 8)), "l"(head));
    }
    const int rest = source.keys.length - first - row_of(8 * i);
    HIPDNN_UNROLL
    for (int j = 0; j < kRows; ++j) visit(j, rows[j], 4 * j < rest);
  }
};

// By cp.async, for pages that are too small for TMA.
template <bool kValues>
struct ChunkCopy : RowCopy<kValues> {
  using Base = RowCopy<kValues>;
  static constexpr int kArrivals = 32 * kTeamWarps;

  template <class Reserve>
  HIPDNN_INLINE void operator()(typename Base::Buffer& buffer, const KeySource& source, int first,
                                int (&pages)[Base::kLookUps], Reserve reserve) const {
    const u64 policy = l2_policy(source.l2_use);
    Mbarrier& filled = reserve();
#pragma unroll 1
    for (int i = 0; i < Base::kLookUps; ++i) {
      const u32 place = buffer.chunk_address(Base::row_of(8 * i), lane_index() % 8);
      const u32 places[2] = {place, (place ^ 64) + 512};
      this->each_row(source, first, i, pages[0], [&](int step, const uint4* chunks, bool exists) {
        if (Base::kSteps % 8 != 0 && 8 * i + step >= Base::kSteps) return;
        HIPDNN_UNROLL
        for (int panel = 0; 8 * panel < Base::kRowChunks; ++panel) {
          const int rest = Base::kRowChunks - 8 * panel;
          const bool is_read = exists && (rest >= 8 || lane_index() % 8 < rest);
          asm volatile(
              "{ .reg .pred zeros; setp.eq.b32 zeros, %2, 0;\n"
              "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, zeros, %3; }" ::
                  "r"(places[step % 2] + step / 2 * 1024 + panel * buffer.kPanelBytes),
              "l"(chunks + 8 * panel), "r"(int(is_read)), "l"(policy)
              : "memory");
        }
      });
      HIPDNN_UNROLL
      for (int later = 1; later < Base::kLookUps; ++later) pages[later - 1] = pages[later];
    }
    asm volatile(
        "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&filled))
        : "memory");
  }
};

// Through registers, where FP8 becomes 16 bits without rounding.
template <bool kValues>
struct WideningCopy : RowCopy<kValues> {
  using Base = RowCopy<kValues>;
  static constexpr int kArrivals = kTeamWarps, kLines = (Base::kRowChunks + 7) / 8;

  static HIPDNN_INLINE u32 widen(u16 codes) {
    const u32 halves = widen_to_halves(codes, Config::cache_type);
    if (Base::kBufferType == DataType::HALF) return halves;
    return __byte_perm(__float_as_uint(unpack<DataType::HALF>(halves, 0)),
                       __float_as_uint(unpack<DataType::HALF>(halves, 1)), 0x7632);
  }

  template <class Reserve>
  HIPDNN_INLINE void operator()(typename Base::Buffer& buffer, const KeySource& source, int first,
                                const int (&pages)[Base::kLookUps], Reserve reserve) const {
    const auto has_chunk = [](int line) {
      return Base::kRowChunks % 8 == 0 || 8 * line + lane_index() % 8 < Base::kRowChunks;
    };
    const u64 policy = l2_policy(source.l2_use);
    uint4 codes[Base::kSteps][kLines] = {};
    HIPDNN_UNROLL
    for (int i = 0; i < Base::kLookUps; ++i) {
      this->each_row(source, first, i, pages[i], [&](int step, const uint4* chunks, bool exists) {
        HIPDNN_UNROLL
        for (int line = 0; line < kLines; ++line) {
          uint4& to = codes[8 * i + step][line];
          if (!exists || !has_chunk(line)) continue;
          asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                       : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                       : "l"(chunks + 8 * line), "l"(policy));
        }
      });
    }
    Mbarrier& filled = reserve();
    // Half of the lanes store their second chunk first, or both panels would use the same banks.
    const bool swaps = lane_index() & 4;
    HIPDNN_UNROLL
    for (int i = 0; i < Base::kSteps * kLines * 2; ++i) {
      const int step = i / 2 / kLines, line = i / 2 % kLines, half = i % 2 ^ swaps;
      const uint4 from = codes[step][line];
      const u32 low = half ? from.z : from.x, high = half ? from.w : from.y;
      if (!has_chunk(line)) continue;
      const u32 place = buffer.chunk_address(Base::row_of(step % 2), lane_index() % 8 * 2 + half);
      asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(place + step / 2 * 1024 +
                                                                    2 * line * buffer.kPanelBytes),
                   "r"(widen(low)), "r"(widen(low >> 16)), "r"(widen(high)), "r"(widen(high >> 16))
                   : "memory");
    }
    fence_async_shared();
    __syncwarp();
    if (elected()) filled.arrive();
  }
};

template <bool kValues>
using CacheCopy =
    gpu::Choose<is_fp8(Config::cache_type), WideningCopy<kValues>,
                gpu::Choose<Config::uses_boxes, BoxCopy<kValues>, ChunkCopy<kValues>>>;

// For each warp that loads K or V. Teams take turns at the blocks.
template <bool kValues, class Stages>
HIPDNN_INLINE void load_cache(const ServingParams& params, ServingShared& shared, Stages& buffers) {
  using Copy = CacheCopy<kValues>;
  const Copy copy{{params}};
  auto& ring = kValues ? shared.v_ring : shared.k_ring;
  const u32 warp = kTeamWarps == 1 ? 0 : uniform(threadIdx.x / 32 % (kTeams * kTeamWarps)),
            team = warp / kTeamWarps;
  u32 first_item = kValues;  // V's item 0 holds nothing
  if (kValues && team == 0 && lane_index() < Copy::kArrivals / kTeamWarps) ring.filled[0].arrive();

  for (u32 number = 0; shared.work.wait(number); ++number) {
    const Tile& tile = shared.work[number];
    // Unlike a shuffle, this puts a value in a uniform register.
    const auto read = [](int value) { return __reduce_max_sync(kAllLanes, value); };
    const Range keys{read(tile.keys.begin), read(tile.keys.end)};
    const KeySource source{{read(tile.sequence.kv.batch), read(tile.sequence.kv.start), keys.end},
                           int(params.groups[kValues].quotient(read(tile.head))),
                           L2Use(read(int(tile.l2_use)))};
    shared.work.release(number);

    int next[Copy::kLookUps], pages[Copy::kLookUps];
    const auto look_up = [&](int first) {
      HIPDNN_UNROLL
      for (int i = 0; i < Copy::kLookUps; ++i)
        next[i] = copy.page_of(source.keys, first + copy.row_to_look_up(i));
    };
    const u32 skipped = (team - first_item) % kTeams, end = first_item + blocks_of(keys);
    int first = keys.begin + skipped * kBlockN;
    look_up(first);
    if (uses(kAppends) && number == 0) wait_for_previous_kernel();
    bool has_asked = kValues || warp != 0;
    const auto ask = [&] {
      shared.work.ask_after(number);
      has_asked = true;
    };
#pragma unroll 1
    for (u32 item = first_item + skipped; item < end; item += kTeams, first += kTeams * kBlockN) {
      HIPDNN_UNROLL
      for (int i = 0; i < Copy::kLookUps; ++i) pages[i] = next[i];
      look_up(first + kTeams * kBlockN);
      if (!has_asked && item + kAskAhead >= end) ask();
      copy(buffers[ring.stage(item)], source, first, pages,
           [&]() -> Mbarrier& { return ring.reserve(item); });
    }
    first_item = end;
    if (!has_asked) ask();
  }
}

}  // namespace hipdnn::hopper
