// How the blocks of serving.cuh divide a batch by its real lengths. One warp of every block works
// out the same plan from the lengths alone, so there is no planning launch, and a result never
// depends on which block was quicker.
//
// A sequence whose queries fit one tile, as in decoding, is bound by memory. All such tiles lie end
// to end, and are cut into pieces of equal length wherever the cuts fall (stream-K). The first
// blocks take one piece each.
//
// A sequence of several tiles, as in prefill, is bound by the tensor cores and reads its keys from
// L2, so its tiles must start together. The other blocks draw those tiles from a counter, long ones
// first, and so does a block that has finished its piece. Both kinds of work therefore run at once.
// Tiles too long for that to even out are split.
//
// Each part of a tile that is cut or split goes to a slot of the workspace, which a Part describes
// for the merge. With G blocks, block i has slot i for the part that its piece begins with, and
// slot G + i for the one that it ends with. Splits have the slots from 2 G on.
#pragma once

#include "hopper/attention/forward_shared.cuh"

namespace hipdnn::hopper {

// For each line of a sequence.
struct Load {
  int tiles;
  int blocks;  // of the last tile, which is about the longest
};

struct Plan {
  u32 cut_blocks, piece_blocks;  // counted for one member of a gang
  u32 tile_cost;
  u32 cut_items, items;  // pieces come first among the items
  u32 split_items;       // and then splits
  u32 longest_split;     // in blocks
};

constexpr int kTabledLoads = 240;  // as many as fit. Those of later sequences are found again

struct ServingShared : Shared {
  Plan plan;
  Load loads[kTabledLoads];
};

HIPDNN_INLINE int blocks_of(Range keys) {
  return greater<int>(ceil_div<u32>(keys.end - keys.begin, kBlockN), 1);
}

HIPDNN_INLINE Range keys_of(const ServingParams& params, const Sequence& sequence, int tile) {
  const int first = tile * params.tile_queries.value;
  const int last = lesser<int>(first + params.tile_queries.value, sequence.q.length) - 1;
  const Range keys = sequence.keys_seen_by<Config::features>(first, last);
  if (last < first || keys.end <= keys.begin) return {0, 0};
  return {keys.begin & -params.key_alignment, keys.end};
}

HIPDNN_INLINE Load find_load(const ServingParams& params, int b) {
  const Sequence sequence = Sequence::of<Config::features>(params.args, b);
  const auto tiles_of = [&](int queries) -> int {
    return params.tile_queries.quotient(queries + params.tile_queries.value - 1);
  };
  return {tiles_of(Tile{sequence}.queries_written(params.args)),
          blocks_of(keys_of(params, sequence, greater(tiles_of(sequence.q.length) - 1, 0)))};
}

class Scheduler {
 public:
  HIPDNN_INLINE Scheduler(const ServingParams& params, ServingShared& shared)
      : params(params), args(params.args), shared(shared) {}

  HIPDNN_INLINE void run() {
    shared.plan = make_plan();
    __syncwarp();
    if (params.split_rows > 0) clear_slots();
    u32 place = piece() * plan.piece_blocks;
    for (u32 index = blockIdx.x; index < plan.items;) {
      const bool is_piece = index < plan.cut_items;
      if (!is_piece && cursor.kind == kCut) cursor = {plan.split_items > 0 ? kSplit : kLong};
      const Found found = find(is_piece ? place : index - plan.cut_items);
      const Task task = is_piece ? part_of_piece(found, place) : drawn_tile(found, index);
      push(found.batch, task);
      place += task.blocks.end - task.blocks.begin;
      if (!is_piece || place >= piece_end()) index = next_item(index);
    }
    shared.work.close(pushed);
  }

 private:
  // Sequences are taken one kind after another.
  enum Kind { kCut, kSplit, kLong, kShort };

  // 32 sequences, and how much of the kinds so far lies before them.
  struct Cursor {
    int kind, first = 0;
    u32 before = 0;
  };

  struct Splitting {
    u32 longest, items, split_items;
  };

  // What writing and merging a split's float32 rows takes, in blocks of keys.
  static constexpr float kSplitCost = 3;
  // The same for opening a tile. A tile that is cut ends in as many blocks that hold nothing,
  // unless pieces are so short that some would get only those.
  static constexpr u32 kTileCost = is_fp8(Config::cache_type) ? 2 : 1;

  static HIPDNN_INLINE u32 warp_sum(u32 value) { return __reduce_add_sync(kAllLanes, value); }

  HIPDNN_INLINE u32 lines() const { return params.schedule.heads; }  // of each sequence
  HIPDNN_INLINE Load load_of(int b) const {
    if (b >= args.batch) return {0, 0};
    return b < kTabledLoads ? shared.loads[b] : find_load(params, b);
  }
  HIPDNN_INLINE bool is_cut(Load load) const { return params.split_rows > 0 && load.tiles == 1; }

