// Convolution of channels-last images with a small filter, and its two gradients: see
// gpu/convolution/patch_launch.h. Depthwise layers multiply in float32, and narrow groups and stems
// on the tensor cores.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "engines/gpu/convolution/convolution.hpp"
#include "engines/gpu/occupancy.hpp"
#include "engines/gpu/reduce/batches.hpp"
#include "gpu/convolution/patch_launch.h"

namespace hipdnn::gpu {
namespace {

constexpr int kMostStride = 2, kMostDilation = 2;
constexpr int kMostDepthwiseTaps = 7, kMostGroupedTaps = 3;  // along each axis
constexpr int kSet = 16;                                     // channels, or pixels, of a fragment
constexpr int kRegisters = 65536;                            // of a multiprocessor

// The columns of a run, the runs down and across a tile, and the rows of a run.
struct PatchTile {
  int run, down, across, rows = 2;
};
// Sevens suit images of 224 pixels, and eights those of 256.
constexpr PatchTile kDepthwiseTiles[] = {{7, 7, 2}, {7, 4, 2}, {7, 4, 1}, {8, 8, 2},
                                         {8, 7, 2}, {8, 4, 2}, {8, 4, 1}};
constexpr PatchTile kGroupedTiles[] = {{1, 7, kSet}, {1, 4, kSet}, {1, 2, kSet},
                                       {2, 7, kSet}, {2, 4, kSet}, {2, 2, kSet}};

constexpr PatchTile kStemTiles[] = {{1, 4, kSet, 4}, {1, 2, kSet, 4}, {1, 4, kSet, 2}};

bool is_16_bit(DataType type) { return type == DataType::HALF || type == DataType::BFLOAT16; }

bool has_whole_chunks(const ConvolutionTensor& images, int channels) {
  if (!is_16_bit(images.type) && images.type != DataType::FLOAT) return false;
  Dimensions others;
  for (const int axis : {0, 3, 4}) others.push_back({2, images.strides[axis]});
  return has_aligned_runs(images.type, 128 / bits_of(images.type), {{channels, images.strides[1]}},
                          others);
}

// A first layer that halves the image.
bool is_stem(const ConvolutionProblem& problem) {
  constexpr int kMostTaps = 8, kMostFilters = 128;
  const ConvolutionArgs& args = problem.args;
  const auto halves = [](const ConvolutionAxis& axis) {
    return axis.stride == 2 && axis.filter > 1 && axis.filter <= kMostTaps &&
           std::abs(axis.dilation) == 1;
  };
  return !problem.is_data_gradient() && problem.rank == 4 && args.groups == 1 &&
         args.channels <= kStemChannels && args.filters % 8 == 0 && args.filters <= kMostFilters &&
         halves(args.axis[1]) && halves(args.axis[2]) && is_16_bit(args.x.type) &&
         problem.other(args).type == args.x.type && problem.accumulator_type == DataType::FLOAT &&
         (!problem.is_filter_gradient() || has_whole_chunks(args.y, args.filters));
}

bool has_narrow_groups(const ConvolutionProblem& problem) {
  const ConvolutionArgs& args = problem.args;
  const ConvolutionTensor& source = problem.source(args);
  const bool suits_tensor_cores = kSet % args.channels == 0 && args.taps() > 1 &&
                                  is_16_bit(source.type) && problem.other(args).type == source.type;
  const auto is_small = [&](const ConvolutionAxis& axis) {
    return axis.filter <= (is_depthwise(args) ? kMostDepthwiseTaps : kMostGroupedTaps) &&
           axis.stride <= kMostStride && std::abs(axis.dilation) <= kMostDilation;
  };
  const int channels = args.groups * args.channels;
  return args.groups > 1 && args.filters == args.channels &&
         (is_depthwise(args) || suits_tensor_cores) && problem.rank == 4 &&
         args.axis[1].input > 1 && problem.accumulator_type == DataType::FLOAT &&
         std::ranges::all_of(args.axis, is_small) && has_whole_chunks(source, channels) &&
         (!problem.is_filter_gradient() || has_whole_chunks(args.y, channels));
}

class PatchStep final : public GemmStep {
 public:
  PatchStep(const ConvolutionProblem& problem, const Work& work)
      : GemmStep(work.target, DataType::FLOAT), problem_(problem) {
    epilogue_ = of_filter_ ? work.fusion->over({0}, {2, 3, 1}) : work.fusion->over({0, 2, 3}, {1});
    describe_tensors();
    plan_axis(1, down_, unbound_.first_row);
    plan_axis(2, across_, unbound_.first_column);
    if (is_stem_)
      across_.taps = ceil_div(across_.taps, kJoinedTaps), across_.dilation = kJoinedTaps;
  }

