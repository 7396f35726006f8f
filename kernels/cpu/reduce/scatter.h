// Max pooling's gradient of [N, C, H, W], with W innermost and INT32 indices. Gathering would
// compare every index with each position of its window. This adds each dy where its index points, a
// band of rows at a time. Windows go from the last to the first, so the sums are those of
// resample.h.
#pragma once

#include "cpu/convert.h"
#include "cpu/epilogue.h"
#include "cpu/reduce/kernels.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class PlaneScatter {
 public:
  explicit PlaneScatter(const reduce::Args& args) : args_(args) {}

  void run(i64 plane) {
    const i64 height = args_.axes[kRowAxis].size, rows = kScatterBand / width_;
    for (i64 top = 0; top < height; top += rows) {
      const i64 bottom = lesser(top + rows, height);
      begin_ = int(top * width_), size_ = int((bottom - top) * width_);
      __builtin_memset(sums_, 0, size_ * sizeof(float));
      sums_[kScatterBand] = 0;
      i64 row = lesser(down_.source_size - 1, (bottom - 1 + down_.padding) / down_.stride);
      for (; row >= 0 && row * down_.stride - down_.padding + down_.size > top; --row) {
        for (i64 end = across_.source_size; end > 0; end -= kRun)
          add_run(plane, row, greater(end - kRun, 0ll), int(lesser<i64>(end, kRun)));
      }
      store_result(args_.epilogue, {plane * height + top, 0, bottom - top, width_}, sums_, width_);
    }
  }

 private:
  static constexpr int kRowAxis = kMaxAxes - 2, kRun = 256;

  i64 offset_of(reduce::Role role, i64 plane, i64 row) const {
    const reduce::Axis *batch = &args_.axes[kRowAxis - 2], *channels = batch + 1;
    return plane / channels->size * batch->strides[role] +
           plane % channels->size * channels->strides[role] +
           row * args_.axes[kRowAxis].strides[role];
  }

  // Of `count` windows of one row, from `first` on.
  void add_run(i64 plane, i64 row, i64 first, int count) {
    const reduce::Buffer& tensor = args_.tensors[reduce::kDy];
    float dy[kRun];
    read_any_row(dy, {tensor.data, tensor.type, offset_of(reduce::kDy, plane, row) + first, 1},
                 count);
    const int* const index = static_cast<const int*>(args_.tensors[reduce::kIndex].data) +
                             offset_of(reduce::kIndex, plane, row) + first;

    // The hardware does not follow rows backwards.
    for (const reduce::Role role : {reduce::kDy, reduce::kIndex}) {
      const reduce::Buffer& next = args_.tensors[role];
      prefetch_row({next.data, next.type, offset_of(role, plane + 1, row) + first, 1}, count);
    }

    // An index outside its window or the band goes to a spare element.
    const int top = int(row * down_.stride - down_.padding), height = int(down_.size);
    const int left = int(first * across_.stride - across_.padding), stride = int(across_.stride);
    const int width = int(width_), window_width = int(across_.size), begin = begin_, size = size_;
    const double reciprocal = 1.0 / width;
    int places[kRun];
    for (int c = 0; c < count; ++c) {
      const u32 place = u32(index[c]) - begin;
      const int h = int((index[c] + 0.5) * reciprocal);
      const u32 w = u32(index[c]) - u32(h) * width;
      const bool is_inside = (place < u32(size)) & (u32(h) - top < u32(height)) &
                             (w - (left + c * stride) < u32(window_width));
      places[c] = is_inside ? int(place) : int(kScatterBand);
    }
    for (int c = count - 1; c >= 0; --c) sums_[places[c]] += dy[c];
  }

  const reduce::Args& args_;
  const reduce::Window &down_ = args_.windowing.windows[kRowAxis],
                       &across_ = args_.windowing.windows[kRowAxis + 1];
  const i64 width_ = args_.axes[kRowAxis + 1].size;
  int begin_, size_;  // of the band, in its plane
  alignas(kCacheLineBytes) float sums_[kScatterBand + 1];
};

inline void scatter_planes(const reduce::Args& args, i64 first, i64 end) {
  PlaneScatter scatter(args);
  for (i64 plane = first; plane < end; ++plane) scatter.run(plane);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
