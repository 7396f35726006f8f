// Convolution in float whose groups are thin: each has a few times kThinChannels inputs and
// outputs. A GEMM for each group would read a sliver of every pixel, and might leave half of a
// vector empty. Here a tile is a few lines of positions for several groups. It copies its window of
// the source once, for all taps and phases, and hands whole lines to the epilogue.
#pragma once

#include "cpu/convolution/thin_kernels.h"
#include "cpu/gemm/gemm.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

struct ThinShared {
  // [group, tap, input] x output: the filter, or its gradient's partial sums for each split.
  Matrix<float> filter;
  int group_rows;
  int* least_exponents;  // of each group's filter, if in pairs

  ThinShared(Arena& arena, const ThinJob& job) {
    const Direction direction(job.args, job.pass);
    group_rows = job.packed(job.args.taps() * direction.inputs);
    filter.stride = round_up(direction.outputs, kLanes<float>);
    filter.data =
        arena.array<float>(i64(job.tiling.splits) * job.args.groups * group_rows * filter.stride);
    least_exponents = arena.array<int>(job.args.groups);
  }

  Matrix<float> group(i64 index) const { return filter.from(index * group_rows); }
};

struct ThinScratch {
  ThinWindow window;
  Matrix<float> tile;  // pixel x output, of the result or of y's gradient
  Run* runs;
  Term *taps, *terms;
  Matrix<float> staging;
  Matrix<u16> codes;  // for a PairedOperand

  ThinScratch(Arena& arena, const ThinJob& job) : window(arena, job) {
    const Direction direction(job.args, job.pass);
    const int positions = job.tiling.lines * job.tiling.width.positions;
    const int depth = job.args.taps() * direction.inputs;
    const int tile_pixels = positions * direction.phases;
    tile = arena.matrix<float>(tile_pixels, job.tiling.block_groups * direction.outputs);
    runs = arena.array<Run>(positions / Run::kPixels + job.tiling.lines + 1);
    taps = arena.array<Term>(job.args.taps());
    terms = arena.array<Term>(depth / kThinChannels);
    staging = arena.matrix<float>(round_up(direction.outputs, kLanes<float>),
                                  greater(tile_pixels, depth) + kLanes<float>);
    codes = arena.matrix<u16>(job.in_pairs ? depth : 0, direction.outputs + kLanes<u16>);
  }
};

using ThinWorkspace = Workspace<ThinShared, ThinScratch, ThinJob, KeepSubnormals>;

// The terms of one phase, for each of a tile's groups in turn.
class ThinPhase {
 public:
  ThinPhase(const ThinJob& job, const ThinScratch& scratch, int phase)
      : geometry(Geometry::of(job.args, job.pass, phase)), job_(job), scratch_(scratch) {
    const AxisGeometry &height = geometry.along[1], &width = geometry.along[2];
    for (int h = 0; h < height.taps; ++h) {
      const int line = (height.first_tap + h * height.tap_step) * job.args.axis[2].filter;
      for (int w = 0; w < width.taps; ++w) {
        scratch.taps[h * width.taps + w] = {
            scratch.window.tap_offset(geometry, h, w),
            (line + width.first_tap + w * width.tap_step) * job.packed(inputs_)};
      }
    }
  }

  ThinTerms terms(int group) const {
    Term *term = scratch_.terms, *const end = scratch_.taps + geometry.taps();
    for (int c = 0; c < inputs_; c += kThinChannels) {
      const Term first{scratch_.window.channel_offset(group * inputs_ + c), job_.packed(c)};
      for (const Term* tap = scratch_.taps; tap < end; ++tap)
        *term++ = {first.window_offset + tap->window_offset, first.filter_row + tap->filter_row};
    }
    return {scratch_.terms, int(term - scratch_.terms)};
  }

  // Covers the phase's positions in these lines with an even number of runs, which it gives.
  // The result has so many pixels in a line, which are `stride` apart.
  int list_runs(Span lines, int result_width, int stride) const {
    const AxisGeometry &height = geometry.along[1], &width = geometry.along[2];
    const int line_count = int(lesser<i64>(lines.count, height.positions - lines.first));
    const int pitch = scratch_.window.pitch();
    int count = 0;
    for (int h = 0, w = 0; h < line_count || count % 2 != 0; ++count) {
      Run& run = scratch_.runs[count];
      run.first = h < line_count ? h * pitch + w : 0;
      for (int& place : run.places) {
        const int pixel =
            (height.first + h * height.step) * result_width + width.first + w * width.step;
        place = h < line_count && w < width.positions ? pixel * stride : -1;
        if (++w == pitch) w = 0, ++h;
      }
      if (w >= width.positions) w = 0, ++h;
    }
    return count;
  }

