// One line of positions of a depthwise convolution in float, for the filters that can_slide()
// takes. Neighbouring taps of neighbouring positions meet the same values, and this loads and
// converts each once. The source has its groups innermost, and its padding is left out.
#pragma once

#include "cpu/convolution/jobs.h"
#include "cpu/gemm/operand.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// GCC would otherwise load a value again for each of its uses.
HIPDNN_INLINE Vector<float> in_register(Vector<float> value) {
#if defined(__x86_64__)
  asm("" : "+v"(value));
#endif
  return value;
}

struct Term {
  i64 window_offset;  // in elements, from a position's corner
  int filter_row;     // among those of one output
};

struct SlidingLine {
  TensorBlock source;  // from position 0 of a line; `stride` is between positions
  const AxisGeometry& width;
  Span positions;
  int groups;             // at least a vector; the last vector may overlap the one before it
  const Term* tap_lines;  // for each that meets the source: where its line is, and its first tap
  int tap_line_count;

  // `to` is position x group, and `weights` is tap x group. `codes` may stand in for `to`, and has
  // the source's 16-bit type.
  void compute(Matrix<float> to, Matrix<u16> codes, Matrix<float> weights) const {
    if (source.type != DataType::FLOAT) {
      return with_16_bits(source.type, [&](auto widen, auto narrow) {
        const auto write = [=](int p, int g, Vector<float> sums) {
          codes.data ? narrow(codes[p] + g, sums) : store(to[p] + g, sums);
        };
        compute_any<u16>(weights, widen, write);
      });
    }
    const auto write = [=](int p, int g, Vector<float> sums) {
      prefetch_ahead(to[p] + g, 1, kPixels * to.stride);
      store(to[p] + g, sums);
    };
    compute_any<float>(weights, ReadNative<float>(), write);
  }

  // For three taps. `dy` is like the source, and `sums` is tap x group, but with no overlap: its
  // last vector holds the last groups.
  void add_filter_gradient(Matrix<float> sums, const TensorBlock& dy) const {
    with_reader<float>(source.type, [&]<class Element>(const Element*, auto read) {
      const Matrix<const Element> line{static_cast<const Element*>(dy.data) + dy.offset, dy.stride};
      width.stride == 2 ? add<3, 2>(sums, line, read) : add<3, 1>(sums, line, read);
    });
  }

 private:
  // With the weights of up to seven taps and one value, their sums fit in 16 registers.
  static constexpr int kPixels = 7, kWidth = kLanes<float>;

  // Up to kPixels positions, which run the way that the taps do. Pixel p and tap t meet value
  // p * stride + t.
  struct Strip {
    int start, count;    // pixel 0 is this one among `positions`
    i64 offset, stride;  // of its values
    u32 inside;          // a bit for each value that is no padding
  };

  __attribute__((noinline)) Strip strip_at(int first) const {
    const int count = lesser(kPixels, positions.count - first), way = width.dilation;
    const int start = way > 0 ? first : first + count - 1;
    const int w = width.source(int(positions.first) + start, 0);
    const int values = (count - 1) * width.stride + width.taps;
    const int end = clamped(way > 0 ? width.extent - w : w + 1, 0, values);
    const int begin = clamped(way > 0 ? -w : w + 1 - width.extent, 0, end);
    return {start, count, source.offset + w * source.stride, way * source.stride,
            (1u << end) - (1u << begin)};
  }

  // The lines of the source after those that this one reads, unless its `line_stride` is 0.
  template <int kStride, class Element>
  HIPDNN_INLINE void prefetch_next_lines(const Strip& strip, const Element* data) const {
    if (source.line_stride == 0 || tap_line_count == 0 ||
        u64(data) % kCacheLineBytes >= kWidth * sizeof(Element))
      return;
    const i64 last =
        greater(tap_lines[0].window_offset, tap_lines[tap_line_count - 1].window_offset);
    for (int line = 1; line <= kStride; ++line) {
      for (int i = 0; i < kPixels * kStride; ++i)
        prefetch_ahead(data, 1, last + line * source.line_stride + strip.offset + i * strip.stride);
    }
  }

