// The cache lines that an inner loop prefetches, one at each of its steps. The hardware does
// not follow a block from row to row, and a request for many lines at once would stall.
#pragma once

#include "cpu/epilogue.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Walks a list of lines with no branch. If there are more steps than lines, it repeats each.
struct Prefetches {
  static constexpr int kFractionBits = 24;

  const u64* lines;
  u64 position, pace;  // in fixed point

  HIPDNN_INLINE void step() {
    prefetch(reinterpret_cast<const void*>(lines[position >> kFractionBits]));
    position += pace;
  }
};

class PrefetchList {
 public:
  PrefetchList() { lines_[0] = u64(this); }

  // It leaves out what does not fit.
  void add(Region region) {
    if (region.rows <= 0 || region.row_bytes <= 0) return;
    if (region.row_stride >= 0 && region.row_stride < region.row_bytes + kCacheLineBytes) {
      region.row_bytes += (region.rows - 1) * int(region.row_stride);  // No line lies between rows.
      region.rows = 1;
    }
    int count = count_;
    for (int r = 0; r < region.rows; ++r, region.address += u64(region.row_stride)) {
      const int bytes = int(region.address % kCacheLineBytes) + region.row_bytes;
      const int lines = lesser(ceil_div(bytes, kCacheLineBytes), kMostLines - count);
      Vector<u64> addresses = region.address + lane_numbers<u64>() * kCacheLineBytes;
      for (int i = 0; i < lines; i += kLanes<u64>, addresses += kLanes<u64> * kCacheLineBytes)
        store(lines_ + count + i, addresses);
      count += lines;
    }
    count_ = count;
  }

  // What store_result() will touch.
  void add_result(const EpilogueArgs& args, const ResultTile& tile) {
    Region regions[kMaxEpilogueTensors];
    for (int i = 0, count = list_regions(args, tile, regions); i < count; ++i) add(regions[i]);
  }

  void clear() { count_ = 0; }
  int size() const { return count_; }

  // Those of lines first..end - 1 that it has, at once.
  void prefetch(int first, int end) const {
    for (int i = first; i < lesser(end, count_); ++i)
      HIPDNN_CPU_ISA::prefetch(reinterpret_cast<const void*>(lines_[i]));
  }

  // For at most so many steps. If they are too few, they reach only the first lines.
  Prefetches spread_over(int steps) const {
    return {lines_, 0,
            (u64(lesser(count_, steps)) << Prefetches::kFractionBits) / u64(greater(steps, 1))};
  }

 private:
  static constexpr int kMostLines = 4096;

  int count_ = 0;
  u64 lines_[kMostLines + kLanes<u64>];
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
