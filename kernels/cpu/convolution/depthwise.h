// Convolution with so few channels in each group that a GEMM would leave its vectors empty. Here
// each lane is a group.
//
// A tile is a few lines of positions, for a block of groups. The window of the source that it reads
// is first copied to scratch memory, groups innermost and padding included. Every term of the
// filter is then a fixed distance from a position's corner, whatever the layout, type or geometry.
// A source that already has that order is read where it lies, and the terms in its padding left
// out. The usual filters slide along each line: see sliding_line.h.
#pragma once

#include "cpu/convolution/im2col.h"
#include "cpu/convolution/narrow_groups.h"
#include "cpu/convolution/sliding_line.h"
#include "cpu/gemm/gemm.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Their accumulators are in registers together. A short strip takes several vectors of groups.
constexpr int kStripPixels = 8, kShortStripPixels = 3;
// With channels last, so many pixels at a time change between their order and that of the lanes.
constexpr int kDensePixels = 16;

template <class T>
struct DepthwiseShared {
  // [output, input, tap] x group: the filter, or its gradient's partial sums for each split.
  Matrix<T> filter;
  int filter_rows;

  DepthwiseShared(Arena& arena, const DepthwiseJob& job) {
    filter_rows = job.args.filters * job.args.channels * job.args.taps();
    filter = arena.matrix<T>(i64(job.tiling.splits) * filter_rows, job.args.groups);
  }
};

template <class T>
struct DepthwiseScratch {
  Matrix<T> window;  // [input, pixel] x group
  Matrix<T> tile;    // [output, pixel] x group, of the result or of y's gradient
  Matrix<T> dense;   // a few pixels x [group, channel]
  Matrix<T> staging;
  Term *terms, *tap_lines;

  DepthwiseScratch(Arena& arena, const DepthwiseJob& job) {
    const DepthwiseTiling& tiling = job.tiling;
    const Direction direction(job.args, job.pass);
    const int inputs = direction.inputs, channels = greater(inputs, direction.outputs),
              pixels = (tiling.in_place ? 1 : tiling.height) * tiling.width;
    window = arena.matrix<T>(inputs * tiling.window_pixels, tiling.block_groups);
    tile = arena.matrix<T>(direction.outputs * pixels, tiling.block_groups);
    dense = arena.matrix<T>(channels > 1 ? kDensePixels : 0,
                            tiling.block_groups * channels + kLanes<T>);
    staging = arena.matrix<T>(
        kLanes<T>, greater(greater(tiling.window_pixels, pixels), job.args.taps()) + kLanes<T>);
    terms = arena.array<Term>(inputs * job.args.taps());
    tap_lines = arena.array<Term>(inputs * job.args.taps());
  }
};

template <class T>
using DepthwiseWorkspace =
    Workspace<DepthwiseShared<T>, DepthwiseScratch<T>, DepthwiseJob, KeepSubnormals>;

// Writes a box of a tensor, which may reach outside it, as [channel, pixel] x group. Each group has
// `channels`.
template <class T>
void read_box(Matrix<T> to, ConvolutionTensor tensor, i64 batch, Span groups, int channels,
              const Geometry& box, const DepthwiseScratch<T>& scratch) {
  const i64 channel_stride = tensor.strides[1];
  const i64 offset = batch * tensor.strides[0] + groups.first * channels * channel_stride;
  const bool channels_last = has_channels_last(tensor);
  const Span pixels{0, box.positions()};
  if (channels_last && can_shuffle(channels)) {
    const Im2col<T> source(tensor, offset, groups.count * channels, true, box);
    for (int first = 0; first < pixels.count; first += kDensePixels) {
      const Span some = pixels.part(first, kDensePixels);
      source.read(scratch.dense, some, {0, groups.count * channels});
      for (int p = 0; p < some.count; ++p) {
        shuffle_pixel<Shuffle::kToRows>(Matrix<T>{to[first + p], pixels.count * to.stride},
                                        scratch.dense[p], groups.count, channels);
      }
    }
    return;
  }
  tensor.strides[1] *= channels;
  for (int c = 0; c < channels; ++c) {
    Im2col<T>(tensor, offset + c * channel_stride, groups.count, channels_last, box)
        .read_rows(to.from(c * pixels.count), pixels, {0, groups.count}, scratch.staging);
  }
}

HIPDNN_INLINE AxisGeometry box_side(int first, int count, int extent) {
  return {.positions = count, .taps = 1, .origin = first, .stride = 1, .extent = extent};
}

