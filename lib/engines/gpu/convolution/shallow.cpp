// One tap over few channels, with channels last: see gpu/convolution/shallow.h.
#include <algorithm>
#include <bit>

#include "engines/gpu/convolution/convolution.hpp"
#include "engines/gpu/occupancy.hpp"
#include "engines/gpu/reduce/batches.hpp"
#include "gpu/convolution/shallow_launch.h"

namespace hipdnn::gpu {
namespace {

// On an H200, Hopper's GEMM was up to 1.5 times as fast for a depth over 64 with many columns.
constexpr int kMostDepth = 64, kMostDepthIfNarrow = 128, kNarrowColumns = 64;
constexpr int kChunk = 8, kSide = ShallowLaunch::kSide;

// The stride of the source's pixels, or 0 unless they are evenly spaced.
i64 pixel_stride_of(const ConvolutionProblem& problem) {
  const ConvolutionArgs& args = problem.args;
  const i64* const strides = problem.source(args).strides;
  i64 stride = 0, pixels = 1;
  for (const int axis : {4, 3, 2, 0}) {
    const int size = axis == 0 ? args.batch : args.axis[axis - 2].input;
    if (size == 1) continue;
    if (pixels == 1) stride = strides[axis];
    if (strides[axis] != __int128(stride) * pixels) return 0;
    pixels *= size;
  }
  return pixels == 1 ? kChunk : stride;
}

bool is_shallow(const ConvolutionProblem& problem) {
  const ConvolutionArgs& args = problem.args;
  const ConvolutionTensor& source = problem.source(args);
  const bool has_types = (source.type == DataType::HALF || source.type == DataType::BFLOAT16) &&
                         args.w.type == source.type && problem.accumulator_type == DataType::FLOAT;
  const bool has_chunks = source.strides[1] == 1 && args.w.strides[1] == 1 &&
                          pixel_stride_of(problem) != 0 && problem.result_channels() % kChunk == 0;
  const int most_depth =
      problem.result_channels() <= kNarrowColumns ? kMostDepthIfNarrow : kMostDepth;
  return !problem.is_filter_gradient() && has_types && has_chunks && args.groups == 1 &&
         std::ranges::all_of(args.axis, &ConvolutionAxis::is_pointwise) &&
         problem.source_channels() <= most_depth &&
         i64(args.batch) * args.input_positions() <= kMaxConvolutionSize;
}

class ShallowStep final : public GemmStep {
 public:
  ShallowStep(const ConvolutionProblem& problem, const Work& work)
      : GemmStep(work.target, DataType::FLOAT), problem_(problem) {
    epilogue_ = work.fusion->over(problem.spatial_axes({0}), {1});
    unbound_.pixel_stride = pixel_stride_of(problem);
    unbound_.filter_stride = problem.args.w.strides[0];
    unbound_.pixels = problem.args.batch * problem.args.input_positions();
    unbound_.depth = problem.source_channels();
    unbound_.columns = problem.result_channels();

    const int depth = std::max<int>(std::bit_ceil(u32(unbound_.depth)), kSide);
    const int columns = depth <= kMostDepth ? 256 : kNarrowColumns;
    const int bytes = (2 * ShallowLaunch::kTilePixels + columns) * (depth + kChunk) * sizeof(u16);
    const bool is_long = share_tiles(columns);
    ConfigText config;
    config.set("type", problem.args.w.type).set("is_data_gradient", problem.is_data_gradient());
    config.set("most_depth", depth).set("most_columns", columns).set("shared_bytes", bytes);
    config.set("depth", 4).set("width", kChunk).set("across", true);
    describe_across(config, &epilogue_, kChunk);
    use_kernel("convolution/shallow", config, ShallowLaunch::kThreads,
               is_long ? evenly_spread(bytes, blocks_for(unbound_, 1), target_) : bytes);
  }

  void run(const Invocation& invocation) const override {
    const ConvolutionArgs bound = problem_.bind(invocation);
    ShallowLaunch argument = unbound_;
    argument.source = static_cast<const u16*>(problem_.source(bound).data);
    argument.weights = static_cast<const u16*>(bound.w.data);
    bind(argument, invocation, argument.source, argument.weights);
    argument.aligned &=
        (argument.pixel_stride | argument.filter_stride | argument.depth) % kChunk == 0;
    argument.has_aligned_results = is_aligned(argument.epilogue, kChunk);
    launch(argument, blocks_for(argument, 1), invocation.stream);
  }

 private:
  // One wave of blocks. With few tiles they take fewer columns. True if each takes several tiles.
  bool share_tiles(int most_columns) {
    const int tiles = ceil_div(unbound_.pixels, ShallowLaunch::kTilePixels);
    const int wave = 2 * target_.multiprocessors;
    const int across = std::max(ceil_div(unbound_.columns, most_columns), wave / tiles);
    unbound_.block_columns = round_up(ceil_div(unbound_.columns, across), kSide);
    unbound_.column_tiles = ceil_div(unbound_.columns, unbound_.block_columns);
    const int each = ceil_div(tiles, std::max<int>(1, wave / unbound_.column_tiles));
    unbound_.row_tiles = ceil_div(tiles, each);
    return each > 1;
  }

  const ConvolutionProblem problem_;
  ShallowLaunch unbound_{};
};

}  // namespace

std::unique_ptr<Step> try_shallow(const ConvolutionProblem& problem, const Work& work) {
  const bool has_room = work.target.shared_bytes > 128 << 10;
  if (work.target.platform != Platform::cuda || !has_room || !is_shallow(problem)) return nullptr;
  return std::make_unique<ShallowStep>(problem, work);
}

}  // namespace hipdnn::gpu