  // False if no tile fits in shared memory.
  bool try_to_plan(const Knobs& knobs) {
    if (!choose_tile(knobs)) return false;
    share_tiles(knobs);
    choose_kernel();
    blocks_for(unbound_, 1);
    return true;
  }

  void run(const Invocation& invocation) const override {
    const ConvolutionArgs bound = problem_.bind(invocation);
    PatchLaunch argument = unbound_;
    argument.source.data = problem_.source(bound).data;
    argument.weights = bound.w.data;
    argument.positions.data = of_filter_ ? bound.y.data : nullptr;
    bind(argument, invocation, is_stem_ ? nullptr : argument.source.data, argument.positions.data);
    argument.aligned &= of_filter_ || is_aligned(argument.epilogue, width());
    launch(argument, blocks_for(argument, 1), invocation.stream);
    reduce_splits(argument, invocation.stream);
  }

 private:
  void describe_tensors() {
    const auto images = [&](bool of_y) {
      const i64* const strides = (of_y ? args_.y : args_.x).strides;
      const auto size = of_y ? &ConvolutionAxis::output : &ConvolutionAxis::input;
      return PatchImages{nullptr,    strides[0],          strides[1],         strides[3],
                         strides[4], args_.axis[1].*size, args_.axis[2].*size};
    };
    unbound_.source = images(problem_.is_data_gradient());
    unbound_.positions = images(!problem_.is_data_gradient());
    unbound_.channels = args_.groups * args_.filters;
    unbound_.column_tiles = ceil_div(unbound_.channels, kPatchChannels);
    const i64* const strides = args_.w.strides;
    unbound_.taps =
        of_filter_ ? PointStrides{.at = {0, args_.axis[2].filter * args_.channels, args_.channels}}
                   : PointStrides{0, strides[0] * group_, {0, strides[3], strides[4]}};
    unbound_.result_channel_stride = strides[problem_.is_data_gradient() ? 1 : 0];
    unbound_.source_channel_stride = strides[problem_.is_data_gradient() ? 0 : 1];
  }

  void plan_axis(int index, PatchAxis& axis, int& first) {
    const ConvolutionAxis& given = args_.axis[index];
    const bool backward = problem_.is_data_gradient();
    axis = {.taps = given.filter,
            .stride = backward ? 1 : given.stride,
            .spread = backward ? given.stride : 1,
            .dilation = std::abs(given.dilation)};
    const int sign = backward ? -1 : 1;
    int origin = sign * given.origin;
    if (sign * given.dilation < 0) {
      origin -= (axis.taps - 1) * axis.dilation;
      unbound_.taps.origin += (axis.taps - 1) * unbound_.taps.at[index];
      unbound_.taps.at[index] *= -1;
    }
    axis.shift = (origin % axis.spread + axis.spread) % axis.spread;
    first = (origin - axis.shift) / axis.spread;
  }