template <class T>
class DepthwiseTile {
 public:
  // Of each batch entry and phase. The first phase has the most positions.
  static i64 count(const DepthwiseJob& job) {
    const auto [depth, height, width] = Geometry::of(job.args, job.pass, 0).along;
    return i64(depth.positions) * ceil_div(height.positions, job.tiling.height) *
           ceil_div(width.positions, job.tiling.width);
  }

  // Tiles are numbered by batch entry, then by position, and then by phase.
  DepthwiseTile(const DepthwiseJob& job, const DepthwiseScratch<T>& scratch, i64 index, Span groups)
      : job_(job), scratch_(scratch), direction_(job.args, job.pass), groups_(groups) {
    geometry_ = Geometry::of(job.args, job.pass, int(take(index, direction_.phases)));
    const Geometry largest = Geometry::of(job.args, job.pass, 0);
    const int sides[kSpatialAxes] = {1, job.tiling.height, job.tiling.width};
    for (int a = kSpatialAxes - 1; a >= 0; --a) {
      const i64 block = take(index, ceil_div(largest.along[a].positions, sides[a]));
      positions_[a] = block_of(block, sides[a], geometry_.along[a].positions);
    }
    batch_ = index;
  }

  void compute(Matrix<T> filter) {
    const auto& [depth, height, width] = positions_;
    if (depth.count == 0 || height.count == 0 || width.count == 0) return;
    const bool in_place = job_.tiling.in_place;
    if (!in_place) read_window();
    const PixelWriter<T> writer(job_, geometry_);
    // From a window, the last vector runs on past the groups.
    const bool may_write_result =
        direction_.outputs == 1 && (in_place || groups_.count % kLanes<T> == 0);
    const int line_pixels = geometry_.along[2].positions;
    const int lines_together = width.count == line_pixels && !in_place ? height.count : 1;
    const i64 first_line =
        (batch_ * geometry_.along[0].positions + depth.first) * geometry_.along[1].positions +
        height.first;
    const int pixels = lines_together * width.count;
    for (int h = 0; h < height.count; h += lines_together) {
      const Span done{(first_line + h) * line_pixels + width.first, pixels};
      if (may_write_result && in_place && slide_to_codes(writer, done, h, filter)) continue;
      const Matrix<T> result = may_write_result ? writer.in_place(done, groups_) : Matrix<T>{};
      for (int output = 0; output < direction_.outputs; ++output) {
        const Matrix<T> to = result.data ? result : scratch_.tile.from(output * pixels);
        const Matrix<T> weights =
            filter.from(output * direction_.inputs * job_.args.taps(), groups_.first);
        in_place ? compute_in_place(to, h, weights)
                 : compute_from_window(to, {h, lines_together}, weights);
      }
      if (!result.data) store_tile(writer, done);
    }
  }

  void add_filter_gradient(Matrix<T> sums) {
    if constexpr (kMaySlide) {
      if (job_.tiling.in_place) return add_in_place(sums.from(0, groups_.first));
    }
    read_window();
    const ConvolutionArgs& args = job_.args;
    Geometry box;
    for (int a = 0; a < kSpatialAxes; ++a)
      box.along[a] = box_side(int(positions_[a].first), positions_[a].count, args.axis[a].output);
    read_box(scratch_.tile, args.y, batch_, groups_, args.filters, box, scratch_);
    for (int output = 0; output < args.filters; ++output) {
      add_terms<kStripPixels + 1>(sums.from(output * term_count_, groups_.first),
                                  scratch_.tile.from(output * box.positions()), scratch_.terms,
                                  term_count_);
    }
  }

 private:
  static constexpr bool kMaySlide = std::is_same_v<T, float>;

  bool slides(DataType type) const { return can_slide(job_.args.axis[2], job_.pass, type); }

  // Line h of the positions, over the source where it lies.
  SlidingLine line_in_place(int h) {
    list_terms({int(positions_[0].first), int(positions_[1].first) + h}, true);
    const ConvolutionTensor& source = direction_.source;
    const TensorBlock image{source.data, source.type, batch_ * source.strides[0] + groups_.first,
                            source.strides[3], source.strides[4]};
    return {image, geometry_.along[2], positions_[2], groups_.count, scratch_.terms, term_count_};
  }

  // The same over the window. It leaves out the lines of taps that meet only padding.
  SlidingLine line_in_window(int h) const {
    const AxisGeometry &height = geometry_.along[1], &width = geometry_.along[2];
    int count = 0;
    for (int first = 0, line = 0; first < term_count_; first += width.taps) {
      if (height.contains(height.source(int(positions_[1].first) + h, line)))
        scratch_.tap_lines[count++] = scratch_.terms[first];
      if (++line == height.taps) line = 0;
    }
    const i64 stride = scratch_.window.stride,
              offset = -width.source(int(positions_[2].first), 0) * stride;
    return {{corners(h).data, DataType::FLOAT, offset, 0, stride},
            width,
            positions_[2],
            round_up(groups_.count, kLanes<T>),
            scratch_.tap_lines,
            count};
  }

