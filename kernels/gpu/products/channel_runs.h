// How the depthwise kernels share their work. With one channel in each group there is no product
// for matrix units, so each thread sums a run of kRun neighbouring channels of the result. In a
// block, launch.channel_threads neighbours take different runs, and the others different pixels.
#pragma once

#include "gpu/products/windows.h"

namespace hipdnn::gpu {

using Sum = Stored<Config::sum_type>;

// Longer than 1 only when each group has one filter too, and the source's channels are contiguous.
constexpr int kRun = Config::run;

struct ChannelRun {
  int channel;  // the first of the run, in the result
  int group, filter;
  bool exists;  // a thread past the last run reads that one again, and stores nothing
  int pixel_thread, pixel_threads;

  static HIPDNN_INLINE ChannelRun of(const ConvolutionLaunch& launch, u32 channel_tile) {
    const u32 threads = launch.channel_threads, channels = launch.groups * launch.filters;
    const u32 wanted = (channel_tile * threads + thread_index() % threads) * kRun;
    const u32 channel = lesser(wanted, channels - kRun);
    return {int(channel),      int(channel / launch.filters), int(channel % launch.filters),
            wanted < channels, int(thread_index() / threads), int(kDirectThreads / threads)};
  }
};

// kRun elements that lie `stride` apart. kInChunks says that the strides suit wide loads.
template <DataType kType, bool kInChunks>
HIPDNN_INLINE Values<Sum, kRun> read_run(const void* data, i64 offset, i64 stride, bool aligned) {
  Values<Sum, kRun> values;
  if constexpr (kInChunks) {
    using Code = Unsigned<bits_of(kType)>;
    if (aligned) {
      const auto codes = bits_as<Values<Code, kRun>>(
          *reinterpret_cast<const Words<Code, kRun>*>(static_cast<const Code*>(data) + offset));
      repeat<kRun>([&](int c) { values.at[c] = Sum(held_value<kType>(codes.at[c])); });
      return values;
    }
  }
  repeat<kRun>(
      [&](int c) { values.at[c] = read_as<Config::sum_type, kType>(data, offset + c * stride); });
  return values;
}

HIPDNN_INLINE Values<Sum, kRun> read_source(const ConvolutionLaunch& launch, i64 offset) {
  return read_run<Config::source_type, (kRun > 1)>(launch.source.data, offset, 1, launch.aligned);
}

HIPDNN_INLINE Values<Sum, kRun> read_filtered(const ConvolutionLaunch& launch, i64 offset) {
  return read_run<Config::filtered_type, Config::filtered_in_chunks>(
      launch.filtered.data, offset, launch.filtered.group_stride, launch.aligned);
}

}  // namespace hipdnn::gpu
