#include "engines/hopper/gemm/tiles.hpp"

#include <algorithm>
#include <cmath>

namespace hipdnn::hopper {
namespace {

constexpr GemmTile k128x256{128, 256, 2, false}, k256x128{256, 128, 2, false},
    k192x128{192, 128, 3, false}, k192x192{192, 192, 3, false}, k128x128{128, 128, 2, false},
    k128x64{128, 64, 2, false}, k128x192{128, 192, 2, false};
constexpr GemmTile k128x128InTurn{128, 128, 2, true}, k128x192InTurn{128, 192, 2, true},
    k64x256InTurn{64, 256, 2, true}, k64x192InTurn{64, 192, 2, true},
    k64x128InTurn{64, 128, 2, true}, k256x64InTurn{256, 64, 2, true},
    k128x64InTurn{128, 64, 2, true}, k64x64InTurn{64, 64, 2, true};

// The knob `tile` numbers these, each with every kind of multicast, and then again at their narrow
// widths.
constexpr GemmTile kPlainTiles[] = {k128x256,       k256x128,      k128x128InTurn, k64x256InTurn,
                                    k192x128,       k64x128InTurn, k256x64InTurn,  k128x64InTurn,
                                    k128x192InTurn, k192x192,      k64x192InTurn,  k64x64InTurn};
constexpr GemmTile kNarrowTiles[] = {k256x64InTurn, k128x64InTurn, k64x64InTurn};
constexpr GemmTile kFp8Tiles[] = {k128x128, k256x128};  // which need two sets of accumulators
constexpr GemmTile kWideningTiles[] = {k128x256, k128x128, k128x64};
constexpr GemmTile kFullPrecisionTiles[] = {k128x128, k128x64};
// The warpgroup that transposes leaves no registers for a third consumer, nor for 256 columns.
constexpr GemmTile kTransposingTiles[] = {k256x128,      k128x192,      k128x128InTurn,
                                          k64x192InTurn, k64x128InTurn, k256x64InTurn,
                                          k128x64InTurn, k64x64InTurn};
constexpr Multicast kMulticasts[] = {Multicast::none, Multicast::a, Multicast::b};

std::span<const GemmTile> all_tiles(const GemmFormat& format) {
  if (format.shifts > 1) return kNarrowTiles;
  if (format.widens_a()) return kWideningTiles;
  if (is_fp8(format.a_type)) return std::span(kFp8Tiles).first(format.has_scales() ? 1 : 2);
  if (format.full_precision) return kFullPrecisionTiles;
  if (format.rewrites()) return kTransposingTiles;
  return kPlainTiles;
}

// The tiles that the cost model chooses among. A plan compiles them all, which is at most eight.
std::vector<GemmTile> usual_tiles(const GemmShape& shape, const GemmFormat& format) {
  using enum GemmShape::Batch;
  if (bits_of(format.a_type) < 16 || format.full_precision)
    return {all_tiles(format).begin(), all_tiles(format).end()};
  // The tallest has only three stages then, and took 15% longer over a ResNet's first layers.
  if (format.shifts > 1 && format.step_bytes == kStepBytes) return {k128x64InTurn, k64x64InTurn};
  if (shape.batch != rows && shape.rows <= 64) {
    if (format.rewrites()) return {k64x192InTurn, k64x128InTurn};
    return {k64x256InTurn, k64x192InTurn, k64x128InTurn, k64x64InTurn};
  }
  if (shape.batch != columns && shape.columns <= 64)
    return {std::begin(kNarrowTiles), std::end(kNarrowTiles)};
  const bool is_narrow = shape.batch != columns && shape.columns <= 128;
  if (format.rewrites()) return {k256x128, k128x192, k128x128InTurn, k64x128InTurn};
  std::vector tiles{is_narrow ? k256x128 : k128x256, k128x128InTurn, k64x128InTurn, k64x64InTurn};
  if (shape.batch != columns && !is_narrow) {
    tiles.push_back(k64x192InTurn);
    // Its accumulators leave registers for little more than a bias.
    if (const ResultAccess& results = format.results; results.is_direct && !shape.has_phases &&
                                                      results.residual_tensor < 0 &&
                                                      results.tile_registers <= 8)
      tiles.push_back(k128x192InTurn);
    if (round_up(shape.columns, 192) <= round_up(shape.columns, 128)) tiles.push_back(k192x192);
  }
  tiles.push_back(k192x128);
  return tiles;
}

// The time of three things that overlap, but less well the more alike their times are.
double overlapped(double a, double b, double c) {
  const auto fourth_power = [](double x) { return x * x * x * x; };
  return std::sqrt(std::sqrt(fourth_power(a) + fourth_power(b) + fourth_power(c)));
}

struct Candidate {
  GemmTile tile;
  Multicast multicast;
  int splits, width;
};

// tools/gemm_cost_model.py scores these against timings of an H100, and fits them in this order.
struct CostModel {
  // In bytes for each cycle: of the whole GPU's memory and L2, and of one block's loads, its stores
  // of results and those of partial sums.
  double memory_rate = 1320, l2_rate = 4780, load_rate = 113, store_rate = 46.2,
         partials_rate = 17.4;
  double issue_rate = 116;       // of one warpgroup's instructions in the epilogue
  double read_together = 0.322;  // of the cost to L2 of reading apart
  double unhidden = 0.293;       // of the shorter of a kernel's work and its traffic to memory
  double held_in_l2 = 30.5e6;    // bytes of the rows and results that never reach memory
  double each_tile = 709, second_kernel = 1160, each_split = 254, cluster = 96.9;  // in cycles
  double least_step = 152;  // likewise: what the instructions of one K step take

