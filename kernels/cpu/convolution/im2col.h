// The input and the output of a convolution's GEMM. Im2col reads the source as a matrix of pixels x
// terms, without ever storing all of it. PixelWriter hands finished tiles to the epilogue. A pixel
// is a batch entry and a position, and a term is a channel and a tap.
#pragma once

#include "cpu/convolution/jobs.h"
#include "cpu/epilogue.h"
#include "cpu/gemm/operand.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

struct Pixel {
  i64 batch;
  int position[kSpatialAxes];
};

// The geometry of one phase, on every axis. Pixels and taps are numbered in row-major order.
struct Geometry {
  AxisGeometry along[kSpatialAxes];

  // Only the data gradient has more than one phase.
  static Geometry of(const ConvolutionArgs& args, ConvolutionPass pass, int phase) {
    Geometry geometry;
    for (int a = kSpatialAxes - 1; a >= 0; phase /= args.axis[a--].phases()) {
      const ConvolutionAxis& axis = args.axis[a];
      geometry.along[a] = pass == ConvolutionPass::data_gradient
                              ? axis.backward(phase % axis.phases())
                              : axis.forward();
    }
    return geometry;
  }

  // Of all the result's positions as one run, for a PixelWriter.
  static Geometry of_result(const ConvolutionArgs& args, ConvolutionPass pass) {
    Geometry geometry = of(args, ConvolutionPass::forward, 0);
    for (int a = 0; a < kSpatialAxes && pass == ConvolutionPass::data_gradient; ++a)
      geometry.along[a].positions = args.axis[a].input;
    return geometry;
  }

  int positions() const { return along[0].positions * along[1].positions * along[2].positions; }
  int taps() const { return along[0].taps * along[1].taps * along[2].taps; }

  Pixel pixel(i64 index) const {
    const int within = int(index % positions()), line = within / along[2].positions;
    return {index / positions(),
            {line / along[1].positions, line % along[1].positions, within % along[2].positions}};
  }
};

// The positions among first..first + count - 1, counted from `first`, at which a tap meets the
// source and not its padding.
HIPDNN_INLINE Span positions_inside(const AxisGeometry& along, int tap, int first, int count) {
  const int start = along.source(first, tap);
  const auto first_at = [&](i64 source) {
    if (source <= start) return 0;
    if (source > start + i64(count - 1) * along.stride) return count;
    return int(ceil_div<i64>(source - start, along.stride));
  };
  const int begin = first_at(0);
  return {begin, first_at(along.extent) - begin};
}

// Pixels x terms. Each run of pixels along the last axis gives a block of the source for each tap.
template <class T>
class Im2col : public TensorOperand<T> {
 public:
  // `offset` leads to the first of the channels. See ConvolutionLayout for the order of the terms.
  Im2col(const ConvolutionTensor& tensor, i64 offset, int channels, bool channels_last,
         const Geometry& geometry)
      : tensor_(tensor),
        offset_(offset),
        channels_(channels),
        by_pixels_(channels_last),
        geometry_(geometry) {
    this->lines_are_rows = channels_last;
    if (channels == 1) tensor_.strides[1] = 1;
    is_matrix_ = is_matrix();
  }

  // Terms x pixels, for a source with channels first.
  Im2col transposed() const {
    Im2col other = *this;
    other.lines_are_rows = true;
    return other;
  }

  void read(Matrix<T> to, Span lines, Span part) const override { read_as(to, lines, part); }
  void read_codes(Matrix<u16> to, Span lines, Span part) const override {
    read_as(to, lines, part);
  }

  int point_at(const RowPieces<T>& pieces, Span pixels, Span terms,
               Matrix<T> spare) const override {
    const int joined = joins_taps() ? geometry_.along[2].taps : 1, piece = joined * channels_;
    if (!by_pixels_ || tensor_.type != kTypeOf<T> || tensor_.strides[1] != 1 ||
        piece < RowPieces<T>::kShortest) {
      return 0;
    }
    const auto cut = pieces.cut(terms, piece);
    const auto column_of = [&](int i) { return greater(i * piece - cut.skipped, 0); };

    for_each_run(pixels, joined, [&](int p, const Pixel& pixel, int run, bool is_edge) {
      if (is_edge) read_by_pixels(spare.from(p), pixel, run, terms, 1);
      for (int i = 0; i < cut.count; ++i) {
        const T** const starts = pieces.starts[i] + p;
        if (is_edge) {
          for (int r = 0; r < run; ++r) starts[r] = spare[p + r] + column_of(i);
          continue;
        }
        const auto [inside, offset] = reach(pixel, run, (cut.first_piece + i) * joined);
        const T* from = static_cast<const T*>(tensor_.data) + offset + (i == 0 ? cut.skipped : 0);
        const int begin = int(inside.first), end = begin + inside.count;
        const i64 stride = pixel_stride();
        for (int r = 0; r < run; ++r)
          starts[r] = r >= begin && r < end ? from + (r - begin) * stride : pieces.zeros;
      }
    });
    return cut.count;
  }