  // Line h, in place. Returns false unless the source has 16 bits, and the result is stored
  // likewise.
  bool slide_to_codes(const PixelWriter<T>& writer, Span pixels, int h, Matrix<T> filter) {
    if constexpr (kMaySlide) {
      const DataType type = direction_.source.type;
      if (!has_16_bits(type)) return false;
      const Matrix<u16> codes = writer.template in_place<u16>(pixels, groups_, type);
      if (codes.data) line_in_place(h).compute({}, codes, filter.from(0, groups_.first));
      return codes.data;
    }
    return false;
  }

  // The tile's sums join the others last, which keeps long sums accurate.
  void add_in_place(Matrix<T> sums) {
    const ConvolutionTensor& y = job_.args.y;
    const Matrix<T> own = scratch_.window;
    const int taps = job_.args.taps(), rest = groups_.count % kLanes<T>,
              whole = groups_.count - rest;
    zero_block(own, taps, groups_.count);
    for (int h = 0; h < positions_[1].count; ++h) {
      const i64 offset = batch_ * y.strides[0] + groups_.first +
                         positions_[0].first * y.strides[2] +
                         (positions_[1].first + h) * y.strides[3];
      line_in_place(h).add_filter_gradient(own, {y.data, y.type, offset, 0, y.strides[4]});
    }
    for (int tap = 0; tap < taps; ++tap) {
      add_row(sums[tap], own[tap], whole);
      for (int g = whole; g < groups_.count; ++g) sums[tap][g] += own[tap][g + kLanes<T> - rest];
    }
  }

  void store_tile(const PixelWriter<T>& writer, Span pixels) const {
    const int outputs = direction_.outputs;
    const Matrix<T> tile = scratch_.tile;
    if (!can_shuffle(outputs) || !job_.layout.result_channels_last) {
      for (int output = 0; output < outputs; ++output) {
        writer.store(pixels, {groups_.first * outputs + output, groups_.count}, outputs,
                     tile.from(output * pixels.count), scratch_.staging);
      }
      return;
    }
    for (int first = 0; first < pixels.count; first += kDensePixels) {
      const Span some = pixels.part(first, kDensePixels);
      for (int p = 0; p < some.count; ++p) {
        shuffle_pixel<Shuffle::kToPixel>(Matrix<T>{tile[first + p], pixels.count * tile.stride},
                                         scratch_.dense[p], groups_.count, outputs);
      }
      writer.store(some, {groups_.first * outputs, groups_.count * outputs}, 1, scratch_.dense,
                   scratch_.staging);
    }
  }

  void compute_from_window(Matrix<T> to, Span lines, Matrix<T> weights) const {
    const int width = positions_[2].count;
    for (int h = int(lines.first); h < lines.first + lines.count; ++h, to = to.from(width)) {
      if constexpr (kMaySlide) {
        if (slides(DataType::FLOAT)) {
          line_in_window(h).compute(to, {}, weights);
          continue;
        }
      }
      compute_line<kStripPixels>(to, corners(h), weights, width);
    }
  }

  // Line h. Positions that meet the same taps go together.
  void compute_in_place(Matrix<T> line, int h, Matrix<T> weights) {
    const AxisGeometry& width = geometry_.along[2];
    if constexpr (kMaySlide) {
      if (slides(direction_.source.type)) return line_in_place(h).compute(line, {}, weights);
    }
    const i64* const strides = direction_.source.strides;
    T* const source = static_cast<T*>(const_cast<void*>(direction_.source.data));
    const int first = int(positions_[2].first);
    for (int p = 0, count; p < positions_[2].count; p += count) {
      count = positions_[2].count - p;
      for (int tap = 0; tap < width.taps; ++tap) {
        const Span inside = positions_inside(width, tap, first + p, count);
        if (inside.count > 0) count = inside.first > 0 ? int(inside.first) : inside.count;
      }
      list_terms({int(positions_[0].first), int(positions_[1].first) + h, first + p});
      const Matrix<T> to = line.from(p);
      const Matrix<T> from{source + batch_ * strides[0] + groups_.first, width.stride * strides[4]};
      // With a stride, a long strip would read more runs of memory than the hardware follows.
      width.stride == 1 ? compute_line<kStripPixels>(to, from, weights, count)
                        : compute_line<kShortStripPixels>(to, from, weights, count);
    }
  }

