// Pointwise nodes on their own: an epilogue with no main result, whose one row is the whole tensor.
// A thread takes Config::run_length consecutive elements at a time.
#pragma once

#include "gpu/epilogue.h"
#include "gpu/pointwise_launch.h"

namespace hipdnn::gpu {

constexpr int kRunLength = Config::run_length;

// A run of a plain launch, which has nothing to check.
struct PlainRun : Run<kRunLength, Program::kTensors> {
  HIPDNN_INLINE PlainRun(const PointwiseLaunch& launch, u32 index)
      : Run{launch.epilogue, {}, 0, kRunLength} {
    int sums[Program::kTensors] = {};
    HIPDNN_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      const PointwiseLaunch::Axis& own = launch.axes[axis];
      const int along = own.size.remainder(index);
      HIPDNN_UNROLL
      for (int t = 0; t < Program::kTensors; ++t) sums[t] += along * own.strides[t];
      if (axis + 1 == args.axes) break;
      index = own.size.quotient(index);
    }
    HIPDNN_UNROLL
    for (int t = 0; t < Program::kTensors; ++t) offsets.at[t] = sums[t];
  }

  template <DataType kType, class Code = Unsigned<bits_of(kType)>>
  HIPDNN_INLINE Words<Code, kRunLength> load(int tensor) const {
    const Code* const from = address<Code>(tensor);
    if (int(stride(tensor)) != 0) return *reinterpret_cast<const Words<Code, kRunLength>*>(from);
    Values<Code, kRunLength> codes;
    for (Code& code : codes.at) code = *from;
    return bits_as<Words<Code, kRunLength>>(codes);
  }

  template <DataType kType, class Code>
  HIPDNN_INLINE Values<Held<kType>, kRunLength> read(const Words<Code, kRunLength>& loaded) const {
    return decoded<kType>(loaded);
  }

  template <DataType kType, class Code = Unsigned<bits_of(kType)>>
  HIPDNN_INLINE void write(int tensor, const Values<Held<kType>, kRunLength>& values) const {
    Words<Code, kRunLength> words = encoded<kType>(values);
    if constexpr (kIs16Bit<kType>) {
      HIPDNN_UNROLL
      for (int c = 0; c < kRunLength; c += 2)
        words.at[c / 2] = pair_code<kType>(values.at[c], values.at[c + 1]);
    }
    *reinterpret_cast<Words<Code, kRunLength>*>(address<Code>(tensor)) = words;
  }

  template <class Code>
  HIPDNN_INLINE Code* address(int tensor) const {
    return static_cast<Code*>(args.tensors[tensor].data) + offsets.at[tensor];
  }
};

// With no least number of blocks, the compiler spares registers: GELU takes 32 and not 53.
extern "C" HIPDNN_KERNEL(PointwiseLaunch::kThreads,
                         0) void pointwise(const HIPDNN_GRID_CONSTANT PointwiseLaunch launch) {
  wait_for_previous_kernel();
  const float no_result[kRunLength] = {};
  if (Config::may_be_plain && launch.is_plain) {
    const u32 first =
        (u32(block_index()) * PointwiseLaunch::kThreads + thread_index()) * kRunLength;
    if (first < u32(launch.elements)) Program::apply(PlainRun(launch, first), no_result);
    return;
  }
  const i64 thread = i64(block_index()) * PointwiseLaunch::kThreads + thread_index();
  HIPDNN_NO_UNROLL
  for (i64 first = thread * kRunLength; first < launch.elements;
       first += launch.threads * kRunLength) {
    const int count = int(lesser<i64>(kRunLength, launch.elements - first));
    Epilogue::store(launch.epilogue, Epilogue::Row{}, first, no_result, count);
  }
}

}  // namespace hipdnn::gpu
