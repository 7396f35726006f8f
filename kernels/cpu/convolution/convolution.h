// Convolution and its gradients as implicit GEMMs, one for each group:
//
//   forward, and each phase of the data gradient    pixels x terms    times  terms x channels
//   the same with one phase and channels first      channels x terms  times  terms x pixels
//   filter gradient                                 filters x pixels  times  pixels x terms
//
// The pixels x terms operand is the im2col matrix (cpu/convolution/im2col.h), made one block at a
// time.
#pragma once

#include "cpu/convolution/staged_im2col.h"
#include "cpu/gemm/gemm.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// A filter as terms x channels of the result.
template <class T>
class Filter final : public StridedOperand<T> {
 public:
  Filter(const ConvolutionJob& job, const StridedOperand<T>& operand)
      : StridedOperand<T>(operand), job_(job) {}

  // A block of channels is one run of memory, in the order (channel, tap). Transposing it gives the
  // rows, which then only go to other places.
  void read_rows(Matrix<T> to, Span terms, Span filters, Matrix<T> staging) const override {
    if (!job_.layout.has_channel_blocks)
      return StridedOperand<T>::read_rows(to, terms, filters, staging);
    const int taps = job_.args.taps() / job_.args.axis[0].filter, size = kChannelBlock * taps;
    for (i64 first = terms.first / size * size; first < terms.first + terms.count; first += size) {
      for (int c = 0; c < filters.count; c += kLanes<T>) {
        const Span lines = filters.part(c, kLanes<T>);
        int channel = 0, tap = 0;
        transpose_lines(in_memory_order().view(staging, lines, {first, size}), lines.count, size,
                        [&](int, Vector<T> row) {
                          const i64 term = first + tap * kChannelBlock + channel - terms.first;
                          if (term >= 0 && term < terms.count) store(to[term] + c, row);
                          if (++tap == taps) tap = 0, ++channel;
                        });
      }
    }
  }

  Region region(Span terms, Span filters) const override {
    return job_.layout.has_channel_blocks ? in_memory_order().region(terms, filters)
                                          : StridedOperand<T>::region(terms, filters);
  }

 private:
  StridedOperand<T> in_memory_order() const {
    const ConvolutionTensor& w = job_.args.w;
    return {w.data, w.type, 0, {job_.shape.depth, 1}, {job_.shape.columns, w.strides[0]}};
  }

  const ConvolutionJob& job_;
};

template <class T>
struct ConvolutionGemm {
  using Job = ConvolutionJob;
  using StagedA = StagedIm2col<T>;

  ConvolutionGemm(const Job& job, i64 index)
      : job(job),
        group(int(index % job.args.groups)),
        geometry(Geometry::of(job.args, job.pass, int(index / job.args.groups))) {}

  // The taps of this phase, as terms x channels of the result.
  StridedOperand<T> filter() const {
    const ConvolutionTensor& w = job.args.w;
    i64 offset = i64(group) * job.args.filters * w.strides[0];
    NestedAxes terms;
    if (!job.layout.source_channels_last) terms.append(direction.inputs, direction.input_stride);
    for (int a = 0; a < kSpatialAxes; ++a) {
      const AxisGeometry& along = geometry.along[a];
      offset += along.first_tap * w.strides[2 + a];
      if (along.taps > 1) terms.append(along.taps, along.tap_step * w.strides[2 + a]);
    }
    if (job.layout.source_channels_last) terms.append(direction.inputs, direction.input_stride);
    return {w.data, w.type, offset, terms, {direction.outputs, direction.output_stride}};
  }

  // The terms of one channel have the same order either way, and a line of its taps may be one run.
  bool reads_by_pixels() const {
    const AxisGeometry& width = geometry.along[2];
    const bool has_runs = direction.inputs == 1 && direction.source.strides[4] == 1 &&
                          width.dilation == 1 && width.taps >= RowPieces<T>::kShortest / 2;
    return job.layout.source_channels_last || (has_runs && job.layout.result_channels_last);
  }

  void store(Span pixels, Span channels, Matrix<T> values, Matrix<T> staging) const {
    channels.first += group * direction.outputs;
    PixelWriter<T>(job, geometry).store(pixels, channels, 1, values, staging);
  }

  ResultPlace place(Span channels) const {
    return {PixelWriter<T>(job, geometry).pixels_are_rows(), 0,
            channels.first + group * direction.outputs};
  }

  const Job& job;
  const int group;
  const Geometry geometry;
  const Direction direction{job.args, job.pass};
  const i64 rows = i64(job.args.batch) * geometry.positions();
  const int depth = direction.inputs * geometry.taps();
  const Im2col<T> a{direction.source, i64(group) * direction.inputs * direction.source.strides[1],
                    direction.inputs, reads_by_pixels(), geometry};
  const Filter<T> b{job, filter()};
};

// The transpose of a ConvolutionGemm. With channels first, it has no operand or result to
// transpose.
template <class T>
struct PlanarGemm {
  using Job = ConvolutionJob;

  PlanarGemm(const Job& job, i64 group) : job(job), plain(job, group) {}

  void store(Span channels, Span pixels, Matrix<T> values, Matrix<T>) const {
    channels.first += plain.group * rows;
    PixelWriter<T>(job, plain.geometry).store_planes(channels, 1, pixels, values);
  }
  ResultPlace place(Span pixels) const {
    const int positions = plain.geometry.positions();
    const i64 batch = pixels.first / positions;
    return {true, (batch * job.args.groups + plain.group) * rows, pixels.first % positions};
  }

  const Job& job;
  const ConvolutionGemm<T> plain;
  const int rows = plain.direction.outputs, depth = plain.depth;
  const StridedOperand<T> a = plain.filter().transposed();
  const Im2col<T> b = plain.a.transposed();
};

template <class T>
struct FilterGradientGemm {
  using Job = ConvolutionJob;

  FilterGradientGemm(const Job& job, i64 group) : job(job), group(group) {}

  // Filters x pixels.
  StridedOperand<T> gradient() const {
    const ConvolutionTensor& y = args.y;
    NestedAxes pixels(args.batch, y.strides[0]);
    for (int a = 0; a < kSpatialAxes; ++a) pixels.append(args.axis[a].output, y.strides[2 + a]);
    return {
        y.data, y.type, group * args.filters * y.strides[1], {args.filters, y.strides[1]}, pixels};
  }

  void store(Span filters, Span terms, Matrix<T> values, Matrix<T>) const {
    store_stacked(job, group, filters, terms, values);
  }
  ResultPlace place(Span terms) const { return stacked_place(job, group, terms); }

  const Job& job;
  const i64 group;
  const ConvolutionArgs& args = job.args;
  const i64 rows = job.shape.rows, depth = job.shape.depth;
  const StridedOperand<T> a = gradient();
  const Im2col<T> b{args.x, i64(group) * args.channels * args.x.strides[1], args.channels,
                    job.layout.source_channels_last, Geometry::of(args, job.pass, 0)};
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