  void use_tile(const PatchTile& tile) {
    down_.run = tile.rows, down_.runs = tile.down;
    across_.run = tile.run, across_.runs = tile.across;
    const int down = ceil_div(unbound_.positions.rows, down_.tile());
    const int across = ceil_div(unbound_.positions.columns, across_.tile());
    unbound_.tiles = {.count = args_.batch * down * across,
                      .sizes = {{}, Divisor::of(down), Divisor::of(across)}};
  }

  int threads() const {
    return down_.runs *
           (is_grouped_ ? kPatchChannels / kSet * target_.lanes : across_.runs * kPatchPairs);
  }
  // The channels of a pixel in shared memory. A gap spreads a fragment's pixels over the banks.
  int pitch() const { return kPatchChannels + (is_grouped_ ? 8 : 0); }
  // A thread's neighbouring channels of the result, and its positions.
  int width() const {
    return !is_grouped_ ? 2 : target_.platform == Platform::hip && target_.lanes == 32 ? 8 : 4;
  }
  int depth() const { return down_.tile() * across_.tile() * kPatchChannels / threads() / width(); }

  int shared_bytes() const {
    const int row =
        is_stem_ ? (across_.patch() + kJoinedTaps - 1) * kStemChannels : across_.patch() * pitch();
    const int patch = down_.patch() * row * bits_of(problem_.source(args_).type) / 8;
    const int tap_bytes = is_grouped_ ? kPatchChannels * (kSet + 8) * 2 : (kPatchChannels + 2) * 4;
    if (!of_filter_) return 2 * patch + round_up(down_.taps * across_.taps * tap_bytes, 16);
    const int gradients = down_.tile() * across_.tile() * pitch() * bits_of(args_.y.type) / 8;
    const int sums = down_.runs * across_.runs * across_.taps * 4;
    return std::max(2 * (patch + gradients), kPatchChannels * sums) +
           (is_grouped_ ? kSet * kSet * 2 : 0);
  }

  int resident_blocks() const {
    constexpr int kReservedBytes = 1024;
    int registers = of_filter_ ? 72 + 2 * args_.taps() : 128;
    if (is_grouped_) registers = of_filter_ ? 128 : 48 + 24 * across_.run;
    if (is_stem_) registers = 88 + (of_filter_ ? 8 : 3) * down_.taps * across_.taps;
    const int warps = kRegisters / 4 / round_up(32 * registers, 256) * 4;
    return std::min(warps * 32 / threads(),
                    (target_.shared_bytes + kReservedBytes) / (shared_bytes() + kReservedBytes));
  }

  // Counts the instructions for one image. The batch plays no part, so a new one compiles nothing.
  double cost() const {
    const bool has_every_phase =
        is_grouped_ ? across_.run == across_.spread : across_.run % across_.spread == 0;
    if (!has_every_phase || threads() % target_.lanes != 0 || resident_blocks() == 0)
      return INFINITY;
    constexpr double kForPosition = 12, kForCopy = 10, kFewestThreads = 384;
    const double products = is_grouped_ ? 0 : 2.0 * args_.taps() / (down_.spread * across_.spread);
    const double tile = down_.tile() * across_.tile() * (products + kForPosition) +
                        down_.patch() * across_.patch() * kForCopy;
    const double idle = std::max(1.0, kFewestThreads / (resident_blocks() * threads()));
    return unbound_.tiles.count / args_.batch * tile * std::sqrt(idle);
  }

  bool choose_tile(const Knobs& knobs) {
    std::vector<std::pair<double, PatchTile>> usable;
    using Tiles = std::span<const PatchTile>;
    for (const PatchTile& tile : is_stem_      ? Tiles(kStemTiles)
                                 : is_grouped_ ? Tiles(kGroupedTiles)
                                               : Tiles(kDepthwiseTiles)) {
      use_tile(tile);
      if (cost() < INFINITY) usable.emplace_back(cost(), tile);
    }
    if (usable.empty()) return false;
    const auto best = std::ranges::min_element(usable, {}, &std::pair<double, PatchTile>::first);
    use_tile(usable[choices.tile(knobs, usable.size(), best - usable.begin())].second);
    return true;
  }