  const Geometry geometry;

 private:
  const ThinJob& job_;
  const ThinScratch& scratch_;
  const int inputs_ = Direction(job_.args, job_.pass).inputs;
};

inline void pack_thin_filter(const ThinJob& job, const ThinShared& shared,
                             const ThinScratch& scratch, i64 group) {
  const Direction direction(job.args, job.pass);
  const ConvolutionTensor& w = job.args.w;
  NestedAxes terms;
  for (int a = 1; a < kSpatialAxes; ++a) terms.append(job.args.axis[a].filter, w.strides[2 + a]);
  terms.append(direction.inputs, direction.input_stride);
  const StridedOperand<float> filter(w.data, w.type, group * job.args.filters * w.strides[0], terms,
                                     {direction.outputs, direction.output_stride});
  const auto pack = [&](const GemmOperand<float>& from) {
    from.read_rows(shared.group(group), {0, shared.group_rows}, {0, direction.outputs},
                   scratch.staging);
  };
  if constexpr (kMayPair<float>) {
    if (job.in_pairs) {
      const PairedOperand pairs(filter, Side::kRight, 2 * shared.group_rows, scratch.codes);
      pack(pairs);
      shared.least_exponents[group] = pairs.least_exponent();
      return;
    }
  }
  pack(filter);
  shared.least_exponents[group] = kNoExponent;
}

// Pixels x channels of the result, in the forward pass or the data gradient.
inline ResultTile thin_result(const ThinJob& job, const ThinTile& tile) {
  const Direction direction(job.args, job.pass);
  const auto [depth, height, width] = Geometry::of_result(job.args, job.pass).along;
  const int step = direction.backward ? job.args.axis[1].phases() : 1;
  const Span lines =
      Span{0, height.positions}.part(int(tile.lines.first) * step, tile.lines.count * step);
  return {(tile.batch * height.positions + lines.first) * width.positions,
          tile.groups.first * direction.outputs, lines.count * width.positions,
          tile.groups.count * direction.outputs};
}

inline void compute_thin_tile(const ThinJob& job, const ThinShared& shared,
                              const ThinScratch& scratch, const ThinTile& tile,
                              const ThinTile& next) {
  const Direction direction(job.args, job.pass);
  const bool channels_last = job.layout.result_channels_last;
  PrefetchList list;
  scratch.window.list_source(list, next);
  if (channels_last) list.add_result(job.result, thin_result(job, next));
  const int most_runs = tile.lines.count * ceil_div(job.tiling.width.positions, Run::kPixels) + 1;
  Prefetches prefetches = list.spread_over(most_runs / 2 * shared.group_rows * tile.groups.count *
                                           ceil_div(direction.outputs, kLanes<float>));

  int filter_exponent = kNoExponent;
  for (int g = 0; g < tile.groups.count; ++g)
    filter_exponent = lesser(filter_exponent, shared.least_exponents[tile.groups.first + g]);
  const bool are_normal = are_products_normal(scratch.window.fill(tile), filter_exponent);

  const ResultTile result = thin_result(job, tile);
  const PlainResult plain = channels_last ? plain_result(job.result, result) : PlainResult{};
  const bool is_direct = plain.data && !plain.bias.data && plain.row_stride > 0 &&
                         plain.row_stride * result.rows < kMaxConvolutionSize &&
                         (plain.type == DataType::FLOAT ||
                          (plain.type == DataType::BFLOAT16 && job.in_pairs && are_normal));
  const Matrix<float> values = is_direct ? plain.as<float>(DataType::FLOAT) : scratch.tile;

  const Geometry geometry = Geometry::of_result(job.args, job.pass);
  for (int index = 0; index < direction.phases; ++index) {
    const ThinPhase phase(job, scratch, index);
    const int run_count =
        phase.list_runs(tile.lines, geometry.along[2].positions, int(values.stride));
    for (int g = 0; g < tile.groups.count; ++g) {
      const ThinTerms terms = phase.terms(g);
      for_each_output_vector(
          direction.outputs, job.in_pairs, are_normal,
          [&]<class Step>(Step, auto lanes, int first) {
            constexpr int kElements = kThinChannels / (std::is_same_v<Step, MultiplyAdd> ? 1 : 2);
            const int column = g * direction.outputs + first;
            const RunResult to = values.data
                                     ? RunResult{.values = values.data + column}
                                     : RunResult{.codes = static_cast<u16*>(plain.data) + column};
            convolve_runs<Step, lanes, kElements>(
                to, scratch.window, scratch.runs, run_count, terms,
                shared.group(tile.groups.first + g).from(0, first), prefetches);
          });
    }
  }
  if (is_direct) return;
  PixelWriter<float>(job, geometry)
      .store({result.row, int(result.rows)}, {result.column, int(result.columns)}, 1, scratch.tile,
             scratch.staging);
}

