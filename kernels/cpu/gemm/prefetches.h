// The cache lines that a micro-kernel prefetches, a few at a time. The hardware does not follow a
// block from row to row, and a request for all of one at once would stall.
#pragma once

#include "common/epilogue.h"
#include "cpu/region.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class Prefetches {
 public:
  static constexpr int kDepth = 32;  // of the micro-kernel, between steps

  void add(Region region) {
    if (region.rows <= 0 || region.row_bytes <= 0) return;
    if (region.row_stride == region.row_bytes) region.row_bytes *= region.rows, region.rows = 1;
    regions_[count_++] = region;
    lines_ += region.rows * (region.row_bytes / kCacheLineBytes + 1);
  }

  // Shares the lines among so many calls of step().
  void spread_over(int steps) { step_lines_ = lesser(ceil_div(lines_, steps), kMostStepLines); }

  HIPDNN_INLINE void step() {
    u64 address = address_;
    for (int i = step_lines_; i > 0; --i, address += kCacheLineBytes) {
      if (address >= row_end_) {
        if (next_ == count_) return void(step_lines_ = 0);
        Region& region = regions_[next_];
        address = region.address / kCacheLineBytes * kCacheLineBytes;
        row_end_ = region.address + u64(region.row_bytes);
        region.address += u64(region.row_stride);
        next_ += --region.rows == 0;
      }
      prefetch(reinterpret_cast<const void*>(address));
    }
    address_ = address;
  }

 private:
  static constexpr int kMostStepLines = 24;

  Region regions_[kMaxEpilogueTensors + 2];  // and one of each operand
  int count_ = 0, next_ = 0, lines_ = 0, step_lines_ = 0;
  u64 address_ = 0, row_end_ = 0;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