  TensorBlock in_place(Span lines, Span part) const override {
    if (!is_matrix_) return {};
    const i64* const strides = tensor_.strides;
    if (by_pixels_)
      return {tensor_.data, tensor_.type, offset_ + lines.first * strides[4] + part.first,
              strides[4], 1};
    const i64 positions = geometry_.positions(), first = part.first % positions;
    if (first + part.count > positions) return {};
    return {tensor_.data, tensor_.type,
            offset_ + part.first / positions * strides[0] + lines.first * strides[1] + first,
            strides[1], 1};
  }

  // Taps read much the same memory, so this is the last tap's, as if the pixels were one run.
  Region region(Span pixels, Span terms) const override {
    if (!by_pixels_ || tensor_.strides[1] != 1) return {};
    const Pixel pixel = geometry_.pixel(pixels.first);
    const int last = int(terms.first) + terms.count - 1, count = lesser(terms.count, channels_);
    i64 offset =
        offset_ + pixel.batch * tensor_.strides[0] + greater(last % channels_ + 1 - count, 0);
    for (int a = kSpatialAxes - 1, tap = last / channels_; a >= 0;
         tap /= geometry_.along[a--].taps) {
      const AxisGeometry& along = geometry_.along[a];
      const int at = along.source(pixel.position[a], tap % along.taps);
      offset += clamped(at, 0, along.extent - 1) * tensor_.strides[2 + a];
    }
    return Region::of(tensor_.data, bits_of(tensor_.type) / 8, offset, pixel_stride(), pixels.count,
                      count);
  }

  // With a stride between lines, neither the taps nor the runs follow on from one another.
  void list_band(PrefetchList& list, Span pixels, Span terms) const override {
    if (!by_pixels_ || tensor_.strides[1] != 1 || geometry_.along[1].stride == 1)
      return list.add(region(pixels, terms));
    const int joined = joins_taps() ? geometry_.along[2].taps : 1, piece = joined * channels_;
    for_each_run(pixels, 1, [&](int, const Pixel& pixel, int run, bool) {
      for (int column = 0, length; column < terms.count; column += length) {
        const int term = int(terms.first) + column, skipped = term % piece;
        length = lesser(piece - skipped, terms.count - column);
        const auto [inside, offset] = reach(pixel, run, term / piece * joined);
        list.add(Region::of(tensor_.data, bits_of(tensor_.type) / 8, offset + skipped,
                            pixel_stride(), inside.count, length));
      }
    });
  }

 protected:
  template <class To>
  void read_as(Matrix<To> to, Span lines, Span part) const {
    const int joined = by_pixels_ && joins_taps() ? geometry_.along[2].taps : 1;
    for_each_run(by_pixels_ ? lines : part, joined,
                 [&](int p, const Pixel& pixel, int run, bool is_edge) {
                   by_pixels_ ? read_by_pixels(to.from(p), pixel, run, part, is_edge ? 1 : joined)
                              : read_by_terms(to.from(0, p), pixel, run, lines);
                 });
  }

  // Calls visit(first of `pixels`, that pixel, count, is_edge) for each run along the last axis.
  // With taps joined, the pixels at which only some of those meet padding are runs of their own.
  template <class Visit>
  void for_each_run(Span pixels, int joined, const Visit& visit) const {
    const AxisGeometry& width = geometry_.along[2];
    for (int p = 0, count; p < pixels.count; p += count) {
      Pixel pixel = geometry_.pixel(pixels.first + p);
      const int first = pixel.position[2];
      count = lesser(pixels.count - p, width.positions - first);
      int cuts[] = {0, 0, count, count};
      if (joined > 1) {
        const Span by_last_tap = positions_inside(width, joined - 1, first, count);
        cuts[1] = int(positions_inside(width, 0, first, count).first);
        cuts[2] = greater(cuts[1], int(by_last_tap.first) + by_last_tap.count);
      }
      for (int i = 0; i < 3; ++i) {
        pixel.position[2] = first + cuts[i];
        if (cuts[i + 1] > cuts[i]) visit(p + cuts[i], pixel, cuts[i + 1] - cuts[i], i != 1);
      }
    }
  }