  // Those of a position that lie inside the source, with offsets from the start of the image.
  // `by_lines` gives a term for each line of taps instead: its first tap, at the line's start.
  void list_terms(const int (&position)[kSpatialAxes], bool by_lines = false) {
    term_count_ = 0;
    const auto for_each_tap = [&](int a, Term outer, const auto& visit) {
      const AxisGeometry& along = geometry_.along[a];
      for (int tap = 0; tap < along.taps; ++tap) {
        const int at = along.source(position[a], tap);
        if (!along.contains(at)) continue;
        visit(Term{
            outer.window_offset + at * direction_.source.strides[2 + a],
            outer.filter_row * job_.args.axis[a].filter + along.first_tap + tap * along.tap_step});
      }
    };
    for_each_tap(0, {}, [&](Term plane) {
      for_each_tap(1, plane, [&](Term line) {
        const auto add = [&](Term term) { scratch_.terms[term_count_++] = term; };
        by_lines ? add({line.window_offset, line.filter_row * job_.args.axis[2].filter})
                 : for_each_tap(2, line, add);
      });
    });
  }

  // Fills the window, and lists the terms.
  void read_window() {
    term_count_ = 0;
    if (geometry_.taps() == 0) return;
    int lowest[kSpatialAxes];  // the tap that lies first in the source
    for (int a = 0; a < kSpatialAxes; ++a) {
      const AxisGeometry& along = geometry_.along[a];
      lowest[a] = along.dilation < 0 ? along.taps - 1 : 0;
      const int first = along.source(int(positions_[a].first), lowest[a]);
      const int last = along.source(int(positions_[a].first) + positions_[a].count - 1,
                                    along.taps - 1 - lowest[a]);
      window_.along[a] = box_side(first, last - first + 1, along.extent);
    }
    read_box(scratch_.window, direction_.source, batch_, groups_, direction_.inputs, window_,
             scratch_);
    for (int input = 0; input < direction_.inputs; ++input) {
      for (int tap = 0; tap < geometry_.taps(); ++tap) {
        const int width = geometry_.along[2].taps, height = geometry_.along[1].taps;
        const int tap_at[kSpatialAxes] = {tap / width / height, tap / width % height, tap % width};
        int pixel = input, filter_row = input;
        for (int a = 0; a < kSpatialAxes; ++a) {
          const AxisGeometry& along = geometry_.along[a];
          pixel = pixel * window_.along[a].positions + (tap_at[a] - lowest[a]) * along.dilation;
          filter_row =
              filter_row * job_.args.axis[a].filter + along.first_tap + tap_at[a] * along.tap_step;
        }
        scratch_.terms[term_count_++] = {pixel * scratch_.window.stride, filter_row};
      }
    }
  }

  // A row for the corner of each position in line h.
  Matrix<T> corners(int h) const {
    return {scratch_.window[i64(h) * geometry_.along[1].stride * window_.along[2].positions],
            scratch_.window.stride * geometry_.along[2].stride};
  }

  template <int kPixels>
  void compute_line(Matrix<T> to, Matrix<T> from, Matrix<T> weights, int pixels) const {
    constexpr int kVectors = lesser(ceil_div(kStripPixels, kPixels), 4);
    for (; pixels >= kPixels; pixels -= kPixels, to = to.from(kPixels), from = from.from(kPixels))
      compute_strip<kPixels, kVectors>(to, from, weights, 0);
    if constexpr (kPixels > 1)
      compute_line<lesser(kPixels - 1, kShortStripPixels)>(to, from, weights, pixels);
  }

