// A 3 x 3 convolution of stride 1, or its data gradient, by Winograd's F(2 x 2, 3 x 3): a tile of
// 2 x 2 outputs takes 16 multiplications for each pair of channels, in place of 36. Along each
// axis, for four inputs d and three taps g:
//
//   v = (d0 - d2, d1 + d2, d2 - d1, d1 - d3)
//   u = (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2)
//   m = u v, summed over the channels
//   y = (m0 + m1 + m2, m1 - m2 - m3)
//
// So there are 16 GEMMs of tiles x channels times channels x outputs, one for each point.
//
// It runs only under the knob `approximate`. Every input of a window meets every tap, and the
// unwanted terms cancel only up to rounding. So a large input under a small weight costs accuracy,
// and an infinity may come out as NaN. Bounding that error needs the direct sum's own work.
#pragma once

#include "cpu/convolution/convolution.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

constexpr int kPoints = 16, kTaps = 9;
// The channels of the filter that a task transforms, and those that a GEMM sums at once.
constexpr int kFilterChannels = 64, kGemmChannels = 128;

// Applies transform(in, out), from kIn vectors to kOut, along both axes of a square.
template <int kIn, int kOut, class Read, class Transform, class Write>
HIPDNN_INLINE void transform_square(const Read& read, const Transform& transform,
                                    const Write& write) {
  using V = Vector<float>;
  V halfway[kOut][kIn], in[kIn], out[kOut];
  HIPDNN_UNROLL
  for (int row = 0; row < kIn; ++row) {
    HIPDNN_UNROLL
    for (int column = 0; column < kIn; ++column) in[column] = read(row, column);
    transform(in, out);
    HIPDNN_UNROLL
    for (int column = 0; column < kOut; ++column) halfway[column][row] = out[column];
  }
  HIPDNN_UNROLL
  for (int column = 0; column < kOut; ++column) {
    transform(halfway[column], out);
    HIPDNN_UNROLL
    for (int row = 0; row < kOut; ++row) write(row, column, out[row]);
  }
}

// The transformed filter: for each group and panel, [point, channel] x the panel's outputs.
struct WinogradFilter {
  int channels, panels, width;
  float* data;

  WinogradFilter(Arena& arena, const WinogradJob& job)
      : channels(int(job.shape.depth / kTaps)),
        panels(ceil_div(job.shape.columns, job.tiling.panel_columns)),
        width(job.tiling.panel_columns),
        data(arena.array<float>(job.shape.gemms * panels * kPoints * channels * width)) {}

  Matrix<float> at(i64 group, i64 panel, int point) const {
    return {data + ((group * panels + panel) * kPoints + point) * channels * width, width};
  }
};

struct WinogradScratch {
  int point_stride;       // in a row of `inputs`
  Matrix<float> taps;     // terms x outputs, for the filter's transform
  Matrix<float> window;   // pixels x channels, with the padding
  Matrix<float> inputs;   // tiles x [point, channel]
  Matrix<float> points;   // tiles x [point, output]
  Matrix<float> outputs;  // pixels x outputs
  Matrix<float> staging;

  WinogradScratch(Arena& arena, const WinogradJob& job) {
    const int channels = int(job.shape.depth / kTaps), width = job.tiling.panel_columns;
    const int tiles = job.tile_lines * job.line_tiles;
    // A line of tiles needs two more lines of pixels at the top of each image.
    const int window_pixels = 4 * job.tile_lines * (2 * job.line_tiles + 2);
    point_stride = round_up(channels, kLanes<float>) + kLanes<float>;
    taps = arena.matrix<float>(kTaps * kFilterChannels, width + kLanes<float>);
    window = arena.matrix<float>(window_pixels, channels + kLanes<float>);
    inputs = arena.matrix<float>(tiles, kPoints * point_stride);
    points = arena.matrix<float>(tiles, kPoints * width);
    outputs = arena.matrix<float>(4 * tiles + 1, width);
    staging = arena.matrix<float>(kGemvRows,
                                  greater(window_pixels, kTaps * kFilterChannels) + kLanes<float>);
  }
};

using WinogradWorkspace = Workspace<WinogradFilter, WinogradScratch, WinogradJob, KeepSubnormals>;