  // What one tap reads for a run of pixels.
  struct Reach {
    Span inside;  // the pixels that meet the source
    i64 offset;   // of the first of those, at the first channel
  };

  Reach reach(const Pixel& pixel, int count, int tap) const {
    const auto& [depth, height, width] = geometry_.along;
    const int line = tap / width.taps, last_tap = tap % width.taps;
    const int d = depth.source(pixel.position[0], line / height.taps);
    const int h = height.source(pixel.position[1], line % height.taps);
    if (!depth.contains(d) || !height.contains(h)) return {};
    const Span inside = positions_inside(width, last_tap, pixel.position[2], count);
    if (inside.count == 0) return {};
    const int w = width.source(pixel.position[2] + int(inside.first), last_tap);
    const i64* const strides = tensor_.strides;
    return {inside,
            offset_ + pixel.batch * strides[0] + d * strides[2] + h * strides[3] + w * strides[4]};
  }

  i64 pixel_stride() const { return geometry_.along[2].stride * tensor_.strides[4]; }

  // A line for each term. The channels of a tap are every taps()-th line.
  template <class To>
  void read_by_terms(Matrix<To> to, const Pixel& pixel, int count, Span terms) const {
    const int taps = geometry_.taps();
    for (int line = 0; line < lesser(taps, terms.count); ++line) {
      const int term = int(terms.first) + line, channels = ceil_div(terms.count - line, taps);
      const auto [inside, offset] = reach(pixel, count, term % taps);
      const int begin = int(inside.first), end = begin + inside.count;
      const Matrix<To> lines{to[line], to.stride * taps};
      zero_block(lines, channels, begin);
      read_block(lines.from(0, begin),
                 {tensor_.data, tensor_.type, offset + term / taps * tensor_.strides[1],
                  tensor_.strides[1], pixel_stride()},
                 channels, inside.count);
      zero_block(lines.from(0, end), channels, count - end);
    }
  }

  // A line for each pixel, read `joined` taps at a time.
  template <class To>
  void read_by_pixels(Matrix<To> to, const Pixel& pixel, int count, Span terms, int joined) const {
    const int piece = joined * channels_;
    for (int column = 0, length; column < terms.count; column += length) {
      const int term = int(terms.first) + column, skipped = term % piece;
      length = lesser(piece - skipped, terms.count - column);
      const auto [inside, offset] = reach(pixel, count, term / piece * joined);
      const int begin = int(inside.first), end = begin + inside.count;
      zero_block(to.from(0, column), begin, length);
      read_block(to.from(begin, column),
                 {tensor_.data, tensor_.type, offset + skipped * tensor_.strides[1], pixel_stride(),
                  tensor_.strides[1]},
                 inside.count, length);
      zero_block(to.from(end, column), count - end, length);
    }
  }

  // Whether the source is the matrix itself, and its lines are contiguous: all of them with
  // channels last, and otherwise those of each batch entry.
  bool is_matrix() const {
    const i64* const strides = tensor_.strides;
    i64 next = strides[4];
    for (int a = kSpatialAxes - 1; a >= 0; next *= geometry_.along[a--].positions) {
      const AxisGeometry& along = geometry_.along[a];
      if (along.taps != 1 || along.origin != 0 || along.positions != along.extent) return false;
      if (along.positions > 1 && (along.stride != 1 || strides[2 + a] != next)) return false;
    }
    return by_pixels_ ? strides[1] == 1 && strides[0] == next : strides[4] == 1;
  }

  // Few channels, as in an image, fill vectors badly. But the taps of a line may be one run.
  bool joins_taps() const {
    return channels_ < RowPieces<T>::kShortest && geometry_.along[2].taps > 1 &&
           geometry_.along[2].dilation == 1 && tensor_.strides[4] == channels_ * tensor_.strides[1];
  }

  ConvolutionTensor tensor_;
  i64 offset_;
  int channels_;
  bool by_pixels_;
  Geometry geometry_;
  bool is_matrix_;
};