inline void run_thin(const ThinJob& job, std::byte* memory) {
  const ThinWorkspace workspace(job, memory);
  workspace.run(job.args.groups, [&](i64 group, int, const ThinScratch& scratch) {
    pack_thin_filter(job, workspace.shared, scratch, group);
  });
  const i64 tiles = job.tiles(), tasks = tiles * job.blocks();
  const auto tile_of = [&](i64 task) { return ThinTile::at(job, task % tiles, task / tiles); };
  workspace.run(tasks, [&](i64 task, int, const ThinScratch& scratch) {
    compute_thin_tile(job, workspace.shared, scratch, tile_of(task),
                      tile_of((task + job.tiling.workers) % tasks));
  });
}

// `sums` begins at the tile's first group.
inline void add_thin_filter_gradient(const ThinJob& job, Matrix<float> sums,
                                     const ThinScratch& scratch, const ThinTile& tile,
                                     const ThinTile& next) {
  const ConvolutionArgs& args = job.args;
  const int width = job.tiling.width.positions, depth = args.taps() * args.channels;

  PrefetchList list;
  scratch.window.list_source(list, next);
  ThinReader(job, args.y, args.filters, next)
      .list_lines(list, next.lines.first, next.lines.first + next.lines.count, width);
  Prefetches prefetches =
      list.spread_over(tile.lines.count * width * ceil_div(depth, kTermsTogether * kThinChannels) *
                       tile.groups.count * ceil_div(args.filters, kLanes<float>));

  const int least_exponent = scratch.window.fill(tile);
  ThinReader dy(job, args.y, args.filters, tile);
  for (int h = 0; h < tile.lines.count; ++h)
    dy.read(scratch.tile.from(h * width), kLanes<float>, int(tile.lines.first) + h, 0, 1, width);
  const bool are_normal = are_products_normal(least_exponent, dy.least_exponent());
  const ThinPhase phase(job, scratch, 0);
  for (int g = 0; g < tile.groups.count; ++g) {
    const ThinTerms terms = phase.terms(g);
    for_each_output_vector(
        args.filters, job.in_pairs, are_normal, [&]<class Step>(Step, auto lanes, int first) {
          correlate_lines<Step, lanes>(sums.from(g * depth, first), scratch.window,
                                       scratch.tile.from(0, g * args.filters + first),
                                       tile.lines.count, width, terms, prefetches);
        });
  }
}

inline void run_thin_filter_gradient(const ThinJob& job, std::byte* memory) {
  const ThinWorkspace workspace(job, memory);
  const ThinShared& shared = workspace.shared;
  const int groups = job.args.groups, filters = job.args.filters, depth = shared.group_rows;
  const i64 tiles = job.tiles(), splits = job.tiling.splits;

  workspace.run(job.blocks() * splits, [&](i64 task, int, const ThinScratch& scratch) {
    const i64 block = task / splits, split = task % splits;
    const Span own = ThinTile::at(job, 0, block).groups;
    const Matrix<float> sums = shared.group(split * groups + own.first);
    zero_block(sums, own.count * depth, filters);
    for (i64 tile = tiles * split / splits; tile < tiles * (split + 1) / splits; ++tile) {
      add_thin_filter_gradient(job, sums, scratch, ThinTile::at(job, tile, block),
                               ThinTile::at(job, (tile + 1) % tiles, block));
    }
  });

  workspace.run(groups, [&](i64 group, int, const ThinScratch& scratch) {
    const Matrix<float> total = shared.group(group);
    for (int split = 1; split < splits; ++split)
      add_row(total.data, shared.group(split * groups + group).data, int(depth * total.stride));
    transpose_block(scratch.staging, total, depth, filters);
    store_result(job.result, {group * filters, 0, filters, depth}, scratch.staging.data,
                 scratch.staging.stride);
  });
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
