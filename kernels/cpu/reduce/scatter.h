// Max pooling's gradient of [N, C, H, W], with W innermost and INT32 indices. Gathering would
// compare every index with each position of its window. This adds each dy where its index points, a
// band of rows at a time. Windows go from the last to the first, so the sums are those of
// resample.h.
#pragma once

#include "cpu/convert.h"
#include "cpu/epilogue.h"
#include "cpu/partial.h"
#include "cpu/prefetches.h"
#include "cpu/reduce/kernels.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class PlaneScatter {
 public:
  explicit PlaneScatter(const reduce::Args& args) : args_(args) {}

  void run(i64 plane) {
    const i64 height = args_.axes[kRowAxis].size, rows = kScatterBand / width_;
    dy_ = start_of(reduce::kDy, plane), index_ = start_of(reduce::kIndex, plane);
    next_dy_ = start_of(reduce::kDy, plane + 1), next_index_ = start_of(reduce::kIndex, plane + 1);
    for (i64 top = 0; top < height; top += rows) {
      const i64 bottom = lesser(top + rows, height);
      top_ = top, size_ = u32((bottom - top) * width_);
      __builtin_memset(sums_, 0, (size_ + 1) * sizeof(float));
      i64 row = lesser(down_.source_size - 1, (bottom - 1 + down_.padding) / down_.stride);
      const ResultTile band{plane * height + top, 0, bottom - top, width_};
      PrefetchList list;
      list.add_result(args_.epilogue, band);
      const int row_lines = ceil_div(list.size(), int(ceil_div(bottom - top, down_.stride)));
      for (int line = 0; row >= 0 && row * down_.stride - down_.padding + down_.size > top; --row) {
        list.prefetch(line, line + row_lines);
        line = lesser(line + row_lines, list.size());
        for (i64 end = across_.source_size; end > 0; end -= kRun)
          add_run(row, greater(end - kRun, 0ll), int(lesser<i64>(end, kRun)));
      }
      store_result(args_.epilogue, band, sums_, width_);
    }
  }

 private:
  static constexpr int kRowAxis = kMaxAxes - 2, kRun = 256, kWidth = kLanes<float>;

  i64 start_of(reduce::Role role, i64 plane) const {
    const reduce::Axis *batch = &args_.axes[kRowAxis - 2], *channels = batch + 1;
    return plane / channels->size * batch->strides[role] +
           plane % channels->size * channels->strides[role];
  }

  // Of `count` windows of one row, from `first` on.
  void add_run(i64 row, i64 first, int count) {
    const reduce::Buffer &tensor = args_.tensors[reduce::kDy],
                         &indices = args_.tensors[reduce::kIndex];
    const i64* const strides = args_.axes[kRowAxis].strides;
    const i64 in_dy = row * strides[reduce::kDy] + first,
              in_index = row * strides[reduce::kIndex] + first;
    float dy[kRun];
    with_reader<float>(tensor.type, [&]<class Element>(const Element*, auto read) {
      const Element* const from = static_cast<const Element*>(tensor.data) + dy_ + in_dy;
      for (int c = 0; c < count; c += kWidth)
        store(dy + c, read_first<float>(from + c, lesser(kWidth, count - c), read));
    });
    const int* const index = static_cast<const int*>(indices.data) + index_ + in_index;

    // The hardware does not follow rows backwards.
    prefetch_row({tensor.data, tensor.type, next_dy_ + in_dy, 1}, count);
    prefetch_row({indices.data, DataType::INT32, next_index_ + in_index, 1}, count);

    // An index outside its window or the band goes to the spare element after the band.
    const u32 top = u32(row * down_.stride - down_.padding - top_), height = u32(down_.size);
    const u32 left = u32(first * across_.stride - across_.padding), stride = u32(across_.stride);
    const u32 width = u32(width_), window_width = u32(across_.size), begin = u32(top_) * width;
    u32 places[kRun];
    for (int c = 0; c < count; c += kWidth) {
      const Vector<u32> given =
          Vector<u32>(load_first<kWidth>(index + c, lesser(kWidth, count - c)));
      const Vector<u32> place = min(given - begin, broadcast(size_));
      // A band is small enough for floats to divide exactly.
      const Vector<float> lines =
          (__builtin_convertvector(Vector<int>(place), Vector<float>) + 0.5f) * per_width_;
      const Vector<u32> h = Vector<u32>(__builtin_convertvector(lines, Vector<int>));
      const Vector<u32> w = place - h * width - (left + (lane_numbers<u32>() + c) * stride);
      store(places + c, ((h - top < height) & (w < window_width)) ? place : broadcast(size_));
    }
    for (int c = count - 1; c >= 0; --c) sums_[places[c]] += dy[c];
  }

  const reduce::Args& args_;
  const reduce::Window &down_ = args_.windowing.windows[kRowAxis],
                       &across_ = args_.windowing.windows[kRowAxis + 1];
  const i64 width_ = args_.axes[kRowAxis + 1].size;
  const float per_width_ = 1.f / float(width_);
  i64 dy_, index_, next_dy_, next_index_;  // where this plane starts, and the next
  i64 top_;                                // of the band, in its plane
  u32 size_;
  alignas(kCacheLineBytes) float sums_[kScatterBand + 1];
};

inline void scatter_planes(const reduce::Args& args, i64 first, i64 end) {
  PlaneScatter scatter(args);
  for (i64 plane = first; plane < end; ++plane) scatter.run(plane);
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
