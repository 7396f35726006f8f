// An im2col matrix whose tile first copies the lines of the source that it reads, once for all its
// taps. In the copy a group's channels are dense, converted and padded, so the taps along a line
// are one piece for the micro-kernel. It is for one or two axes, with channels last and no dilation
// along a line.
#pragma once

#include "cpu/convolution/im2col.h"
#include "cpu/gemm/bfloat16_pairs.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
class StagedIm2col final : public Im2col<T> {
  using Base = Im2col<T>;
  using Base::channels_, Base::geometry_, Base::tensor_;

 public:
  // It stays a plain Im2col if the lines of `pixels` do not fit in `room`.
  StagedIm2col(const Base& plain, Span pixels, T* room, const GemmJob& job)
      : Base(plain), room_(room), pixel_elements_(int(job.shape.packed(channels_))), job_(job) {
    if (width_.taps * pixel_elements_ < kShortestPiece) return;
    const int reach = (height_.taps - 1) * height_.dilation;
    const auto line_at = [&](i64 index, int offset) {
      const Pixel pixel = geometry_.pixel(index);
      return pixel.batch * height_.extent +
             clamped(height_.source(pixel.position[1], 0) + offset, 0, height_.extent);
    };
    first_line_ = line_at(pixels.first, lesser(reach, 0));
    const i64 lines = line_at(pixels.first + pixels.count - 1, greater(reach, 0) + 1) - first_line_;
    const i64 elements = lines * line_pixels_ * pixel_elements_;
    if (elements > job.tiling.staged_elements) return;
    is_staged_ = true;
    if constexpr (kMayPair<T>) {
      if (job.shape.in_pairs) {
        this->staged_pairs = {room, int(elements)};
        copy_lines(reinterpret_cast<u16*>(room), lines);
        return;
      }
    }
    copy_lines(room, lines);
  }

  int point_at(const RowPieces<T>& pieces, Span pixels, Span terms,
               Matrix<T> spare) const override {
    if (!is_staged_) return Base::point_at(pieces, pixels, terms, spare);
    const auto cut = pieces.cut(terms, width_.taps * pixel_elements_);
    const i64 step = i64(way_) * width_.stride * pixel_elements_;
    this->for_each_run(pixels, 1, [&](int p, const Pixel& pixel, int run, bool) {
      const int w = way_ > 0 ? pixel.position[2] : width_.positions - 1 - pixel.position[2];
      for (int i = 0; i < cut.count; ++i) {
        const T** const starts = pieces.starts[i] + p;
        const int h = height_.source(pixel.position[1], cut.first_piece + i);
        const i64 line = pixel.batch * height_.extent + h - first_line_;
        const i64 at = (line * line_pixels_ + w * width_.stride) * pixel_elements_;
        const bool is_inside = height_.contains(h);
        const T* const from = is_inside ? room_ + at + (i == 0 ? cut.skipped : 0) : pieces.zeros;
        for (int r = 0; r < run; ++r) starts[r] = from + r * (is_inside ? step : 0);
      }
    });
    return cut.count;
  }

  // Of the tile that this thread is likely to take next.
  void list_band(PrefetchList& list, Span pixels, Span terms) const override {
    if (is_staged_) {
      pixels.first += i64(job_.tiling.block_rows) * job_.tiling.workers;
      if (pixels.first + pixels.count > job_.shape.rows) return;
    }
    Base::list_band(list, pixels, terms);
  }

 private:
  // A line runs the way that the taps do, so it is mirrored if they run backwards.
  template <class To>
  void copy_lines(To* to, i64 lines) const {
    const i64* const strides = tensor_.strides;
    const int start = width_.source(way_ > 0 ? 0 : width_.positions - 1, 0);
    const int before = clamped(way_ > 0 ? -start : start + 1 - width_.extent, 0, line_pixels_);
    const int end = clamped(way_ > 0 ? width_.extent - start : start + 1, before, line_pixels_);
    const bool is_one_run = way_ * strides[4] == channels_ * strides[1];
    for (i64 line = first_line_; line < first_line_ + lines; ++line) {
      const Matrix<To> pixels{to + (line - first_line_) * line_pixels_ * channels_, channels_};
      const i64 offset = this->offset_ + line / height_.extent * strides[0] +
                         line % height_.extent * strides[3] + (start + way_ * before) * strides[4];
      zero_block(pixels, 1, before * channels_);
      read_block(pixels.from(before),
                 {tensor_.data, tensor_.type, offset, way_ * strides[4], strides[1]},
                 is_one_run ? 1 : end - before, (is_one_run ? end - before : 1) * channels_);
      zero_block(pixels.from(end), 1, (line_pixels_ - end) * channels_);
    }
  }

  const AxisGeometry &height_ = geometry_.along[1], &width_ = geometry_.along[2];
  const int way_ = width_.dilation < 0 ? -1 : 1;
  const int line_pixels_ = (width_.positions - 1) * width_.stride + width_.taps;
  T* const room_;
  const int pixel_elements_;
  const GemmJob& job_;
  i64 first_line_ = 0;  // among those of every batch entry
  bool is_staged_ = false;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