inline void transform_filter(const ConvolutionGemm<float>& problem, const WinogradFilter& filter,
                             int panel, Span channels, const WinogradScratch& scratch) {
  const Span outputs = block_of(panel, filter.width, problem.direction.outputs);
  const bool channels_last = problem.job.layout.source_channels_last;
  if (channels_last) {
    for (int tap = 0; tap < kTaps; ++tap) {
      problem.b.read_rows(scratch.taps.from(tap * channels.count),
                          {tap * filter.channels + channels.first, channels.count}, outputs,
                          scratch.staging);
    }
  } else {
    problem.b.read_rows(scratch.taps, {channels.first * kTaps, channels.count * kTaps}, outputs,
                        scratch.staging);
  }

  // With a dilation of -1, the last tap meets the first pixel.
  const auto tap_at = [&](int axis, int i) {
    return problem.geometry.along[axis].dilation < 0 ? 2 - i : i;
  };
  for (int c = 0; c < channels.count; ++c) {
    for (int k = 0; k < outputs.count; k += kLanes<float>) {
      transform_square<3, 4>(
          [&](int row, int column) {
            const int tap = tap_at(1, row) * 3 + tap_at(2, column);
            return load(scratch.taps[channels_last ? tap * channels.count + c : c * kTaps + tap] +
                        k);
          },
          [](const auto& g, auto& u) {
            const auto ends = (g[0] + g[2]) * 0.5f;
            u[0] = g[0], u[1] = ends + g[1] * 0.5f, u[2] = ends - g[1] * 0.5f, u[3] = g[2];
          },
          [&](int row, int column, auto u) {
            store(filter.at(problem.group, panel, row * 4 + column)[channels.first + c] + k, u);
          });
    }
  }
}

// Some lines of tiles, which are numbered through the whole batch, and the same tiles of each.
class WinogradBlock {
 public:
  WinogradBlock(const ConvolutionGemm<float>& problem, Span lines, Span tiles,
                const WinogradScratch& scratch)
      : problem_(problem),
        scratch_(scratch),
        lines_(lines),
        tiles_(tiles),
        height_(problem.geometry.along[1].positions),
        image_lines_(ceil_div(height_, 2)),
        width_(
            lesser(2 * tiles.count, problem.geometry.along[2].positions - 2 * int(tiles.first))) {}

  void transform_inputs() const {
    const int channels = problem_.direction.inputs, width = 2 * tiles_.count + 2;
    Geometry padded = problem_.geometry;
    for (AxisGeometry& along : padded.along) {
      along.origin = lesser(along.origin, along.source(0, along.taps - 1));
      along.taps = 1;
    }
    padded.along[1].positions = 2 * image_lines_ + 2;
    padded.along[2].positions = width;
    padded.along[2].origin += 2 * int(tiles_.first);
    const auto top_of = [&](int line) {
      return 2 * (lines_.first + line + (lines_.first + line) / image_lines_) * width;
    };
    const ConvolutionTensor& source = problem_.direction.source;
    Im2col<float>(source, i64(problem_.group) * channels * source.strides[1], channels,
                  problem_.job.layout.source_channels_last, padded)
        .read_rows(scratch_.window,
                   {top_of(0), int(top_of(lines_.count - 1) - top_of(0)) + 4 * width},
                   {0, channels}, scratch_.staging);

    const int point_stride = scratch_.point_stride;
    for_each_tile([&](int index, int line, int tile) {
      const Matrix<float> from = scratch_.window.from(top_of(line) - top_of(0) + 2 * tile);
      float* const to = scratch_.inputs[index];
      for (int c = 0; c < channels; c += kLanes<float>) {
        transform_square<4, 4>(
            [=](int row, int column) { return load(from[row * width + column] + c); },
            [](const auto& d, auto& v) {
              v[0] = d[0] - d[2], v[1] = d[1] + d[2], v[2] = d[2] - d[1], v[3] = d[1] - d[3];
            },
            [=](int row, int column, auto v) {
              store(to + (row * 4 + column) * point_stride + c, v);
            });
      }
    });
  }

  void multiply(const WinogradFilter& filter, int panel, int outputs) const {
    for (int point = 0; point < kPoints; ++point) {
      for (int c = 0; c < filter.channels; c += kGemmChannels) {
        gemm({lines_.count * tiles_.count, outputs, lesser(kGemmChannels, filter.channels - c)},
             plain(scratch_.inputs.from(0, point * scratch_.point_stride + c)),
             filter.at(problem_.group, panel, point).from(c),
             scratch_.points.from(0, point * filter.width),
             c == 0 ? Output::kOverwrite : Output::kAccumulate);
      }
    }
  }