  HIPDNN_INLINE Plan make_plan() const {
    u32 cut_blocks = 0, cut_tiles = 0, tiles = 0, longest = 0;
    float work = 0;
#pragma unroll 1
    for (int first = 0; first < args.batch; first += 32) {
      const Load load = load_of(first + lane_index());
      if (is_cut(load)) {
        cut_blocks += load.blocks;
        ++cut_tiles;
      } else if (load.tiles > 0) {
        tiles += load.tiles;
        longest = greater<u32>(longest, load.blocks);
        work += load.tiles * mean_blocks(load);
      }
    }
    cut_blocks = warp_sum(cut_blocks) * params.gangs;
    const u32 tile_cost = cut_blocks * params.gang.value > 8 * gridDim.x ? kTileCost : 0;
    cut_blocks += warp_sum(cut_tiles) * params.gangs * tile_cost;
    const u32 items = warp_sum(tiles) * lines();
    longest = __reduce_max_sync(kAllLanes, longest);

    u32 pieces = params.gang.quotient(gridDim.x);
    if (items > 0) {
      for (int step = 16; step > 0; step /= 2) work += __shfl_xor_sync(kAllLanes, work, step);
      work *= lines();
      const float cut_work = float(cut_blocks) * params.gang.value;
      const u32 most = params.gang.quotient(gridDim.x - 1);  // so that the tiles start at once
      pieces = clamped<u32>(ceilf(pieces * __fdividef(cut_work, cut_work + work)), 1, most);
    }
    const u32 piece_blocks = greater(ceil_div(cut_blocks, pieces), 1u);
    const u32 cut_items = ceil_div(cut_blocks, piece_blocks) * params.gang.value;

    Splitting splitting{longest, items, 0};
    const float free_blocks = greater(gridDim.x - cut_items, 1u);
    if (params.split_slots > 0 && longest > 3 * kSplitCost && 6 * free_blocks * longest > work)
      splitting = choose_splits(splitting, work, free_blocks);
    return {cut_blocks,
            piece_blocks,
            tile_cost,
            cut_items,
            cut_items + splitting.items,
            splitting.split_items,
            splitting.longest};
  }

  // Under a causal mask, each tile is shorter than the next by its queries.
  HIPDNN_INLINE float mean_blocks(Load load) const {
    if (!uses(kRightBound) || uses(kLeftBound)) return load.blocks;
    const float fall = float(load.tiles - 1) * params.tile_queries.value / kBlockN;
    return load.blocks - fminf(fall, load.blocks - 1) / 2;
  }

  // Lane n tries cutting the longest tile in n + 1.
  HIPDNN_INLINE Splitting choose_splits(Splitting whole, float work, float free_blocks) const {
    const u32 length = ceil_div<u32>(whole.longest, lane_index() + 1);
    const bool is_even = work > 0.8f * whole.items * whole.longest;
    u32 split_items = 0, all_items = 0;
#pragma unroll 1
    for (int first = 0; first < args.batch; first += 32) {
      const Load own = load_of(first + lane_index());
      for (u32 rest = __ballot_sync(kAllLanes, own.tiles > 1); rest; rest &= rest - 1) {
        const u32 splits = ceil_div<u32>(broadcast(own.blocks, rest), length);
        const u32 count = broadcast(own.tiles, rest) * lines() * splits;
        all_items += count;
        if (splits > 1) split_items = lesser(split_items + count, 1u << 30);
      }
    }
    const float item = length + (split_items > 0 ? kSplitCost : 0);
    const float share = __fdividef(work + kSplitCost * split_items, free_blocks);
    float time = is_even ? ceilf(__fdividef(all_items - 0.5f, free_blocks)) * item
                         : fmaxf(share + item / 4, item);
    if (split_items > 0) time = split_items <= params.split_slots ? 1.05f * time : infinity();
    const u32 bits = __float_as_uint(time);
    const u32 best = __ballot_sync(kAllLanes, bits == __reduce_min_sync(kAllLanes, bits));
    return {broadcast(length, best), broadcast(all_items, best), broadcast(split_items, best)};
  }

  // The value of the first of `lanes`.
  template <class T>
  static HIPDNN_INLINE T broadcast(T value, u32 lanes) {
    return __shfl_sync(kAllLanes, value, __ffs(lanes) - 1);
  }

  HIPDNN_INLINE void clear_slots() const {
    if (lane_index() != 0) return;
    params.parts[blockIdx.x].count = params.parts[gridDim.x + blockIdx.x].count = 0;
#pragma unroll 1
    for (u32 slot = plan.split_items + blockIdx.x; slot < params.split_slots; slot += gridDim.x)
      params.parts[2 * gridDim.x + slot].count = 0;
  }

  HIPDNN_INLINE u32 next_item(u32 index) const {
    if (plan.items <= gridDim.x || params.schedule.counter == kNoCounter) return index + gridDim.x;
    return shared.work.draw(pushed, params.schedule.counter, plan.items);
  }

  HIPDNN_INLINE u32 splits_of(Load load) const {
    return ceil_div<u32>(load.blocks, plan.longest_split);
  }