  void choose_kernel() {
    ConfigText config;
    for (const auto& [name, axis] : {std::pair{"down_", down_}, {"across_", across_}}) {
      const std::string prefix = name;
      config.set(prefix + "taps", axis.taps).set(prefix + "dilation", axis.dilation);
      config.set(prefix + "stride", axis.stride).set(prefix + "spread", axis.spread);
      config.set(prefix + "shift", axis.shift);
      config.set(prefix + "run", axis.run).set(prefix + "runs", axis.runs);
    }
    config.set("source_type", problem_.source(args_).type);
    config.set("other_type", problem_.other(args_).type);
    config.set("shared_bytes", shared_bytes()).set("resident_blocks", resident_blocks());
    config.set("threads", threads()).set("pitch", pitch()).set("group", group_);
    config.set("stem_channels", is_stem_ ? args_.channels : 0);
    config.set("stem_taps", is_stem_ ? args_.axis[2].filter : 0);
    if (of_filter_) {
      config.set("has_short_runs", unbound_.positions.columns % across_.run != 0);
    } else {
      config.set("depth", depth()).set("width", width()).set("across", true);
      describe_across(config, &epilogue_, width());
    }
    const i64 blocks = i64(unbound_.row_tiles) * unbound_.column_tiles;
    const bool is_long = u32(unbound_.tiles.count) > unbound_.row_tiles;
    const std::string name = is_grouped_ ? "convolution/grouped" : "convolution/depthwise";
    use_kernel(name + (of_filter_ ? "_gradient_patches" : "_patches"), config, threads(),
               is_long ? evenly_spread(shared_bytes(), blocks, target_) : shared_bytes());
  }

  // One wave of blocks, which all take as many tiles.
  void share_tiles(const Knobs& knobs) {
    const int tiles = unbound_.tiles.count;
    const int room =
        std::max<int>(1, resident_blocks() * target_.multiprocessors / unbound_.column_tiles);
    unbound_.row_tiles = ceil_div(tiles, ceil_div(tiles, room));
    if (of_filter_) {
      const int columns = args_.taps() * args_.channels;
      const int most = std::min(tiles, most_splits(problem_, unbound_.channels, columns));
      const int splits = choices.splits(knobs, most, std::min<int>(most, unbound_.row_tiles));
      unbound_.row_tiles = splits;
      use_split_k({.count = splits, .rows = unbound_.channels, .columns = columns});
    }
  }

  const ConvolutionProblem problem_;
  const ConvolutionArgs& args_ = problem_.args;
  // A stem runs on the kernels of narrow groups, with each filter as a group.
  const bool is_stem_ = args_.groups == 1, is_grouped_ = !is_depthwise(args_);
  const int group_ = is_stem_ ? 1 : args_.channels;
  const bool of_filter_ = problem_.is_filter_gradient();
  PatchAxis down_{}, across_{};
  PatchLaunch unbound_{};
};

}  // namespace

std::unique_ptr<Step> try_patches(const ConvolutionProblem& problem, const Work& work) {
  const ConvolutionArgs& args = problem.args;
  const i64 pixels = i64(args.batch) * std::max(args.input_positions(), args.output_positions());
  if (!(has_narrow_groups(problem) || is_stem(problem)) || pixels > kMaxConvolutionSize)
    return nullptr;
  const Capabilities has = capabilities_of(work.target);
  const bool is_half = problem.source(args).type == DataType::HALF;
  if (!is_depthwise(args) && !(is_half ? has.half_tensor_cores : has.bfloat16_tensor_cores))
    return nullptr;
  auto step = std::make_unique<PatchStep>(problem, work);
  return step->try_to_plan(work.knobs) ? std::move(step) : nullptr;
}

}  // namespace hipdnn::gpu