// The forward pass and the data gradient are one computation, with x and y in each other's roles.
struct Direction {
  Direction(const ConvolutionArgs& args, ConvolutionPass pass)
      : backward(pass == ConvolutionPass::data_gradient),
        source(backward ? args.y : args.x),
        inputs(backward ? args.filters : args.channels),
        outputs(backward ? args.channels : args.filters),
        input_stride(args.w.strides[backward ? 0 : 1]),
        output_stride(args.w.strides[backward ? 1 : 0]),
        phases(backward ? args.phases() : 1) {}

  bool backward;
  const ConvolutionTensor& source;
  int inputs, outputs;              // each group's channels, in the source and in the result
  i64 input_stride, output_stride;  // of those in the filter
  int phases;
};

// Hands pixels x channels of the forward pass or the data gradient to the epilogue.
template <class T>
class PixelWriter {
 public:
  template <class Job>
  PixelWriter(const Job& job, const Geometry& geometry)
      : result_(job.result), geometry_(geometry), channels_last_(job.layout.result_channels_last) {
    const Direction direction(job.args, job.pass);
    channels_ = job.args.groups * direction.outputs;
    for (int a = 0; a < kSpatialAxes; ++a)
      sizes_[a] = direction.backward ? job.args.axis[a].input : job.args.axis[a].output;
  }

  // Column c of `values` is channel channels.first + c * step. `staging` has a row for each lane.
  void store(Span pixels, Span channels, int step, Matrix<T> values, Matrix<T> staging) const {
    if (channels_last_) {
      return for_each_run(pixels, [&](int p, i64 batch, int position, int count) {
        store_result(result_,
                     {batch * positions() + position, channels.first, count, channels.count,
                      geometry_.along[2].step, step},
                     values[p], values.stride);
      });
    }
    for (int c = 0; c < channels.count; c += kLanes<T>) {
      const int rows = channels.part(c, kLanes<T>).count;
      transpose_block(staging, values.from(0, c), pixels.count, rows);
      store_planes({channels.first + c * step, rows}, step, pixels, staging);
    }
  }

  // For a result with channels first: row r of `values` is channel channels.first + r * step.
  void store_planes(Span channels, int step, Span pixels, Matrix<T> values) const {
    for_each_run(pixels, [&](int p, i64 batch, int position, int count) {
      store_result(result_,
                   {batch * channels_ + channels.first, position, channels.count, count, step,
                    geometry_.along[2].step},
                   values.data + p, values.stride);
    });
  }

  // See result_in_place().
  template <class Element = T>
  Matrix<Element> in_place(Span pixels, Span channels, DataType type = kTypeOf<T>) const {
    Matrix<Element> result{};
    if (!channels_last_) return result;
    for_each_run(pixels, [&](int, i64 batch, int position, int count) {
      if (count < pixels.count) return;
      result = result_in_place<Element>(result_,
                                        {batch * positions() + position, channels.first, count,
                                         channels.count, geometry_.along[2].step},
                                        type);
    });
    return result;
  }

  // Whether pixel p is row p of the result.
  bool pixels_are_rows() const { return channels_last_ && is_dense(); }

 private:
  bool is_dense() const {
    return geometry_.positions() == positions() && geometry_.along[2].step == 1;
  }
  int positions() const { return sizes_[0] * sizes_[1] * sizes_[2]; }

  // Calls visit(first of `pixels`, batch entry, position in the result, count) for each run of
  // pixels that are evenly spaced in the result.
  template <class Visit>
  void for_each_run(Span pixels, const Visit& visit) const {
    for (int p = 0, count; p < pixels.count; p += count) {
      const Pixel pixel = geometry_.pixel(pixels.first + p);
      int position = 0;
      for (int a = 0; a < kSpatialAxes; ++a) {
        const AxisGeometry& along = geometry_.along[a];
        position = position * sizes_[a] + along.first + pixel.position[a] * along.step;
      }
      count = pixels.count - p;
      if (!is_dense()) {
        count = lesser(count, geometry_.along[2].positions - pixel.position[2]);
      } else if (!channels_last_) {
        count = lesser(count, positions() - position);
      }
      visit(p, pixel.batch, position, count);
    }
  }

  const EpilogueArgs& result_;
  Geometry geometry_;
  bool channels_last_;
  int channels_, sizes_[kSpatialAxes];
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
