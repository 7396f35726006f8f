// Convolution and its gradients as implicit GEMMs, one for each group:
//
//   forward, and each phase of the data gradient    pixels x terms    times  terms x channels
//   filter gradient                                 filters x pixels  times  pixels x terms
//
// The pixels x terms operand is the im2col matrix (cpu/convolution/im2col.h), made one block at a
// time.
#pragma once

#include "cpu/convolution/im2col.h"
#include "cpu/gemm/gemm.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
struct ConvolutionGemm {
  using Job = ConvolutionJob;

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

  void store(Span pixels, Span channels, Matrix<T> values, Matrix<T> staging) const {
    channels.first += group * direction.outputs;
    PixelWriter<T>(job, geometry).store(pixels, channels, 1, values, staging);
  }

  const Job& job;
  const int group;
  const Geometry geometry;
  const Direction direction{job.args, job.pass};
  const i64 rows = i64(job.args.batch) * geometry.positions();
  const int depth = direction.inputs * geometry.taps();
  const Im2col<T> a{direction.source, i64(group) * direction.inputs * direction.source.strides[1],
                    direction.inputs, job.layout.source_channels_last, geometry};
  const StridedOperand<T> b = filter();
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

  const Job& job;
  const i64 group;
  const ConvolutionArgs& args = job.args;
  const i64 rows = job.shape.rows, depth = job.shape.depth;
  const StridedOperand<T> a = gradient();
  const Im2col<T> b{args.x, i64(group) * args.channels * args.x.strides[1], args.channels,
                    job.layout.source_channels_last, Geometry::of(args, job.pass, 0)};
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