  // From group g on.
  template <int kPixels, int kVectors>
  void compute_strip(Matrix<T> to, Matrix<T> from, Matrix<T> weights, int g) const {
    const Term* const terms = scratch_.terms;
    const int term_count = term_count_, groups = groups_.count;
    for (; g + (kVectors - 1) * kLanes<T> < groups; g += kVectors * kLanes<T>) {
      Vector<T> accumulators[kPixels][kVectors] = {};
      for (int t = 0; t < term_count; ++t) {
        const Matrix<T> values = from.from(0, terms[t].window_offset + g);
        HIPDNN_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Vector<T> weight = load(weights[terms[t].filter_row] + g + v * kLanes<T>);
          HIPDNN_UNROLL
          for (int p = 0; p < kPixels; ++p)
            accumulators[p][v] += load(values[p] + v * kLanes<T>) * weight;
        }
      }
      store_accumulators(to.from(0, g), accumulators, Output::kOverwrite);
    }
    if constexpr (kVectors > 1) compute_strip<kPixels, 1>(to, from, weights, g);
  }

  // Adds the tile's contribution to the sums of `count` terms, kTerms at a time.
  template <int kTerms>
  void add_terms(Matrix<T> sums, Matrix<T> dy, const Term* terms, int count) const {
    const int height = positions_[1].count, width = positions_[2].count;
    for (; count >= kTerms; count -= kTerms, terms += kTerms) {
      for (int g = 0; g < groups_.count; g += kLanes<T>) {
        Vector<T> accumulators[kTerms] = {};
        for (int h = 0; h < height; ++h) {
          const Matrix<T> values = corners(h).from(0, g), gradients = dy.from(h * width, g);
          for (int p = 0; p < width; ++p) {
            const Vector<T> gradient = load(gradients[p]);
            HIPDNN_UNROLL
            for (int t = 0; t < kTerms; ++t)
              accumulators[t] += load(values[p] + terms[t].window_offset) * gradient;
          }
        }
        HIPDNN_UNROLL
        for (int t = 0; t < kTerms; ++t) {
          T* const to = sums[terms[t].filter_row] + g;
          store(to, load(to) + accumulators[t]);
        }
      }
    }
    if constexpr (kTerms > 1) add_terms<kTerms / 2>(sums, dy, terms, count);
  }

  const DepthwiseJob& job_;
  const DepthwiseScratch<T>& scratch_;
  const Direction direction_;
  const Span groups_;
  Geometry geometry_, window_{};
  i64 batch_;
  Span positions_[kSpatialAxes];
  int term_count_;
};

template <class T>
void run_depthwise(const DepthwiseJob& job, std::byte* memory) {
  const DepthwiseWorkspace<T> workspace(job, memory);
  const ConvolutionArgs& args = job.args;
  const Direction direction(args, job.pass);
  const Matrix<T> filter = workspace.shared.filter;

  NestedAxes taps;
  for (int a = 0; a < kSpatialAxes; ++a) taps.append(args.axis[a].filter, args.w.strides[2 + a]);
  workspace.run(args.filters * args.channels,
                [&](i64 pair, int, const DepthwiseScratch<T>& scratch) {
                  const i64 offset = pair / direction.inputs * direction.output_stride +
                                     pair % direction.inputs * direction.input_stride;
                  StridedOperand<T>(args.w.data, args.w.type, offset, taps,
                                    {args.groups, args.filters * args.w.strides[0]})
                      .read_rows(filter.from(pair * args.taps()), {0, args.taps()},
                                 {0, args.groups}, scratch.staging);
                });

  const i64 tiles = args.batch * DepthwiseTile<T>::count(job) * direction.phases;
  const int blocks = ceil_div(args.groups, job.tiling.block_groups);
  workspace.run(tiles * blocks, [&](i64 task, int, const DepthwiseScratch<T>& scratch) {
    const Span groups = block_of(take(task, blocks), job.tiling.block_groups, args.groups);
    DepthwiseTile<T>(job, scratch, task, groups).compute(filter);
  });
}

template <class T>
void run_depthwise_filter_gradient(const DepthwiseJob& job, std::byte* memory) {
  const DepthwiseWorkspace<T> workspace(job, memory);
  const ConvolutionArgs& args = job.args;
  const Matrix<T> sums = workspace.shared.filter;
  const int rows = workspace.shared.filter_rows, splits = job.tiling.splits;
  const i64 tiles = args.batch * DepthwiseTile<T>::count(job), share = ceil_div<i64>(tiles, splits);
  const int blocks = ceil_div(args.groups, job.tiling.block_groups);

  workspace.run(i64(blocks) * splits, [&](i64 task, int, const DepthwiseScratch<T>& scratch) {
    const Span groups = block_of(take(task, blocks), job.tiling.block_groups, args.groups);
    const Matrix<T> own = sums.from(task * rows);
    zero_block(own.from(0, groups.first), rows, groups.count);
    for (i64 tile = task * share; tile < lesser(tiles, (task + 1) * share); ++tile)
      DepthwiseTile<T>(job, scratch, tile, groups).add_filter_gradient(own);
  });

  for (i64 row = rows; row < i64(splits) * rows; ++row)
    add_row(sums[row % rows], sums[row], args.groups);
  const int terms = rows / args.filters;
  for (int output = 0; output < args.filters; ++output) {
    store_result(job.result, {0, output, terms, args.groups, 1, args.filters}, sums[output * terms],
                 sums.stride);
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