  void store_outputs(Span outputs, int panel_width) const {
    const auto top_of = [&](int line) {
      const i64 index = lines_.first + line;
      return (index / image_lines_ * height_ + index % image_lines_ * 2) * width_;
    };
    const i64 first = top_of(0);
    const int pixels = int(top_of(lines_.count) - first);
    for_each_tile([&](int index, int line, int tile) {
      // What an image of odd size lacks goes to a spare pixel.
      const int top = int(top_of(line) - first),
                has_second_row = top_of(line + 1) - first > top + width_;
      float* to[2][2];
      for (int i = 0; i < 4; ++i) {
        const int row = i / 2, column = 2 * tile + i % 2;
        to[row][i % 2] =
            scratch_.outputs[row <= has_second_row && column < width_ ? top + row * width_ + column
                                                                      : pixels];
      }
      const float* const from = scratch_.points[index];
      for (int k = 0; k < outputs.count; k += kLanes<float>) {
        transform_square<4, 2>(
            [=](int row, int column) { return load(from + (row * 4 + column) * panel_width + k); },
            [](const auto& m, auto& y) { y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] - m[3]; },
            [&](int row, int column, auto y) { store(to[row][column] + k, y); });
      }
    });

    Geometry own = problem_.geometry;
    own.along[2].first = 2 * int(tiles_.first);
    own.along[2].positions = width_;
    outputs.first += problem_.group * problem_.direction.outputs;
    PixelWriter<float>(problem_.job, own)
        .store({first, pixels}, outputs, 1, scratch_.outputs, scratch_.staging);
  }

 private:
  template <class Visit>
  HIPDNN_INLINE void for_each_tile(const Visit& visit) const {
    for (int line = 0; line < lines_.count; ++line) {
      for (int tile = 0; tile < tiles_.count; ++tile) visit(line * tiles_.count + tile, line, tile);
    }
  }

  const ConvolutionGemm<float>& problem_;
  const WinogradScratch& scratch_;
  const Span lines_, tiles_;
  const int height_, image_lines_;  // of the result, in pixels and in tiles
  const int width_;                 // of the block, in pixels
};

inline void run_winograd(const WinogradJob& job, std::byte* memory) {
  const WinogradWorkspace workspace(job, memory);
  const WinogradFilter& filter = workspace.shared;
  const i64 groups = job.shape.gemms, channel_blocks = ceil_div(filter.channels, kFilterChannels);
  workspace.run(groups * filter.panels * channel_blocks, [&](i64 task, int,
                                                             const WinogradScratch& scratch) {
    const Span channels = block_of(take(task, channel_blocks), kFilterChannels, filter.channels);
    const int panel = int(take(task, filter.panels));
    transform_filter({job, task}, filter, panel, channels, scratch);
  });

  const Geometry geometry = Geometry::of(job.args, job.pass, 0);
  const i64 lines = i64(job.args.batch) * ceil_div(geometry.along[1].positions, 2);
  const int tiles = ceil_div(geometry.along[2].positions, 2),
            task_panels = job.tiling.block_columns / filter.width;
  const i64 line_blocks = ceil_div<i64>(lines, job.tile_lines),
            tile_blocks = ceil_div(tiles, job.line_tiles);
  const i64 panel_blocks = ceil_div(filter.panels, task_panels);
  workspace.run(
      groups * panel_blocks * line_blocks * tile_blocks,
      [&](i64 task, int, const WinogradScratch& scratch) {
        const Span own_tiles = block_of(take(task, tile_blocks), job.line_tiles, tiles);
        const Span own_lines = block_of(take(task, line_blocks), job.tile_lines, lines);
        const Span panels = block_of(take(task, panel_blocks), task_panels, filter.panels);
        const ConvolutionGemm<float> problem(job, task);
        const WinogradBlock block(problem, own_lines, own_tiles, scratch);
        block.transform_inputs();
        for (int panel = int(panels.first); panel < panels.first + panels.count; ++panel) {
          const Span outputs = block_of(panel, filter.width, job.shape.columns);
          block.multiply(filter, panel, outputs.count);
          block.store_outputs(outputs, filter.width);
        }
      });
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