  double cycles(const GemmShape& shape, const GemmFormat& format, const Candidate& candidate,
                const Target& target) const;
};

// The cycles that one K step keeps the tensor cores, or shared memory, busy.
double multiplying(const GemmTile& tile, int width, const GemmFormat& format) {
  const double product = tile.block_m * std::max(2 * width, kSlab + width) / 64.0 * format.shifts *
                         format.step_bytes / kStepBytes;
  if (format.full_precision) return 3 * product + 700;
  const int transposed =
      !format.a_along_depth * tile.block_m + !format.b_along_depth * tile.block_n;
  return product + (format.is_float() ? 2.5 * transposed : 0);
}

double CostModel::cycles(const GemmShape& shape, const GemmFormat& format,
                         const Candidate& candidate, const Target& target) const {
  const auto [tile, multicast, splits, width] = candidate;
  const ResultAccess& results = format.results;
  const int pair_m = multicast == Multicast::b ? 2 : 1, pair_n = multicast == Multicast::a ? 2 : 1;
  const double row_tiles = shape.row_groups > 0
                               ? double(shape.rows) / tile.block_m + shape.row_groups / 2.0
                               : shape.row_tiles(tile.block_m * pair_m) * pair_m;
  const double tiles =
      double(shape.gemms) * splits * row_tiles * pair_n * ceil_div(shape.columns, width * pair_n);
  const double waves = std::ceil(tiles * shape.fill / target.multiprocessors);
  const double busy = tiles * shape.fill / waves;
  const double steps = ceil_div(shape.steps, splits * std::max(shape.step_groups, 1));

  const int rows = std::min(tile.block_m, shape.rows), columns = std::min(width, shape.columns);

  const double a_line = double(kStepBytes) * bits_of(format.a_type) / bits_of(format.b_type);
  const double a_bytes = rows * a_line, b_bytes = columns * kStepBytes * format.shifts;
  // Even with no cluster, neighbouring blocks that ask for the same lines of b share the reads.
  // Not so for split lines: a cluster took 3000 x 5000 x 1000 from 78 to 59 us on an H100.
  // Nor after a heavy epilogue, or beside windows that bound a narrow tile: blocks fall out of
  // step.
  const bool drifts = results.bytes > 2 || (shape.a_rereads > 1 && tile.block_n == kSlab);
  const bool reads_b_together = multicast == Multicast::none && shape.may_multicast_b &&
                                row_tiles > 1 && !shape.splits_lines && (!drifts || waves == 1);
  const double b_share = reads_b_together ? read_together : 1.0 / pair_m;
  const double from_l2 = a_bytes / pair_n + b_bytes * b_share;
  const double step = overlapped(std::max(multiplying(tile, width, format), least_step),
                                 from_l2 * busy / l2_rate, (a_bytes + b_bytes) / load_rate);
  const double loop = step * steps;
  const int warpgroups = tile.alternate ? 1 : tile.consumers;
  const double each_result = splits > 1 ? sizeof(float) / partials_rate
                                        : std::max(results.bytes / store_rate,
                                                   results.instructions / issue_rate / warpgroups);
  const double finish = each_tile + rows * columns * each_result;
  const double first_stage = (a_bytes + b_bytes) * target.multiprocessors / l2_rate;
  const double working =
      first_stage + (tile.alternate ? waves * std::max(loop, (loop + finish) / 2) + finish
                                    : waves * (loop + finish));

  const double elements = double(shape.gemms) * shape.rows * shape.columns * shape.fill;
  const double lines =
      double(shape.gemms) * shape.steps * shape.fill / std::max(shape.step_groups, 1);
  const double activations =
      lines * shape.rows * a_line / shape.a_rereads + elements * results.bytes;
  const double weights = lines * shape.columns * kStepBytes / shape.b_rereads;
  const double streaming = (weights + std::max(activations - held_in_l2, 0.0)) / memory_rate;
  const double adding = splits > 1 ? second_kernel + each_split * splits +
                                         elements * splits * sizeof(float) / memory_rate
                                   : 0;
  return std::max(working, streaming) + unhidden * std::min(working, streaming) + adding +
         (multicast == Multicast::none ? 0 : cluster);
}

// A cluster needs two tiles, and two boxes to share between its blocks.
bool can_pay(const GemmShape& shape, const GemmFormat& format, const GemmTile& tile, int width,
             Multicast multicast) {
  if (multicast == Multicast::a)
    return shape.columns > width && (format.a_along_depth || tile.block_m > kSlab);
  if (multicast == Multicast::b)
    return shape.row_tiles(tile.block_m) > 1 && (format.b_along_depth || width > kSlab);
  return true;
}

// A tile at one of its kernel's widths.
struct Cut {
  GemmTile tile;
  int width;
};

// Unless b lies along the depth, a second narrow tile would start inside a line of L2.
std::vector<Cut> cuts_of(const GemmShape& shape, const GemmFormat& format,
                         std::span<const GemmTile> tiles) {
  std::vector<Cut> cuts;
  for (const GemmTile& tile : tiles) {
    cuts.push_back({tile, tile.block_n});
    const int width = tile.narrow_width(shape, format);
    if (width < tile.block_n && (format.b_along_depth || shape.columns <= width))
      cuts.push_back({tile, width});
  }
  return cuts;
}

// The cheapest of `cuts` and `multicasts`. With `splits` 0, it chooses those too.
Candidate cheapest(const GemmShape& shape, const GemmFormat& format, std::span<const Cut> cuts,
                   std::span<const Multicast> multicasts, int splits, const Target& target) {
  Candidate best{};
  double least = INFINITY;
  for (const auto& [tile, width] : cuts) {
    const i64 count = shape.gemms * shape.row_tiles(tile.block_m) * ceil_div(shape.columns, width);
    // Splitting fills the GPU, or evens out a few waves.
    const i64 worth_trying = count < 3 * target.multiprocessors
                                 ? std::max<i64>(2 * target.multiprocessors / count, 7)
                                 : 1;
    const int most = splits > 0 ? splits : int(clamped<i64>(worth_trying, 1, shape.most_splits));
    for (int each = std::max(splits, 1); each <= most; ++each) {
      for (const Multicast multicast : multicasts) {
        if (multicasts.size() > 1 && !can_pay(shape, format, tile, width, multicast)) continue;
        const Candidate candidate{tile, multicast, each, width};
        const double cost = CostModel{}.cycles(shape, format, candidate, target);
        if (cost >= least) continue;
        least = cost;
        best = candidate;
      }
    }
  }
  return best;
}

}  // namespace

int GemmTile::narrow_width(const GemmShape& shape, const GemmFormat& format) const {
  if (!shape.may_narrow || bits_of(format.a_type) < 16 || format.rewrites() ||
      accumulator_registers() > 128)
    return block_n;
  return block_n - kSlab / 2;
}

int GemmTile::stages(const GemmFormat& format, const Target& target) const {
  constexpr int kBarrierBytes = 1024, kMostStages = 16;
  const int epilogue_bytes =
      consumers * format.results.buffers() * 64 * kSlab * bits_of(format.results.staged_type) / 8;
  const int a_line = kStepBytes * bits_of(format.a_type) / bits_of(format.b_type);
  const int b_line = kStepBytes * (format.full_precision ? 2 : format.shifts);
  const int stage_bytes = round_up((format.shifts - 1) * a_line, 1024) +
                          block_m * (a_line + format.a_scales * int(sizeof(float))) +
                          block_n * (b_line + format.b_scales * int(sizeof(float)));
  return std::min(kMostStages,
                  (target.shared_bytes - epilogue_bytes - kBarrierBytes) / stage_bytes);
}

int GemmTile::runs_at_once(const GemmFormat& format) const {
  constexpr int kForAddresses = 24;
  const int all = consumers == 3 ? 160 : format.rewrites() ? 200 : format.has_scales() ? 208 : 232;
  const int free = all - accumulator_registers() - kForAddresses - format.results.tile_registers;
  const int runs = free / std::max(format.results.run_registers, 1);
  return runs >= 4 ? 4 : runs >= 2 ? 2 : 1;
}

GemmChoices choose_tiles(const GemmShape& shape, const GemmFormat& format, const Target& target,
                         const Knobs& knobs, Choices& choices) {
  // Split-K changes the order of summation. It is chosen without the epilogue, so that fusion
  // changes no bit of the result.
  GemmFormat unfused = format;
  unfused.results = {};
  std::vector tiles = usual_tiles(shape, format);
  std::vector cuts = cuts_of(shape, format, tiles),
              unfused_cuts = cuts_of(shape, unfused, usual_tiles(shape, unfused));
  std::span<const Multicast> multicasts =
      std::span(kMulticasts).first(shape.may_multicast_b ? 3 : 2);
  const std::span<const GemmTile> all = all_tiles(format);
  const size_t wide_count = all.size() * multicasts.size();
  const size_t count = wide_count * (all[0].narrow_width(shape, format) < all[0].block_n ? 2 : 1);
  if (const size_t asked = choices.tile(knobs, count, count); asked < count) {
    const GemmTile& tile = all[asked % wide_count / multicasts.size()];
    tiles = {tile};
    cuts = unfused_cuts = {
        {tile, asked < wide_count ? tile.block_n : tile.narrow_width(shape, format)}};
    multicasts = multicasts.subspan(asked % multicasts.size(), 1);
  }

  const int splits =
      choices.splits(knobs, shape.most_splits,
                     cheapest(shape, unfused, unfused_cuts, multicasts, 0, target).splits);
  const Candidate best = cheapest(shape, format, cuts, multicasts, splits, target);
  const int chosen = int(std::ranges::find(tiles, best.tile) - tiles.begin());
  return {std::move(tiles), chosen, best.width, splits, best.multicast};
}

}  // namespace hipdnn::hopper
