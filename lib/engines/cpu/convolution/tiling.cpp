#include "engines/cpu/convolution/tiling.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "engines/cpu/gemm/tiling.hpp"

namespace hipdnn::cpu {
namespace {

// Sizes that keep a depthwise tile within the second-level cache. With 144 channels last, a block
// of 48 groups ran at 0.7 of the speed of a block of them all.
constexpr int kWindowBytes = 512 << 10, kGroupBlockBytes = 1024;
// With no window, only a line of the result is held.
constexpr int kInPlaceLineBytes = 128 << 10, kInPlaceGroupBlockBytes = 8192;

// Channels times filters of a group. At 4 x 4, a group in each lane is four times as fast as a GEMM
// for each group. So is a group that leaves half of a GEMM's vectors empty, if by less.
constexpr int kMostDepthwisePairs = 16;

// A Winograd task has about this many tiles, which share each panel of the filter that it reads.
constexpr int kWinogradTiles = 96;
constexpr int kLeastWinogradChannels = 32, kLeastWinogradPixels = 192;
// These bound the workspace: a task has 16 values for each tile and channel.
constexpr int kMostWinogradChannels = 1024;
constexpr double kMostWinogradFilterBytes = 64 << 20;

// Staged lines stay in the second-level cache. Past so many channels that need no converting, the
// pieces of the source itself are long enough.
constexpr int kMostStagedBytes = 512 << 10, kMostStagedNativeChannels = 32;

// Wider groups fill a GEMM's vectors and cache lines. A longer sum in order would be less accurate.
constexpr int kMostThinChannels = 24, kMostThinTerms = 256;
// A thin tile's window and result stay in the second-level cache, beside those of the next.
constexpr int kThinTileBytes = 256 << 10, kThinBlockBytes = 1024;

ThinAxis thin_axis(const ConvolutionAxis& axis, bool backward) {
  const AxisGeometry first = backward ? axis.backward(0) : axis.forward();
  int lowest = INT_MAX, highest = INT_MIN;
  for (int phase = 0; phase < (backward ? axis.phases() : 1); ++phase) {
    const AxisGeometry along = backward ? axis.backward(phase) : first;
    for (int tap = 0; tap < along.taps; ++tap) {
      lowest = std::min(lowest, along.source(0, tap));
      highest = std::max(highest, along.source(0, tap));
    }
  }
  if (lowest > highest) lowest = highest = 0;
  return {first.positions, lowest, first.stride, highest - lowest, first.extent};
}

bool is_thin(const ThinJob& job) {
  const ConvolutionArgs& args = job.args;
  const ConvolutionAxis &depth = args.axis[0], &height = args.axis[1], &width = args.axis[2];
  const auto is_thin_side = [](int channels) {
    return channels % kThinChannels == 0 && channels <= kMostThinChannels;
  };
  const auto is_read = [](const ConvolutionTensor& tensor) {
    return tensor.strides[1] == 1 &&
           (tensor.type == DataType::FLOAT || tensor.type == DataType::HALF ||
            tensor.type == DataType::BFLOAT16);
  };
  return is_thin_side(args.channels) && is_thin_side(args.filters) && args.taps() > 1 &&
         i64(args.taps()) * std::max(args.channels, args.filters) <= kMostThinTerms &&
         depth.input == 1 && depth.is_pointwise() && depth.origin == 0 &&
         height.stride <= height.filter && width.stride <= width.filter &&
         (job.pass == ConvolutionPass::data_gradient || is_read(args.x)) &&
         (job.pass == ConvolutionPass::forward || is_read(args.y));
}

DataType native_type(const TypedGemmKernels& kernels) {
  return kernels.element_bytes == 4 ? DataType::FLOAT : DataType::DOUBLE;
}

}  // namespace

int choose_staged_elements(const ConvolutionJob& job, const TypedGemmKernels& kernels) {
  const ConvolutionArgs& args = job.args;
  const ConvolutionAxis& depth = args.axis[0];
  const bool backward = job.pass == ConvolutionPass::data_gradient;
  const int channels = backward ? args.filters : args.channels;
  const bool is_native = (backward ? args.y : args.x).type == native_type(kernels);
  const double strides = double(args.axis[1].stride) * args.axis[2].stride;
  if (!job.layout.source_channels_last || job.layout.has_channel_blocks || depth.input > 1 ||
      !depth.is_pointwise() || depth.origin != 0 || std::abs(args.axis[2].dilation) != 1 ||
      args.taps() < 2 * strides || job.tiling.block_rows <= kGemvRows ||
      (is_native && channels > kMostStagedNativeChannels) || (job.shape.in_pairs && channels % 2))
    return 0;
  const auto along = [&](int a) {
    return backward ? args.axis[a].backward(0) : args.axis[a].forward();
  };
  const AxisGeometry height = along(1), width = along(2);
  if (width.positions > job.tiling.block_rows) return 0;
  // A phase may have one tap more than the first, and a tile may reach into several images.
  const double reach = double(height.taps + backward) * std::abs(height.dilation);
  const int lines = ceil_div(job.tiling.block_rows, width.positions) + 1;
  const double elements =
      (double(lines) * height.stride + reach * ceil_div(lines, height.positions)) *
      (double(width.positions) * width.stride + width.taps) * double(job.shape.packed(channels));
  return elements * kernels.element_bytes <= kMostStagedBytes ? int(elements) : 0;
}

std::optional<WinogradJob> choose_winograd_tiling(const ConvolutionJob& direct,
                                                  const TypedGemmKernels& kernels) {
  const ConvolutionArgs& args = direct.args;
  const ConvolutionAxis &depth = args.axis[0], &height = args.axis[1], &width = args.axis[2];
  const auto is_plain = [](const ConvolutionAxis& axis) {
    return axis.filter == 3 && axis.stride == 1 && std::abs(axis.dilation) == 1;
  };
  const double filter_bytes = 16.0 * args.groups * args.channels * args.filters * sizeof(float);
  if (direct.pass == ConvolutionPass::filter_gradient || kernels.element_bytes != sizeof(float) ||
      depth.input > 1 || depth.output > 1 || depth.filter > 1 || depth.origin != 0 ||
      !is_plain(height) || !is_plain(width) ||
      std::min(args.channels, args.filters) < kLeastWinogradChannels ||
      std::max(args.channels, args.filters) > kMostWinogradChannels ||
      filter_bytes > kMostWinogradFilterBytes) {
    return std::nullopt;
  }

  const auto tiles_on = [&](const ConvolutionAxis& axis) {
    return ceil_div(direct.pass == ConvolutionPass::forward ? axis.output : axis.input, 2);
  };
  const i64 lines = i64(args.batch) * tiles_on(height);
  const int columns = direct.shape.columns;
  WinogradJob job{direct};
  GemmTiling& tiling = job.tiling;
  job.line_tiles = even_blocks(tiles_on(width), kWinogradTiles, 1);
  job.tile_lines = even_blocks(lines, ceil_div(kWinogradTiles, job.line_tiles), 1);
  tiling.block_columns = block_size(columns, 1, tiling.panel_columns);

  // Cutting the columns repeats the transform of the inputs, and cutting the lines reads the filter
  // again.
  const auto tasks = [&] {
    return double(args.groups) * double(ceil_div<i64>(lines, job.tile_lines)) *
           ceil_div(tiles_on(width), job.line_tiles) * ceil_div(columns, tiling.block_columns);
  };
  while (!is_balanced(tasks(), tiling.workers)) {
    const int tiles = job.tile_lines * job.line_tiles;
    const bool may_cut_lines = job.tile_lines > 1 && tiles > 2 * kGemvRows;
    if (tiling.block_columns > tiling.panel_columns &&
        (tiling.block_columns > 2 * tiles || !may_cut_lines)) {
      tiling.block_columns =
          even_blocks(columns, tiling.block_columns - tiling.panel_columns, tiling.panel_columns);
    } else if (may_cut_lines) {
      job.tile_lines = even_blocks(lines, job.tile_lines - 1, 1);
    } else {
      break;
    }
  }
  tiling.workers = int(std::min<double>(tiling.workers, tasks()));
  return job;
}

bool is_faster(const WinogradJob& job) {
  const ConvolutionAxis &height = job.args.axis[1], &width = job.args.axis[2];
  return job.shape.rows >= kLeastWinogradPixels &&
         std::min({height.input, height.output, width.input, width.output}) > 3;
}

std::optional<DepthwiseTiling> choose_depthwise_tiling(const ConvolutionArgs& args,
                                                       ConvolutionPass pass,
                                                       ConvolutionLayout layout,
                                                       const TypedGemmKernels& kernels,
                                                       int threads) {
  const bool backward = pass == ConvolutionPass::data_gradient;
  const int inputs = backward ? args.filters : args.channels;
  const int widest = std::max(args.channels, args.filters);
  const bool is_narrow =
      i64(args.channels) * args.filters <= kMostDepthwisePairs || widest <= kernels.lanes / 2;
  if (!is_narrow || args.groups <= widest) return std::nullopt;

  const auto positions = [&](int a) {
    return backward ? args.axis[a].backward(0).positions : args.axis[a].output;
  };
  const auto window_side = [&](int a, int count) {
    const ConvolutionAxis& axis = args.axis[a];
    const i64 reach = i64(axis.filter - 1) * std::abs(axis.dilation);
    return double(backward ? count + reach / axis.stride
                           : i64(count - 1) * axis.stride + reach + 1);
  };
  DepthwiseTiling tiling{.splits = 1};
  const auto window_pixels = [&] {
    return window_side(0, 1) * window_side(1, tiling.height) * window_side(2, tiling.width);
  };
  const auto fits = [&] {
    return window_pixels() * widest * tiling.block_groups * kernels.element_bytes <= kWindowBytes;
  };

  // Where channels are last, a wide block reads and writes memory in longer runs.
  const ConvolutionTensor& source = backward ? args.y : args.x;
  const ConvolutionAxis& width = args.axis[2];
  const bool slides = kernels.element_bytes == 4 && can_slide(width, pass, source.type);
  const bool has_whole_vectors = args.groups % kernels.lanes == 0;
  // A last vector that overlaps another must have that one in its own block.
  const bool may_overlap = has_channels_last(source) && args.groups > kernels.lanes &&
                           args.groups <= kInPlaceGroupBlockBytes / kernels.element_bytes;
  const bool has_kernel = slides ? has_whole_vectors || may_overlap
                                 : has_whole_vectors && source.type == native_type(kernels);
  tiling.in_place =
      has_kernel && source.strides[1] == 1 && inputs == 1 &&
      (pass == ConvolutionPass::filter_gradient
           ? slides && args.filters == 1 && args.y.type == source.type && args.y.strides[1] == 1
           : layout.result_channels_last);
  const int block_bytes = tiling.in_place ? kInPlaceGroupBlockBytes : kGroupBlockBytes;
  const int most_groups =
      has_channels_last(source) ? block_bytes / kernels.element_bytes : kernels.lanes;
  tiling.block_groups = even_blocks(args.groups, most_groups, kernels.lanes);
  tiling.height = even_blocks(positions(1), 64, 1);
  const int line_pixels =
      kInPlaceLineBytes / (tiling.block_groups * widest * kernels.element_bytes);
  tiling.width = even_blocks(positions(2), tiling.in_place ? line_pixels : 1024, 1);
  while (!tiling.in_place && !fits()) {
    if (tiling.height > 8) {
      tiling.height = ceil_div(tiling.height, 2);
    } else if (tiling.block_groups > kernels.lanes) {
      tiling.block_groups = block_size(tiling.block_groups, 2, kernels.lanes);
    } else if (tiling.width > 16) {
      tiling.width = ceil_div(tiling.width, 2);
    } else if (tiling.height > 1) {
      tiling.height = ceil_div(tiling.height, 2);
    } else {
      return std::nullopt;
    }
  }

  // With no reuse of a loaded value, a multiply-add costs several of a GEMM's.
  tiling.workers = workers_for(8.0 * args.batch * args.output_positions() * args.groups *
                                   args.channels * args.filters * args.taps(),
                               threads);
  const int blocks = ceil_div(args.groups, tiling.block_groups);
  const auto tasks = [&] {
    return double(blocks) * args.batch * positions(0) * ceil_div(positions(1), tiling.height) *
           ceil_div(positions(2), tiling.width);
  };
  while (tiling.height > 2 && !is_balanced(tasks(), tiling.workers))
    tiling.height = ceil_div(tiling.height, 2);
  tiling.window_pixels = tiling.in_place ? 0 : int(window_pixels());
  if (pass == ConvolutionPass::filter_gradient) {
    if (tiling.in_place) tiling.window_pixels = args.taps();  // It holds the sums of a tile.
    while (!is_balanced(double(blocks) * tiling.splits, tiling.workers)) ++tiling.splits;
  }
  return tiling;
}

std::optional<ThinTiling> choose_thin_tiling(const ThinJob& untiled,
                                             const TypedGemmKernels& kernels, int threads) {
  if (!is_thin(untiled)) return std::nullopt;
  ThinJob job = untiled;
  const ConvolutionArgs& args = job.args;
  const bool backward = job.pass == ConvolutionPass::data_gradient;
  const bool sums_positions = job.pass == ConvolutionPass::filter_gradient;
  // Where outputs fill two vectors, a GEMM broadcasts half as often. That wins unless it strides.
  if ((backward ? args.channels : args.filters) >= 2 * kernels.lanes && !sums_positions &&
      args.axis[1].stride * args.axis[2].stride == 1)
    return std::nullopt;
  const int inputs = job.packed(backward ? args.filters : args.channels);
  const int outputs = backward ? args.channels * args.phases() : args.filters;
  ThinTiling& tiling = job.tiling;
  tiling.height = thin_axis(args.axis[1], backward);
  tiling.width = thin_axis(args.axis[2], backward);
  const ThinAxis &height = tiling.height, &width = tiling.width;
  const auto fits = [&] {
    const double window = (double(tiling.lines) * height.stride + height.reach) *
                          (double(width.positions) * width.stride + width.reach);
    const double positions = double(tiling.lines) * width.positions;
    return (window * inputs + positions * outputs) * tiling.block_groups * sizeof(float) <=
               kThinTileBytes &&
           (!sums_positions || positions <= kMostThinTerms);
  };

  // Neighbouring tiles copy the same lines twice, so lines count for more than long runs of memory.
  constexpr int kLeastLines = 4, kGroupStep = 4;  // So many groups fill whole cache lines.
  tiling.block_groups =
      std::min(args.groups,
               even_blocks(args.groups, kThinBlockBytes / int(inputs * sizeof(float)), kGroupStep));
  tiling.lines = even_blocks(height.positions, 64, 1);
  const auto cut_lines = [&] { tiling.lines = even_blocks(height.positions, tiling.lines - 1, 1); };
  while (!fits()) {
    if (tiling.lines <= kLeastLines && tiling.block_groups > kGroupStep) {
      tiling.block_groups = block_size(tiling.block_groups, 2, kGroupStep);
    } else if (tiling.lines > 1) {
      cut_lines();
    } else {
      return std::nullopt;
    }
  }

  tiling.workers = workers_for(double(args.batch) * args.output_positions() * args.groups *
                                   args.channels * args.filters * args.taps(),
                               threads);
  while (tiling.lines > 2 &&
         !is_balanced(double(job.blocks()) * double(job.tiles()), tiling.workers))
    cut_lines();
  tiling.splits = 1;
  while (sums_positions && tiling.splits < job.tiles() &&
         !is_balanced(double(job.blocks()) * tiling.splits, tiling.workers))
    ++tiling.splits;
  return tiling;
}

}  // namespace hipdnn::cpu