  // Calls visit(pixel, tap, value), for the line that starts at data[at].
  template <int kTaps, int kStride, class Element, class Read, class Visit>
  static HIPDNN_INLINE void for_each_product(const Strip& strip, const Element* data, i64 at,
                                             Read read, const Visit& visit) {
    at += strip.offset;
    HIPDNN_UNROLL
    for (int i = 0; i < (kPixels - 1) * kStride + kTaps; ++i, at += strip.stride) {
      if (!(strip.inside >> i & 1)) [[unlikely]]
        continue;
      const Vector<float> value = in_register(read(data + at));
      HIPDNN_UNROLL
      for (int t = 0; t < kTaps; ++t) {
        if (i >= t && (i - t) % kStride == 0 && i - t < kPixels * kStride)
          visit((i - t) / kStride, t, value);
      }
    }
  }

  template <class Element, class Read, class Write>
  void compute_any(Matrix<float> weights, Read read, Write write) const {
    if (width.stride == 2) return compute<3, 2, Element>(weights, read, write);
    if (width.taps == 3) return compute<3, 1, Element>(weights, read, write);
    width.taps == 5 ? compute<5, 1, Element>(weights, read, write)
                    : compute<7, 1, Element>(weights, read, write);
  }

  template <int kTaps, int kStride, class Element, class Read, class Write>
  __attribute__((noinline)) void compute(Matrix<float> weights, Read read, Write write) const {
    const int way = width.dilation;
    const Element* const data = static_cast<const Element*>(source.data);
    for (int first = 0; first < positions.count; first += kPixels) {
      const Strip strip = strip_at(first);
      for (int vector = 0; vector < groups; vector += kWidth) {
        const int g = lesser(vector, groups - kWidth);
        prefetch_next_lines<kStride>(strip, data + g);
        Vector<float> sums[kPixels] = {};
        for (const Term* line = tap_lines; line < tap_lines + tap_line_count; ++line) {
          Vector<float> weight[kTaps];
          HIPDNN_UNROLL
          for (int t = 0; t < kTaps; ++t) weight[t] = load(weights[line->filter_row + t] + g);
          for_each_product<kTaps, kStride>(
              strip, data, line->window_offset + g, read,
              [&](int p, int t, Vector<float> value) { sums[p] += value * weight[t]; });
        }
        HIPDNN_UNROLL
        for (int p = 0; p < kPixels; ++p) {
          if (p < strip.count) [[likely]]
            write(strip.start + p * way, g, sums[p]);
        }
      }
    }
  }

  template <int kTaps, int kStride, class Element, class Read>
  __attribute__((noinline)) void add(Matrix<float> sums, Matrix<const Element> dy,
                                     Read read) const {
    const Element* const data = static_cast<const Element*>(source.data);
    for (int first = 0; first < positions.count; first += kPixels) {
      const Strip strip = strip_at(first);
      const Matrix<const Element> pixels{dy[positions.first + strip.start],
                                         width.dilation * dy.stride};
      for (int vector = 0; vector < groups; vector += kWidth) {
        const int g = lesser(vector, groups - kWidth);
        prefetch_next_lines<kStride>(strip, data + g);
        Vector<float> gradients[kPixels] = {};
        HIPDNN_UNROLL
        for (int p = 0; p < kPixels; ++p) {
          if (p < strip.count) [[likely]]
            gradients[p] = read(pixels[p] + g);
        }
        for (const Term* line = tap_lines; line < tap_lines + tap_line_count; ++line) {
          Vector<float> own[kTaps] = {};
          for_each_product<kTaps, kStride>(strip, data, line->window_offset + g, read,
                                           [&](int p, int t, Vector<float> value) {
                                             // A missing pixel's 0 would turn an infinite value
                                             // into NaN.
                                             if (p < strip.count) [[likely]]
                                               own[t] += value * gradients[p];
                                           });
          const Matrix<float> taps = sums.from(line->filter_row, vector);
          HIPDNN_UNROLL
          for (int t = 0; t < kTaps; ++t) store(taps[t], load(taps[t]) + own[t]);
        }
      }
    }
  }
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
