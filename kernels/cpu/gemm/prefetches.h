// The cache lines that a micro-kernel prefetches, a few at a time. The hardware does not follow a
// block from row to row, and a request for all of one at once would stall.
#pragma once

#include "cpu/region.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class Prefetches {
 public:
  static constexpr int kDepth = 32;  // of the micro-kernel, between steps

  void clear() { next_ = end_ = 0; }

  // What does not fit is left out.
  void add(const Region& region) {
    const int lines =
        ceil_div(region.row_bytes + int(region.address % kCacheLineBytes), kCacheLineBytes);
    for (int r = 0; r < region.rows && lines <= kCapacity - end_; ++r, end_ += lines) {
      const u64 row = region.address + u64(r * region.row_stride);
      for (int i = 0; i < lines; ++i) addresses_[end_ + i] = row + i * kCacheLineBytes;
    }
  }

  HIPDNN_INLINE void step() {
    if (end_ - next_ < kLines) return;
    for (int i = 0; i < kLines; ++i) prefetch(reinterpret_cast<const void*>(addresses_[next_ + i]));
    next_ += kLines;
  }

 private:
  static constexpr int kLines = 4, kCapacity = 2048;  // in a step, and in all

  int next_ = 0, end_ = 0;
  u64 addresses_[kCapacity];
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
