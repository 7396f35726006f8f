// One line of positions of a depthwise convolution, for a filter that is three taps wide. It reads
// a source with channels last where it lies, and converts each value once for all the taps of a
// line.
#pragma once

#include "cpu/convolution/jobs.h"
#include "cpu/gemm/operand.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

struct Term {
  i64 window_offset;  // in elements, from a position's corner
  int filter_row;     // among those of one output
};

struct SlidingLine {
  const ConvolutionTensor& source;
  i64 offset;  // of the image's first group
  const AxisGeometry& width;
  Span positions;
  int groups;             // whole vectors
  const Term* tap_lines;  // those that meet the source
  int tap_line_count;

  // `to` is position x group, and `weights` is tap x group.
  void compute(Matrix<float> to, Matrix<float> weights) const {
    with_reader<float>(source.type,
                       [&](auto* element, auto read) { compute(to, weights, element, read); });
  }

  // Adds to `sums`, which are tap x group. The line of dy starts at `dy_offset`.
  void add_filter_gradient(Matrix<float> sums, const ConvolutionTensor& dy, i64 dy_offset) const {
    with_reader<float>(source.type, [&]<class Element>(const Element*, auto read) {
      add(sums,
          Matrix<const Element>{static_cast<const Element*>(dy.data) + dy_offset, dy.strides[4]},
          read);
    });
  }

 private:
  static constexpr int kTaps = kSlidingLineTaps, kPixels = 7, kValues = kPixels + kTaps - 1;

  // Up to kPixels positions, which run the way that the taps do. Pixel p and tap t meet value p +
  // t.
  struct Strip {
    int start, count;    // pixel 0 is this one among `positions`
    i64 offset, stride;  // of its values
    u32 inside;          // a bit for each value that is no padding
  };

  HIPDNN_INLINE Strip strip_at(int first) const {
    const int count = lesser(kPixels, positions.count - first), way = width.dilation;
    const int start = way > 0 ? first : first + count - 1;
    const int w = width.source(int(positions.first) + start, 0);
    const int end = clamped(way > 0 ? width.extent - w : w + 1, 0, count + kTaps - 1);
    const int begin = clamped(way > 0 ? -w : w + 1 - width.extent, 0, end);
    return {start, count, offset + w * source.strides[4], way * source.strides[4],
            (1u << end) - (1u << begin)};
  }

  // A row for each pixel of a strip, from one for each of `positions`.
  template <class Element>
  HIPDNN_INLINE Matrix<Element> pixels_of(const Strip& strip, Matrix<Element> rows) const {
    return {rows[strip.start], width.dilation * rows.stride};
  }

  // The line of the source after those that this one reads.
  template <class Element>
  HIPDNN_INLINE void prefetch_next_line(const Strip& strip, const Element* data) const {
    if (tap_line_count == 0 || u64(data) % kCacheLineBytes >= kLanes<float> * sizeof(Element))
      return;
    const i64 last =
        greater(tap_lines[0].window_offset, tap_lines[tap_line_count - 1].window_offset);
    HIPDNN_UNROLL
    for (int p = 0; p < kPixels; ++p)
      prefetch_ahead(data, 1, last + source.strides[3] + strip.offset + p * strip.stride);
  }

  // Calls visit(pixel, tap, value).
  template <class Element, class Read, class Visit>
  static HIPDNN_INLINE void for_each_product(const Strip& strip, const Element* data, i64 at,
                                             Read read, const Visit& visit) {
    at += strip.offset;
    HIPDNN_UNROLL
    for (int i = 0; i < kValues; ++i, at += strip.stride) {
      if (!(strip.inside >> i & 1)) [[unlikely]]
        continue;
      const Vector<float> value = read(data + at);
      HIPDNN_UNROLL
      for (int t = 0; t < kTaps; ++t) {
        if (i >= t && i - t < kPixels) visit(i - t, t, value);
      }
    }
  }

  template <class Element, class Read>
  __attribute__((noinline)) void compute(Matrix<float> to, Matrix<float> weights, const Element*,
                                         Read read) const {
    const Element* const data = static_cast<const Element*>(source.data);
    for (int first = 0; first < positions.count; first += kPixels) {
      const Strip strip = strip_at(first);
      const Matrix<float> pixels = pixels_of(strip, to);
      for (int g = 0; g < groups; g += kLanes<float>) {
        prefetch_next_line(strip, data + g);
        Vector<float> sums[kPixels] = {};
        for (const Term* line = tap_lines; line < tap_lines + tap_line_count; ++line) {
          const Matrix<float> taps = weights.from(line->filter_row, g);
          const Vector<float> weight[kTaps] = {load(taps[0]), load(taps[1]), load(taps[2])};
          for_each_product(
              strip, data, line->window_offset + g, read,
              [&](int p, int t, Vector<float> value) { sums[p] += value * weight[t]; });
        }
        HIPDNN_UNROLL
        for (int p = 0; p < kPixels; ++p) {
          if (p < strip.count) [[likely]]
            store(pixels[p] + g, sums[p]);
        }
      }
    }
  }

  template <class Element, class Read>
  __attribute__((noinline)) void add(Matrix<float> sums, Matrix<const Element> dy,
                                     Read read) const {
    const Element* const data = static_cast<const Element*>(source.data);
    for (int first = 0; first < positions.count; first += kPixels) {
      const Strip strip = strip_at(first);
      const Matrix<const Element> pixels = pixels_of(strip, dy.from(positions.first));
      for (int g = 0; g < groups; g += kLanes<float>) {
        prefetch_next_line(strip, data + g);
        Vector<float> gradients[kPixels] = {};
        HIPDNN_UNROLL
        for (int p = 0; p < kPixels; ++p) {
          if (p < strip.count) [[likely]]
            gradients[p] = read(pixels[p] + g);
        }
        for (const Term* line = tap_lines; line < tap_lines + tap_line_count; ++line) {
          Vector<float> own[kTaps] = {};
          for_each_product(strip, data, line->window_offset + g, read,
                           [&](int p, int t, Vector<float> value) {
                             // A missing pixel's 0 would turn an infinite value into NaN.
                             if (p < strip.count) [[likely]]
                               own[t] += value * gradients[p];
                           });
          const Matrix<float> taps = sums.from(line->filter_row, g);
          HIPDNN_UNROLL
          for (int t = 0; t < kTaps; ++t) store(taps[t], load(taps[t]) + own[t]);
        }
      }
    }
  }
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