  // In blocks for a sequence that is cut, and otherwise in items.
  HIPDNN_INLINE u32 size_of(Load load, int kind) const {
    if (is_cut(load) || kind == kCut)
      return is_cut(load) && kind == kCut ? (load.blocks + plan.tile_cost) * params.gangs : 0;
    const int own = load.blocks > plan.longest_split       ? kSplit
                    : 3 * load.blocks > plan.longest_split ? kLong
                                                           : kShort;
    return own == kind ? load.tiles * lines() * splits_of(load) : 0;
  }

  struct Found {
    int batch;
    Load load;
    u32 begin;
  };

  // The sequence that holds `place`, which is never less than at the last call.
  HIPDNN_INLINE Found find(u32 place) {
    while (true) {
      const Load load = load_of(cursor.first + lane_index());
      const u32 size = size_of(load, cursor.kind);
      if (const u32 total = warp_sum(size); place >= cursor.before + total) {
        cursor.before += total;
        cursor.first += 32;
        if (cursor.first >= args.batch) cursor = {cursor.kind + 1, 0, cursor.before};
        continue;
      }
      u32 end = size;
      HIPDNN_UNROLL
      for (int step = 1; step < 32; step *= 2) {
        const u32 earlier = __shfl_up_sync(kAllLanes, end, step);
        if (lane_index() >= step) end += earlier;
      }
      const u32 later = __ballot_sync(kAllLanes, place < cursor.before + end);
      return {cursor.first + __ffs(later) - 1,
              {broadcast(load.tiles, later), broadcast(load.blocks, later)},
              cursor.before + broadcast(end - size, later)};
    }
  }

  // The blocks of a gang take the same piece of neighbouring lines.
  HIPDNN_INLINE u32 piece() const { return params.gang.quotient(blockIdx.x); }
  HIPDNN_INLINE u32 piece_end() const {
    return lesser((piece() + 1) * plan.piece_blocks, plan.cut_blocks);
  }

  struct Task {
    int line, tile;
    Range blocks;  // of a tile that is cut, and otherwise empty
    Slots slots;
  };

  HIPDNN_INLINE Task part_of_piece(const Found& found, u32 place) const {
    const int gang = params.gang.value, member = blockIdx.x - piece() * gang;
    const u32 blocks = found.load.blocks + plan.tile_cost, line = (place - found.begin) / blocks;
    const u32 begin = found.begin + line * blocks;
    const int first = begin / plan.piece_blocks, last = (begin + blocks - 1) / plan.piece_blocks;
    const int opener = first * gang + member;
    return {int(line) * gang + member,
            0,
            {int(place - begin), int(lesser(blocks, piece_end() - begin))},
            {int(piece()) - first, last - first + 1, int(gridDim.x) + opener, opener + gang, gang}};
  }

  // A sequence's lines go in sections whose keys stay in L2, and their longest tiles first.
  HIPDNN_INLINE Task drawn_tile(const Found& found, u32 index) const {
    const u32 number = index - plan.cut_items, splits = splits_of(found.load);
    const u32 tiles = found.load.tiles, whole = (number - found.begin) / splits;
    const u32 heads = clamped<u32>(params.blocks_in_l2 / 3 / found.load.blocks, 1, lines());
    const u32 section = lesser(heads * params.sharing_lines, lines());
    const u32 first_line = whole / (section * tiles) * section, within = whole - first_line * tiles;
    const u32 width = lesser(section, lines() - first_line);
    const int split = number - found.begin - whole * splits, first = 2 * gridDim.x + number - split;
    return {int(first_line + within % width),
            int(tiles - 1 - within / width),
            {0, 0},
            {split, int(splits), first, first + 1, 1}};
  }

  HIPDNN_INLINE void push(int b, const Task& task) {
    const Slots& slots = task.slots;
    Tile tile{Sequence::of<Config::features>(args, b), task.line * params.packed_heads,
              int(task.tile * params.tile_queries.value), slots.count > 1 ? slots.index : -1};
    tile.slot = slots.of(slots.index);
    if (slots.count > 1 && lane_index() == 0)
      params.parts[tile.slot] = {slots, tile.sequence.q, tile.head, tile.first_query};

    const Range keys = keys_of(params, tile.sequence, task.tile);
    if (task.blocks.end == 0) {
      tile.keys = share_of<kBlockN>(keys, slots.index, slots.count);
    } else {
      tile.keys = {keys.begin + task.blocks.begin * kBlockN,
                   lesser(keys.begin + task.blocks.end * kBlockN, keys.end)};
      if (tile.keys.begin >= keys.end) tile.keys = {0, 0};
      // Evicting such lines first spares what else L2 holds, but streams 3% slower on an H100.
      const bool spares =
          plan.items > plan.cut_items || plan.cut_blocks * slots.step < 4 * params.blocks_in_l2;
      if (params.reads_once) tile.l2_use = spares ? L2Use::evict_first : L2Use::evict_unchanged;
    }
    shared.work.push(pushed++, tile);
  }

  const ServingParams& params;
  const AttentionArgs& args;
  ServingShared& shared;

  const Plan& plan = shared.plan;
  Cursor cursor{kCut};
  u32 pushed = 0;
};

}  // namespace hipdnn::hopper
