// The kernel of every routine in common/indexing.h. A few threads share a row, and take turns at
// its runs.
#pragma once

#include "gpu/epilogue.h"
#include "gpu/indexing_launch.h"

namespace hipdnn::gpu {

struct IndexingDevice {
  using T = Held<Config::held>;
  static constexpr int kRun = Config::run_length;

  template <indexing::Input kInput>
  static HIPDNN_INLINE void read(const indexing::Args& args, T* to, i64 offset, i64 stride,
                                 int count) {
    constexpr DataType kType = Config::types[kInput];
    constexpr bool kServesPairs =
        kInput != indexing::kX && Config::is_interleaved && Config::has_entry_per_pair;
    constexpr int kCount = kServesPairs ? kRun / 2 : kRun;
    using Code = Unsigned<bits_of(kType)>;
    using Whole = Words<Code, kCount>;
    const Code* const from = static_cast<const Code*>(args.inputs[kInput]) + offset;
    if (!is_sub_byte(kType) && count == kCount && stride == 1 &&
        u64(from) % Whole::kAlignment == 0) {
      const auto values = decoded<kType>(Whole(*reinterpret_cast<const Whole*>(from)));
      HIPDNN_UNROLL
      for (int c = 0; c < kCount; ++c) to[c] = T(values.at[c]);
      return;
    }
    HIPDNN_UNROLL
    for (int c = 0; c < kCount; ++c) {
      const i64 place = offset + lesser(c, count - 1) * stride;
      to[c] = T(held_value<kType>(load_code(args.inputs[kInput], kType, place)));
    }
  }
  static HIPDNN_INLINE i64 read_index(const indexing::Args& args, i64 offset) {
    constexpr DataType kType = Config::types[indexing::kIndex];
    return load_element<i64>(args.inputs[indexing::kIndex], kType, offset);
  }

  static HIPDNN_INLINE constexpr int lanes(int) { return kRun; }
  static HIPDNN_INLINE bool is_interleaved(const indexing::Args&) { return Config::is_interleaved; }
  static HIPDNN_INLINE bool has_entry_per_pair(const indexing::Args&) {
    return Config::has_entry_per_pair;
  }
};

HIPDNN_INLINE void run_indexing(const IndexingLaunch& launch) {
  wait_for_previous_kernel();
  constexpr int kRun = Config::run_length;
  const indexing::Args& args = launch.args;
  const i64 thread = i64(block_index()) * IndexingLaunch::kThreads + thread_index();
  HIPDNN_NO_UNROLL
  for (i64 task = thread; task < args.rows * launch.row_threads; task += launch.threads) {
    const i64 row = i64(u64(task) / u64(launch.row_threads)), columns = args.axes[0].size;
    const indexing::Offsets offsets = row_offsets(args, row);
    const Epilogue::Row result = Epilogue::row(args.epilogue, row);
    HIPDNN_NO_UNROLL
    for (i64 column = (task - row * launch.row_threads) * kRun; column < columns;
         column += launch.row_threads * kRun) {
      const int count = int(lesser<i64>(kRun, columns - column));
      IndexingDevice::T values[kRun];
      indexing::compute<indexing::Routine(Config::routine), IndexingDevice>(
          args, {row, column, count, offsets}, values);
      Epilogue::store(args.epilogue, result, column, values, count);
    }
  }
}

}  // namespace hipdnn::gpu
